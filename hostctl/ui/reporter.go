package ui

import "fmt"

// Reporter passes what an operation has to say to its callbacks, which may be
// nil. They get text that is safe to print.
type Reporter struct{ OnNote, OnProgress func(string) }

// Note reports a warning or a remark that should stay in view.
func (r Reporter) Note(format string, a ...any) { r.Notes(fmt.Sprintf(format, a...)) }

// Notes is Note for texts that are worded already.
func (r Reporter) Notes(texts ...string) {
	for _, text := range texts {
		if r.OnNote != nil {
			r.OnNote(Printable(text))
		}
	}
}

// Progress reports the current step of a long operation.
func (r Reporter) Progress(format string, a ...any) {
	if r.OnProgress != nil {
		r.OnProgress(Printable(fmt.Sprintf(format, a...)))
	}
}
