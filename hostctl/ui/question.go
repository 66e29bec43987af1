package ui

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
)

// ErrDeclined is the error of a question that was not answered with yes.
var ErrDeclined = errors.New("cancelled: nothing was changed")

// Interactive reports whether a person could answer a question.
func (t *Terminal) Interactive() bool { return IsTerminal(t.In) }

// Confirm asks a question that only "y" or "yes" answers in the affirmative.
func (t *Terminal) Confirm(ctx context.Context, question string) error {
	if !t.Interactive() {
		return Usage("there is no terminal to ask on: %s", question).Hint("to go ahead, add --yes")
	}
	t.EndProgress()
	prompt := Printable(question) + " [y/N] "
	fmt.Fprint(t.Err, prompt)
	t.showUnseen(prompt)
	answer := make(chan string, 1)
	// A read from a terminal can't be cancelled; if ctx ends, so does the program.
	go func() {
		line, _ := bufio.NewReader(t.In).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(t.Err)
		return ctx.Err()
	case line := <-answer:
		if line != "y" && line != "yes" {
			return ErrDeclined
		}
		return nil
	}
}

// Asker returns a function that asks the question, unless yes has answered it already.
func (t *Terminal) Asker(ctx context.Context, yes bool, question string) func() error {
	return func() error {
		if yes {
			return nil
		}
		return t.Confirm(ctx, question)
	}
}

// showUnseen repeats a prompt on the person's terminal if standard error goes
// elsewhere. The messages before it come too, since they say what the answer decides.
func (t *Terminal) showUnseen(prompt string) {
	if IsTerminal(t.Err) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	screen := t.In.(*os.File) // It is a terminal, but may be open only for reading.
	if tty, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer tty.Close()
		screen = tty
	}
	fmt.Fprint(screen, strings.Join(t.unseen, "")+prompt)
	t.unseen = nil
}
