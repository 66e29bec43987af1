package learn

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// Refused is a recorded use that a proposed policy would refuse.
type Refused struct {
	// Name is a name, or an address for a connection that no lookup led to.
	Name string
	Kind Kind
	// Port and Protocol are a connection's.
	Port     uint16
	Protocol policy.Protocol
	Count    uint64
	Reason   policy.Reason
	// OnlyLocked says that it passes until the VM is locked.
	OnlyLocked bool
	// Rule is the narrowest rule that lets it through or, if that is a deny rule,
	// the one to remove. It is zero if no rule would help.
	Rule policy.Rule
}

// String returns r as a sentence.
func (r Refused) String() string {
	what := "the lookup of " + r.Name
	switch {
	case r.Kind != Connection:
	case r.Protocol == policy.TCP:
		what = withPort(r.Name, r.Port)
	case r.Protocol == policy.UDP:
		what = "UDP to " + withPort(r.Name, r.Port)
	case r.Protocol == policy.ICMP:
		what = "a ping to " + withoutPort(r.Name)
	default:
		what = "a protocol other than TCP and UDP to " + withoutPort(r.Name)
	}
	if r.Reason == policy.NoLookup && r.Rule.Prefix.IsValid() {
		return fmt.Sprintf("%s was dialled without a lookup, and will be blocked unless you add: %s", what, r.Rule)
	}
	if what += " will be blocked"; r.OnlyLocked {
		what += " once the VM is locked"
	}
	switch what += fmt.Sprintf(" (%s)", r.Reason); {
	case r.Rule.Deny:
		return fmt.Sprintf("%s unless you remove: %s", what, r.Rule)
	case r.Rule != policy.Rule{} && r.Rule.Warning() != "":
		return fmt.Sprintf("%s unless you add: %s (but %s)", what, r.Rule, r.Rule.Warning())
	case r.Rule != policy.Rule{}:
		return fmt.Sprintf("%s unless you add: %s", what, r.Rule)
	case r.Protocol == policy.UDP && r.Port == httpsPort:
		return what + ": that is QUIC, whose clients fall back to TCP"
	}
	return what
}

func withoutPort(name string) string {
	if dest, err := netip.ParseAddrPort(name); err == nil {
		return dest.Addr().String()
	}
	return name
}

// refusedUses judges every use under p, as it is and as it would be locked.
func refusedUses(learned []api.Learned, p *policy.Policy, gateway bool) []Refused {
	counts := map[Refused]uint64{}
	for _, l := range learned {
		f, ok := flowOfUse(l)
		if !ok {
			continue
		}
		f.Gateway, f.CheckNames = gateway, gateway || p.Locked()
		r := Refused{Name: l.Name, Kind: l.Kind, Port: f.Port, Protocol: f.Protocol}
		v := judgeUse(p, l.Kind, f)
		if v.Allowed && !f.CheckNames {
			f.CheckNames, r.OnlyLocked = true, true
			v = judgeUse(p, l.Kind, f)
		}
		if !v.Allowed {
			r.Reason, r.Rule = v.Reason, ruleForUse(p, f, v)
			counts[r] += l.Lookups
		}
	}
	refused := slices.SortedFunc(maps.Keys(counts), func(a, b Refused) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol),
			cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Reason, b.Reason), compareTargets(a.Rule.Target, b.Rule.Target))
	})
	for i, r := range refused {
		refused[i].Count = counts[r]
	}
	return refused
}

// flowOfUse returns the question to put to the policy about l, if there is one.
func flowOfUse(l api.Learned) (f policy.Flow, ok bool) {
	f = policy.Flow{Name: policy.Name(l.Name), Addr: l.Address.Unmap()}
	if l.Kind == Connection {
		f.Port, f.Protocol = l.Port, policy.ParseProtocol(l.Protocol)
	}
	if dest, err := netip.ParseAddrPort(l.Name); err == nil {
		f.Name, f.Addr, f.Port = "", dest.Addr().Unmap().WithZone(""), dest.Port()
	} else if l.Private && !f.Addr.IsValid() { // An earlier release kept no address.
		f.Addr = somePrivate
	}
	// The guest has the host's name in /etc/hosts, and no job fails for want of a reverse lookup.
	unneeded := l.Kind != Connection && (f.Name == policy.Host || slices.ContainsFunc(neverRules, f.Name.Under))
	return f, l.Kind != api.Missing && !l.Folded && l.Name != api.InvalidName && !unneeded
}

// judgeUse gives the verdict that a lookup would get, or a connection that follows the lookup of its name.
func judgeUse(p *policy.Policy, kind Kind, f policy.Flow) policy.Verdict {
	f.Admission = policy.NotAdmitted
	if f.Name == "" || f.Name == policy.Host {
		v := p.Decide(f).Verdict
		if v.Reason == policy.NoLookup && p.IsHost(f.Addr) {
			v.Reason = policy.HostAddress
		}
		return v
	}
	v := p.Lookup(f.Name)
	if v.Allowed && f.Addr.IsValid() {
		v = p.Answer(f.Name, f.Addr)
	}
	if !v.Allowed || kind != Connection {
		return v
	}
	f.Admission = p.AnswerPorts(f.Name, f.Addr).Admission(f.Port)
	// Nothing was read while learning, so assume the worst of a port that isn't the web's.
	f.Lookups, f.Nameless = []policy.Name{f.Name}, !api.CanRead(policy.Target{Name: f.Name, Port: f.Port})
	d := p.Decide(f)
	if byName := p.Connect(f.Name, f.Port); !d.Allowed && d.Rule == nil && byName.Reason == policy.Denied {
		return byName // This names the deny rule that closes the port.
	}
	return d.Verdict
}

// ruleForUse returns the narrowest rule that would overturn v, or the deny rule behind it.
func ruleForUse(p *policy.Policy, f policy.Flow, v policy.Verdict) policy.Rule {
	var t policy.Target
	switch {
	case v.Rule != nil && v.Rule.Deny:
		return *v.Rule
	case f.Name == "", p.IsHost(f.Addr), v.Reason == policy.ReservedAddress, f.Protocol == policy.OtherProtocol && v.Reason == policy.NotTCP:
		t = addressRule(p, f, v.Reason)
	case v.Reason == policy.ServiceDNS, f.Protocol == policy.UDP && f.Port == httpsPort && f.CheckNames:
	default:
		t = nameTarget(f.Name, f.Port)
	}
	return policy.Rule{Target: t}
}

// maxNoted keeps the notes on a proposal short enough to be read.
const maxNoted = 25

// Notes returns, as sentences, all that a person should know before relying on
// p: what its rules open to strangers, what will be refused, and what may be missing.
func (p Proposal) Notes() (notes []string) {
	for _, a := range p.Added {
		if w := a.Rule.Warning(); w != "" {
			notes = append(notes, w)
		}
	}
	for _, r := range p.Refused[:min(len(p.Refused), maxNoted)] {
		notes = append(notes, r.String())
	}
	if more := len(p.Refused) - maxNoted; more > 0 {
		notes = append(notes, fmt.Sprintf("%d more uses will be blocked too", more))
	}
	if slices.ContainsFunc(p.Added, func(a Addition) bool { return a.Rule.Read }) {
		notes = append(notes, "learning doesn't see requests, so an upload to a read host will be blocked; the log then names the rule that it needs")
	}
	return append(notes, p.Gaps...)
}
