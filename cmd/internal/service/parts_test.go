package service

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/policy"
)

var noon = time.Date(2027, 1, 5, 12, 0, 0, 0, time.UTC)

func TestTimeForRulesNeverRunsBackwards(t *testing.T) {
	var r ratchet
	c := &setClock{}
	for _, step := range []struct {
		what               string
		wall, uptime, want time.Duration
		newFile            bool
	}{
		{"start", 0, time.Hour, 0, false},
		{"clock set back a day, a minute later", -24 * time.Hour, time.Hour + time.Minute, time.Minute, false},
		{"reboot with the clock still back", -24 * time.Hour, time.Second, time.Minute, false},
		{"clock set far ahead", 1000 * time.Hour, time.Second, 1000 * time.Hour, false},
		{"clock corrected", time.Hour, time.Second, 1000 * time.Hour, false},
		{"the host writes a file, with the clock back again", -24 * time.Hour, time.Second, 2 * time.Hour, true},
	} {
		c.set(noon.Add(step.wall), step.uptime)
		if step.newFile {
			r.restart(c, noon.Add(2*time.Hour))
		}
		if got := r.advance(c).Sub(noon); got != step.want {
			t.Errorf("%s: noon + %v, want + %v", step.what, got, step.want)
		}
	}
	r.Passed = noon.Add(3 * time.Hour)
	if r.restart(c, noon); r.advance(c).Before(r.Passed) {
		t.Error("a new file revived a rule that had ended")
	}
}

// The format that released versions wrote.
const savedV1 = `{"version":1,"clock":{"time":"2027-01-05T12:00:00Z","uptime":5000000000,"passed":"0001-01-01T00:00:00Z"},"policy":"locked\nallow a.test\n"}`

func TestTheSavedPolicyOpensWhole(t *testing.T) {
	file, clock, err := decodeSaved([]byte(savedV1))
	if err != nil || !file.Locked() || len(file.Rules()) != 1 || !clock.Time.Equal(noon) || clock.Uptime != 5*time.Second {
		t.Fatalf("got %v, %v, %v", file, clock, err)
	}
	dir := t.TempDir()
	if err := savePolicy(dir, file, clock); err != nil {
		t.Fatal(err)
	}
	if data, _ := os.ReadFile(filepath.Join(dir, savedName)); string(data) != savedV1 {
		t.Errorf("saved as %s", data)
	}
	if _, _, err := decodeSaved([]byte(strings.Replace(savedV1, ":1,", ":2,", 1))); err == nil {
		t.Error("a later format was taken for this one")
	}
}

func FuzzSavedPolicy(f *testing.F) {
	for _, seed := range []string{savedV1, savedV1[:len(savedV1)/2], `{"version":1}`, `null`, ``} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, _, err := decodeSaved(data)
		if err != nil {
			return
		}
		if again, err := policy.Parse(file.Bytes()); err != nil || again.Digest() != file.Digest() {
			t.Errorf("%q doesn't read back: %v", data, err)
		}
	})
}

func TestAHalfWrittenFileDoesNotOpenOrUnlock(t *testing.T) {
	const whole = "# agent\nallow a.test\nlocked\n"
	current, err := policy.Parse([]byte(whole))
	if err != nil {
		t.Fatal(err)
	}
	for _, half := range []string{"# agent\n", "# agent\nallow a.test\n"} {
		path := filepath.Join(t.TempDir(), "network.conf")
		write := func(text string) {
			if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
				t.Error(err)
			}
		}
		write(half)
		if file, _, err := readWhole(path, current, func() { write(whole) }); err != nil || file.Digest() != current.Digest() {
			t.Errorf("after %q: read %q, %v", half, file.Bytes(), err)
		}
	}
}

func TestUpstreamFlag(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.1": "192.0.2.1:53", "192.0.2.1:5353": "192.0.2.1:5353", "2001:db8::1": "[2001:db8::1]:53",
		"[::ffff:192.0.2.1]:54": "192.0.2.1:54", "dns.test": "", "192.0.2.1:0": "", "": "",
	} {
		if got, err := ParseUpstreams([]string{text}); (err != nil) != (want == "") || err == nil && got[0].String() != want {
			t.Errorf("%q gave %v, %v; want %q", text, got, err, want)
		}
	}
}
