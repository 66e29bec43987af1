package project

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestTemplatesPastTheLimitsAreRefusedCheaply(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	laughs := "a0: &a0 [x, x]\n"
	for i := range 60 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, tc := range map[string]struct{ text, want string }{
		"a long string, aliased often": {"env: {A: &a " + long + "}\nprovision: [" + strings.Repeat("{script: *a},", 1000) + "]", "aliases written out"},
		"aliases of aliases":           {laughs, "aliases written out"},
		"an alias inside itself":       {"env: &a {A: *a}", "aliases written out"},
		"deep nesting":                 {"env: " + strings.Repeat("[", 5000) + strings.Repeat("]", 5000), "32 levels"},
		"a script embedded often":      {"provision: [" + strings.Repeat("{file: long.sh},", 1000) + "]", "larger than 1 MiB"},
		"a large file":                 {strings.Repeat("a: b\n", 300_000), "larger than 256 KiB"},
		"many values":                  {"env: [" + strings.Repeat("a,", 30_000) + "]", "10000 values"},
	} {
		t.Run(name, func(t *testing.T) {
			p := &Project{Dir: t.TempDir(), template: "lima.yaml"}
			for file, text := range map[string]string{"lima.yaml": tc.text, "long.sh": long} {
				if err := os.WriteFile(filepath.Join(p.Dir, file), []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, _, err := p.loadTemplate(t.Context(), "")
			runtime.ReadMemStats(&after)
			if err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("got %.300v, want an error with %q", err, tc.want)
			}
			if used := after.TotalAlloc - before.TotalAlloc; used > 32<<20 {
				t.Errorf("the refusal allocated %d MiB", used>>20)
			}
		})
	}
}
