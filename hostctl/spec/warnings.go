package spec

import (
	"fmt"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// PushWarning is what a person should know before granting a push.
const PushWarning = "a push may be forced, is public if the repository is, and runs its CI with the repository's secrets and an open network"

// Warnings returns what a person should know before adding the grant r to f,
// when someone else has chosen r.
func Warnings(f *policy.File, r policy.Rule) (warnings []string) {
	add := func(when bool, m string) {
		if when {
			warnings = append(warnings, m)
		}
	}
	addr, warning := r.Prefix.Addr(), r.Warning()
	host := r.Name == policy.Host || r.Prefix.Contains(setup.HostAddr)
	add(f.Mode() == policy.Open, "the VM is open now, and would then reach only what is listed")
	add(host, "it opens this computer's localhost to the VM")
	add(!host && addr.IsValid() && (policy.IsPrivate(addr) || !addr.IsGlobalUnicast()), "it opens an address on a private network")
	add(!host && addr.IsValid(), "names aren't checked there, so it opens every site at that address")
	add(!r.Read && PassesUDP(r.Target), "naming a port opens it for UDP too, where names aren't checked")
	add(VerbOf(r) == Push, PushWarning)
	add(VerbOf(r) != Push && warning != "", warning)
	return warnings
}

// IdleNotes name the read and push rules that grant nothing for want of a
// gateway, or that limit nothing beside a wider allow rule.
func (s Spec) IdleNotes() []string {
	if reads := Live(s.Policy, Read, Push); len(reads) > 0 && !s.Gateway {
		return []string{fmt.Sprintf("%q grants nothing, nor does any read or push rule: they need a VM behind the gateway", reads[0])}
	}
	return NewlyIdle(policy.New(), s.Policy)
}
