package ui

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/term"
)

// Colour is an ANSI colour number. All have two digits, so that coloured cells
// of a table stay aligned.
type Colour int

// The colours in use.
const (
	Red    Colour = 31
	Green  Colour = 32
	Yellow Colour = 33
)

// Terminal is the program's three streams. Whatever its methods print is
// stripped of control characters first.
type Terminal struct {
	In       io.Reader
	Out, Err io.Writer

	mu      sync.Mutex // guards writes to Err, and the fields below
	step    string     // the progress line on show
	started time.Time
	redraw  *time.Timer
	// narrating makes progress print lines where it can't redraw one, and printed is when it last did.
	narrating bool
	printed   time.Time
	// unseen holds the latest messages, in case Err is no terminal and a question needs them.
	unseen []string
}

// NewTerminal returns a Terminal on the three streams.
func NewTerminal(in io.Reader, out, err io.Writer) *Terminal {
	return &Terminal{In: in, Out: out, Err: err}
}

// IsTerminal reports whether a reader or writer is a terminal.
func IsTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// TakesEscapes reports whether w is a terminal that can move its cursor.
func TakesEscapes(w io.Writer) bool { return IsTerminal(w) && os.Getenv("TERM") != "dumb" }

// Paint colours text that is to be written to w, if w shows colour.
func Paint(w io.Writer, c Colour, text string) string {
	if !TakesEscapes(w) || os.Getenv("NO_COLOR") != "" {
		return text
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", c, text)
}

// Say prints a line on standard error.
func (t *Terminal) Say(format string, a ...any) { t.labelled("", fmt.Sprintf(format, a...)) }

// Note prints a warning or a remark.
func (t *Terminal) Note(format string, a ...any) { t.note(fmt.Sprintf(format, a...)) }

func (t *Terminal) note(text string) { t.labelled(Paint(t.Err, Yellow, "note:")+" ", text) }

// Reporter returns a Reporter that prints on the terminal.
func (t *Terminal) Reporter() Reporter { return Reporter{OnNote: t.note, OnProgress: t.progress} }

// Failure prints an error, and under it the hint, which may be empty.
func (t *Terminal) Failure(text, hint string) {
	if hint != "" {
		text += "\n" + hint
	}
	t.labelled(Paint(t.Err, Red, "limabean:")+" ", text)
}

// maxUnseen bounds the messages that are kept for a question.
const maxUnseen = 200

// labelled indents all lines but the first, so that text which came from a
// guest can't pass for a message of its own.
func (t *Terminal) labelled(label, text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.eraseStep()
	message := label + strings.ReplaceAll(Printable(text), "\n", "\n  ") + "\n"
	fmt.Fprint(t.Err, message)
	t.unseen = append(t.unseen[max(0, len(t.unseen)-maxUnseen):], message)
	t.drawStep()
}

// repeatStep is how long a log goes without a line during one step.
const repeatStep = 20 * time.Second

// Narrate is for commands that can take minutes: their steps reach a log too.
func (t *Terminal) Narrate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.narrating = true
}

// progress shows the current step and the time taken so far.
func (t *Terminal) progress(step string) {
	step = strings.Join(strings.Fields(Printable(step)), " ")
	t.mu.Lock()
	defer t.mu.Unlock()
	if step == t.step || !t.narrating && !TakesEscapes(t.Err) {
		return
	}
	if t.redraw == nil {
		t.started, t.redraw = time.Now(), time.AfterFunc(time.Second, t.tick)
	}
	t.eraseStep()
	t.step, t.printed = step, time.Time{}
	t.drawStep()
}

func (t *Terminal) tick() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.redraw != nil {
		t.eraseStep()
		t.drawStep()
		t.redraw.Reset(time.Second)
	}
}

// EndProgress takes the progress line away.
func (t *Terminal) EndProgress() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.redraw != nil {
		t.redraw.Stop()
	}
	t.eraseStep()
	t.step, t.redraw = "", nil
}

func (t *Terminal) eraseStep() {
	if t.step != "" && TakesEscapes(t.Err) {
		fmt.Fprint(t.Err, "\r\x1b[K")
	}
}

func (t *Terminal) drawStep() {
	switch taken := time.Since(t.started).Round(time.Second); {
	case t.step == "":
	case TakesEscapes(t.Err):
		// Wrapping is off meanwhile, because only one row can be erased.
		fmt.Fprintf(t.Err, "\x1b[?7l[%s] %s\x1b[?7h", taken, t.step)
	case time.Since(t.printed) >= repeatStep:
		fmt.Fprintf(t.Err, "[%s] %s\n", taken, t.step)
		t.printed = time.Now()
	}
}

// PrintJSON writes v to standard output.
func (t *Terminal) PrintJSON(v any) error {
	enc := json.NewEncoder(t.Out)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}

// PrintTable writes rows to standard output in aligned columns. The cells must
// be safe to print.
func (t *Terminal) PrintTable(rows [][]string) error {
	buffered := bufio.NewWriter(t.Out)
	w := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, strings.TrimRight(strings.Join(row, "\t"), "\t"))
	}
	return errors.Join(w.Flush(), buffered.Flush())
}
