package ledger

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/policy"
)

var (
	anyPort = policy.PortSet{All: true}
	shared  = netip.MustParseAddr("198.51.100.1")
)

func compile(t testing.TB, text string) *policy.Policy {
	t.Helper()
	file, err := policy.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return file.At(time.Now())
}

func TestAFloodOfNamesDisplacesOnlyItsOwn(t *testing.T) {
	l := newTable()
	l.add("files.quiet.test", shared, anyPort, 0)
	for i := range 1000 {
		l.add(policy.Name(fmt.Sprintf("n%d.noisy.test", i)), shared, anyPort, time.Duration(i))
	}
	if n := len(l.byAddr[shared].Value.(*entry).leases); n != maxLeases {
		t.Errorf("%d leases, want %d", n, maxLeases)
	}
	l.review(compile(t, "allow quiet.test"))
	if ports := l.find(shared).ports; !ports.All || l.spare != 0 {
		t.Errorf("ports %v, %d spare bytes", ports, l.spare)
	}
}

func TestAnUnacknowledgedLeaseIsNotRenewed(t *testing.T) {
	l := newTable()
	l.add("a.test", shared, anyPort, 0)
	before := l.renew("a.test", shared, 1)
	l.settled++
	if after, other := l.renew("a.test", shared, 1), l.renew("b.test", shared, 1); before || !after || other {
		t.Errorf("renewed before: %v, after: %v, for another name: %v", before, after, other)
	}
}

func TestAnAddressInUseIsNeitherEvictedNorExpired(t *testing.T) {
	l, inUse := newTable(), map[netip.Addr]bool{shared: true}
	l.add("a.test", shared, anyPort, 0)
	first := netip.MustParseAddr("2001:db8::")
	for addr := first; len(l.byAddr) <= Capacity; addr = addr.Next() {
		l.add("a.test", addr, anyPort, 1)
	}
	if gone := l.evict(inUse); len(gone) != 1 || gone[0].Addr != first {
		t.Errorf("evicted %v", gone)
	}
	l.expire(2*Lifetime, inUse)
	if kept := l.find(shared) != nil; !kept || len(l.byAddr) != 1 {
		t.Errorf("kept: %v, of %d", kept, len(l.byAddr))
	}
}

// The format that released versions wrote.
const journalV1 = "limabean addresses 1 boot\n198.51.100.1 5000000000 a.test\n2001:db8::1 6000000000 b.test\n"

func TestAJournalCutAnywhereLoadsItsWholeLines(t *testing.T) {
	for n := range len(journalV1) + 1 {
		text := journalV1[:n]
		if got, want := len(newJournal("", "boot").read(strings.NewReader(text), time.Hour).byAddr), max(0, strings.Count(text, "\n")-1); got != want {
			t.Errorf("%q gave %d addresses, want %d", text, got, want)
		}
	}
	if got := len(newJournal("", "another boot").read(strings.NewReader(journalV1), time.Hour).byAddr); got != 0 {
		t.Errorf("another boot's journal gave %d addresses", got)
	}
}

func TestARestoredLeaseEndsNoEarlier(t *testing.T) {
	path := filepath.Join(t.TempDir(), "addresses")
	l, j := newTable(), newJournal(path, "boot")
	defer j.close()
	if err := j.rewrite(l.snapshot()); err != nil {
		t.Fatal(err)
	}
	l.add("a.test", shared, anyPort, 0)
	j.note("a.test", shared, 0)
	l.settled++
	if err := j.flush(); err != nil || !l.renew("a.test", shared, saveEvery-1) {
		t.Fatal(err)
	}
	restored := j.load(time.Hour)
	if restored.overdue(Lifetime+saveEvery-2) || !restored.overdue(Lifetime+saveEvery) {
		data, _ := os.ReadFile(path)
		t.Errorf("wrong lifetime from %q", data)
	}
}

func FuzzJournal(f *testing.F) {
	f.Add(journalV1)
	f.Add(journalV1 + "::ffff:10.0.0.1 1 a.test\nfe80::1%x 1 a.test\n10.0.0.1 9223372036854775807 x.a.test\n\x00\n")
	p := compile(f, "allow a.test")
	f.Fuzz(func(t *testing.T, text string) {
		l := newJournal("", "boot").read(strings.NewReader(text), time.Hour)
		l.review(p)
		for e := range l.entries() {
			for _, ls := range e.leases {
				if _, ok := allowedPorts(p, ls.name, e.addr); !ok || ls.answered > time.Hour || e.addr.Zone() != "" {
					t.Errorf("kept %v for %v", ls, e.addr)
				}
			}
		}
	})
}
