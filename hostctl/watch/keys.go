package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"

	"github.com/limabean/limabean/hostctl/network"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

func (s *model) press(key string) tea.Cmd {
	switch key {
	case "q", "ctrl+c":
		return tea.Quit
	case "up", "k":
		s.move(-1)
	case "down", "j":
		s.move(1)
	case "pgup":
		s.move(-s.height / 2)
	case "pgdown":
		s.move(s.height / 2)
	case "home", "g":
		s.move(-len(s.rows))
	case "l":
		if s.lookups = !s.lookups; !s.lookups && s.selected != nil && s.selected.section == lookups {
			s.choose(nil)
		}
	case "a":
		return s.allow(0)
	case "h":
		return s.allow(time.Hour)
	case "d":
		return s.decline("")
	case "m":
		if s.canDecline() {
			s.draft = new("")
		}
	}
	return nil
}

func (s *model) move(by int) {
	rows := s.visible()
	if len(rows) == 0 {
		return
	}
	s.choose(rows[min(max(slices.Index(rows, s.selected)+by, 0), len(rows)-1)])
	if !s.busy {
		s.outcome = ""
	}
}

func (s *model) editDraft(key tea.KeyPressMsg) tea.Cmd {
	switch message := *s.draft; key.String() {
	case "esc":
		s.draft = nil
	case "enter":
		s.draft = nil
		return s.decline(message)
	case "backspace":
		_, size := utf8.DecodeLastRuneInString(message)
		*s.draft = message[:len(message)-size]
	default:
		s.typeText(key.Text)
	}
	return nil
}

func (s *model) typeText(text string) {
	text = strings.NewReplacer("\n", " ", "\t", " ").Replace(ui.Printable(text))
	if s.draft != nil && len(*s.draft)+len(text) <= api.MaxReason {
		*s.draft += text
	}
}

func (s *model) canAllow() bool {
	return s.selected != nil && !s.busy && !s.offer.answered && s.offer.refusal == "" && s.offerFits()
}

func (s *model) canDecline() bool {
	return s.selected != nil && !s.busy && !s.offer.answered && s.selected.pending() && s.offer.rule.Target != policy.Target{}
}

func (s *model) allow(lifetime time.Duration) tea.Cmd {
	if !s.canAllow() {
		return nil
	}
	name, rule := s.selected.vm, s.offer.rule
	return s.answer(name, func(m *vm.Manager) (string, error) {
		c, err := network.Grant(s.ctx, m, name, spec.For(lifetime, rule)...)
		text := "allowed " + rule.Subject()
		if rule.Read {
			text = "allowed to " + rule.Verb() + " " + rule.Subject()
		}
		if lifetime > 0 {
			text += " for an hour"
		}
		if !c.Applied {
			return text + " (applies at the next start)", err
		}
		return text + " (in force)", err
	})
}

func (s *model) decline(message string) tea.Cmd {
	if !s.canDecline() {
		return nil
	}
	name, target := s.selected.vm, s.offer.rule.Target
	return s.answer(name, func(m *vm.Manager) (string, error) {
		_, err := network.Decline(s.ctx, m, name, []policy.Target{target}, message)
		return "declined " + target.String(), err
	})
}

// answer runs an operation while the screen stays live, and then shows its notes and its result.
func (s *model) answer(name string, run func(*vm.Manager) (string, error)) tea.Cmd {
	s.offer.answered = true
	s.busy, s.outcome = true, fmt.Sprintf("Waiting for %s to confirm", name)
	m := s.manager
	return func() tea.Msg {
		var notes []string
		m.Reporter = ui.Reporter{OnNote: func(note string) { notes = append(notes, note) }}
		text, err := run(&m)
		if err != nil {
			text = "failed: " + err.Error()
		}
		return outcome(strings.Join(append([]string{text}, notes...), "; "))
	}
}
