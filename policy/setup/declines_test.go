package setup

import (
	"encoding/json"
	"os"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The manual's example must have exactly the fields that the host would write.
func TestManualExample(t *testing.T) {
	manual, err := os.ReadFile("../../docs/dev/service.md")
	if err != nil {
		t.Fatal(err)
	}
	block := regexp.MustCompile("(?s)```json Declines\n(.*?)```").FindSubmatch(manual)
	if block == nil {
		t.Fatal("docs/dev/service.md has no Declines")
	}
	declines, err := ParseDeclines(block[1])
	if err != nil {
		t.Fatal(err)
	}
	written, err := json.Marshal(declines)
	if err != nil {
		t.Fatal(err)
	}
	var want, got any
	_, _ = json.Unmarshal(block[1], &want), json.Unmarshal(written, &got) // both have been parsed or written above
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
