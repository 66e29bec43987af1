// Package ui is how limabean speaks to a person: errors with hints, notes,
// questions and progress, and text that is safe for a terminal or a shell.
package ui

import (
	"errors"
	"fmt"
	"strings"
)

// The kinds of failure that callers tell apart, with errors.Is.
var (
	// ErrUsage marks a request that is wrong in itself.
	ErrUsage = errors.New("usage")
	// ErrNotFound marks a VM that doesn't exist.
	ErrNotFound = errors.New("no such VM")
	// ErrConflict marks a request that the VM's state or settings rule out.
	ErrConflict = errors.New("conflict")
)

// Error is a failure that may have a kind, and a hint on what to do about it.
type Error struct {
	kind, cause error
	hint        string
}

// Failure returns an error of no particular kind, as fmt.Errorf would.
func Failure(format string, a ...any) *Error { return &Error{cause: fmt.Errorf(format, a...)} }

// Usage returns an error of the kind ErrUsage.
func Usage(format string, a ...any) *Error {
	return &Error{kind: ErrUsage, cause: fmt.Errorf(format, a...)}
}

// NotFound returns an error of the kind ErrNotFound.
func NotFound(format string, a ...any) *Error {
	return &Error{kind: ErrNotFound, cause: fmt.Errorf(format, a...)}
}

// Conflict returns an error of the kind ErrConflict.
func Conflict(format string, a ...any) *Error {
	return &Error{kind: ErrConflict, cause: fmt.Errorf(format, a...)}
}

// Hint adds the likely fix, which may have several lines.
func (e *Error) Hint(format string, a ...any) error {
	e.hint = strings.Trim(fmt.Sprintf(format, a...), "\n")
	return e
}

// Error returns what went wrong, without the hint and without control characters.
func (e *Error) Error() string { return Printable(e.cause.Error()) }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.cause }

// Is reports whether target is the error's kind.
func (e *Error) Is(target error) bool { return target == e.kind }

// HintOf returns the outermost hint that err carries, or "".
func HintOf(err error) string {
	for e := new(Error); errors.As(err, &e); err = e.cause {
		if e.hint != "" {
			return Printable(e.hint)
		}
	}
	return ""
}
