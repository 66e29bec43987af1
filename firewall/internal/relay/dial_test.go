package relay

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/limabean/limabean/policy"
)

// lookups is a Ledger that lists each name's addresses, separated by spaces.
type lookups map[policy.Name]string

func (l lookups) Names(addr netip.Addr) []policy.Name {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l)), func(n policy.Name) bool { return !slices.Contains(l.Addrs(n), addr) })
}

func (l lookups) Addrs(name policy.Name) (addrs []netip.Addr) {
	for text := range strings.FieldsSeq(l[name]) {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs
}

func TestFallback(t *testing.T) {
	const first, works, refuses, refuses6, silent = "198.51.100.10", "198.51.100.1", "198.51.100.2", "2001:db8::2", "198.51.100.3"
	list := func(addrs ...string) string { return strings.Join(addrs, " ") }
	for name, c := range map[string]struct {
		ledger         lookups
		rules, opening string
		want           string // the addresses dialled, in order
	}{
		"families take turns":   {lookups{"good.test": list(first, refuses, works, refuses6)}, "", goodGet, list(first, refuses6, refuses, works)},
		"past a silent one":     {lookups{"good.test": list(first, silent, works)}, "", banner, list(first, silent, works)},
		"not to a denied one":   {lookups{"good.test": list(first, works)}, "deny " + works + "\n", goodGet, first},
		"by the client's name":  {lookups{"good.test": list(first, works), "also.test": list(first, refuses)}, "", goodGet, list(first, works)},
		"no name, shared only":  {lookups{"good.test": list(first, refuses, works), "also.test": list(first, works)}, "", banner, list(first, works)},
		"no name, none shared":  {lookups{"good.test": list(first, works), "also.test": first}, "", banner, first},
		"not from a pinned one": {lookups{"good.test": works}, "", goodGet, first},
	} {
		t.Run(name, func(t *testing.T) {
			var mu sync.Mutex
			var dialled []string
			said := make(chan struct{})
			r := newRig(t, func(r *rig) {
				r.config.Ledger = c.ledger
				r.config.Dial = func(ctx context.Context, to netip.AddrPort, ready bool) (Conn, error) {
					<-said
					mu.Lock()
					dialled = append(dialled, to.Addr().String())
					mu.Unlock()
					switch to.Addr().String() {
					case works:
						return r.dial(ctx, to, ready)
					case silent:
						<-ctx.Done()
					}
					return nil, syscall.ECONNREFUSED
				}
			})
			const allowed = "locked\nallow good.test\nallow also.test\n"
			r.setPolicy(allowed + c.rules)
			client := r.dialFront()
			client.say(c.opening)
			close(said)
			if strings.HasSuffix(c.want, " "+works) {
				r.own(r.server.Accept()).hear(c.opening)
				r.setPolicy(allowed + "deny " + works + "\n")
			}
			client.wantReset()
			r.stop()
			if got := list(dialled...); got != c.want {
				t.Errorf("dialled %s, want %s", got, c.want)
			}
		})
	}
}
