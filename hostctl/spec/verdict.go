package spec

import (
	"net/netip"
	"net/url"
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
	// ReadOnly says that only the requests that read and push rules pass may go there.
	ReadOnly bool `json:"read_only,omitempty"`

	// These are set for a request. Detail says why it is refused, Needs which
	// rule would pass it, and If what else must hold for it to pass.
	Method string `json:"method,omitempty"`
	Detail string `json:"detail,omitempty"`
	Needs  string `json:"needs,omitempty"`
	If     string `json:"if,omitempty"`
}

func decision(destination string, v policy.Verdict) Decision {
	d := Decision{Destination: destination, Allowed: v.Allowed, Reason: v.Reason, ReadOnly: v.ReadOnly()}
	if v.Rule != nil {
		d.Rule = v.Rule.String()
	}
	return d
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

// Check returns the verdict on a connection to each destination.
func (s Spec) Check(targets []policy.Target) []Decision {
	p := Compile(s.Policy)
	decisions := make([]Decision, len(targets))
	for i, t := range targets {
		flow := flowTo(t)
		flow.Gateway = s.Gateway
		decisions[i] = decision(t.String(), p.Decide(flow).Verdict)
	}
	return decisions
}

// CheckRequests returns the verdict on a request with that method for each URL.
func (s Spec) CheckRequests(method string, urls []string) (decisions []Decision, err error) {
	p, method := Compile(s.Policy), strings.ToUpper(method)
	for _, text := range urls {
		if !strings.Contains(text, "://") {
			text = "https://" + text
		}
		t, err := policy.ParseDestination(text)
		if err != nil {
			return nil, ui.Usage("%w", err)
		}
		flow := flowTo(t)
		flow.Gateway = s.Gateway
		ruling := policy.Ruling{Verdict: p.Decide(flow).Verdict}
		if t.Name != "" && (ruling.ReadOnly() || s.Gateway && ruling.Reason == policy.NotListed) {
			if ruling, err = p.JudgeURL(method, text); err != nil {
				return nil, ui.Usage("%w", err)
			}
		}
		// A password or a query may hold a credential, so neither is repeated.
		u, err := url.Parse(text)
		if err != nil {
			return nil, ui.Usage("that is not a URL on %s", t)
		}
		d := decision(u.Host+u.EscapedPath(), ruling.Verdict)
		if d.Method, d.Detail, d.If = method, ruling.Detail, ruling.If; ruling.Needs != nil {
			d.Needs = ruling.Needs.String()
		}
		decisions = append(decisions, d)
	}
	return decisions, nil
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
