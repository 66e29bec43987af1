package hostctl

import (
	"errors"
	"fmt"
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

// Error is a failure with advice on what to do about it.
type Error struct {
	Kind error  // ErrUsage, ErrNotFound, ErrConflict or nil
	Err  error  // what went wrong
	Hint string // the likely fix; may be empty, or several lines
}

// Error returns what went wrong, without the hint and without control characters.
func (e *Error) Error() string { return printable(e.Err.Error()) }

// Unwrap returns the cause and the kind.
func (e *Error) Unwrap() []error {
	if e.Kind == nil {
		return []error{e.Err}
	}
	return []error{e.Err, e.Kind}
}

// Hint returns the outermost advice that err carries, or "".
func Hint(err error) string {
	var e *Error
	for errors.As(err, &e) {
		if e.Hint != "" {
			return printable(e.Hint)
		}
		err = e.Err
	}
	return ""
}

func fail(kind error, hint, format string, a ...any) error {
	return &Error{Kind: kind, Err: fmt.Errorf(format, a...), Hint: hint}
}
