package learn

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

func TestCounts(t *testing.T) {
	c, now := newConfig(t), today
	c.Now = func() time.Time { return now }
	r := open(t, c)
	r.SetSearch([]policy.Name{"lan"})
	for _, rec := range []Record{
		refused("a.com"),
		{Name: "db.a.com", Reason: policy.PrivateAddress, Private: somePrivate},
		{Name: "db.a.com", Type: 28, Allowed: true, Reason: policy.Listed},
		{Name: "down.a.com", Allowed: true, Failed: true, Reason: "no answer"},
		refused("a.com.lan"),
		refused(""),
		dialled("", "[::ffff:203.0.113.9]:443"),
		dialled("a.com", "203.0.113.9:443"),
	} {
		r.Record(rec)
	}
	now = now.Add(time.Minute)
	r.Record(answered("a.com"))

	want := []api.Entry{
		{Name: "a.com", Kind: Lookup, Lookups: 2, Blocked: 1, Allowed: true, Resolved: true, Reason: policy.Listed},
		{Name: "db.a.com", Kind: Lookup, Lookups: 2, Blocked: 1, Private: true, PrivateAddress: somePrivate, Reason: policy.PrivateAddress},
		{Name: "down.a.com", Kind: Lookup, Lookups: 1, Failed: 1, Allowed: true, Reason: "no answer"},
		{Name: "a.com.lan", Kind: Lookup, Lookups: 1, Blocked: 1, Reason: policy.SearchSuffix},
		{Name: ".", Kind: Lookup, Lookups: 1, Blocked: 1, Reason: policy.NotListed},
		{Name: "203.0.113.9:443", Kind: Connection, Port: 443, Protocol: "tcp", Lookups: 1, Blocked: 1, Reason: policy.NotListed},
		{Name: "a.com", Kind: Connection, Port: 443, Protocol: "tcp", Lookups: 1, Blocked: 1, Reason: policy.NotListed},
	}
	for i := range want {
		want[i].First, want[i].Last = today, today
		want[i].Attempts, want[i].BlockedAttempts = want[i].Lookups, want[i].Blocked
	}
	want[0].Last = now
	flush(r)
	for name, r := range map[string]*Recorder{"running": r, "restarted": open(t, c)} {
		if diff := cmp.Diff(want, counts(r), cmpopts.EquateComparable(netip.Addr{})); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
		if got := r.Counters(); got != (api.Counters{Lookups: 7, Blocked: 4, Failed: 1, BlockedConnections: 2}) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestContainersAndSentBytesAreCounted(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	inside := answered("a.com")
	inside.Client = netip.MustParseAddr("172.17.0.2")
	r.SetContainers(func(a netip.Addr) bool { return a == inside.Client })
	r.Record(inside)
	r.Record(answered("a.com"))
	r.RecordSent("a.com", 100)
	r.RecordSent("a.com", 23)
	flush(r)
	if e, log := counts(open(t, c))[0], readLog(t, c); e.Lookups != 2 || e.Containers != 1 || e.Sent != 123 || !log[0].Container || log[1].Container {
		t.Errorf("got %+v and %+v", e, log)
	}
}

func TestRepeatsShareALineOnlyIfAlikeAndWithinASecond(t *testing.T) {
	c, now := newConfig(t), today
	c.Now = func() time.Time { return now }
	r := open(t, c)
	aaaa, container, moved := answered("a.com"), answered("a.com"), answered("a.com")
	aaaa.Type, container.Client, moved.Addrs = 28, netip.MustParseAddr("172.17.0.2"), []netip.Addr{netip.MustParseAddr("203.0.113.1")}
	for range 3 {
		for _, rec := range []Record{answered("a.com"), aaaa, container, moved, refused("a.com")} {
			r.Record(rec)
		}
	}
	now = now.Add(time.Second)
	r.Record(answered("a.com"))
	flush(r)
	r.Record(refused("b.com")) // takes the place in the batch that a.com had
	r.Record(answered("a.com"))
	flush(r)
	var got []string
	for _, e := range readLog(t, c) {
		got = append(got, fmt.Sprint(e.Name, " ", e.Type, " ", e.Client, " ", e.Verdict, e.Addresses, e.Count))
	}
	if diff := cmp.Diff([]string{
		"a.com A 127.0.0.1 allowed[198.51.100.10] 3",
		"a.com AAAA 127.0.0.1 allowed[198.51.100.10] 3",
		"a.com A 172.17.0.2 allowed[198.51.100.10] 3",
		"a.com A 127.0.0.1 allowed[203.0.113.1] 3",
		"a.com A 127.0.0.1 blocked[] 3",
		"a.com A 127.0.0.1 allowed[198.51.100.10] 1",
		"b.com A 127.0.0.1 blocked[] 1",
		"a.com A 127.0.0.1 allowed[198.51.100.10] 1",
	}, got); diff != "" {
		t.Error(diff)
	}
}

var anyRecord = rapid.Custom(func(t *rapid.T) Record {
	n := policy.Name(rapid.StringMatching(`([a-c]{1,9}|\\010)\.com`).Draw(t, "name"))
	rec := rapid.SampledFrom([]Record{answered(n), refused(n), dialled(n, "[2001:db8::1]:443"), dialled("", "10.0.0.1:22"), {Name: n, Failed: true}}).Draw(t, "record")
	rec.Type = rapid.Uint16().Draw(t, "type")
	return rec
})

func TestHostileNameKeepsToItsLine(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	r.Record(refused("a\n\"\x1b\xff"))
	if flush(r); len(readLog(t, c)) != 1 {
		t.Errorf("got %+v", readLog(t, c))
	}
}

func TestRunWritesWithinASecondAndAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConfig(t)
		r := open(t, c)
		r.SetLearning(true)
		stop := start(t, r)
		for i, wait := range []func(){func() { time.Sleep(time.Second - 1); synctest.Wait() }, stop} {
			r.Record(answered(policy.Name(fmt.Sprintf("%d.a.com", i))))
			wait()
			next := open(t, c)
			if got := []int{len(counts(next)), len(learnedBy(next)), len(readLog(t, c))}; !slices.Equal(got, []int{i + 1, i + 1, i + 1}) {
				t.Errorf("counts, learned names and lines on disk: %v, want %d of each", got, i+1)
			}
		}
	})
}

func TestConcurrentUseLosesNoCount(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	stop := start(t, r)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for i := range 5000 {
				r.Record(answered(policy.Name(fmt.Sprintf("%d.a.com", i%1000))))
			}
		})
	}
	for i := range 10 {
		r.SetLearning(i%2 == 0)
		counts(r)
		learnedBy(r)
	}
	workers.Wait()
	stop()
	entries := counts(open(t, c))
	if len(entries) != 1000 || slices.ContainsFunc(entries, func(e api.Entry) bool { return e.Lookups != 20 }) {
		t.Errorf("%d names, want 1000 with 20 lookups each", len(entries))
	}
	logged := r.Counters().LogDropped
	for _, e := range readLog(t, c) {
		logged += e.Count
	}
	if logged != 20000 {
		t.Errorf("the log accounts for %d lookups", logged)
	}
}

func TestLearning(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	r.SetSearch([]policy.Name{"example", "corp.example"})
	r.Record(answered("before.com"))
	r.SetLearning(true)
	nas, srv := answered("nas.a.com"), Record{Name: "_db._tcp.a.com", Type: 33, Allowed: true, HasRecords: true}
	nas.Addrs = []netip.Addr{netip.MustParseAddr("10.0.0.1"), public[0]}
	for _, rec := range []Record{
		answered("a.com"), answered("a.com"), nas, srv, answered("wiki.corp.example"),
		// None of these is learned.
		refused("denied.com"), {Name: "empty.com", Allowed: true}, {Name: "down.com", Allowed: true, Failed: true}, dialled("", "203.0.113.7:22"),
	} {
		r.Record(rec)
	}
	dest := netip.AddrPortFrom(public[0], 22)
	r.RecordConnection(policy.Connection{Dest: dest})
	r.RecordConnection(policy.Connection{Dest: dest, Protocol: policy.UDP, Names: []policy.Name{"a.com"}})
	r.RecordConnection(policy.Connection{Dest: dest, Names: []policy.Name{"a.com", "b.com"}})
	start(t, r)()

	c.RunDir = t.TempDir() // the VM restarts
	r = open(t, c)
	r.SetLearning(true)
	r.Record(answered("a.com"))
	if diff := cmp.Diff([]api.Learned{
		{Name: "a.com", Kind: Lookup, Lookups: 3},
		{Name: "nas.a.com", Kind: Lookup, Lookups: 1},
		{Name: "nas.a.com", Kind: Lookup, Lookups: 1, Private: true, Address: nas.Addrs[0]},
		{Name: "_db._tcp.a.com", Kind: Lookup, Lookups: 1, Type: "SRV"},
		{Name: "wiki.corp.example", Kind: Lookup, Lookups: 1, Searched: true},
		{Name: "198.51.100.10:22", Kind: Connection, Lookups: 1, Port: 22, Protocol: "tcp"},
		{Name: "a.com", Kind: Connection, Lookups: 1, Address: public[0], Port: 22, Protocol: "udp"},
		{Name: "a.com", Kind: Connection, Lookups: 1, Address: public[0], Port: 22, Protocol: "tcp", Ambiguous: true},
		{Name: "b.com", Kind: Connection, Lookups: 1, Address: public[0], Port: 22, Protocol: "tcp", Ambiguous: true},
	}, learnedBy(r), cmpopts.EquateComparable(netip.Addr{})); diff != "" {
		t.Error(diff)
	}

	r.SetLearning(false)
	r.Record(answered("after.com"))
	flush(r)
	r = open(t, c)
	r.Record(answered("after.com"))
	r.SetLearning(true)
	if got := learnedBy(r); len(got) != 0 || r.Err() != nil {
		t.Errorf("learning began again with %v, %v", got, r.Err())
	}
}

func TestStalledFollowerHoldsUpNobody(t *testing.T) {
	r := open(t, newConfig(t))
	stalled, cancel, err := r.Subscribe()
	if err != nil {
		t.Fatal(err)
	}
	defer cancel()
	reading, cancelReading, _ := r.Subscribe()
	for i := range followerQueue + 10 {
		n := policy.Name(fmt.Sprintf("%d.a.com", i))
		r.Record(refused(n))
		r.flushLog()
		if e := <-reading; e.Name != string(n) || e.Missed != 0 {
			t.Fatalf("got %+v, want %s", e, n)
		}
	}
	for range followerQueue {
		<-stalled
	}
	cancelReading()
	cancelReading()
	r.Record(refused("last.com"))
	r.flushLog()
	if e := <-stalled; e.Name != "last.com" || e.Missed != 10 {
		t.Errorf("after the stall: %+v", e)
	}
	for i := 1; i <= maxFollowers; i++ {
		if _, _, err := r.Subscribe(); (err != nil) != (i == maxFollowers) {
			t.Errorf("follower %d: %v", i+1, err)
		}
	}
}

func TestLogCarriesOnAfterAHalfWrittenLine(t *testing.T) {
	c := newConfig(t)
	if err := os.WriteFile(filepath.Join(c.RunDir, "dns.log"), []byte(`{"name":"a.com"}`+"\n"+`{"name":"b.c`), 0o600); err != nil {
		t.Fatal(err)
	}
	r := open(t, c)
	r.Record(refused("c.com"))
	flush(r)
	if events := readLog(t, c); len(events) != 2 || events[0].Name != "a.com" || events[1].Name != "c.com" {
		t.Errorf("got %+v", events)
	}
}

func TestRecordDoesNotAllocate(t *testing.T) {
	c := newConfig(t)
	c.Now = nil
	r := open(t, c)
	r.SetLearning(true)
	r.SetSearch([]policy.Name{"lan"})
	if allocs := testing.AllocsPerRun(1000, func() {
		r.Record(answered("a.com"))
		r.Record(answered("nas.lan"))
		r.Record(refused("b.com.lan"))
	}); allocs != 0 {
		t.Errorf("%v allocations for known names", allocs)
	}
	names := make([]policy.Name, 1000)
	for i := range names {
		names[i] = policy.Name(fmt.Sprintf("%d.a.com", i))
	}
	if allocs := testing.AllocsPerRun(5, func() {
		for _, n := range names {
			r.Record(refused(n))
		}
		r.flushLog()
	}); allocs > float64(6*len(names)) { // encoding/json's, with room for the race detector
		t.Errorf("%v allocations to log %d lines", allocs, len(names))
	}
}

func BenchmarkRecord(b *testing.B) {
	for _, n := range []int{100, maxExact, 1 << 20} {
		b.Run(fmt.Sprint(n, " names"), func(b *testing.B) {
			names := make([]policy.Name, n)
			for i := range names {
				names[i] = policy.Name(fmt.Sprintf("host-%d.example.com", i))
			}
			c := newConfig(b)
			c.Now = nil
			r := open(b, c)
			start(b, r)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				r.Record(answered(names[i%n]))
			}
		})
	}
}
