package learn

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

var (
	today  = time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC)
	guest  = netip.MustParseAddr("127.0.0.1")
	public = []netip.Addr{netip.MustParseAddr("198.51.100.10")}
)

func TestMain(m *testing.M) {
	// Property tests repeat exactly, unless -rapid.seed says otherwise.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func answered(n policy.Name) Record {
	return Record{Kind: Lookup, Name: n, Type: 1, Client: guest, Allowed: true, Reason: policy.Listed, Addrs: public}
}

func refused(n policy.Name) Record {
	return Record{Kind: Lookup, Name: n, Type: 1, Client: guest, Reason: policy.NotListed}
}

func dialled(n policy.Name, dest string) Record {
	return Record{Kind: Connection, Name: n, Dest: netip.MustParseAddrPort(dest), Client: guest, Reason: policy.NotListed}
}

func newConfig(t testing.TB) Config {
	return Config{RunDir: t.TempDir(), StateDir: t.TempDir(), Now: func() time.Time { return today }}
}

func open(t testing.TB, c Config) *Recorder {
	t.Helper()
	r, err := Open(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { abandon(r) })
	return r
}

func counts(r *Recorder) []api.Entry { return slices.Collect(r.Lookups()) }

// learnedBy returns the uses that r has recorded, and gapsOf its gaps.
func learnedBy(r *Recorder) []api.Learned {
	return slices.DeleteFunc(slices.Collect(r.Learned()), func(l api.Learned) bool { return l.Kind == api.Missing })
}

func gapsOf(r *Recorder) []string { return gaps(slices.Collect(r.Learned())) }

// abandon leaves the files as a killed process would.
func abandon(r *Recorder) {
	r.log.Close()
	r.countsFile.close()
	r.learnedFile.close()
}

// flush does what Run does at each tick, but for the history.
func flush(r *Recorder) {
	r.flushLog()
	r.flushCounts()
	r.flushLearned()
}

// start runs r until stop is called or the test ends.
func start(t testing.TB, r *Recorder) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := r.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// readLog returns the events in dns.log, every line of which must be one.
func readLog(t testing.TB, c Config) (events []api.Event) {
	t.Helper()
	file, err := os.Open(filepath.Join(c.RunDir, "dns.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		var e api.Event
		if err := json.Unmarshal(lines.Bytes(), &e); err != nil {
			t.Fatalf("%q: %v", lines.Text(), err)
		}
		events = append(events, e)
	}
	return events
}

func folderSize(t testing.TB, dir string) (size int64) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		info, err := e.Info()
		if err != nil {
			t.Fatal(err)
		}
		size += info.Size()
	}
	return size
}

func propose(t interface{ Fatal(...any) }, learned []api.Learned, rules string, o Options) Proposal {
	f, err := policy.Parse([]byte(rules))
	if err != nil {
		t.Fatal(err)
	}
	o.Now = today
	p, err := Propose(learned, f, o)
	if err != nil {
		t.Fatal(err)
	}
	return p
}
