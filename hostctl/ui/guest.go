package ui

import (
	"io"
	"regexp"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/ansi/parser"
)

// maxSequence bounds an escape sequence, and leaves room for an inline image. A longer one is dropped.
const maxSequence = 4 << 20

// harmlessString matches the control strings that may reach the terminal, without
// their first ESC and their terminator. It is an allowlist, because each terminal
// has strings of its own that use the clipboard, move files or run programs.
var harmlessString = regexp.MustCompile(`^(?:` +
	`\](?:[012]|[45]|1[0-9]|2[12]|10[45]|11[0-9])(?:;|$)` + // titles, colours and the pointer's shape
	`|\](?:8|66|133);` + // links, sized text and prompt marks
	`|\](?:99;|777;notify;|9;4(?:;|$)|9;\d*(?:[^\d;]|$))` + // notifications and progress; other numbers after 9 are ConEmu's commands
	`|P(?:[+$]q|[\d;]*q|=[12]s$)` + // questions about capabilities, sixel images and synchronized output
	`|_G(?:(?:[a-su-zA-Z]=-?\w+|t=d)(?:[,;]|$))*[A-Za-z0-9+/]*={0,2}$` + // kitty's images, unless they name a file
	`)`)

// A GuestFilter passes a guest's output to a terminal, without the escape
// sequences that use the clipboard or move files. It writes only valid UTF-8 and
// whole sequences, so the terminal can't divide the stream differently than it did.
type GuestFilter struct {
	mu        sync.Mutex
	terminal  io.Writer // nil after Close
	clipboard bool
	parser    *ansi.Parser
	modes     modes

	partial  []byte // the start of a character that the next write completes
	sequence []byte // the sequence being read, without its ESC
	// afterString is set from the ESC that ends a control string until the next byte.
	afterString bool
	out         []byte
}

// NewGuestFilter returns a filter that writes to terminal. With clipboard it drops
// nothing, and only resets the terminal's modes at the end.
func NewGuestFilter(terminal io.Writer, clipboard bool) *GuestFilter {
	f := &GuestFilter{terminal: terminal, clipboard: clipboard, parser: ansi.NewParser(), modes: modes{}}
	f.parser.SetHandler(ansi.Handler{HandleCsi: f.endCSI, HandleEsc: f.endEscape})
	return f
}

// Write filters p. A sequence may be divided among writes in any way.
func (f *GuestFilter) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.terminal == nil {
		return 0, io.ErrClosedPipe
	}
	rest := p
	if len(f.partial) > 0 {
		rest = append(f.partial, p...)
	}
	for f.out = f.out[:0]; utf8.FullRune(rest); {
		r, size := utf8.DecodeRune(rest)
		if rest = rest[size:]; r < utf8.RuneSelf {
			f.readASCII(byte(r))
		} else {
			f.readRune(r)
		}
	}
	f.partial = append([]byte(nil), rest...)
	if f.clipboard {
		return f.terminal.Write(p)
	}
	_, err := f.terminal.Write(f.out)
	return len(p), err
}

// Close undoes the modes that the guest has left set. It leaves the terminal open.
func (f *GuestFilter) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.terminal == nil {
		return nil
	}
	_, err := io.WriteString(f.terminal, f.modes.reset())
	f.terminal = nil
	return err
}

func inString(s parser.State) bool {
	switch s {
	case parser.OscStringState, parser.DcsStringState, parser.ApcStringState, parser.PmStringState, parser.SosStringState:
		return true
	}
	return false
}

// readRune keeps other characters than ASCII from the parser, which would take some of their bytes for controls.
func (f *GuestFilter) readRune(r rune) {
	switch state := f.parser.State(); {
	case unicode.IsControl(r): // Some terminals take these for the start of a sequence.
	case inString(state):
		f.collect(r)
	default:
		f.parser.Reset()
		f.out = utf8.AppendRune(f.out, r)
	}
}

func (f *GuestFilter) readASCII(b byte) {
	was, control := f.parser.State(), b < ' ' || b == ansi.DEL
	if was != parser.GroundState && !control {
		f.collect(rune(b))
	}
	action := f.parser.Advance(b)
	f.afterString = false
	switch {
	case action == parser.DispatchAction && inString(was):
		f.endString(b)
	case b == ansi.ESC, b == ansi.CAN:
		// CAN also begins a ZMODEM transfer, which some terminals start by themselves.
	case action == parser.PrintAction, action == parser.ExecuteAction:
		f.out = append(f.out, b)
	}
	if b == ansi.ESC {
		f.sequence = f.sequence[:0]
	}
}

func (f *GuestFilter) collect(r rune) {
	if len(f.sequence) <= maxSequence {
		f.sequence = utf8.AppendRune(f.sequence, r)
	}
}

// pass writes the sequence that has been read.
func (f *GuestFilter) pass(terminator string) {
	if len(f.sequence) <= maxSequence {
		f.out = append(append(append(f.out, ansi.ESC), f.sequence...), terminator...)
	}
}

func (f *GuestFilter) endString(last byte) {
	terminator := "\a"
	if f.afterString = last == ansi.ESC; f.afterString {
		terminator = "\x1b\\"
	}
	if harmlessString.Match(f.sequence) {
		f.modes.noteString(f.sequence)
		f.pass(terminator)
	}
}

func (f *GuestFilter) endCSI(cmd ansi.Cmd, params ansi.Params) {
	first, _, _ := params.Param(0, 0)
	switch {
	case cmd.Final() == 'i': // This sends text to a printer, which may be a file or a command.
	case cmd == 't' && (first == 20 || first == 21): // The terminal would type the title, which the guest has chosen.
	default:
		f.modes.noteCSI(cmd, params)
		f.pass("")
	}
}

func (f *GuestFilter) endEscape(cmd ansi.Cmd) {
	switch {
	case cmd == '\\' && f.afterString: // endString has dealt with the terminator.
	case f.sequence[0] == '%': // Outside UTF-8, bytes of ordinary characters begin sequences.
	default:
		f.modes.noteEscape(cmd)
		f.pass("")
	}
}
