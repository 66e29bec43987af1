package service

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/policy"
)

const savedV1 = `{"version":1,"clock":{"time":"2027-01-05T12:00:00Z","uptime":5000000000,"passed":"0001-01-01T00:00:00Z"},"policy":"locked\nallow a.test\n"}`

func TestTheSavedPolicyOpensWhole(t *testing.T) {
	file, clock, err := decodeSaved(strings.NewReader(savedV1))
	if err != nil || !file.Locked() || len(file.Rules()) != 1 || clock.Latest.Format(time.RFC3339) != "2027-01-05T12:00:00Z" || clock.Uptime != 5*time.Second {
		t.Fatalf("got %v, %v, %v", file, clock, err)
	}
	if _, _, err := decodeSaved(strings.NewReader(strings.Replace(savedV1, ":1,", ":3,", 1))); err == nil {
		t.Error("a later format was taken for this one")
	}
}

func FuzzSavedPolicy(f *testing.F) {
	for _, seed := range []string{savedV1, savedV1[:len(savedV1)/2], `{"version":1}`, `null`, ``} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, _, err := decodeSaved(bytes.NewReader(data))
		if err != nil {
			return
		}
		if again, err := policy.Parse(file.Bytes()); err != nil || again.Digest() != file.Digest() {
			t.Errorf("%q doesn't read back: %v", data, err)
		}
	})
}

func TestAHalfWrittenFileIsNeverTaken(t *testing.T) {
	const whole = "# agent\nallow a.test\ndeny x.a.test\nlocked\nallow b.test:5432\n"
	current, err := policy.Parse([]byte(whole))
	if err != nil {
		t.Fatal(err)
	}
	for _, half := range []string{
		"# agent\n", "# agent\nallow a.test\n", "locked\nallow a.test\n",
		strings.TrimSuffix(whole, ":5432\n"), strings.TrimSuffix(whole, "2\n"),
	} {
		path := filepath.Join(t.TempDir(), "network.conf")
		write := func(text string) {
			if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
				t.Error(err)
			}
		}
		write(half)
		if file, _, err := readWhole(path, current, func(d time.Duration) {
			if d > 0 {
				write(whole)
			}
		}); err != nil || file.Digest() != current.Digest() {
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
