package spec

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// Decision is a policy's verdict on one destination.
type Decision struct {
	Destination string        `json:"destination"`
	Allowed     bool          `json:"allowed"`
	Reason      policy.Reason `json:"reason"`
	// Rule is the line of the policy that decided, if one did.
	Rule string `json:"rule,omitempty"`
}

// ParseDestinations reads names, addresses, URLs and presets to ask verdicts for.
func ParseDestinations(args []string) (targets []policy.Target, err error) {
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
				return nil, ui.Usage("%w", err)
			}
			targets = append(targets, t)
		}
	}
	return targets, nil
}

// Check returns the policy's verdict on each destination, in a VM with or without a gateway.
func Check(f *policy.File, targets []policy.Target, gateway bool) []Decision {
	p := Compile(f)
	decisions := make([]Decision, len(targets))
	for i, t := range targets {
		flow := flowTo(t)
		flow.Gateway = gateway
		v := p.Decide(flow)
		decisions[i] = Decision{Destination: t.String(), Allowed: v.Allowed, Reason: v.Reason}
		if v.Rule != nil {
			decisions[i].Rule = v.Rule.String()
		}
	}
	return decisions
}

// Compile returns the policy as a VM would enforce it now.
func Compile(f *policy.File) *policy.Policy {
	return f.At(time.Now(), netip.PrefixFrom(setup.HostAddr, 32))
}

// Decide asks about a TCP connection to t. A range is judged by its first
// address, and a target without a port is allowed if some port is.
func Decide(p *policy.Policy, t policy.Target) policy.Verdict {
	return p.Decide(flowTo(t)).Verdict
}

func flowTo(t policy.Target) policy.Flow {
	return policy.Flow{Name: t.Name, Addr: t.Prefix.Addr(), Port: t.Port}
}

// findVerdict returns the first verdict on one of t's ports that match accepts.
func findVerdict(p *policy.Policy, t policy.Target, match func(policy.Verdict) bool) (policy.Verdict, bool) {
	for last := max(t.Port, t.LastPort); ; t.Port++ {
		if v := Decide(p, t); match(v) || t.Port == last {
			return v, match(v)
		}
	}
}

// PassesUDP reports whether a rule for the name t would take UDP past the name
// check. Two ports of a range tell, since only single ports are exempt.
func PassesUDP(t policy.Target) bool {
	f := policy.New()
	if t.Name == "" || t.Name == policy.Host || f.Add(policy.Rule{Target: t}) != nil {
		return false
	}
	p := Compile(f)
	return slices.ContainsFunc([]uint16{t.Port, max(t.Port, t.LastPort)}, func(port uint16) bool {
		return p.Decide(policy.Flow{Name: t.Name, Port: port, Protocol: policy.UDP, CheckNames: true}).Reason != policy.NotTCP
	})
}
