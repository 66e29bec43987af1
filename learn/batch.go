package learn

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

const (
	// maxBatch bounds the memory of the lines that wait for the log. Past half of
	// it the writer is woken early; past all of it, lines are dropped.
	maxBatch  = 2 << 20
	lineCost  = 200
	addrCost  = 24
	maxAddrs  = 128 // in one line
	maxMerges = 8   // earlier lines of a row that a repeat is compared with
)

// line is a line of the log that has yet to be written.
type line struct {
	key
	row                *row // a folded row has lines for many names
	previous           int32
	qtype              uint16
	repeat             bool
	private, container bool
	time               int64 // Unix milliseconds
	count              uint64
	client             netip.Addr
	verdict            api.Verdict
	reason             policy.Reason
	addrs              []netip.Addr
}

// batch collects lines between two writes. Recorder.mu guards it.
type batch struct {
	lines []line
	cost  int
}

// add counts rec on an earlier line that says the same, or on a new one. It
// reports false if there is no room.
func (b *batch) add(w *row, k *key, rec *Record, now int64, repeat bool) bool {
	addrs, verdict := rec.Addrs, rec.verdict()
	if rec.Kind == Connection {
		addrs = []netip.Addr{rec.Dest.Addr().Unmap()}
	} else if len(addrs) > maxAddrs {
		addrs = slices.Clone(addrs[:maxAddrs])
	}
	// w.line may date from an earlier batch; then the line there isn't w's.
	latest := int32(-1)
	if int(w.line) < len(b.lines) && b.lines[w.line].row == w {
		latest = w.line
	}
	for i, tries := latest, 0; i >= 0 && tries < maxMerges; i, tries = b.lines[i].previous, tries+1 {
		l := &b.lines[i]
		if l.qtype == rec.Type && l.key == *k && l.client == rec.Client && l.verdict == verdict &&
			l.reason == rec.Reason && slices.Equal(l.addrs, addrs) && uint64(now-l.time) < 1000 {
			l.count++
			l.repeat = l.repeat && repeat
			return true
		}
	}
	if b.cost >= maxBatch {
		return false
	}
	b.cost += lineCost + len(k.Name) + len(k.Request) + addrCost*len(addrs)
	w.line = int32(len(b.lines))
	b.lines = append(b.lines, line{
		key: *k, row: w, previous: latest, qtype: rec.Type, repeat: repeat, time: now, count: 1,
		client: rec.Client, verdict: verdict, reason: rec.Reason, addrs: addrs, private: rec.private().IsValid(), container: rec.container,
	})
	return true
}

func (l *line) event() api.Event {
	e := api.Event{
		Time: time.UnixMilli(l.time).UTC(), Kind: l.kind(), Name: l.Name, Port: l.Port, Protocol: l.protocol(),
		Client: l.client.Unmap().WithZone(""), Verdict: l.verdict, Reason: l.reason,
		Addresses: l.addrs, Count: l.count, Repeat: l.repeat, Private: l.private, Container: l.container,
	}
	e.Method, e.Path, _ = strings.Cut(l.Request, " ")
	if e.Kind == Lookup {
		e.Type = dns.Type(l.qtype).String()
	}
	if e.Addresses == nil {
		e.Addresses = []netip.Addr{}
	}
	return e
}
