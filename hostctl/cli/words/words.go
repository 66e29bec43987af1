// Package words turns the typed notes and advice of limabean's operations into
// sentences, with a file for each subject. It stands apart from cli so that
// package hostctl and the MCP server say the same. It is not for other programs,
// which can't name its types.
package words

import (
	"strings"

	"github.com/limabean/limabean/hostctl/internal/report"
)

// codes holds the sentences of one subject's codes. In a sentence, {} stands for
// what the message is about, and {q} for that as one word of a shell command.
type codes map[report.Code]string

// Text returns the sentences for m, safe to print, or "" if m is nil.
func Text(m report.Message) string {
	switch m := m.(type) {
	case string:
		return report.Printable(m)
	case report.Code:
		return Text(m.About(""))
	case []report.Message:
		return strings.Join(texts(m), "\n")
	}
	for _, subject := range []struct {
		codes codes
		text  func(report.Message) string
	}{
		{nil, agentText},
		{doctorCodes, doctorText},
		{networkCodes, networkText},
		{projectCodes, projectText},
		{requestCodes, requestText},
		{rulesCodes, rulesText},
		{runCodes, func(report.Message) string { return "" }},
		{secretsCodes, secretsText},
		{settingsCodes, settingsText},
		{vmCodes, vmText},
		{workspaceCodes, workspaceText},
	} {
		text := subject.text(m)
		if about, ok := m.(report.About); ok {
			text = strings.NewReplacer("{}", about.Subject, "{q}", Quote(about.Subject)).Replace(subject.codes[about.Code])
		}
		if text != "" {
			return report.Printable(text)
		}
	}
	return ""
}

// Hint returns the sentences for the outermost advice that err carries, or "".
func Hint(err error) string { return Text(report.Advice(err)) }

// Reporter returns a reporter that gives sentences to callbacks, which may be nil.
func Reporter(note, progress func(string)) report.Reporter {
	worded := func(say func(string)) func(report.Message) {
		if say == nil {
			return nil
		}
		return func(m report.Message) { say(Text(m)) }
	}
	return report.Reporter{OnNote: worded(note), OnProgress: worded(progress)}
}

// texts words each message, and leaves out those that say nothing.
func texts(messages []report.Message) (lines []string) {
	for _, m := range messages {
		if text := Text(m); text != "" {
			lines = append(lines, text)
		}
	}
	return lines
}

func bullets(lines []string) string { return "  - " + strings.Join(lines, "\n  - ") }

// when returns text if the condition holds, and otherwise "".
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
