package echo

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/gobwas/ws"
)

const (
	value       = "ghp_madeUp0123456789/madeUp+0123456789xyz"
	placeholder = "gho_PLACEHOLDER"
)

func watching() *Watchlist {
	w := new(Watchlist)
	w.AddValue(value, placeholder)
	return w
}

func b64(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func TestSpellings(t *testing.T) {
	w := watching()
	w.AddBasic(b64("me:"+value), b64("me:"+placeholder), value, placeholder)
	for text, want := range map[string]string{
		"<" + value + value + ">":            "<" + placeholder + placeholder + ">",
		"?t=" + url.QueryEscape(value):       "?t=" + placeholder,
		strings.ReplaceAll(value, "/", `\/`): placeholder,
		"Basic " + b64("me:"+value):          "Basic " + b64("me:"+placeholder),
		"ghp_another " + value[:20]:          "ghp_another " + value[:20],
	} {
		if got := w.Filter().String(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestValueInsideAnyBase64(t *testing.T) {
	for _, before := range []string{"", "a", "a:", "ab:", "some long text "} {
		text := b64(before + value + " and more")
		got := watching().Filter().String(text)
		if middle := text[len(before)*4/3+8:][:16]; strings.Contains(got, middle) {
			t.Errorf("after %q, the value's base64 is still in %q", before, got)
		}
	}
}

func TestAnyDivisionGivesTheSameResult(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	w := watching()
	w.AddBasic(b64("me:"+value), b64("me:"+placeholder), value, placeholder)
	pieces := []string{value, value[:1], value[:3], value[:17], b64("me:" + value), url.QueryEscape(value), "\n", "text", "bWU6"}
	for range 3000 {
		var text string
		for range random.IntN(8) {
			text += pieces[random.IntN(len(pieces))]
		}
		f, whole := w.Filter(), w.Filter()
		f.KeepLength = random.IntN(2) == 0
		whole.KeepLength = f.KeepLength
		var got []byte
		for rest := text; rest != ""; {
			n := min(len(rest), 1+random.IntN(1<<random.IntN(7)))
			got, rest = append(got, f.Next([]byte(rest[:n]), false)...), rest[n:]
		}
		got = append(got, f.Next(nil, true)...)
		if want := whole.Next([]byte(text), true); !bytes.Equal(got, want) || bytes.Contains(got, []byte(value)) {
			t.Fatalf("%q became %q, want %q", text, got, want)
		}
		if f.KeepLength && len(got) != len(text) {
			t.Fatalf("%q became %q, of another length", text, got)
		}
	}
}

func TestWhatIsHeldBackSaysNothingAboutAGuess(t *testing.T) {
	for n := maxAnchor; n < len(value)-1; n++ {
		right := watching().Filter().Next([]byte("x "+value[:n+1]), false)
		wrong := watching().Filter().Next([]byte("x "+value[:n]+"#"), false)
		if len(right) != len(wrong) {
			t.Fatalf("a right guess at byte %d passed %q, and a wrong one %q", n, right, wrong)
		}
	}
}

func TestStreamIsNotHeldBack(t *testing.T) {
	for _, text := range []string{"data: " + value[:20] + "\n\n", "waiting", "working", "Z", "{}"} {
		if got := watching().Filter().Next([]byte(text), false); string(got) != text {
			t.Errorf("of %q, only %q passed", text, got)
		}
	}
}

func TestBrokenStreamDropsWhatWasHeld(t *testing.T) {
	broken := errors.New("reset")
	got, err := io.ReadAll(watching().Filter().Reader(io.MultiReader(strings.NewReader("a "+value[:30]), iotest.ErrReader(broken))))
	if string(got) != "a " || !errors.Is(err, broken) {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestFilterKnowsOlderAndNewerValues(t *testing.T) {
	w := watching()
	f := w.Filter()
	var newest string
	for i := range 2 * keptValues {
		newest = fmt.Sprintf("rotated-%04d", i)
		w.AddValue(newest, placeholder)
	}
	if got := string(f.Next([]byte(value+newest), true)); got != placeholder+placeholder {
		t.Errorf("got %q", got)
	}
	if n := len(w.recent[listKey{placeholder, false}]); n != keptValues {
		t.Errorf("%d values are kept", n)
	}
}

func TestFieldNamedAfterTheValueIsDropped(t *testing.T) {
	w := new(Watchlist)
	w.AddValue("madeUpValue", placeholder)
	h := http.Header{}
	h.Set("X-madeUpValue", "1")
	h.Set("X-Echo", "madeUpValue")
	if w.Filter().Header(h); len(h) != 1 || h.Get("X-Echo") != placeholder {
		t.Errorf("got %v", h)
	}
}

func TestWebSocketFrames(t *testing.T) {
	long := strings.Repeat(".", maxFragment-10)
	var stream bytes.Buffer
	for _, frame := range []ws.Frame{
		ws.NewFrame(ws.OpText, false, []byte(value[:10])),
		ws.NewPingFrame([]byte(value)),
		ws.NewFrame(ws.OpContinuation, true, []byte(value[10:])),
		ws.NewBinaryFrame([]byte(long + value + long)),
		ws.NewTextFrame([]byte(value[:10])),
		ws.MaskFrame(ws.NewTextFrame([]byte(value))),
	} {
		if err := ws.WriteFrame(&stream, frame); err != nil {
			t.Fatal(err)
		}
	}
	filtered := watching().Filter().WebSocket(&stream)
	var got []string
	var message string
	for {
		frame, err := ws.ReadFrame(filtered) //nolint:staticcheck // The test made the frames, so they are small.
		if err != nil {
			break
		}
		if frame.Header.OpCode.IsControl() {
			got = append(got, strings.TrimRight(string(frame.Payload), "*"))
		} else if message += string(frame.Payload); frame.Header.Fin {
			got, message = append(got, strings.ReplaceAll(message, long, "...")), ""
		}
	}
	if want := []string{placeholder, placeholder, "..." + placeholder + "...", value[:10]}; fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func BenchmarkFilter(b *testing.B) {
	data := make([]byte, 16<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	f := watching().Filter()
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		f.Next(data, false)
	}
}

// Whatever is passed on is the start of the stream, and decodes to no echo.
func FuzzCompressed(f *testing.F) {
	const secret = "made-up-value-0123456789"
	f.Add([]byte("before "+secret+" after"), uint8(9))
	f.Add([]byte("nothing but made-up text"), uint8(0))
	f.Fuzz(func(t *testing.T, text []byte, flushEvery uint8) {
		var list Watchlist
		list.AddValue(secret, "placeholder")
		var stream bytes.Buffer
		z := gzip.NewWriter(&stream)
		for piece := range slices.Chunk(text, int(flushEvery)+1) {
			_, _ = z.Write(piece)
			_ = z.Flush()
		}
		z.Close()
		open := func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }
		passed, err := io.ReadAll(list.Filter().Compressed(bytes.NewReader(stream.Bytes()), open))
		var decoded []byte
		if r, err := open(bytes.NewReader(passed)); err == nil {
			decoded, _ = io.ReadAll(r)
		}
		clean := list.Filter().String(string(text)) == string(text)
		if at := bytes.Index(text, []byte(secret)); !bytes.HasPrefix(stream.Bytes(), passed) || clean != (err == nil) || at >= 0 && len(decoded) > at {
			t.Fatalf("%q was passed on, with %v", decoded, err)
		}
		_, _ = io.Copy(io.Discard, list.Filter().Compressed(bytes.NewReader(text), open)) // Damaged data must not panic.
	})
}
