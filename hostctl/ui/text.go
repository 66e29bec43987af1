package ui

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// Printable drops what could drive a terminal or reorder its text. Newlines and tabs stay.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			return r
		}
		return -1
	}, s)
}

// stackedMarks matches more accents than any script puts on a letter. They would draw over other lines.
var stackedMarks = regexp.MustCompile(`(\pM{2})\pM+`)

// OneLine returns a stranger's text as one line that stays within its own cells.
func OneLine(s string) string {
	return stackedMarks.ReplaceAllString(strings.Join(strings.Fields(Printable(s)), " "), "$1")
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_@%+:,./-][A-Za-z0-9_@%+=:,./-]*$`)

// Quote returns s as one word of a POSIX shell command.
func Quote(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// Bullets returns lines as an indented list.
func Bullets(lines []string) string { return "  - " + strings.Join(lines, "\n  - ") }

// FirstFew returns up to limit of the items and, if there are more, a last one that counts the rest.
func FirstFew[S ~string](items []S, limit int) (few []string) {
	for _, item := range items[:min(len(items), limit)] {
		few = append(few, string(item))
	}
	if more := len(items) - limit; more > 0 {
		few = append(few, fmt.Sprintf("and %d more", more))
	}
	return few
}
