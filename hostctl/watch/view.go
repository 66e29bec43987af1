package watch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
)

// paneHeight is the room for the selected row's details, unless its rule and warnings need more.
const paneHeight = 6

// frameHeight is the lines around the list and the pane: the title, a divider, two for the outcome, and the keys.
const frameHeight = 5

// The styles, as parameters of the terminal's SGR sequence. bubbletea drops the colours for NO_COLOR.
const (
	bold, faint, inverse = "1", "2", "7"
	yellow               = "33"
)

func styled(style, text string) string { return "\x1b[" + style + "m" + text + "\x1b[m" }

func (s *model) View() tea.View {
	pane := s.pane()
	lines := slices.Concat(
		[]string{s.title()},
		s.list(max(1, s.height-frameHeight-len(pane))),
		[]string{styled(faint, strings.Repeat("─", s.width))},
		pane,
		fit(s.wrap("", ui.OneLine(s.outcome)), 2),
		[]string{s.keys()},
	)
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, s.width, "…")
	}
	return tea.View{Content: strings.Join(fit(lines, s.height), "\n"), AltScreen: true}
}

// fit cuts or pads lines to a height.
func fit(lines []string, height int) []string {
	return append(lines, make([]string, height)...)[:height]
}

// wrap breaks text into lines that each begin with prefix.
func (s *model) wrap(prefix, text string) []string {
	lines := strings.Split(ansi.Wrap(text, max(1, s.width-ansi.StringWidth(prefix)), ""), "\n")
	for i := range lines {
		lines[i] = prefix + lines[i]
	}
	return lines
}

func (s *model) title() string {
	pending := 0
	for _, r := range s.rows {
		if r.pending() {
			pending++
		}
	}
	var here, away []string
	for _, name := range slices.Sorted(maps.Keys(s.vms)) {
		if err := s.vms[name].err; err != nil {
			away = append(away, ui.OneLine(err.Error()))
		} else {
			here = append(here, name)
		}
	}
	title := styled(bold, fmt.Sprintf("%d pending", pending)) + "   " + cmp.Or(strings.Join(here, ", "), "no VM answers")
	if len(away) > 0 {
		title += "   " + styled(yellow, strings.Join(away, "; "))
	}
	return title
}

// list returns the sections, scrolled no further than it takes to show the selection.
func (s *model) list(height int) (lines []string) {
	at, rows := -1, s.visible()
	for section, heading := range []string{"REQUESTS", "BLOCKED", "LOOKUPS"}[:s.sections()] {
		lines = append(lines, "", styled(bold, heading))
		start := len(lines)
		for ; len(rows) > 0 && int(rows[0].section) == section; rows = rows[1:] {
			if rows[0] == s.selected {
				at = len(lines)
			}
			lines = append(lines, s.line(rows[0]))
		}
		if len(lines) == start {
			lines = append(lines, styled(faint, "  none"))
		}
	}
	if at >= 0 {
		s.scroll = max(min(s.scroll, at-2), at-height+2)
	}
	s.scroll = max(0, min(s.scroll, len(lines)-height))
	lines = lines[s.scroll:]
	if len(lines) > height {
		lines[height-1] = styled(faint, fmt.Sprintf("  ↓ %d more lines", len(lines)-height+1))
	}
	return fit(lines, height)
}

func (s *model) sections() int {
	if s.lookups {
		return 3
	}
	return 2
}

func (s *model) line(r *row) string {
	count, last, detail := r.request.Count, r.request.Last, string(r.request.State)
	switch r.section {
	case requests:
		detail = fmt.Sprintf("%-8s  %s", detail, ui.OneLine(r.request.Reason))
	case blocks:
		count, last, detail = r.entry.Blocked, r.entry.Last, s.vms[r.vm].verdict(r.entry)
	case lookups:
		count, last, detail = r.entry.Lookups, r.entry.Last, string(r.entry.Reason)
		if r.entry.Sent > 0 {
			detail += fmt.Sprintf(", %d bytes sent", r.entry.Sent)
		}
	}
	text := fmt.Sprintf("%s %5s %3s  %s", s.nameCell(r), "x"+strconv.FormatUint(count, 10), age(last), detail)
	if !s.single {
		text = cell(r.vm, 10) + " " + text
	}
	switch {
	case r == s.selected:
		return styled(inverse, "> "+text+strings.Repeat(" ", max(0, s.width-2-ansi.StringWidth(text))))
	case r.section == requests && !r.pending():
		return styled(faint, "  "+text)
	}
	return "  " + text
}

// nameCell fits a row's name. A refused request keeps its start, which has the method and the host.
func (s *model) nameCell(r *row) string {
	name, width := r.name, s.width*3/8
	if over := min(len(name)-width, len(r.entry.Path)); over > 0 {
		name = name[:len(name)-min(over+1, len(r.entry.Path))] + "~"
	}
	return cell(name, width)
}

// cell fits ASCII text to a width. A long name keeps its end, which says whose it is.
func cell(text string, width int) string {
	if over := len(text) - width; over > 0 {
		return ansi.TruncateLeft(text, over+1, "…")
	}
	return text + strings.Repeat(" ", width-len(text))
}

func age(t time.Time) string {
	switch d := max(0, time.Since(t)); {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 100*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return "old"
}

// pane returns the selected row's rule and warnings, and then as much of the guest's reason as fits.
func (s *model) pane() []string {
	if s.selected == nil {
		return fit([]string{styled(faint, "Select a row to see the rule that would allow it.")}, paneHeight)
	}
	lines := s.offerLines()
	height := max(paneHeight, len(lines))
	if s.selected.entry.Method != "" {
		lines = append(lines, s.wrap("  │ ", "The request: "+s.selected.name)...)
	}
	if reason := ui.OneLine(s.selected.request.Reason); reason != "" {
		lines = append(lines, s.wrap("  │ ", "The VM says: "+reason)...)
		if s.height >= 24 {
			height = max(height, min(len(lines), s.height/2))
		}
	}
	return fit(lines, height)
}

func (s *model) offerLines() []string {
	if s.offer.answered {
		return s.wrap("", "This row has its answer. Select a row to go on.")
	}
	if s.offer.refusal != "" {
		return s.wrap("", s.offer.refusal)
	}
	rule := "Rule for " + s.selected.vm + ": " + s.offer.rule.String()
	switch r := s.offer.rule; {
	case spec.VerbOf(r) == spec.Push:
		rule += "  (branches " + r.Push.Branches + ")"
	case r.Read:
		rule += "  (downloads only, with its subdomains)"
	case r.Name != "" && r.Name != policy.Host:
		rule += "  (with its subdomains)"
	}
	var lines []string
	for line := range strings.SplitSeq(ansi.Hardwrap(rule, s.width, true), "\n") {
		lines = append(lines, styled(bold, line))
	}
	for _, warning := range s.offer.warnings {
		for _, line := range s.wrap("", "Warning: "+warning) {
			lines = append(lines, styled(yellow, line))
		}
	}
	return lines
}

// offerFits reports whether the screen shows all of the rule and its warnings.
func (s *model) offerFits() bool { return s.width > 0 && len(s.pane())+frameHeight < s.height }

func (s *model) keys() string {
	if s.draft != nil {
		const prompt = "Message (enter declines, esc cancels): "
		return prompt + ansi.TruncateLeft(*s.draft, len(prompt)+ansi.StringWidth(*s.draft)+1-s.width, "") + styled(inverse, " ")
	}
	keys := []string{"↑↓ select"}
	if s.canAllow() {
		keys = append(keys, "a allow", "h for an hour")
	}
	if s.canDecline() {
		keys = append(keys, "d decline", "m +message")
	}
	return styled(faint, strings.Join(append(keys, "l lookups", "q quit"), "  "))
}
