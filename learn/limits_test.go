package learn

import (
	"fmt"
	"net/netip"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/regular"
)

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestFolding(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	for i := range maxExact {
		r.Record(refused(policy.Name(fmt.Sprintf("%d.a.com", i))))
	}
	for i := range maxFolded + 3 {
		r.Record(refused(policy.Name(fmt.Sprintf("x.site%d.co.uk", i))))
		r.Record(refused(policy.Name(fmt.Sprintf("y.site%d.co.uk", i))))
	}
	for i := range spareConnections + 2 {
		r.Record(dialled("", fmt.Sprint("203.0.113.9:", i+1)))
	}
	r.Record(refused("0.a.com"))
	r.Record(refused("single"))
	flush(r)

	entries := counts(open(t, c))
	if len(entries) != maxExact+maxFolded+spareConnections+2 || !slices.Equal(entries, counts(r)) {
		t.Fatalf("%d rows after a restart, %d before", len(entries), len(counts(r)))
	}
	for i, want := range map[int]string{
		0:                        "0.a.com lookup false 2",
		maxExact - 1:             "49999.a.com lookup false 1",
		maxExact:                 "site0.co.uk lookup true 2",
		maxExact + maxFolded:     "(other) lookup true 7",
		maxExact + maxFolded + 1: "203.0.113.9:1 connection false 1",
		len(entries) - 1:         "(other) connection true 2",
	} {
		if e := entries[i]; fmt.Sprintf("%s %s %t %d", e.Name, e.Kind, e.Folded, e.Blocked) != want {
			t.Errorf("row %d is %+v, want %s", i, e, want)
		}
	}
	if r.Counters().LogDropped == 0 {
		t.Error("lines that nobody wrote were all kept")
	}
}

func TestNameThatEscapesMakeLongIsFoldedButLoggedWhole(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	long := policy.Name(strings.Repeat(`\000`, 63) + ".a.com")
	r.Record(refused(long))
	flush(r)
	if e := counts(open(t, c))[0]; e.Name != "a.com" || !e.Folded || readLog(t, c)[0].Name != string(long) {
		t.Errorf("got %+v", e)
	}
}

// The worst case: every name is as long as can be, and has a registered domain
// of its own.
func TestFloodOfAMillionLongNames(t *testing.T) {
	flood := 1_000_000
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		flood = 100_000 // past every limit still, in a tenth of the time
	}
	padding := strings.Repeat(strings.Repeat("x", 60)+".", 3)
	long := func(i int) policy.Name { return policy.Name(fmt.Sprintf("%s%063d.com", padding, i)) }
	c := newConfig(t)
	before := liveHeap()
	r := open(t, c)
	r.SetLearning(true)
	if idle := liveHeap() - before; idle > 64<<10 {
		t.Errorf("an idle recorder holds %d bytes", idle)
	}
	_, cancel, _ := r.Subscribe() // and never reads
	defer cancel()
	r.Record(answered("early.example.com"))
	var peak, onDisk int64
	for i := range flood {
		r.Record(answered(long(i)))
		if i%(flood/5) == flood/5-1 {
			peak = max(peak, liveHeap()-before)
		}
		// Once the log has rotated a few times, let lines be dropped: that is
		// quicker, and keeps the batch at its fullest.
		if i%5000 == 0 && (i < 100_000 || i%100_000 == 0) {
			flush(r)
			onDisk = max(onDisk, folderSize(t, c.RunDir))
		}
	}
	t.Logf("heap %.1f MiB, run folder %.1f MiB", float64(peak)/(1<<20), float64(onDisk)/(1<<20))
	if peak > 32<<20 || onDisk > 27<<20 || folderSize(t, c.StateDir) > 5<<20 {
		t.Errorf("heap %d, run folder %d, state folder %d bytes", peak, onDisk, folderSize(t, c.StateDir))
	}
	var total uint64
	entries := counts(r)
	for _, e := range entries {
		total += e.Lookups
	}
	if total != uint64(flood)+1 || entries[0].Name != "early.example.com" || r.Err() != nil {
		t.Errorf("%d lookups counted, the first for %s; error %v", total, entries[0].Name, r.Err())
	}
	if p := propose(t, learnedBy(r), "learn", Options{}); len(p.Gaps) != 1 || !strings.Contains(describe(p), "example.com=1") {
		t.Errorf("the gaps are %q, or the early name is lost", p.Gaps)
	}
	flush(r)
	flush(r)
	if cap(r.spare)+cap(r.batch.lines) != 0 {
		t.Error("the log's buffers outlive the flood")
	}
}

func TestRepeatsDoNotGrowTheFile(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	for range 50 {
		for i := range 2000 {
			r.Record(answered(policy.Name(fmt.Sprintf("%d.a.com", i))))
		}
		r.flushCounts()
		if size := folderSize(t, c.RunDir); size > maxOutdated+2*2000*usualLine {
			t.Fatalf("the file has %d bytes", size)
		}
	}
	if got := counts(open(t, c)); !slices.Equal(got, counts(r)) || got[0].Lookups != 50 {
		t.Errorf("after a restart the first of %d rows is %+v", len(got), got[0])
	}
}

func TestFloodOfPathsIsCountedUnderItsHost(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	rec := because("a reason that is far longer than the thirty-nine bytes of a fixed record", dialled("a.com", "203.0.113.9:443"))
	for i := range maxRequests + 2 {
		rec.Method, rec.Path, rec.Needs = "POST", fmt.Sprint("/", i, " \x1b", strings.Repeat(`"`, 5000)), "allow a.com"
		r.Record(rec)
	}
	flush(r)
	got := counts(open(t, c))
	first, last := got[0], got[len(got)-1]
	if first.Method != rec.Method || !strings.HasPrefix(first.Path, `/0??"`) || len(first.Path) != 256 || first.Reason != rec.Reason || first.Needs != rec.Needs {
		t.Errorf("the first row is %+v", first)
	}
	if len(got) != maxRequests+1 || last.Name != "a.com" || last.Path != "" || last.Blocked != 2 || readLog(t, c)[0].Path != first.Path {
		t.Errorf("the last of %d rows is %+v", len(got), last)
	}
}

func TestLongestLineFitsAChunk(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	rec := answered(policy.Name(strings.Repeat(`\000`, 255)))
	rec.Addrs = slices.Repeat([]netip.Addr{netip.MustParseAddr("2001:db8:ffff:ffff:ffff:ffff:ffff:ffff")}, 4000)
	r.Record(rec)
	flush(r)
	if e := readLog(t, c)[0]; len(e.Addresses) != maxAddrs || e.Verdict != api.Allowed || folderSize(t, c.RunDir) > regular.MaxLogLine {
		t.Errorf("%d addresses in %d bytes", len(e.Addresses), folderSize(t, c.RunDir))
	}
}
