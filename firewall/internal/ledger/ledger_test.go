package ledger

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/limabean/limabean/policy"
)

func open(t *testing.T, dir string, now *time.Duration, text string) *Ledger {
	l := Open(Config{
		Path: filepath.Join(dir, "addresses"), Boot: "boot",
		Uptime: func() time.Duration { return *now }, InUse: func() map[netip.Addr]bool { return nil },
	})
	t.Cleanup(func() { _ = l.Close() })
	l.Review(compile(t, text))
	l.Save()
	return l
}

func admit(t *testing.T, l *Ledger, name policy.Name, addrs ...netip.Addr) {
	t.Helper()
	if ok, err := l.Admit(name, addrs); !ok || err != nil {
		t.Fatalf("Admit(%s) = %v, %v", name, ok, err)
	}
}

func TestAnAddressOutlivesARestartButNotItsLifetime(t *testing.T) {
	dir, now, dest := t.TempDir(), new(time.Duration), netip.AddrPortFrom(shared, 22)
	admit(t, open(t, dir, now, "allow a.test"), "a.test", shared)
	l := open(t, dir, now, "allow a.test:22")
	if got := l.Admission(dest); got != policy.AdmittedOnThisPort {
		t.Errorf("after a restart: %v", got)
	}
	*now = Lifetime
	if err := l.Sweep(); err != nil || l.Admission(dest) != policy.NotAdmitted || open(t, dir, now, "allow a.test").Len() != 0 {
		t.Errorf("the address outlived its lifetime; Sweep: %v", err)
	}
}

func TestTheJournalIsWholeThoughAnswersAreRenewedMeanwhile(t *testing.T) {
	l := open(t, t.TempDir(), new(time.Duration), "allow a.test")
	all := make([]netip.Addr, 2000)
	for i := range all {
		all[i] = netip.AddrFrom4([4]byte{198, 18, byte(i >> 8), byte(i)})
	}
	admit(t, l, "a.test", all...)
	var wg sync.WaitGroup
	wg.Go(func() {
		for i := range 100 * len(all) {
			l.Renew("a.test", all[i*7%len(all):][:1])
		}
	})
	for range 10 {
		l.save()
		if got := len(l.journal.load(0).byAddr); got != len(all) {
			t.Errorf("%d addresses saved, want %d", got, len(all))
		}
	}
	wg.Wait()
}

func TestNamesAndTheirAddresses(t *testing.T) {
	now := new(time.Duration)
	l, v6, host := open(t, t.TempDir(), now, "allow a.test\nallow b.test"), netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("192.168.5.2")
	admit(t, l, "a.test", shared)
	admit(t, l, "a.test", v6)
	*now++
	admit(t, l, "b.test", shared)
	if got := fmt.Sprint(l.Names(shared), l.Addrs("a.test")); got != "[b.test a.test] [2001:db8::1 198.51.100.1]" {
		t.Error(got)
	}
	file, err := policy.Parse([]byte("allow b.test\ndeny 198.51.100.1:22"))
	if err != nil {
		t.Fatal(err)
	}
	p := file.At(time.Now(), netip.PrefixFrom(host, 32))
	l.Review(p)
	if got := fmt.Sprint(l.Names(shared), l.Addrs("a.test"), len(l.table.byName)); got != "[b.test] [] 1" {
		t.Error("after a.test was removed: ", got)
	}
	for dest, want := range map[string]policy.Name{"198.51.100.1:80": "b.test", "198.51.100.1:22": "", "192.168.5.2:80": policy.Host, "[2001:db8::1]:80": ""} {
		to := netip.MustParseAddrPort(dest)
		if got := l.NameFor(to.Addr(), p.Address(to.Addr(), to.Port())); got != want {
			t.Errorf("%s is recorded under %q, want %q", dest, got, want)
		}
	}
}

func TestAFIFOOrAHugeFileCountsAsDamaged(t *testing.T) {
	for name, plant := range map[string]func(string) error{
		"FIFO": func(path string) error {
			return errors.Join(syscall.Mkfifo(path, 0o600), syscall.Mkfifo(path+".new", 0o600))
		},
		"400 MB": func(path string) error {
			return errors.Join(os.WriteFile(path, []byte(journalV1), 0o600), os.Truncate(path, 400<<20))
		},
	} {
		dir, now := t.TempDir(), new(time.Duration)
		if err := plant(filepath.Join(dir, "addresses")); err != nil {
			t.Fatal(err)
		}
		l := open(t, dir, now, "allow a.test")
		loaded := l.Len()
		admit(t, l, "a.test", shared)
		if saved := open(t, dir, now, "allow a.test").Len(); loaded != 0 || saved != 1 || l.Unsaved() != nil {
			t.Errorf("%s: %d addresses loaded, then %d saved; %v", name, loaded, saved, l.Unsaved())
		}
	}
}

func TestADisplacedReadHostLeavesNoPortOpen(t *testing.T) {
	now := new(time.Duration)
	l := open(t, t.TempDir(), now, "offline")
	f, err := policy.Parse([]byte("read forge.test\nallow cdn.test:443\n"))
	if err != nil {
		t.Fatal(err)
	}
	l.Review(f.BehindGateway().At(time.Now()))
	admit(t, l, "forge.test", shared)
	for i := range maxLeases - 1 {
		*now++
		admit(t, l, policy.Name(fmt.Sprint(i, ".cdn.test")), shared)
	}
	admit(t, l, "cdn.test", shared)
	if slices.Contains(l.Names(shared), "forge.test") {
		t.Fatal("the read host is still among the address's names")
	}
	for port, want := range map[uint16]bool{22: false, 443: true} {
		p, flow := l.Flow(policy.TCP, netip.AddrPortFrom(shared, port))
		flow.Gateway, flow.CheckNames, flow.Nameless = true, true, true
		if d := p.Decide(flow); d.Allowed != want {
			t.Errorf("ssh to port %d: %+v", port, d)
		}
	}
}
