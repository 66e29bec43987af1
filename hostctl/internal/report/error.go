package report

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
func (e *Error) Error() string { return Printable(e.Err.Error()) }

// Unwrap returns the cause and the kind.
func (e *Error) Unwrap() []error {
	if e.Kind == nil {
		return []error{e.Err}
	}
	return []error{e.Err, e.Kind}
}

// Fail returns an Error with advice, which may be nil, for the caller to word.
func Fail(kind error, advice Message, format string, a ...any) error {
	return &Error{Kind: kind, Err: &advised{fmt.Errorf(format, a...), advice}}
}

type advised struct {
	error
	advice Message
}

func (a *advised) Unwrap() error { return a.error }

// Advice returns the outermost advice that err carries, or nil.
func Advice(err error) Message {
	for e := new(Error); errors.As(err, &e); err = e.Err {
		if e.Hint != "" {
			return e.Hint
		}
		if a := new(advised); errors.As(e.Err, &a) && a.advice != nil {
			return a.advice
		}
	}
	return nil
}
