//go:build linux

package machine

import (
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

func TestBlockLeavesOtherTextAsItWas(t *testing.T) {
	pieces := []string{"a", "b c", "\n", "\n\n", "# note", "\\", "\r\n"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var text string
		for range random.IntN(8) {
			text += pieces[random.IntN(len(pieces))]
		}
		once := WithBlock(text, "one\n")
		if again := WithBlock(once, "one\n"); again != once {
			t.Fatalf("setting the same block changed %q to %q", once, again)
		}
		if back := WithBlock(WithBlock(once, "two\n"), ""); back != text {
			t.Fatalf("%q came back as %q", text, back)
		}
	}
}

func TestBlockMovesBehindLaterLines(t *testing.T) {
	for name, text := range map[string]string{
		"whole":       WithBlock("first", "old\n") + "later\n",
		"end deleted": "first\n" + blockStart + "later\n",
	} {
		if got, want := WithBlock(text, "new\n"), "first\nlater\n\n"+blockStart+"new\n"+blockEnd; got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestWriteReplacesASymlink(t *testing.T) {
	m := &Machine{Root: t.TempDir()}
	if _, err := m.Write("/target", "same", 0o644); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("target", m.Path("/link")); err != nil {
		t.Fatal(err)
	}
	for i, want := range []bool{true, false} {
		if changed, err := m.Write("/link", "same", 0o644); changed != want || err != nil {
			t.Errorf("write %d: changed = %v, error %v", i+1, changed, err)
		}
	}
	if _, err := os.Readlink(m.Path("/link")); err == nil {
		t.Error("it is still a symlink")
	}
}

func TestReadJSONNamesAnUnknownFormat(t *testing.T) {
	m := &Machine{Root: t.TempDir()}
	if err := m.WriteJSON("/f", map[string]any{"version": 2, "user": []int{}}); err != nil {
		t.Fatal(err)
	}
	var v struct{ User string }
	if err := m.ReadJSON("/f", &v); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}
