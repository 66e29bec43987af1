package ledger

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/policy"
)

var (
	anyPort = policy.Ports{All: true}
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

func TestUnionCoversWhatEitherCovers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() (p policy.Ports) {
		p.All = random.IntN(2) == 0
		for port := uint16(1); port < 5; port++ {
			if n := random.IntN(3); n == 0 {
				p.Named = append(p.Named, port)
			} else if n == 1 && p.All {
				p.Except = append(p.Except, port)
			}
		}
		return p
	}
	for range 2000 {
		a, b := draw(), draw()
		u := union(a, b)
		for port := uint16(1); port < 6; port++ {
			named := slices.Contains(a.Named, port) || slices.Contains(b.Named, port)
			if Covers(u, port) != (Covers(a, port) || Covers(b, port)) || slices.Contains(u.Named, port) != named {
				t.Fatalf("union(%v, %v) = %v is wrong at port %d", a, b, u, port)
			}
		}
	}
}

func TestAFloodOfNamesDisplacesOnlyItsOwn(t *testing.T) {
	l := New()
	l.Add("files.quiet.test", shared, anyPort, 0)
	for i := range 1000 {
		l.Add(policy.Name(fmt.Sprintf("n%d.noisy.test", i)), shared, anyPort, time.Duration(i))
	}
	if n := len(l.byAddr[shared].Value.(*entry).leases); n != maxLeases {
		t.Errorf("%d leases, want %d", n, maxLeases)
	}
	l.Review(compile(t, "allow quiet.test"))
	if ports, _ := l.Ports(shared); !ports.All || l.spare != 0 {
		t.Errorf("ports %v, %d spare bytes", ports, l.spare)
	}
}

func TestAnUnacknowledgedLeaseIsNotRenewed(t *testing.T) {
	l := New()
	l.Add("a.test", shared, anyPort, 0)
	before := l.Renew("a.test", shared, 1)
	l.Settle()
	if after, other := l.Renew("a.test", shared, 1), l.Renew("b.test", shared, 1); before || !after || other {
		t.Errorf("renewed before: %v, after: %v, for another name: %v", before, after, other)
	}
}

func TestAnAddressInUseIsNeitherEvictedNorExpired(t *testing.T) {
	l, inUse := New(), map[netip.Addr]bool{shared: true}
	l.Add("a.test", shared, anyPort, 0)
	first := netip.MustParseAddr("2001:db8::")
	for addr := first; l.Len() <= Capacity; addr = addr.Next() {
		l.Add("a.test", addr, anyPort, 1)
	}
	if gone := l.Evict(inUse); len(gone) != 1 || gone[0].Addr != first {
		t.Errorf("evicted %v", gone)
	}
	l.Expire(2*Lifetime, inUse)
	if _, kept := l.Ports(shared); !kept || l.Len() != 1 {
		t.Errorf("kept: %v, of %d", kept, l.Len())
	}
}

// The format that released versions wrote.
const journalV1 = "limabean addresses 1 boot\n198.51.100.1 5000000000 a.test\n2001:db8::1 6000000000 b.test\n"

func TestAJournalCutAnywhereLoadsItsWholeLines(t *testing.T) {
	for n := range len(journalV1) + 1 {
		text := journalV1[:n]
		if got, want := NewJournal("", "boot").read(strings.NewReader(text), time.Hour).Len(), max(0, strings.Count(text, "\n")-1); got != want {
			t.Errorf("%q gave %d addresses, want %d", text, got, want)
		}
	}
	if got := NewJournal("", "another boot").read(strings.NewReader(journalV1), time.Hour).Len(); got != 0 {
		t.Errorf("another boot's journal gave %d addresses", got)
	}
}

func TestARestoredLeaseEndsNoEarlier(t *testing.T) {
	path := filepath.Join(t.TempDir(), "addresses")
	l, j := New(), NewJournal(path, "boot")
	defer j.Close()
	if err := j.Rewrite(l.Snapshot()); err != nil {
		t.Fatal(err)
	}
	l.Add("a.test", shared, anyPort, 0)
	j.Note("a.test", shared, 0)
	l.Settle()
	if err := j.Flush(); err != nil || !l.Renew("a.test", shared, saveEvery-1) {
		t.Fatal(err)
	}
	restored := j.Load(time.Hour)
	if restored.Overdue(Lifetime+saveEvery-2) || !restored.Overdue(Lifetime+saveEvery) {
		data, _ := os.ReadFile(path)
		t.Errorf("wrong lifetime from %q", data)
	}
}

func FuzzJournal(f *testing.F) {
	f.Add(journalV1)
	f.Add(journalV1 + "::ffff:10.0.0.1 1 a.test\nfe80::1%x 1 a.test\n10.0.0.1 9223372036854775807 x.a.test\n\x00\n")
	p := compile(f, "allow a.test")
	f.Fuzz(func(t *testing.T, text string) {
		l := NewJournal("", "boot").read(strings.NewReader(text), time.Hour)
		l.Review(p)
		for e := range l.entries() {
			for _, ls := range e.leases {
				if _, ok := Grant(p, ls.name, e.addr); !ok || ls.answered > time.Hour || e.addr.Zone() != "" {
					t.Errorf("kept %v for %v", ls, e.addr)
				}
			}
		}
	})
}
