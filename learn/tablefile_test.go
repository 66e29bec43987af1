package learn

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

func TestRestartKeepsAllThatWasFlushed(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		c := newConfig(t)
		r := open(t, c)
		var flushed []api.Entry
		rt.Repeat(map[string]func(*rapid.T){
			"record": func(rt *rapid.T) {
				for _, rec := range rapid.SliceOfN(anyRecord, 1, 40).Draw(rt, "records") {
					r.Record(rec)
				}
			},
			"flush": func(*rapid.T) {
				flush(r)
				flushed = counts(r)
			},
			"kill": func(rt *rapid.T) {
				abandon(r)
				if r = open(t, c); !slices.Equal(counts(r), flushed) || r.Err() != nil {
					rt.Fatalf("got %v, %v; want %v", counts(r), r.Err(), flushed)
				}
			},
		})
		abandon(r)
	})
}

// sampleFile returns a counts file with a.com, bb.com and ccc.com.
func sampleFile(t testing.TB) []byte {
	c := newConfig(t)
	r := open(t, c)
	for _, n := range []policy.Name{"a.com", "bb.com", "ccc.com"} {
		r.Record(answered(n))
	}
	flush(r)
	data, err := os.ReadFile(r.countsFile.path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// reopen starts from that counts file, adds a name, and restarts. It returns the
// rows that the file gave, and whether damage was reported.
func reopen(t *testing.T, c Config, data []byte) (rows int, reported bool) {
	t.Helper()
	c.OnError = func(error) { reported = true }
	if err := os.WriteFile(filepath.Join(c.RunDir, "counts"), data, 0o600); err != nil {
		t.Fatal(err)
	}
	r := open(t, c)
	rows = len(counts(r))
	r.Record(refused("new.com"))
	flush(r)
	abandon(r)
	next := open(t, c)
	abandon(next)
	if _, err := json.Marshal(counts(next)); err != nil || !slices.Equal(counts(next), counts(r)) || r.Err() != nil || next.Err() != nil {
		t.Fatalf("the file didn't recover: %v, %v, %v", err, r.Err(), next.Err())
	}
	return rows, reported
}

func TestFileCutAtAnyByteKeepsItsWholeRows(t *testing.T) {
	c, data := newConfig(t), sampleFile(t)
	for size := range len(data) + 1 {
		if rows, reported := reopen(t, c, data[:size]); rows != max(0, bytes.Count(data[:size], []byte("\n"))-1) || reported {
			t.Errorf("%d bytes gave %d rows, reported %t", size, rows, reported)
		}
	}
}

func TestDamageIsReportedAndEarlierRowsStay(t *testing.T) {
	c, data := newConfig(t), sampleFile(t)
	for name, damage := range map[string]struct {
		data []byte
		rows int
	}{
		"a later version":  {bytes.Replace(data, []byte("v3"), []byte("v4"), 1), 0},
		"a broken line":    {bytes.Replace(data, []byte(`bb.com"`), []byte("bb.com"), 1), 1},
		"no name":          {slices.Concat(data, []byte("{}\n")), 3},
		"a block of zeros": {slices.Concat(data, make([]byte, 2*maxLine)), 3},
	} {
		if rows, reported := reopen(t, c, damage.data); rows != damage.rows || !reported {
			t.Errorf("%s: %d rows, reported %t", name, rows, reported)
		}
	}
}

func TestSomethingElseInPlaceOfEveryFile(t *testing.T) {
	for name, put := range map[string]func(path string) error{
		"a FIFO":           func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"a folder":         func(path string) error { return os.Mkdir(path, 0o700) },
		"a link to itself": func(path string) error { return os.Symlink(path, path) },
		"400 MB": func(path string) error {
			file, err := os.Create(path)
			if err == nil {
				_, err = file.WriteAt([]byte("\n"), 400<<20)
			}
			return errors.Join(err, file.Close())
		},
	} {
		c, reports := newConfig(t), 0
		c.OnError = func(error) { reports++ }
		for _, path := range []string{c.RunDir + "/counts", c.RunDir + "/dns.log", c.StateDir + "/learned", c.StateDir + "/history", c.StateDir + "/history.latest"} {
			if err := put(path); err != nil {
				t.Fatal(err)
			}
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		r := open(t, c)
		r.Record(answered("a.com"))
		flush(r)
		r.flushHistory()
		runtime.ReadMemStats(&after)
		next := open(t, c)
		if reports < 2 || r.Err() != nil || len(counts(next)) != 1 || len(learnedBy(next)) != 1 || len(readLog(t, c)) != 1 {
			t.Errorf("%s: %d reports, then %v, %v and %v", name, reports, r.Err(), counts(next), learnedBy(next))
		}
		if used, kept := after.TotalAlloc-before.TotalAlloc, folderSize(t, c.RunDir)+folderSize(t, c.StateDir); used > 1<<20 || kept > 1<<20 {
			t.Errorf("%s: %d bytes allocated, and %d left on disk", name, used, kept)
		}
	}
}

// testdata/counts-v1 stands for what a VM holds when the service is upgraded.
func TestFirstFormatStillLoads(t *testing.T) {
	data, err := os.ReadFile("testdata/counts-v1")
	if err != nil {
		t.Fatal(err)
	}
	c := newConfig(t)
	if err := os.WriteFile(filepath.Join(c.RunDir, "counts"), data, 0o600); err != nil {
		t.Fatal(err)
	}
	want := []api.Entry{{
		Name: "a.com", Kind: Connection, Port: 443, Protocol: "tcp", Lookups: 5, Blocked: 2, Failed: 1, Attempts: 5, BlockedAttempts: 2,
		Allowed: true, Private: true, Reason: policy.Listed, First: today, Last: today.Add(time.Second),
	}}
	r := open(t, c)
	if got := counts(r); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
	r.Record(refused("new.com"))
	flush(r)
	if got := counts(open(t, c)); len(got) != 2 || got[0] != want[0] || got[1].Name != "new.com" {
		t.Errorf("after more lookups: %+v", got)
	}
}

// testdata/learned-v1 was written by the release, while learning.
func TestFirstFormatOfLearnedNamesStillLoads(t *testing.T) {
	data, err := os.ReadFile("testdata/learned-v1")
	c := newConfig(t)
	if err := errors.Join(err, os.WriteFile(filepath.Join(c.StateDir, "learned"), data, 0o600)); err != nil {
		t.Fatal(err)
	}
	r := open(t, c)
	r.Record(answered("new.com"))
	flush(r)
	want := []api.Learned{{Name: "pypi.org", Kind: Lookup, Lookups: 2}, {Name: "db.a.com", Kind: Lookup, Lookups: 1, Private: true}, {Name: "new.com", Kind: Lookup, Lookups: 1}}
	if got := learnedBy(open(t, c)); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

// The files of the second format, and the history beside them, were written by the release.
func TestSecondFormatStillLoads(t *testing.T) {
	c := newConfig(t)
	for from, to := range map[string]string{"counts-v2": c.RunDir + "/counts", "learned-v2": c.StateDir + "/learned", "history-v1": c.StateDir + "/history"} {
		data, err := os.ReadFile("testdata/" + from)
		if err := errors.Join(err, os.WriteFile(to, data, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	history, err := SavedHistory(c.StateDir)
	var protocols []string
	for _, e := range history {
		protocols = append(protocols, e.Protocol)
	}
	if err != nil || !slices.Equal(protocols, []string{"", "", "tcp", "", "udp", "tcp", "icmp"}) {
		t.Fatalf("the history has the protocols %q, %v", protocols, err)
	}
	for _, when := range []string{"at first", "in the new format"} {
		r := open(t, c)
		p := propose(t, slices.Collect(r.Learned()), "learn", Options{})
		if !slices.Equal(counts(r), history) || r.Err() != nil {
			t.Errorf("%s: got %+v, %v; want %+v", when, counts(r), r.Err(), history)
		}
		if describe(p) != "db.a.com=1 pypi.org=2" || len(p.Refused) != 1 || p.Refused[0].Rule.String() != "allow 203.0.113.9:22" ||
			!slices.Equal(p.Gaps, []string{gapSentences[api.GapOlderRelease]}) {
			t.Errorf("%s: got %+v", when, p)
		}
		start(t, r)()
	}
}

func TestRecordThatMayLackSomethingSaysSo(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	r.SetLearning(true)
	r.Record(answered("a.com"))
	start(t, r)()
	if r = open(t, c); len(gapsOf(r)) != 0 {
		t.Errorf("after an orderly stop: %q", gapsOf(r))
	}
	abandon(r)
	for _, when := range []string{"after a kill", "at the start after that"} {
		if r = open(t, c); len(gapsOf(r)) != 1 || len(learnedBy(r)) != 1 {
			t.Errorf("%s: %q and %v", when, gapsOf(r), learnedBy(r))
		}
		start(t, r)()
	}
}

func FuzzCountsFile(f *testing.F) {
	data := sampleFile(f)
	f.Add(data)
	f.Add(data[:100])
	older, err := os.ReadFile("testdata/counts-v2")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(older)
	f.Fuzz(func(t *testing.T, data []byte) { reopen(t, newConfig(t), data) })
}

// child runs the calling test again in a process of its own, with dir in its
// environment. In that process it returns nil and dir.
func child(t *testing.T, dir string) (*exec.Cmd, string) {
	const variable = "LEARN_TEST_DIR"
	if dir := os.Getenv(variable); dir != "" {
		return nil, dir
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"="+dir)
	return cmd, dir
}

func TestKilledWhileWriting(t *testing.T) {
	dir := t.TempDir()
	for round := range 8 {
		cmd, dir := child(t, dir)
		c := Config{RunDir: dir, StateDir: dir, OnError: func(err error) { t.Error(err) }}
		if cmd == nil {
			recordUntilKilled(open(t, c))
			return
		}
		out, err := cmd.StdoutPipe()
		if err := errors.Join(err, cmd.Start()); err != nil {
			t.Fatal(err)
		}
		var flushed uint64
		for in, i := bufio.NewReader(out), 0; i <= round; i++ {
			if _, err := fmt.Fscanln(in, &flushed); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(time.Duration(round) * 700 * time.Microsecond)
		if err := cmd.Process.Kill(); err != nil || cmd.Wait() == nil {
			t.Fatalf("the child was not killed: %v", err)
		}
		r := open(t, c)
		abandon(r)
		if got := r.Counters().Lookups; got < flushed || len(learnedBy(r)) == 0 {
			t.Fatalf("round %d: %d lookups left of the %d that were flushed", round, got, flushed)
		}
		readLog(t, c) // fails on a broken line
	}
}

func recordUntilKilled(r *Recorder) {
	r.SetLearning(true)
	for i := range 1_000_000 {
		r.Record(answered(policy.Name(fmt.Sprintf("%d.a.com", r.Counters().Lookups*7919%5000))))
		if i%500 == 499 {
			flush(r)
			fmt.Println(r.Counters().Lookups)
		}
	}
}

// A limit on file sizes fails writes partway as a full disk does, and needs no
// mount. It binds a whole process, hence the child.
func TestFullFolder(t *testing.T) {
	cmd, dir := child(t, t.TempDir())
	if cmd != nil {
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	signal.Ignore(syscall.SIGXFSZ)
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		t.Fatal(err)
	}
	leaveRoom := func(size uint64) {
		if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: limit.Max}); err != nil {
			t.Fatal(err)
		}
	}
	reports := 0
	c := Config{RunDir: dir, StateDir: dir, OnError: func(error) { reports++ }}
	leaveRoom(0)
	r := open(t, c)
	r.SetLearning(true)
	for _, room := range []uint64{0, 1000, 5000} {
		leaveRoom(room)
		for i := range 100 {
			r.Record(answered(policy.Name(fmt.Sprintf("%d.%d.a.com", i, room))))
		}
		flush(r)
		if !errors.Is(r.Err(), syscall.EFBIG) || reports != 3 || len(readLog(t, c)) != 0 {
			t.Fatalf("with room for %d bytes: error %v, %d reports", room, r.Err(), reports)
		}
	}
	if restarted := open(t, Config{RunDir: t.TempDir(), StateDir: dir}); len(gapsOf(restarted)) != 1 {
		t.Errorf("a restart lost names, and its gaps are %q", gapsOf(restarted))
	}
	leaveRoom(limit.Cur)
	r.Record(answered("last.com"))
	flush(r)
	next := open(t, c)
	if r.Err() != nil || len(counts(next)) != 301 || len(learnedBy(next)) != 301 || len(readLog(t, c)) != 1 || r.Counters().LogDropped != 300 {
		t.Errorf("with room again: error %v, %d counts, %d learned, %+v", r.Err(), len(counts(next)), len(learnedBy(next)), r.Counters())
	}
}

func TestFoldersThatCannotBeMadeYet(t *testing.T) {
	obstacle := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(obstacle, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	c := Config{RunDir: filepath.Join(obstacle, "run"), StateDir: filepath.Join(obstacle, "state")}
	r := open(t, c)
	r.SetLearning(true)
	r.Record(answered("a.com"))
	if flush(r); r.Err() == nil {
		t.Error("no error")
	}
	if err := os.Remove(obstacle); err != nil {
		t.Fatal(err)
	}
	flush(r)
	if next := open(t, c); len(counts(next)) != 1 || len(learnedBy(next)) != 1 {
		t.Errorf("got %v and %v", counts(next), learnedBy(next))
	}
}
