package learn

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

const httpsPort = 443

// An Advisor says which recorded blocks still hold under one policy, and which
// rule would lift each. All advice comes from here: the log's, the 403 page's,
// run's and MCP's. Its methods may be called concurrently.
type Advisor struct {
	policy          *policy.Policy
	gateway         bool
	deniesAddresses func() bool
	withEndedRules  func() *policy.Policy
}

// NewAdvisor returns an Advisor for p, which must know the host's address.
// gateway says which enforcer the VM has.
func NewAdvisor(p *policy.Policy, gateway bool) *Advisor {
	return &Advisor{p, gateway, sync.OnceValue(func() bool {
		return slices.ContainsFunc(p.AddressRules(), func(r policy.Rule) bool { return r.Deny })
	}), sync.OnceValue(p.WithEndedRules)}
}

// Review returns entries with their Advice set, whatever it was.
func (a *Advisor) Review(entries []api.Entry) []api.Entry {
	reviewed := make([]api.Entry, 0, len(entries))
	for _, e := range entries {
		// A history from an earlier release may have doctor's probe.
		if e.Advice = a.Advise(e); e.Name != string(ProbeName) {
			reviewed = append(reviewed, e)
		}
	}
	return reviewed
}

// Advise judges one entry. Every target is valid in a rule, whatever the guest
// sent, and there are none for an entry that was never blocked.
func (a *Advisor) Advise(e api.Entry) api.Advice {
	flow, ok := a.flowOf(e)
	if !ok {
		return api.Advice{}
	}
	v, ok := a.verdict(a.policy, e, flow)
	switch {
	case !ok:
		return api.Advice{}
	case v.Allowed:
		return api.Advice{Now: api.Allowed, Reason: v.Reason}
	}
	advice := api.Advice{Now: api.Blocked, Reason: v.Reason}
	if ended := a.withEndedRules(); ended != nil && v.Rule == nil {
		if earlier, _ := a.verdict(ended, e, flow); earlier.Allowed {
			advice.Reason = policy.RuleEnded
		}
	}
	// An offline VM refuses even what needs no rule once it is online.
	if online, _ := a.verdict(a.policy.AsAllowlist(), e, flow); e.Blocked == 0 || e.Reason == policy.SearchSuffix || online.Allowed {
		return advice
	}
	needs, isRequest := a.needs(e)
	switch {
	case v.Rule != nil && v.Rule.Deny:
		advice.Remove.Target = v.Rule.Target
	case flow.Addr.IsValid():
		advice.Allow.Target = addressRule(a.policy, flow, v.Reason)
	case isRequest:
		if advice.Allow.Target = needs.Target; needs.Verb() == "push" {
			advice.Push = needs.Subject()
		}
	default:
		flow.Name = withoutService(flow.Name)
		advice.Allow.Target, advice.Domain.Target = nameRules(e, flow, v.Reason)
		if v.Reason == policy.NotListed {
			advice.Note = a.policy.PresetNoteFor(flow.Name)
		}
		if v.Reason == policy.NotListed && advice.Allow.Port == 0 && !e.Private {
			advice.Preset = policy.PresetFor(flow.Name)
		}
		offered := cmp.Or(advice.Allow, advice.Domain)
		advice.Read = a.gateway && !offered.IsZero() && flow.Protocol == policy.TCP && !flow.Nameless && api.CanRead(policy.Target{Name: flow.Name, Port: flow.Port})
	}
	return advice
}

// needs returns the rule that the gateway named when it refused e's request.
func (a *Advisor) needs(e api.Entry) (policy.Rule, bool) {
	if e.Reason == policy.CertificateRejected { // The gateway doesn't end TLS for a host that is allowed.
		e.Needs = "allow " + e.Name
	}
	if e.Needs == "" || !a.gateway {
		return policy.Rule{}, false
	}
	rule, err := policy.ParseRule(e.Needs)
	return rule, err == nil && !rule.Deny && string(rule.Name) == e.Name
}

// withoutService returns the host of a name such as _http._tcp.example.org (RFC
// 2782). Programs try those on their way to the host, whose rule covers them.
func withoutService(n policy.Name) policy.Name {
	labels := strings.SplitN(string(n), ".", 3)
	if len(labels) == 3 && strings.HasPrefix(labels[0], "_") && strings.HasPrefix(labels[1], "_") {
		return policy.Name(labels[2])
	}
	return n
}

// flowOf returns the question to put to the policy about e, if there is one.
func (a *Advisor) flowOf(e api.Entry) (policy.Flow, bool) {
	f := policy.Flow{Port: e.Port, Gateway: a.gateway, Nameless: e.Reason == policy.NotWeb || e.Reason == policy.OnlyHTTP}
	if e.Kind == Connection {
		f.CheckNames = a.gateway || a.policy.Locked()
		f.Protocol = policy.ParseProtocol(e.Protocol)
	}
	if dest, err := netip.ParseAddrPort(e.Name); err == nil {
		f.Addr, f.Port, f.Admission = dest.Addr().Unmap().WithZone(""), dest.Port(), policy.NotAdmitted
		f.OwnAddr = e.Reason == policy.HostAddress
		return f, true
	}
	f.Name = policy.Name(e.Name)
	if f.Name == policy.Host && e.Kind == Connection {
		f.Name, f.Addr, f.Admission = "", setup.HostAddr, policy.NotAdmitted
		return f, true
	}
	return f, couldBeRule(f.Name)
}

// verdict asks p about e's flow. It reports false where the outcome depends on
// what the record doesn't keep, such as a name's addresses.
func (a *Advisor) verdict(p *policy.Policy, e api.Entry, f policy.Flow) (policy.Verdict, bool) {
	v := p.Decide(f).Verdict
	needs, isRequest := a.needs(e)
	switch {
	case isRequest && v.ReadOnly() && p.PushRule(needs) == nil:
		return policy.Verdict{Reason: e.Reason}, true
	case isRequest:
		return v, !v.Allowed || e.Reason != policy.CertificateRejected // It may be a secret's host.
	case !v.Allowed && f.Addr.IsValid() && v.Rule == nil && !p.IsHost(f.Addr):
		if e.Reason.Nameless() {
			return policy.Verdict{Reason: e.Reason}, a.gateway || p.Locked()
		}
		// With any other reason, a name had admitted the address: its rule is the one to change.
		return v, e.Reason == policy.WhileLearning || e.Reason == policy.NotListed || e.Reason == policy.NoLookup ||
			e.Reason == policy.Denied || refusesAddress(e.Reason)
	case !v.Allowed || f.Addr.IsValid() || p.Mode() != policy.Allowlist:
		return v, true
	case e.Private && !e.Allowed && !hasPrivatePort(p, f):
		return policy.Verdict{Reason: policy.PrivateAddress}, true
	case e.Allowed:
		return v, true
	}
	switch e.Reason {
	case policy.NotListed, policy.SearchSuffix, policy.PortNotAllowed, policy.PrivateAddress, policy.NotTCP, policy.NotTCPAtGateway, policy.NotWeb, policy.OnlyHTTP:
		return v, true
	case policy.Denied:
		return v, !a.deniesAddresses()
	}
	return v, false
}

// hasPrivatePort reports whether f's name may have a private address, on f's port.
func hasPrivatePort(p *policy.Policy, f policy.Flow) bool {
	ports := p.AnswerPorts(f.Name, somePrivate)
	return !ports.Empty() && (f.Port == 0 || ports.Admission(f.Port) > policy.AdmittedElsewhere)
}

// addressRule returns the rule for a connection that no name stands for.
func addressRule(p *policy.Policy, f policy.Flow, why policy.Reason) policy.Target {
	switch {
	case why == policy.ServiceDNS || why == policy.ReservedAddress || !f.Addr.IsGlobalUnicast():
		return policy.Target{}
	case !p.IsHost(f.Addr):
		return policy.Target{Prefix: netip.PrefixFrom(f.Addr, f.Addr.BitLen()), Port: f.Port}
	case f.Port == 0:
		return policy.Target{} // A ping is no reason to open every port of the host.
	}
	return policy.Target{Name: policy.Host, Port: f.Port}
}

// nameRules returns the narrowest rule for a name, and the wider second choice.
func nameRules(e api.Entry, f policy.Flow, why policy.Reason) (allow, domain policy.Target) {
	switch {
	case why == policy.ServiceDNS, f.Protocol == policy.OtherProtocol, f.Protocol == policy.UDP && f.Port == httpsPort:
		return allow, domain // No rule for a name lets these pass. QUIC falls back to TCP.
	case why == policy.OnlyHTTP && f.Port == 0:
		return allow, domain // A ping is no reason to allow uploads.
	case e.Folded && (e.Private || !standsForSubdomains(f.Name)):
		return allow, domain
	case e.Folded:
		return allow, nameTarget(f.Name.Site(), 0)
	case why != policy.NotListed || f.Nameless || f.Protocol == policy.UDP:
		return nameTarget(f.Name, f.Port), domain
	}
	if site := f.Name.Site(); site != f.Name && !e.Private {
		domain = nameTarget(site, 0)
	}
	return nameTarget(f.Name, 0), domain
}

// nameTarget returns the target for n, or none if no rule can name it just as it is.
func nameTarget(n policy.Name, port uint16) policy.Target {
	if t, err := policy.ParseTarget(string(n)); err != nil || t != (policy.Target{Name: n}) || strings.Contains(string(n), "*") {
		return policy.Target{}
	}
	return policy.Target{Name: n, Port: port}
}
