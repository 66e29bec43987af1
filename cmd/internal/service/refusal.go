package service

import (
	"fmt"
	"net/netip"

	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/policy"
)

// A Refusal describes a connection that the name check refused.
type Refusal struct {
	Name   policy.Name // "" unless the policy refused a name
	Port   uint16      // the port that Name was refused for
	Dest   netip.AddrPort
	Client netip.Addr
	Reason policy.Reason
	Rule   *policy.Rule // the deciding rule, if any
}

// RecordRefusal logs a refusal.
func (s *Service) RecordRefusal(r Refusal) {
	s.RecordConnection(learn.Record{Name: r.Name, Dest: r.Dest, Client: r.Client, Reason: r.Reason})
}

// Advice returns the part of a 403 page that says how to allow what was
// refused. Nothing of the client's goes into it but a validated name.
func (s *Service) Advice(r Refusal) string {
	aim, verb, target := "To allow it", "allow", string(r.Name)
	switch {
	case r.Name == "":
		aim, target = "To allow that address with no check on names", r.Dest.String()
		if r.Dest.Addr().Is6() {
			target = "'" + target + "'" // A shell would expand the brackets.
		}
	case r.Rule != nil && r.Rule.Deny:
		aim, verb, target = "To remove the rule that denies it", "rm", r.Rule.Target.String()
	case r.Reason == policy.PortNotAllowed:
		target = policy.Target{Name: r.Name, Port: r.Port}.String()
	}
	switch {
	case s.cfg.VM != nil:
		return fmt.Sprintf("%s, run this on the host:\n\n    limabean network %s %s %s\n", aim, verb, s.cfg.VM(), target)
	case verb == "rm":
		return fmt.Sprintf("To allow it, start `limabean run` without the rule that denies %s.\n", target)
	}
	return fmt.Sprintf("%s, give `limabean run` this flag:\n\n    --allow %s\n", aim, target)
}
