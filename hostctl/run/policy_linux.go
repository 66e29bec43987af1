package run

import (
	"net/netip"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// tighten returns the policy that a run enforces for f. In a run, only a rule
// for [policy.Host] opens the computer's loopback, and none for its address.
func tighten(f *policy.File) *policy.File {
	enforced := *f
	enforced.Remove(func(r policy.Rule) bool { return !r.Deny && r.Prefix == netip.PrefixFrom(setup.HostAddr, 32) })
	return &enforced
}
