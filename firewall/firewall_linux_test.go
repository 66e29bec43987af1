package firewall

import (
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/nftables"
	"go.uber.org/zap"

	"github.com/limabean/limabean/firewall/internal/ledger"
	"github.com/limabean/limabean/firewall/internal/nft"
	"github.com/limabean/limabean/policy"
)

// These tests read the real kernel's sets back; test/e2e sends packets through them.
// They run in a user namespace even for root, since its socket buffers are the smallest.
func TestMain(m *testing.M) {
	const inside = "FIREWALL_TEST_NAMESPACE"
	if os.Getenv(inside) != "" {
		if links, err := net.Interfaces(); err != nil || links[0].Flags&net.FlagUp != 0 {
			stdlog.Fatal("not in a fresh network namespace: ", err)
		}
		os.Exit(m.Run())
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), inside+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if err := cmd.Run(); err != nil {
		stdlog.Fatal("running the tests in a user namespace: ", err)
	}
}

type fixture struct {
	*Firewall
	t   testing.TB
	dir string
	now time.Duration
}

func newFixture(t testing.TB, text string) *fixture {
	f := &fixture{t: t, dir: t.TempDir()}
	f.meddle(func(c *nftables.Conn) { c.FlushRuleset() })
	f.open(text)
	t.Cleanup(func() { f.must(f.Close()) })
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) open(text string) {
	var err error
	f.Firewall, err = Open(Config{StateDir: f.dir, Uptime: func() time.Duration { return f.now }, Refused: func(policy.Refusal) {}, Learned: func(policy.Connection) {}, Lost: func() {}, Log: zap.NewNop()})
	f.must(err)
	f.enforce(text)
}

func (f *fixture) enforce(text string) {
	f.t.Helper()
	file, err := policy.Parse([]byte(text))
	f.must(err)
	f.must(f.Enforce(file.At(time.Now()), Network{Bridges: []int{7}, Listeners: []netip.Addr{Loopback4, Loopback6}}))
}

func (f *fixture) admit(name policy.Name, addrs ...netip.Addr) {
	f.t.Helper()
	if ok, err := f.Admit(name, addrs); !ok || err != nil {
		f.t.Fatalf("Admit(%s) = %v, %v", name, ok, err)
	}
}

func (f *fixture) meddle(queue func(*nftables.Conn)) {
	f.t.Helper()
	c := &nftables.Conn{}
	queue(c)
	f.must(c.Flush())
}

func (f *fixture) keys(base string) map[string]bool {
	f.t.Helper()
	keys, err := f.reader.Keys(table.Name, f.layout.name(base))
	f.must(err)
	return keys
}

func (f *fixture) expect(base string, want ...[]byte) {
	f.t.Helper()
	got := f.keys(base)
	for _, key := range want {
		if !got[string(key)] {
			f.t.Errorf("set %s lacks %v", base, key)
		}
	}
	if len(got) != len(want) {
		f.t.Errorf("set %s has %d keys, want %d", base, len(got), len(want))
	}
}

func nth(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18 + byte(n>>16), byte(n >> 8), byte(n)})
}

func TestASharedAddressHasThePortsOfAllItsNames(t *testing.T) {
	f := newFixture(t, "allow a.test\ndeny a.test:22\ndeny a.test:25\nallow b.test:22\n")
	addr := nth(1)
	f.admit("a.test", addr)
	f.expect("admitted4", nft.Key(addr))
	f.expect("excepted4", nft.Key(addr, 22), nft.Key(addr, 25))
	f.admit("b.test", addr)
	f.expect("excepted4", nft.Key(addr, 25))
	f.expect("ports4", nft.Key(addr, 22))

	f.enforce("allow b.test:22\n")
	f.expect("admitted4")
	f.expect("ports4", nft.Key(addr, 22))
	f.enforce("allow a.test\n")
	f.expect("admitted4")
	f.expect("ports4")
}

func TestALookupInFlightIsJudgedByTheNewPolicy(t *testing.T) {
	f := newFixture(t, "allow a.test\n")
	f.enforce("allow b.test\n")
	if ok, err := f.Admit("a.test", []netip.Addr{nth(1)}); ok || err != nil {
		t.Errorf("Admit = %v, %v", ok, err)
	}
	f.expect("admitted4")
}

func TestAddressesSeenWhileLearningAreAdmittedAfterARestart(t *testing.T) {
	f := newFixture(t, "learn\n")
	v6 := netip.MustParseAddr("2001:db8::1")
	f.admit("www.a.test", nth(1), v6)
	f.admit("b.test", nth(2))
	f.must(f.Close())
	f.open("allow a.test\n")
	f.expect("admitted4", nft.Key(nth(1)))
	f.expect("admitted6", nft.Key(v6))
}

func TestAnAddressLastsTwelveHoursFromItsLastAnswer(t *testing.T) {
	f := newFixture(t, "allow a.test\n")
	f.admit("a.test", nth(1), nth(2))
	f.now = 30 * time.Second
	if !f.Renew("a.test", []netip.Addr{nth(2)}) {
		t.Fatal("an admitted address wasn't renewed")
	}
	f.now = 12*time.Hour - 1
	f.Sweep()
	f.expect("admitted4", nft.Key(nth(1)), nft.Key(nth(2)))
	f.now++
	f.Sweep()
	f.expect("admitted4", nft.Key(nth(2)))
}

func TestTheLongestIdleAddressGoesFirst(t *testing.T) {
	f := newFixture(t, "allow a.test\n")
	all := make([]netip.Addr, ledger.Capacity)
	for i := range all {
		all[i] = nth(i)
	}
	f.admit("a.test", all...)
	f.Renew("a.test", all[:1])
	f.admit("a.test", nth(len(all)))
	f.enforce("allow a.test\nallow b.test\n")
	got := f.keys("admitted4")
	if len(got) != ledger.Capacity || !got[string(nft.Key(nth(0)))] || got[string(nft.Key(nth(1)))] {
		t.Errorf("%d addresses; renewed one kept: %v; idlest kept: %v", len(got), got[string(nft.Key(nth(0)))], got[string(nft.Key(nth(1)))])
	}
}

func TestEveryShapeOfAddressRuleLoadsAtOnce(t *testing.T) {
	var text strings.Builder
	text.WriteString("locked\n")
	for _, verb := range []string{"allow", "deny"} {
		for bits := 33; bits <= 128; bits++ {
			fmt.Fprintf(&text, "%s 2001:db8::/%d\n%[1]s [2001:db8::/%[2]d]:443\n", verb, bits)
		}
	}
	const many = 20000
	for i := range many {
		fmt.Fprintf(&text, "allow %s:443\n", nth(i))
	}
	f := newFixture(t, text.String())
	if got := len(f.keys("allow4_32_port")); got != many {
		t.Errorf("%d rules in the kernel, want %d", got, many)
	}
	f.enforce("offline\n")
	outline, err := f.reader.Outline(table.Name)
	f.must(err)
	if want := len(f.layout.definitions()) + 1; len(outline.Sets) != want {
		t.Errorf("%d sets remain, want %d", len(outline.Sets), want)
	}
}

func TestConcurrentAdmissionsAllArrive(t *testing.T) {
	f := newFixture(t, "allow a.test\n")
	var wg sync.WaitGroup
	errs := make([]error, 500)
	for i := range errs {
		wg.Go(func() {
			_, errs[i] = f.Admit(policy.Name(fmt.Sprintf("n%d.a.test", i)), []netip.Addr{nth(i), nth(i + 1)})
		})
	}
	wg.Wait()
	f.must(errors.Join(errs...))
	if got := len(f.keys("admitted4")); got != len(errs)+1 {
		t.Errorf("%d addresses, want %d", got, len(errs)+1)
	}
}

func TestDamageIsRepairedAndOtherTablesAreNot(t *testing.T) {
	f := newFixture(t, "allow a.test\n")
	f.admit("a.test", nth(1))
	output := &nftables.Chain{Table: table, Name: "output"}
	element := func(n int) []nftables.SetElement { return []nftables.SetElement{{Key: nft.Key(nth(n))}} }
	for name, damage := range map[string]func(*nftables.Conn){
		"deleted":         func(c *nftables.Conn) { c.DelTable(table) },
		"emptied":         func(c *nftables.Conn) { c.FlushTable(table) },
		"rule added":      func(c *nftables.Conn) { c.InsertRule(&nftables.Rule{Table: table, Chain: output, Exprs: nft.Accept}) },
		"element added":   func(c *nftables.Conn) { f.must(c.SetAddElements(f.layout.set("admitted4"), element(2))) },
		"element deleted": func(c *nftables.Conn) { f.must(c.SetDeleteElements(f.layout.set("admitted4"), element(1))) },
		"chain added":     func(c *nftables.Conn) { c.AddChain(filter("extra", 1, 5).definition()) },
		"chain moved": func(c *nftables.Conn) {
			c.FlushChain(output)
			c.DelChain(output)
			c.AddChain(filter("output", 1, 5).definition())
		},
		"set of another type": func(c *nftables.Conn) {
			c.DelTable(table)
			c.AddTable(table)
			f.must(c.AddSet(&nftables.Set{Table: table, Name: setClientPorts, KeyType: nftables.TypeIPAddr}, nil))
		},
	} {
		before := f.Status().Repairs
		f.meddle(damage)
		f.guard()
		f.meddle(func(c *nftables.Conn) { c.AddTable(&nftables.Table{Family: table.Family, Name: name}) })
		f.guard()
		if status := f.Status(); status.Repairs != before+1 || status.Fault != nil {
			t.Errorf("%s: %d repairs, fault %v", name, status.Repairs-before, status.Fault)
		}
		f.expect("admitted4", nft.Key(nth(1)))
		outline, err := f.reader.Outline(table.Name)
		f.must(err)
		chains := f.layout.chains()
		for _, c := range chains {
			if hook, ok := outline.Chains[c.name]; !ok || hook != c.hook || len(outline.Chains) != len(chains) {
				t.Errorf("%s: chain %s is at %v, among %d", name, c.name, hook, len(outline.Chains))
			}
		}
	}
}

func TestAnAdmissionRebuildsAFlushedTable(t *testing.T) {
	f := newFixture(t, "allow a.test\n")
	f.admit("a.test", nth(1))
	f.meddle(func(c *nftables.Conn) { c.FlushRuleset() })
	f.admit("a.test", nth(2))
	f.expect("admitted4", nft.Key(nth(1)), nft.Key(nth(2)))
}

func TestRenewDoesNotAllocate(t *testing.T) {
	f := newFixture(t, "allow a.test\n")
	addrs := []netip.Addr{nth(1), nth(2)}
	f.admit("a.test", addrs...)
	if allocs := testing.AllocsPerRun(100, func() {
		if !f.Renew("a.test", addrs) {
			t.Error("not renewed")
		}
	}); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
