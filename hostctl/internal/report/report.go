// Package report carries what operations have to tell a person: notes, progress,
// and errors with advice. These are typed values, which cli/words makes sentences.
package report

import (
	"strings"
	"unicode"
)

// Message is a note, a step or a piece of advice. It is a Code, an About, a type
// that an operation's package declares, a list of Messages, or a string that
// came from elsewhere, such as Lima's log.
type Message any

// Code names a message that has at most one subject.
type Code string

// About is a Code with its subject, such as a VM's name or a path.
type About struct {
	Code    Code
	Subject string
}

// About gives the code its subject.
func (c Code) About(subject string) About { return About{c, subject} }

// Reporter passes messages to its callbacks, which may be nil.
type Reporter struct{ OnNote, OnProgress func(Message) }

// Note reports warnings and remarks that should stay in view.
func (r Reporter) Note(notes ...Message) {
	for _, m := range notes {
		if r.OnNote != nil {
			r.OnNote(m)
		}
	}
}

// Progress reports the current step of a long operation.
func (r Reporter) Progress(m Message) {
	if r.OnProgress != nil {
		r.OnProgress(m)
	}
}

// Printable drops what could drive a terminal or reorder its text. Newlines and tabs stay.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			return r
		}
		return -1
	}, s)
}
