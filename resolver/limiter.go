package resolver

import (
	"hash/maphash"
	"strings"
	"sync/atomic"

	"github.com/limabean/limabean/policy"
)

// maxWaiting bounds the lookups in a limiter. Each has a goroutine.
const maxWaiting = 1024

var domainSeed = maphash.MakeSeed()

// A limiter bounds the lookups that are waiting, in all and for each domain.
// One domain gets half, which leaves room for others when it is flooded or its
// servers are dead. Domains share counters by the hash of their last two labels.
type limiter struct {
	max     int32
	total   atomic.Int32
	domains [4096]atomic.Int32
}

// A slot is one lookup's share of a limiter.
type slot struct {
	total, domain *atomic.Int32
}

// acquire takes a slot for name, if there is one. It never waits.
func (l *limiter) acquire(name policy.Name) (slot, bool) {
	domain := string(name)
	if last := strings.LastIndexByte(domain, '.'); last >= 0 {
		domain = domain[strings.LastIndexByte(domain[:last], '.')+1:]
	}
	p := slot{&l.total, &l.domains[maphash.String(domainSeed, domain)%uint64(len(l.domains))]}
	if total, same := p.total.Add(1), p.domain.Add(1); total > l.max || same > l.max/2 {
		p.release()
		return slot{}, false
	}
	return p, true
}

func (p slot) release() {
	p.total.Add(-1)
	p.domain.Add(-1)
}
