package ui

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// modes holds, for each setting of the terminal that a guest has changed, the
// sequence that puts it back. Only those are reset, so that a plain command's
// output gains nothing, and a pager that shares the terminal is not disturbed.
type modes map[string]string

// privateModes are the DEC modes that would disturb the person's shell, with their usual states.
var privateModes = map[int]bool{
	1: false, 5: false, 6: false, 7: true, 25: true, 66: false, 69: false, // keys, video, margins and the cursor
	47: false, 1047: false, 1049: false, // the alternate screen
	9: false, 1000: false, 1001: false, 1002: false, 1003: false, 1005: false, 1006: false, 1015: false, 1016: false, // the mouse
	1004: false, 2004: false, 2026: false, 2031: false, 2048: false, 5522: false, 9001: false, // reports and held output
}

// maxKeyboardLevels is more than any terminal's stack of keyboard modes holds.
const maxKeyboardLevels = 64

func (m modes) set(name string, changed bool, undo string) {
	if changed {
		m[name] = undo
	} else {
		delete(m, name)
	}
}

func (m modes) noteCSI(cmd ansi.Cmd, params ansi.Params) {
	first, _, _ := params.Param(0, 0)
	second, _, _ := params.Param(1, 0)
	const pop = "\x1b[<u"
	switch int(cmd) {
	case 'm':
		m.set("style", first != 0 || len(params) > 1, ansi.ResetStyle)
	case 'r':
		// Setting the margins moves the cursor, so that is saved and restored.
		m.set("margins", len(params) > 0, "\x1b7\x1b[r\x1b8")
	case 'h', 'l':
		if first == 4 {
			m.set("insert", cmd == 'h', "\x1b[4l")
		}
	case ansi.Command('?', 0, 'h'), ansi.Command('?', 0, 'l'):
		params.ForEach(0, func(_, mode int, _ bool) {
			if usual, known := privateModes[mode]; known {
				final := 'l'
				if usual {
					final = 'h'
				}
				m.set(fmt.Sprint("private ", mode), (cmd.Final() == 'h') != usual, fmt.Sprintf("\x1b[?%d%c", mode, final))
			}
		})
	case ansi.Command(0, ' ', 'q'):
		m.set("cursor", first != 0, "\x1b[0 q")
	case ansi.Command('>', 0, 'm'):
		m.set("keys", second != 0, "\x1b[>4m")
	case ansi.Command('=', 0, 'u'):
		m.set("key flags", first != 0, "\x1b[=0u")
	case ansi.Command('>', 0, 'u'):
		m["key stack"] = strings.Repeat(pop, min(strings.Count(m["key stack"], pop)+1, maxKeyboardLevels))
	case ansi.Command('<', 0, 'u'):
		m["key stack"] = strings.Repeat(pop, max(strings.Count(m["key stack"], pop)-max(first, 1), 0))
	}
}

func (m modes) noteEscape(cmd ansi.Cmd) {
	switch {
	case cmd == '=', cmd == '>':
		m.set("keypad", cmd == '=', "\x1b>")
	case cmd.Intermediate() == '(':
		m.set("character set", cmd.Final() != 'B', "\x1b(B")
	case cmd.Intermediate() == ')':
		m.set("shift", true, "\x0f")
	}
}

func (m modes) noteString(s []byte) {
	switch number, value, _ := bytes.Cut(s, []byte(";")); string(number) {
	case "]8":
		m.set("link", !bytes.HasSuffix(value, []byte(";")), ansi.ResetHyperlink())
	case "]4", "]10", "]11", "]12":
		if !bytes.HasSuffix(value, []byte("?")) {
			m["colour "+string(number)] = fmt.Sprintf("\x1b]1%02s\a", number[1:])
		}
	}
}

// reset returns the sequences in the order of their names. That resets the keys
// before the alternate screen is left, which has a stack of key modes of its own.
func (m modes) reset() string {
	var all strings.Builder
	for _, name := range slices.Sorted(maps.Keys(m)) {
		all.WriteString(m[name])
	}
	return all.String()
}
