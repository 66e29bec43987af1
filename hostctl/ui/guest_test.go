package ui

import (
	"io"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// filtered returns what reaches the terminal before Close, and what Close adds.
func filtered(clipboard bool, writes ...string) (shown, reset string) {
	var out strings.Builder
	f := NewGuestFilter(&out, clipboard)
	for _, w := range writes {
		_, _ = f.Write([]byte(w))
	}
	shown = out.String()
	_ = f.Close()
	return shown, out.String()[len(shown):]
}

func bytesOf(s string) (all []string) {
	for i := range len(s) {
		all = append(all, s[i:i+1])
	}
	return all
}

func TestHarmlessSequencesPass(t *testing.T) {
	for _, text := range []string{
		"plain\ttext\r\n\a\b é 世界 🙂", "\x1b[1;38:2::1:2:3mred\x1b[m", "\x1b[?1049h\x1b[2J\x1b[H\x1b7\x1b(0q\x1bM",
		"\x1b[>1u\x1b[>4;2m\x1b[?2004h\x1b[?u\x1b[c\x1b[6n\x1b[2 q\x1b[22;0t", "\x1b]0;✳ Claude\a", "\x1b]2;a\x1b\\", "\x1bkname\x1b\\",
		"\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", "\x1b]11;?\a\x1b]112\a", "\x1b]9;3 tests failed\a", "\x1b]9;4;1;50\a",
		"\x1b]777;notify;a;b\a", "\x1b]99;i=1;done\x1b\\", "\x1bP+q5463\x1b\\", "\x1bP0;1q#0~~\x1b\\", "\x1b_Ga=T,f=100,t=d;QUJD\x1b\\",
	} {
		for _, writes := range [][]string{{text}, bytesOf(text)} {
			if got, _ := filtered(false, writes...); got != text {
				t.Errorf("%q came out as %q", text, got)
			}
		}
	}
}

func TestClipboardAndFileSequencesAreDropped(t *testing.T) {
	for text, want := range map[string]string{
		"\x1b]52;c;QQ==\a": "", "\x1b]52;c;?\x1b\\": "", "\x1b]052;c;QQ==\a": "", "\x1b]5\n2;c;QQ==\a": "", "\x1b\r]52;c;QQ==\a": "\r",
		"\x1b]0;a\x1b]52;c;QQ==\a":                          "\x1b]0;a\x1b\\",
		"\x1bPtmux;\x1b\x1b]52;c;QQ==\a\x1b\\":              "\x1b\\",
		"\x1bP\x1b]52;c;QQ==\a\x1b\\":                       "",
		"\u009d52;c;QQ==\u009c":                             "52;c;QQ==",
		"\x9d52;c;QQ==\a":                                   "\ufffd52;c;QQ==\a",
		"\xe2\x1b]52;c;QQ==\a":                              "\ufffd",
		"\x1b\x1b]52;c;QQ==\a]52;c;QQ==\a":                  "]52;c;QQ==\a",
		"\x1b]5522;type=read;\x1b\\":                        "",
		"\x1b]5113;ac=send\x1b\\":                           "",
		"\x1b]1337;File=name=YQ==:QQ==\a":                   "",
		"\x1b]1337;Copy=:QQ==\a":                            "",
		"\x1b]50;CopyToClipboard=\a":                        "",
		"\x1b]9;7;calc\a":                                   "",
		"\x1b_Ga=T,t=f;L2E=\x1b\\":                          "",
		"\x1bP@kitty-cmd{}\x1b\\\x1bP1000p\x1b\\":           "",
		"\x1b[5i\x1b[21t\x1b%@":                             "",
		"**\x18B00":                                         "**B00",
		"\x1b]2;" + strings.Repeat("a", maxSequence) + "\a": "",
	} {
		text, want = "<"+text+">", "<"+want+">"
		if got, _ := filtered(false, text); got != want {
			t.Errorf("%.60q came out as %.60q, want %q", text, got, want)
		}
		if got, _ := filtered(true, text); got != text {
			t.Errorf("with the clipboard allowed, %.60q came out as %.60q", text, got)
		}
	}
}

func TestOnlyModesLeftSetAreReset(t *testing.T) {
	for text, want := range map[string]string{
		"plain\n": "",
		"\x1b[?1049h\x1b[31m\x1b[>1u\x1b[?25l\x1b[?25h\x1b[<u\x1b[0m\x1b[?1049l\x1b]11;?\a": "",
		"\x1b[?1049;1003h\x1b[>1u\x1b[?25l\x1b[8m":                                          "\x1b[<u\x1b[?1003l\x1b[?1049l\x1b[?25h\x1b[m",
		"\x1b]4;1;#000\a\x1b]10;#000\a\x1b(0\x1b=":                                          "\x1b(B\x1b]110\a\x1b]104\a\x1b>",
	} {
		for _, clipboard := range []bool{false, true} {
			if _, got := filtered(clipboard, text); got != want {
				t.Errorf("after %q the reset is %q, want %q", text, got, want)
			}
		}
	}
}

// Whatever comes in, and however it is divided, each ESC that goes out begins a whole sequence of a known kind.
func TestNoMixOfPiecesGetsThrough(t *testing.T) {
	whole := regexp.MustCompile(`\x1b(?:\](?:0|2|22)(?:;[^\x00-\x1f]*)?(?:\a|\x1b\\)|P[\d;]*q[^\x00-\x1f]*\x1b\\|\[[ -?]*[@-~]|[ -/]+[0-~]|[0-OQ-WYZ\\a-~])`)
	pieces := []string{"\x1b", "\x1b]", "]", "[", "P", "_", "\\", "52", "2", "0", ";", "q", "m", " ", "\a", "\n", "\x18", "\x1a", "\x7f", "\x9d", "\xc2", "\xe2", "é"}
	rapid.Check(t, func(t *rapid.T) {
		writes := rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 60).Draw(t, "writes")
		got, _ := filtered(false, writes...)
		if atOnce, _ := filtered(false, strings.Join(writes, "")); got != atOnce {
			t.Fatalf("got %q in pieces, and %q at once", got, atOnce)
		}
		if !utf8.ValidString(got) || strings.ContainsAny(whole.ReplaceAllString(got, ""), "\x1b\u009d") {
			t.Fatalf("%q came out as %q", writes, got)
		}
	})
}

func BenchmarkGuestFilter(b *testing.B) {
	line := []byte(strings.Repeat("\x1b[32m✓\x1b[0m a test of some length has passed \x1b[2m(12 ms)\x1b[0m\r\n", 500))
	f := NewGuestFilter(io.Discard, false)
	b.SetBytes(int64(len(line)))
	for b.Loop() {
		_, _ = f.Write(line)
	}
}
