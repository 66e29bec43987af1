package ledger

import (
	"net/netip"
	"path/filepath"
	"sync"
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
