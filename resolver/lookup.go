package resolver

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

// maxClientTTL keeps clients from holding an answer for long. What they cache
// is neither logged nor admitted again after a change of policy.
const maxClientTTL = 5

// A question is all that the resolver takes from a query.
type question struct {
	name  policy.Name
	qtype uint16
}

// A pending lookup has to wait for upstream or the kernel. It holds a slot in
// a limiter until finish is called.
type pending struct {
	request
	cached Answer // empty if upstream has to be asked
	slot   slot
}

// begin takes a request as far as it can go without waiting. It returns either
// the answer, or a pending lookup that no longer refers to the packet.
func (r *Resolver) begin(req *request, now time.Time) (Answer, *pending) {
	if req.invalid != 0 {
		return Answer{Rcode: req.invalid}, nil
	}
	p := r.admitter.Policy()
	verdict := p.Lookup(req.name)
	if a, ok := specialUse(req.question); ok {
		r.record(req, Lookup{Allowed: verdict.Allowed || a.Rcode == dns.RcodeSuccess, Reason: policy.AnsweredLocally})
		return a, nil
	}
	if !verdict.Allowed {
		return r.refuse(req, verdict.Reason), nil
	}
	if a, ok := withheldType(req.qtype); ok || r.ipv4Only && req.qtype == dns.TypeAAAA {
		r.record(req, Lookup{Allowed: true, Reason: verdict.Reason})
		return a, nil
	}

	limit := &r.fetching
	cached, ok := r.known(req.question, now)
	if ok {
		a, outcome := filter(p, req.question, verdict, cached)
		if len(a.Addrs) == 0 || r.admitter.Renew(req.name, a.Addrs) {
			r.record(req, outcome)
			return a, nil
		}
		limit = &r.admitting
	}
	slot, ok := limit.acquire(req.name)
	if !ok {
		return r.fail(req, policy.TooManyLookups), nil
	}
	return Answer{}, &pending{request: req.detach(), cached: cached, slot: slot}
}

// known returns the answer to q from Config.Hosts or the cache.
func (r *Resolver) known(q question, now time.Time) (a Answer, ok bool) {
	addr, ok := r.hosts[q.name]
	if !ok {
		return r.upstream.Load().cache.get(q, now)
	}
	if addr.BitLen() == 8*addrSize(q.qtype) {
		a.Addrs = []netip.Addr{addr}
	}
	return a, true
}

// finish does the waiting that begin left.
func (r *Resolver) finish(ctx context.Context, l *pending) Answer {
	defer l.slot.release()
	a := l.cached
	if a.len() == 0 {
		var err error
		if a, err = r.upstream.Load().lookup(ctx, l.question, r.now); err != nil {
			r.warn(l.name, err)
			a = r.fail(&l.request, policy.NoUpstream)
			// The extended codes are about our EDNS options, and not the client's.
			if code, ok := errors.AsType[rcodeError](err); ok && code <= maskRcode {
				a.Rcode = int(code)
			}
			return a
		}
	}
	return r.admit(&l.request, a)
}

// admit judges upstream's answer by the policy now in force, and returns what
// is left of it once its addresses are in the kernel.
func (r *Resolver) admit(req *request, found Answer) Answer {
	for {
		p := r.admitter.Policy()
		verdict := p.Lookup(req.name)
		if !verdict.Allowed {
			return r.refuse(req, verdict.Reason)
		}
		a, outcome := filter(p, req.question, verdict, found)
		ok := len(a.Addrs) == 0 || r.admitter.Renew(req.name, a.Addrs)
		if !ok {
			var err error
			if ok, err = r.admitter.Admit(req.name, a.Addrs); err != nil {
				r.warn(req.name, err)
				return r.fail(req, policy.FirewallError)
			}
		}
		if ok {
			r.record(req, outcome)
			return a
		}
		if r.admitter.Policy() == p {
			return r.fail(req, policy.FirewallError) // It has refused what its own policy allows.
		}
	}
}

// filter turns upstream's answer for an allowed name into the client's, without
// the addresses that p doesn't admit. If that leaves none, the lookup counts as
// blocked, but gets an empty NOERROR: the other family may still be usable.
func filter(p *policy.Policy, q question, verdict policy.Verdict, a Answer) (Answer, Lookup) {
	a.TTL = min(a.TTL, maxClientTTL)
	if q.qtype == dns.TypeCNAME {
		// A stub that cached the alias would ask for its target next time.
		a.TTL = 0
	}
	outcome := Lookup{Allowed: true, Reason: verdict.Reason, HasRecords: a.len() > 0}
	if a.Rcode == dns.RcodeNameError {
		outcome.Reason = policy.NoSuchName
	}
	refused := func(addr netip.Addr) bool { return !p.Answer(q.name, addr).Allowed }
	if first := slices.IndexFunc(a.Addrs, refused); first >= 0 {
		reason := p.Answer(q.name, a.Addrs[first]).Reason
		for _, addr := range a.Addrs[first:] {
			if p.Answer(q.name, addr).Reason == policy.PrivateAddress {
				outcome.Private = addr
			}
		}
		if a.Addrs = slices.DeleteFunc(slices.Clone(a.Addrs), refused); len(a.Addrs) == 0 {
			a.blocked = reason
			return a, Lookup{Reason: reason, Private: outcome.Private}
		}
	}
	outcome.Addrs = a.Addrs
	return a, outcome
}

func (r *Resolver) refuse(req *request, reason policy.Reason) Answer {
	r.record(req, Lookup{Reason: reason})
	return Answer{Rcode: dns.RcodeNameError, blocked: reason}
}

func (r *Resolver) fail(req *request, reason policy.Reason) Answer {
	r.record(req, Lookup{Allowed: true, Failed: true, Reason: reason})
	return Answer{Rcode: dns.RcodeServerFailure}
}

func (r *Resolver) record(req *request, outcome Lookup) {
	outcome.Name, outcome.Type, outcome.Client = req.name, req.qtype, req.client
	r.recorder.Record(outcome)
}
