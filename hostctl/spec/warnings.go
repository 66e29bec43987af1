package spec

import (
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// Warnings returns what a person should know before allowing t in f, when
// someone else has chosen t.
func Warnings(f *policy.File, t policy.Target) (warnings []string) {
	add := func(when bool, m string) {
		if when {
			warnings = append(warnings, m)
		}
	}
	addr := t.Prefix.Addr()
	host := t.Name == policy.Host || t.Prefix.Contains(setup.HostAddr)
	add(f.Mode() == policy.Open, "the VM is open now, and would then reach only what is listed")
	add(host, "it opens this computer's localhost to the VM")
	add(!host && addr.IsValid() && (policy.IsPrivate(addr) || !addr.IsGlobalUnicast()), "it opens an address on a private network")
	add(!host && addr.IsValid(), "names aren't checked there, so it opens every site at that address")
	add(PassesUDP(t), "naming a port opens it for UDP too, where names aren't checked")
	add(t.Warning() != "", t.Warning())
	return warnings
}
