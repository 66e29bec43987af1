package lima

import (
	"regexp"
	"strconv"
	"strings"
)

const (
	maxLogLine   = 8 << 10
	maxLogFaults = 5
)

var logPattern = regexp.MustCompile(`\blevel=(\w+) msg=("(?:[^"\\]|\\.)*"|\S*)(?:.*? error=("(?:[^"\\]|\\.)*"))?`)

// logWriter splits limactl's log into messages, in bounded memory.
type logWriter struct {
	progress func(string) // may be nil
	line     []byte
	faults   []string // the latest errors, and lines that are not log records
}

func (w *logWriter) Write(p []byte) (int, error) {
	for _, b := range p {
		if b == '\n' || b == '\r' {
			w.endLine()
		} else if len(w.line) < maxLogLine {
			w.line = append(w.line, b)
		}
	}
	return len(p), nil
}

func (w *logWriter) endLine() {
	level, msg := parseLogLine(strings.TrimSpace(string(w.line)))
	w.line = w.line[:0]
	if msg == "" {
		return
	}
	if level == "" || level == "error" || level == "fatal" {
		w.faults = append(w.faults, msg)
		w.faults = w.faults[max(0, len(w.faults)-maxLogFaults):]
	}
	if w.progress != nil && (level == "info" || level == "") {
		w.progress(strings.TrimPrefix(msg, "[hostagent] "))
	}
}

// cause returns what limactl said went wrong.
func (w *logWriter) cause() string {
	w.endLine()
	return strings.Join(w.faults, "\n")
}

func parseLogLine(line string) (level, msg string) {
	m := logPattern.FindStringSubmatch(line)
	if m == nil {
		return "", line
	}
	msg = unquote(m[2])
	if m[3] != "" {
		msg += ": " + unquote(m[3])
	}
	return m[1], msg
}

func unquote(s string) string {
	if plain, err := strconv.Unquote(s); err == nil {
		return plain
	}
	return s
}
