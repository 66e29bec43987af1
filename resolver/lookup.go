//go:build linux

package resolver

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

// Reasons for outcomes that are not the policy's doing.
const (
	reasonLocal    policy.Reason = "answered locally"
	reasonUpstream policy.Reason = "no upstream answer"
	reasonFirewall policy.Reason = "firewall error"
	reasonBusy     policy.Reason = "too many lookups"
	reasonChanged  policy.Reason = "policy changed"
)

// maxClientTTL keeps clients from holding an answer for long. What they cache
// is neither logged nor admitted again after a change of policy.
const maxClientTTL = 5

// A question is all that the resolver takes from a query.
type question struct {
	name  policy.Name
	qtype uint16
}

// An answer is what a reply says. Its records have the question's name and
// type. Its slices are shared and never changed.
type answer struct {
	rcode int
	ttl   uint32
	addrs []netip.Addr // for A and AAAA
	rdata [][]byte     // for other types: each record's data in wire form
}

func (a answer) len() int { return len(a.addrs) + len(a.rdata) }

// negative reports whether a says that the name or the type doesn't exist.
func (a answer) negative() bool {
	return a.rcode == dns.RcodeNameError || a.rcode == dns.RcodeSuccess && a.len() == 0
}

// A pending lookup has to wait for upstream or the kernel. It holds a place in
// a limiter until finish is called.
type pending struct {
	request
	cached answer // empty if upstream has to be asked
	place  place
}

// begin takes a request as far as it can go without waiting. It returns either
// the answer, or a pending lookup that no longer refers to the packet.
func (r *Resolver) begin(req *request, now time.Time) (answer, *pending) {
	if req.invalid != 0 {
		return answer{rcode: req.invalid}, nil
	}
	p := r.policy.Load()
	verdict := p.Lookup(req.name)
	if a, ok := specialUse(req.question); ok {
		r.record(req, Lookup{Allowed: verdict.Allowed || a.rcode == dns.RcodeSuccess, Reason: reasonLocal})
		return a, nil
	}
	if !verdict.Allowed {
		return r.refuse(req, verdict.Reason), nil
	}
	if a, ok := withheldType(req.qtype); ok {
		r.record(req, Lookup{Allowed: true, Reason: verdict.Reason})
		return a, nil
	}

	limit := &r.fetching
	cached, ok := r.upstream.Load().cache.get(req.question, now)
	if ok {
		a, outcome := screen(p, req.question, verdict, cached)
		if len(a.addrs) == 0 || r.admitter.Renew(req.name, a.addrs) {
			r.record(req, outcome)
			return a, nil
		}
		limit = &r.admitting
	}
	place, ok := limit.enter(req.name)
	if !ok {
		return r.fail(req, reasonBusy), nil
	}
	return answer{}, &pending{request: req.detach(), cached: cached, place: place}
}

// finish does the waiting that begin left.
func (r *Resolver) finish(ctx context.Context, l *pending) answer {
	defer l.place.leave()
	a := l.cached
	if a.len() == 0 {
		var err error
		if a, err = r.upstream.Load().lookup(ctx, l.question, r.now); err != nil {
			r.warn(l.name, err)
			return r.fail(&l.request, reasonUpstream)
		}
	}
	return r.admit(&l.request, a)
}

// admit judges upstream's answer by the policy now in force, and returns what
// is left of it once its addresses are in the kernel.
func (r *Resolver) admit(req *request, found answer) answer {
	for {
		p := r.policy.Load()
		verdict := p.Lookup(req.name)
		if !verdict.Allowed {
			return r.refuse(req, verdict.Reason)
		}
		a, outcome := screen(p, req.question, verdict, found)
		ok := len(a.addrs) == 0 || r.admitter.Renew(req.name, a.addrs)
		if !ok {
			var err error
			if ok, err = r.admitter.Admit(req.name, a.addrs); err != nil {
				r.warn(req.name, err)
				return r.fail(req, reasonFirewall)
			}
		}
		if ok {
			r.record(req, outcome)
			return a
		}
		if r.policy.Load() == p {
			// The Admitter has a newer policy than we do.
			return r.refuse(req, reasonChanged)
		}
	}
}

// screen turns upstream's answer for an allowed name into the client's, without
// the addresses that p doesn't admit. If that leaves none, the lookup counts as
// blocked, but gets an empty NOERROR: the other family may still be usable.
func screen(p *policy.Policy, q question, verdict policy.Verdict, a answer) (answer, Lookup) {
	a.ttl = min(a.ttl, maxClientTTL)
	if q.qtype == dns.TypeCNAME {
		// A stub that cached the alias would ask for its target next time.
		a.ttl = 0
	}
	refused := func(addr netip.Addr) bool { return !p.Admits(q.name, addr).Allowed }
	if first := slices.IndexFunc(a.addrs, refused); first >= 0 {
		reason := p.Admits(q.name, a.addrs[first]).Reason
		if a.addrs = slices.DeleteFunc(slices.Clone(a.addrs), refused); len(a.addrs) == 0 {
			return a, Lookup{Reason: reason}
		}
	}
	return a, Lookup{Allowed: true, Reason: verdict.Reason, Addrs: a.addrs}
}

func (r *Resolver) refuse(req *request, reason policy.Reason) answer {
	r.record(req, Lookup{Reason: reason})
	return answer{rcode: dns.RcodeNameError}
}

func (r *Resolver) fail(req *request, reason policy.Reason) answer {
	r.record(req, Lookup{Allowed: true, Failed: true, Reason: reason})
	return answer{rcode: dns.RcodeServerFailure}
}

func (r *Resolver) record(req *request, outcome Lookup) {
	outcome.Name, outcome.Type, outcome.Client = req.name, req.qtype, req.client
	r.recorder.Record(outcome)
}
