package service

import (
	"fmt"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/policy"
)

// RecordRefusal logs a refusal.
func (s *Service) RecordRefusal(r policy.Refusal) { s.recorder.Record(learn.RecordOf(r)) }

// Advice returns the part of a 403 page that says how to allow what was
// refused. Nothing of the client's goes into it but a validated name.
func (s *Service) Advice(r policy.Refusal) string {
	inForce, record := s.policyInForce(), learn.RecordOf(r)
	if inForce == nil {
		return "" // The first policy is still on its way to the resolver.
	}
	advice := inForce.advisor.Advise(record.Entry())
	note := ""
	if advice.Note.Preset != "" {
		note = fmt.Sprintf("Note: %s.\n\n", advice.Note)
	}
	aim, allow, remove := "To allow it", learn.ShellWords(advice.Allow.Target), learn.ShellWords(advice.Remove.Target)
	if advice.Allow.Prefix.IsValid() {
		aim = "To allow that address with no check on names"
	}
	switch {
	case !advice.Remove.IsZero() && s.cfg.VM == nil:
		return fmt.Sprintf("To allow it, start `limabean run` without the rule that denies %s.\n", advice.Remove)
	case !advice.Remove.IsZero():
		return fmt.Sprintf("To remove the rule that denies it, run this on the host:\n\n    limabean network rm %s %s\n", s.cfg.VM(), remove)
	case advice.Allow.IsZero():
		return ""
	case s.cfg.VM == nil:
		return note + fmt.Sprintf("%s, give `limabean run` this flag:\n\n    --allow %s\n", aim, allow)
	}
	return note + fmt.Sprintf("To ask the person for it, run this in the VM:\n\n    limabean ask %[3]s --reason 'why' --wait 10m\n\n"+
		"%[1]s, run this on the host:\n\n    limabean network allow %[2]s %[3]s\n", aim, s.cfg.VM(), allow)
}
