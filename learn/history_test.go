package learn

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// summary gives each row's label, count and blocked count.
func summary(entries []api.Entry) string {
	var rows []string
	for _, e := range entries {
		rows = append(rows, fmt.Sprint(Label(e), " ", e.Lookups, "/", e.Blocked))
	}
	return strings.Join(rows, ", ")
}

func TestOneAttemptReadsAsOneBlock(t *testing.T) {
	c, now := newConfig(t), today
	c.Now = func() time.Time { return now }
	r := open(t, c)
	r.SetSearch([]policy.Name{"lan"})
	ask := func(rec Record, types ...uint16) {
		for _, rec.Type = range types {
			r.Record(rec)
		}
	}
	const a, aaaa = dns.TypeA, dns.TypeAAAA
	ask(refused("a.com"), a, aaaa)
	ask(refused("a.com.lan"), a, aaaa)
	flush(r)
	var lines strings.Builder
	for _, e := range readLog(t, c) {
		if err := WriteEvent(&lines, e); err != nil {
			t.Fatal(err)
		}
	}
	if len(readLog(t, c)) != 4 || strings.Count(lines.String(), "\n") != 1 || summary(counts(r)) != "a.com 2/2, a.com.lan 2/2" {
		t.Errorf("%d lines in the log and the counts %s, printed as\n%s", len(readLog(t, c)), summary(counts(r)), &lines)
	}

	ask(refused("three.com"), a, a, aaaa, a, aaaa, aaaa) // at once
	ask(refused("apart.com"), a)
	now = now.Add(2 * time.Second)
	ask(refused("apart.com"), aaaa)
	ask(Record{Name: "private.com", Allowed: true}, aaaa)
	ask(because(policy.PrivateAddress, refused("private.com")), a)
	ask(refused("wiki.lan"), a, aaaa)
	ask(refused("wiki"), a, aaaa)
	for range 2 {
		r.Record(dialled("b.com", "[2001:db8::1]:22"))
		r.Record(dialled("b.com", "203.0.113.9:22"))
	}
	flush(r)
	const want = "a.com 1/1, three.com 3/3, apart.com 2/2, private.com 1/1, wiki.lan 1/1, b.com:22 2/2"
	if got := summary(ByAttempt(counts(open(t, c)))); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestHistoryOutlastsBoots(t *testing.T) {
	c, now := newConfig(t), today
	c.Now, c.OnError = func() time.Time { return now }, func(err error) { t.Error(err) }
	run := func(names ...policy.Name) *Recorder {
		r := open(t, c)
		stop := start(t, r)
		for _, n := range names {
			r.Record(refused(n))
		}
		stop()
		now = now.Add(time.Hour)
		return r
	}
	run("old.com", "both.com")
	run("both.com") // only the service restarts
	c.RunDir = t.TempDir()
	run() // a boot without lookups
	c.RunDir = t.TempDir()
	r := run("both.com", "new.com")

	saved, err := SavedHistory(c.StateDir)
	if live := slices.Collect(r.History()); err != nil || !slices.Equal(live, saved) || summary(live) != "old.com 1/1, both.com 2/2, both.com 1/1, new.com 1/1" {
		t.Errorf("served %s, saved %s, %v", summary(live), summary(saved), err)
	}
	if got := summary(Since(saved, today.Add(time.Minute))); got != "both.com 3/3, new.com 1/1" {
		t.Errorf("since the first minute: %s", got)
	}
	if got := summary(counts(r)); got != "both.com 1/1, new.com 1/1" || r.Counters().Lookups != 2 {
		t.Errorf("this boot's counts: %s, %+v", got, r.Counters())
	}
}

func TestFloodLeavesEarlierHistory(t *testing.T) {
	c := newConfig(t)
	r := open(t, c)
	r.Record(refused("night.com"))
	r.flushHistory()
	c.RunDir = t.TempDir()
	r = open(t, c)
	for i := range maxHistoryRows + 1 {
		r.Record(refused(policy.Name(fmt.Sprintf("%d.a.com", i))))
	}
	r.flushHistory()
	c.RunDir = t.TempDir()
	rows := slices.Collect(open(t, c).History())
	if len(rows) != maxBootRows+2 || summary([]api.Entry{rows[0], rows[len(rows)-1]}) != "night.com 1/1, (other) 20001/20001" {
		t.Errorf("%d rows, from %+v to %+v", len(rows), rows[0], rows[len(rows)-1])
	}
}

func TestCopyOfAHostileGuestsHistory(t *testing.T) {
	path := filepath.Join(t.TempDir(), "copy")
	add := func(rows ...api.Entry) []api.Entry {
		all, err := AddHistory(path, rows, today)
		if err != nil {
			t.Fatal(err)
		}
		return all
	}
	add(api.Entry{Name: "night.com", Lookups: 5, Blocked: 5, First: today, Last: today})
	future := make([]api.Entry, maxHistoryRows+5)
	for i := range future {
		future[i] = api.Entry{Name: fmt.Sprint(i, ".a.com"), Reason: "\x1b[2J", Last: time.Date(12000, 1, 1, 0, 0, 0, 0, time.UTC)}
	}
	add(append(future, api.Entry{Name: "night.com", Lookups: 6, First: today, Last: today})...)
	if all := add(); len(all) != maxHistoryRows || summary(all[len(all)-1:]) != "night.com 6/5" || all[0].Reason != "[2J" {
		t.Errorf("%d rows, from %+v to %+v", len(all), all[0], all[len(all)-1])
	}
}

func TestFirstFormatOfHistoryLoadsUpToAnyDamage(t *testing.T) {
	const file = `limabean history, v1
{"name":"a.com","kind":"lookup","lookups":4,"blocked":2,"allowed":false,"resolved":false,"reason":"not listed","first":"2027-01-04T09:00:00Z","last":"2027-01-04T09:00:00Z","attempts":2,"blocked_attempts":1}
{"name":"b.c`
	path := filepath.Join(t.TempDir(), "history")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, damaged := range []bool{true, false} {
		if rows, err := AddHistory(path, nil, today); summary(ByAttempt(rows)) != "a.com 2/1" || (err != nil) != damaged {
			t.Errorf("got %+v, %v", rows, err)
		}
	}
}
