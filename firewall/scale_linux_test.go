package firewall

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/nftables"

	"github.com/limabean/limabean/firewall/internal/nft"
	"github.com/limabean/limabean/policy"
)

// portRules gives a.test 16,384 rules, for ports that are step apart.
func portRules(step int) string {
	var text strings.Builder
	for i := range 16384 {
		fmt.Fprintf(&text, "allow a.test:%d\n", 4096+i*step)
	}
	return text.String()
}

func addressRules(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "allow %s\n", nth(i))
	}
	return text.String()
}

func BenchmarkManyPortRules(b *testing.B) {
	for name, step := range map[string]int{"adjacent": 1, "scattered": 3} {
		b.Run(name, func(b *testing.B) {
			f, n := newFixture(b, portRules(step)), 0
			for b.Loop() {
				var addrs []netip.Addr
				for ; len(addrs) < 8; n++ {
					addrs = append(addrs, nth(n))
				}
				f.admit("x.a.test", addrs...)
				f.admit("y.a.test", addrs...)
			}
		})
	}
}

func BenchmarkManyAddressRules(b *testing.B) {
	rules := addressRules(policy.MaxRules - 10)
	f := newFixture(b, rules)
	b.Run("change", func(b *testing.B) {
		for b.Loop() {
			f.enforce(rules + "allow a.test\n")
		}
	})
	b.Run("repair", func(b *testing.B) {
		for b.Loop() {
			f.meddle(func(c *nftables.Conn) { c.DelTable(table) })
			f.guard()
		}
	})
	b.Run("inspect", func(b *testing.B) {
		for b.Loop() {
			f.meddle(func(c *nftables.Conn) { c.AddTable(&nftables.Table{Family: table.Family, Name: "other"}) })
			f.meddle(func(c *nftables.Conn) { c.DelTable(&nftables.Table{Family: table.Family, Name: "other"}) })
			f.guard()
		}
	})
}

func TestManyPortRulesCostAnAddressFewElements(t *testing.T) {
	for step, want := range map[int]int{1: 4, 3: 1} {
		t.Run(fmt.Sprint("step ", step), func(t *testing.T) {
			f := newFixture(t, portRules(step))
			f.admit("x.a.test", nth(1))
			f.admit("y.a.test", nth(1))
			got := 0
			for base := range f.layout.definitions() {
				if strings.HasPrefix(base, "ports4") {
					got += len(f.keys(base))
				}
			}
			if got != want {
				t.Errorf("%d elements, want %d", got, want)
			}
		})
	}
}

// The guard doesn't read these sets back, which would hold up lookups.
func TestAddressRulesCannotBeEditedInPlace(t *testing.T) {
	f, c := newFixture(t, addressRules(1)), &nftables.Conn{}
	f.must(c.SetAddElements(f.layout.set("allow4_32"), []nftables.SetElement{{Key: nth(2).AsSlice()}}))
	if err := c.Flush(); err == nil {
		t.Error("the kernel took another element")
	}
	c = &nftables.Conn{}
	if c.FlushSet(f.layout.set("allow4_32")); c.Flush() == nil {
		t.Error("the kernel emptied the set")
	}
	f.expect("allow4_32", nth(0).AsSlice())
}

func TestALargeTableIsClosedWhileItIsRebuilt(t *testing.T) {
	w := newWire(newFixture(t, addressRules(slowInstall+1)))
	allowed, other := netip.AddrPortFrom(nth(1), 80), netip.MustParseAddrPort("198.51.100.1:80")
	w.meddle(func(c *nftables.Conn) { c.DelTable(table) })
	if got := w.send(policy.UDP, other, false); got != toServer {
		t.Fatalf("without a table, a packet went %s", got)
	}
	w.must(w.withConn(func(c *nft.Conn) error { return dropOutgoing(c, nft.Outline{Chains: map[string]nft.Hook{}}) }))
	if got := w.send(policy.UDP, other, false); got != nowhere {
		t.Errorf("during the hold, a packet went %s", got)
	}
	w.guard() // It holds again, as after a crash in the middle of a repair.
	if a, o := w.send(policy.UDP, allowed, false), w.send(policy.UDP, other, false); a != toServer || o != nowhere {
		t.Errorf("after the repair, the allowed packet went %s and the other %s", a, o)
	}
}
