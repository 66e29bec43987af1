package resolver

import (
	"fmt"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

func TestCacheFollowsTTL(t *testing.T) {
	up := newServer(t, says(address))
	r := newRig(t, allowA, up)
	r.want("a.test", dns.TypeA, resolved)
	r.with(func() { r.passed = 58 * time.Second })
	if reply := r.exchange("tcp", query("A.TEST", dns.TypeA)); summary(reply) != resolved || reply.Answer[0].Header().Ttl != 2 {
		t.Errorf("got %v, want a TTL of 2", reply)
	}
	r.use(up) // the same servers
	r.want("a.test", dns.TypeA, resolved)
	up.wantAsked(t, 1)
	r.with(func() { r.passed = 60 * time.Second })
	r.want("a.test", dns.TypeA, resolved)
	up.wantAsked(t, 2)

	r.use(newServer(t, says("@ A 198.51.100.2")))
	r.want("a.test", dns.TypeA, "NOERROR 198.51.100.2")
}

func TestNotCached(t *testing.T) {
	for want, handle := range map[string]dns.HandlerFunc{
		"NXDOMAIN": fails(dns.RcodeNameError),
		"SERVFAIL": fails(dns.RcodeServerFailure),
		"REFUSED":  fails(dns.RcodeRefused),
		"NOERROR":  says("test. 60 SOA ns.test. x.test. 1 1 1 1 60"),
		resolved:   says("@ 4000000000 A 198.51.100.1"),
	} {
		up := newServer(t, handle)
		r := newRig(t, allowA, up)
		r.want("a.test", dns.TypeA, want)
		r.want("a.test", dns.TypeA, want)
		up.wantAsked(t, 2)
	}
}

func TestCacheIsBoundedAndKeepsWhatIsUsed(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for _, tc := range []struct {
		name, prefix string
		count        int
		answer       func() Answer
	}{
		{"small answers", "", 60_000, func() Answer { return Answer{Addrs: make([]netip.Addr, 1)} }},
		{"long names", strings.Repeat(`\000`, 240), 20_000, func() Answer { return Answer{Addrs: make([]netip.Addr, 1)} }},
		{"large answers", "", 1000, func() Answer { return Answer{Data: [][]byte{make([]byte, 60_000)}} }},
	} {
		c, now, before := new(cache), time.Now(), heap()
		used := question{"used.test", dns.TypeA}
		c.put(used, Answer{TTL: 60, Addrs: make([]netip.Addr, 1)}, now)
		for i := range tc.count {
			a := tc.answer()
			a.TTL = 60
			c.put(question{policy.Name(fmt.Sprint(tc.prefix, i, ".a.test")), dns.TypeA}, a, now)
			if _, ok := c.get(used, now); !ok {
				t.Fatalf("%s: a name in use was pushed out by entry %d", tc.name, i)
			}
		}
		if grown := heap() - before; grown > maxCacheSize*11/10 {
			t.Errorf("%s: the cache takes %d bytes, want about %d at most", tc.name, grown, maxCacheSize)
		}
		runtime.KeepAlive(c)
	}
}
