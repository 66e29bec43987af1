package policy

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// The release b9d818d wrote each of these files, and beside it the digest and
// the verdicts that it gave.
func TestReleasedFilesKeepTheirMeaning(t *testing.T) {
	for _, name := range []string{"edited", "typed", "learning"} {
		f, err := Read("testdata/b9d818d/" + name + ".conf")
		if err != nil {
			t.Fatal(err)
		}
		recorded, err := os.ReadFile("testdata/b9d818d/" + name + ".verdicts")
		if err != nil {
			t.Fatal(err)
		}
		digest, verdicts, _ := strings.Cut(string(recorded), "\n")
		if f.Digest() != digest {
			t.Errorf("%s: digest %s, want %s", name, f.Digest(), digest)
		}
		p := f.At(today, gateway)
		for want := range strings.Lines(verdicts) {
			destination, _, _ := strings.Cut(want, " ")
			v := ask(t, p, destination)
			if got := fmt.Sprintf("%s %t %q %v\n", destination, v.Allowed, v.Reason, v.Rule); got != want {
				t.Errorf("%s: got %swant %s", name, got, want)
			}
		}
	}
}
