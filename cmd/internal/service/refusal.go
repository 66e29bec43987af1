package service

import (
	"fmt"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/policy"
)

// RecordRefusal logs a refusal.
func (s *Service) RecordRefusal(r policy.Refusal) { s.recorder.Record(learn.RecordOf(r)) }

// Advice returns the part of a 403 page that says how to allow what was
// refused. Nothing of the client's goes into it but a validated rule.
func (s *Service) Advice(r policy.Refusal) string {
	inForce, record := s.policyInForce(), learn.RecordOf(r)
	if inForce == nil {
		return "" // The first policy is still on its way to the enforcer.
	}
	advice := inForce.advisor.Advise(record.Entry())
	note := ""
	if advice.Note.Preset != "" {
		note = fmt.Sprintf("Note: %s.\n\n", advice.Note)
	}
	rule, ok := advice.Rule()
	aim, offer := "To allow it", learn.OfferOf(rule)
	if rule.Prefix.IsValid() {
		aim = "To allow that address with no check on names"
	}
	if advice.Preset != "" {
		note += fmt.Sprintf("Note: it is in the %s preset, which also has the hosts that are used with it.\n\n", advice.Preset)
	}
	switch {
	case !advice.Remove.IsZero() && s.cfg.VM == nil:
		return fmt.Sprintf("To allow it, start `limabean run` without the rule that denies %s.\n", advice.Remove)
	case !advice.Remove.IsZero():
		return fmt.Sprintf("To remove the rule that denies it, run this on the host:\n\n    limabean network rm %s %s\n", s.cfg.VM(), learn.ShellWord(advice.Remove.String()))
	case !ok:
		return ""
	case s.cfg.VM == nil:
		return note + fmt.Sprintf("%s, give `limabean run` this flag:\n\n    %s\n", aim, learn.Flags(offer))
	}
	return note + fmt.Sprintf("To ask the person for it, run this in the VM:\n\n    %s --reason 'why' --wait 10m\n\n"+
		"%s, run this on the host:\n\n    limabean network allow %s %s\n", learn.AskCommands(s.cfg.Gateway, offer)[0], aim, s.cfg.VM(), learn.Args(offer))
}
