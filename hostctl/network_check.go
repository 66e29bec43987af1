package hostctl

import (
	"context"
	"net/netip"
	"strings"
	"time"

	"github.com/limabean/limabean/policy"
)

// gateway is the host as a guest sees it. Lima fixes it for every driver.
var gateway = netip.MustParsePrefix("192.168.5.2/32")

// Decision is a policy's verdict on one destination.
type Decision struct {
	Destination string        `json:"destination"`
	Allowed     bool          `json:"allowed"`
	Reason      policy.Reason `json:"reason"`
	// Rule is the line of the policy that decided, if one did.
	Rule string `json:"rule,omitempty"`
}

// Check says what a VM's policy file makes of names, addresses, URLs and
// presets. It sends nothing, and works on a stopped VM too.
func (h *Host) Check(ctx context.Context, name string, args []string) ([]Decision, error) {
	targets, err := parseDestinations(args)
	if err != nil {
		return nil, fail(ErrUsage, "", "%w", err)
	}
	vm, err := h.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	f, err := h.Policy(vm)
	if err != nil {
		return nil, err
	}
	p := compile(f)
	decisions := make([]Decision, len(targets))
	for i, t := range targets {
		v := decide(p, t)
		decisions[i] = Decision{Destination: t.String(), Allowed: v.Allowed, Reason: v.Reason}
		if v.Rule != nil {
			decisions[i].Rule = v.Rule.String()
		}
	}
	return decisions, nil
}

func parseDestinations(args []string) (targets []policy.Target, err error) {
	for _, arg := range args {
		// The commas in a URL's query or fragment don't make a list.
		if i := strings.IndexAny(arg, "?#"); i >= 0 {
			arg = arg[:i+1]
		}
		words := splitWords(arg)
		if len(words) == 0 {
			words = []string{arg}
		}
		for _, word := range words {
			if domains, ok := policy.Preset(word); ok {
				for _, d := range domains {
					targets = append(targets, policy.Target{Name: d})
				}
				continue
			}
			t, err := policy.ParseDestination(word)
			if err != nil {
				return nil, err
			}
			targets = append(targets, t)
		}
	}
	return targets, nil
}

func compile(f *policy.File) *policy.Policy { return f.At(time.Now(), gateway) }

// decide gives the verdict that the guest would. A range is judged by its first
// address, and a target without a port is allowed if some port is.
func decide(p *policy.Policy, t policy.Target) policy.Verdict {
	switch {
	case t.Name.Under("localhost") || t.Prefix.Addr().IsLoopback():
		return policy.Verdict{Allowed: true, Reason: policy.Loopback}
	case t.Name == policy.Host:
		// The guest has this name in /etc/hosts, so only its address is judged.
		return p.Address(gateway.Addr(), t.Port)
	case t.Name != "":
		return p.Connect(t.Name, t.Port)
	}
	return p.Address(t.Prefix.Addr(), t.Port)
}
