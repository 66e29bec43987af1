package words

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/limabean/limabean/hostctl/internal/report"
)

func TestEveryCodeIsUniqueAndHasASentence(t *testing.T) {
	files, _ := filepath.Glob("../../internal/*/*.go")
	seen := map[report.Code]bool{}
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range regexp.MustCompile(`report\.Code += "(.*)"`).FindAllSubmatch(source, -1) {
			code := report.Code(m[1])
			if seen[code] || Text(code) == "" {
				t.Errorf("%s: %q is declared twice, or has no sentence", file, code)
			}
			seen[code] = true
		}
	}
	if len(seen) < 50 {
		t.Errorf("found only %d codes", len(seen))
	}
}
