package words

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/network"
	"github.com/limabean/limabean/hostctl/internal/report"
)

var requestCodes = codes{
	network.NotRequested:     "there is no request for {} yet; a later one gets this answer",
	network.RestartToUpgrade: "a restart upgrades it: limabean stop {} && limabean up {}",
	network.DeleteDeclines:   "delete {q}; it holds nothing but earlier answers",
}

func requestText(m report.Message) string {
	switch m := m.(type) {
	case network.AllowedAlready:
		return fmt.Sprintf("%s is allowed, and stays so; to block it: %s", m.Target, NetworkCommand("deny", m.VM, m.Target))
	case network.Request:
		text := fmt.Sprintf("%s  %s  %s", m.VM, m.State, m.Target)
		return text + when(m.Reason != "", `  "`+OneLine(m.Reason)+`"`) + when(m.Message != "", "  (answer: "+OneLine(m.Message)+")")
	}
	return ""
}

// stackedMarks matches more accents than any script puts on a letter. They would draw over other lines.
var stackedMarks = regexp.MustCompile(`(\pM{2})\pM+`)

// OneLine returns a guest's text as one line that stays within its own cells.
func OneLine(s string) string {
	return stackedMarks.ReplaceAllString(strings.Join(strings.Fields(report.Printable(s)), " "), "$1")
}
