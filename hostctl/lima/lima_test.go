package lima

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/template"

	"pgregory.net/rapid"
)

func TestTemplateKeepsValuesAsWritten(t *testing.T) {
	tmpl, err := Parse("a: &x {mode: 0644, version: 1.10, day: 2027-01-05, text: '007', none: null}\nb: {<<: *x, mode: true}\n")
	if err != nil {
		t.Fatal(err)
	}
	tmpl.Set("edited", "a", "text")
	got, err := tmpl.Bytes()
	const want = `a:
  day: 2027-01-05
  mode: 0644
  text: edited
  version: 1.10
b:
  day: 2027-01-05
  mode: true
  text: "007"
  version: 1.10
`
	if err != nil || string(got) != want {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func TestParseRefusesWhatIsNoTemplate(t *testing.T) {
	for _, text := range []string{"allow github.com", "- a", "a: &x [*x]", "a: 1\na: 2"} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestLocate(t *testing.T) {
	got := fmt.Sprint(locate([]any{"a.yaml", "template:docker", "https://example.com/a", "~/a", "/a", Entry{"url": "sub/b.sh"}}, "/dir"))
	if want := "[/dir/a.yaml template:docker https://example.com/a ~/a /a map[url:/dir/sub/b.sh]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLiteralSurvivesExpansion(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.SampledFrom([]rune(`{}".-a /`))).Draw(t, "text")
		var b strings.Builder
		tmpl, err := template.New("").Parse(Literal(text))
		if err == nil {
			err = tmpl.Execute(&b, nil)
		}
		if err != nil || b.String() != text {
			t.Fatalf("%q came back as %q, %v", text, b.String(), err)
		}
	})
}

func TestLogIsSplitIntoProgressAndCause(t *testing.T) {
	var steps []string
	w := &logWriter{progress: func(s string) { steps = append(steps, s) }}
	for _, b := range []byte(`time="x" level=info msg="[hostagent] Waiting for \"ssh\""
time="x" level=warning msg="slow"
time="x" level=error msg=boom error="exit status 1"
time="x" level=fatal msg="exiting"`) {
		_, _ = w.Write([]byte{b})
	}
	if got, want := w.cause(), "boom: exit status 1\nexiting"; got != want {
		t.Errorf("cause = %q, want %q", got, want)
	}
	if want := []string{`Waiting for "ssh"`}; !slices.Equal(steps, want) {
		t.Errorf("steps = %q, want %q", steps, want)
	}
}

func TestConsoleLines(t *testing.T) {
	inst := &Instance{Dir: t.TempDir()}
	log := "limabean: long ago\n" + strings.Repeat("noise\n", 100_000) + "[ 9.1] sh[3]: limabean: no policy\r\n"
	if err := os.WriteFile(filepath.Join(inst.Dir, "serial.log"), []byte(log), 0o644); err != nil {
		t.Fatal(err)
	}
	if got, want := inst.ConsoleLines("limabean:"), []string{"limabean: no policy"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
