package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/limabean/limabean/hostctl/internal/report"
	"golang.org/x/term"
)

// colour is an ANSI colour number. All have two digits, so that coloured cells
// of a table stay aligned.
type colour int

const (
	red    colour = 31
	green  colour = 32
	yellow colour = 33
)

// terminal is the program's three streams. Whatever its methods print is
// stripped of control characters first.
type terminal struct {
	in       io.Reader
	out, err io.Writer

	mu      sync.Mutex // guards writes to err, and the fields below
	step    string     // the progress line on show
	started time.Time
	redraw  *time.Timer
	// narrating makes progress print lines where it can't redraw one, and printed is when it last did.
	narrating bool
	printed   time.Time
}

func newTerminal(in io.Reader, out, err io.Writer) *terminal {
	return &terminal{in: in, out: out, err: err}
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// takesEscapes reports whether w is a terminal that can move its cursor.
func takesEscapes(w io.Writer) bool { return isTerminal(w) && os.Getenv("TERM") != "dumb" }

// paint colours text that is to be written to w, if w shows colour.
func paint(w io.Writer, c colour, text string) string {
	if !takesEscapes(w) || os.Getenv("NO_COLOR") != "" {
		return text
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", c, text)
}

// say prints a line on standard error.
func (t *terminal) say(format string, a ...any) { t.labelled("", fmt.Sprintf(format, a...)) }

// note prints a warning or a remark.
func (t *terminal) note(text string) { t.labelled(paint(t.err, yellow, "note:")+" ", text) }

// failure prints an error, and under it the hint, which may be empty.
func (t *terminal) failure(text, hint string) {
	if hint != "" {
		text += "\n" + hint
	}
	t.labelled(paint(t.err, red, "limabean:")+" ", text)
}

// labelled indents all lines but the first, so that text which came from a
// guest can't pass for a message of its own.
func (t *terminal) labelled(label, text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.eraseStep()
	fmt.Fprintln(t.err, label+strings.ReplaceAll(report.Printable(text), "\n", "\n  "))
	t.drawStep()
}

// repeatStep is how long a log goes without a line during one step.
const repeatStep = 20 * time.Second

// narrate is for commands that can take minutes: their steps reach a log too.
func (t *terminal) narrate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.narrating = true
}

// progress shows the current step and the time taken so far.
func (t *terminal) progress(step string) {
	step = strings.Join(strings.Fields(report.Printable(step)), " ")
	t.mu.Lock()
	defer t.mu.Unlock()
	if step == t.step || !t.narrating && !takesEscapes(t.err) {
		return
	}
	if t.redraw == nil {
		t.started, t.redraw = time.Now(), time.AfterFunc(time.Second, t.tick)
	}
	t.eraseStep()
	t.step, t.printed = step, time.Time{}
	t.drawStep()
}

func (t *terminal) tick() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.redraw != nil {
		t.eraseStep()
		t.drawStep()
		t.redraw.Reset(time.Second)
	}
}

// endProgress takes the progress line away.
func (t *terminal) endProgress() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.redraw != nil {
		t.redraw.Stop()
	}
	t.eraseStep()
	t.step, t.redraw = "", nil
}

func (t *terminal) eraseStep() {
	if t.step != "" && takesEscapes(t.err) {
		fmt.Fprint(t.err, "\r\x1b[K")
	}
}

func (t *terminal) drawStep() {
	switch taken := time.Since(t.started).Round(time.Second); {
	case t.step == "":
	case takesEscapes(t.err):
		// Wrapping is off meanwhile, because only one row can be erased.
		fmt.Fprintf(t.err, "\x1b[?7l[%s] %s\x1b[?7h", taken, t.step)
	case time.Since(t.printed) >= repeatStep:
		fmt.Fprintf(t.err, "[%s] %s\n", taken, t.step)
		t.printed = time.Now()
	}
}

// interactive reports whether a person would see a question and could answer it.
func (t *terminal) interactive() bool { return isTerminal(t.in) && isTerminal(t.err) }

// confirm asks a question that only "y" or "yes" answers in the affirmative.
func (t *terminal) confirm(ctx context.Context, question string) error {
	if !isTerminal(t.in) {
		return &report.Error{
			Kind: report.ErrUsage,
			Err:  fmt.Errorf("there is no terminal to ask on: %s", question),
			Hint: "to go ahead, add --yes",
		}
	}
	t.endProgress()
	fmt.Fprintf(t.err, "%s [y/N] ", report.Printable(question))
	answer := make(chan string, 1)
	// A read from a terminal can't be cancelled; if ctx ends, so does the program.
	go func() {
		line, _ := bufio.NewReader(t.in).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(t.err)
		return ctx.Err()
	case line := <-answer:
		if line != "y" && line != "yes" {
			return errors.New("cancelled: nothing was changed")
		}
		return nil
	}
}

// printJSON writes v to standard output.
func (t *terminal) printJSON(v any) error {
	enc := json.NewEncoder(t.out)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}

// printTable writes rows to standard output in aligned columns. The cells must
// be safe to print.
func (t *terminal) printTable(rows [][]string) error {
	buffered := bufio.NewWriter(t.out)
	w := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, strings.TrimRight(strings.Join(row, "\t"), "\t"))
	}
	return errors.Join(w.Flush(), buffered.Flush())
}

// asker returns a function that asks the question, or nil if it is answered already.
func (a *app) asker(ctx context.Context, yes bool, question string) func() error {
	if yes {
		return nil
	}
	return func() error { return a.confirm(ctx, question) }
}
