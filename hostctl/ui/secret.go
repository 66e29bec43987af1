package ui

import (
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"
)

// AskSecret reads a line from the terminal without showing it. The caller has checked Interactive.
func (t *Terminal) AskSecret(ctx context.Context, prompt string) (string, error) {
	fd := int(t.In.(*os.File).Fd())
	state, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	t.EndProgress()
	fmt.Fprint(t.Err, prompt)
	t.showUnseen(prompt)
	defer fmt.Fprintln(t.Err)
	answer := make(chan string, 1)
	// As in Confirm, the read ends with the program if ctx ends first.
	go func() {
		line, _ := term.ReadPassword(fd)
		answer <- strings.TrimSpace(string(line))
	}()
	select {
	case <-ctx.Done():
		_ = term.Restore(fd, state) // The interrupt is what matters.
		return "", ctx.Err()
	case line := <-answer:
		return line, nil
	}
}
