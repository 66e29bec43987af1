package inspect

import (
	"errors"
	"testing"

	"github.com/limabean/limabean/policy"
)

// judge allows good.test and its subdomains, on any port but 25, and ssh to ssh.good.test.
func judge(u Use) policy.Verdict {
	name, port := u.Name, u.Port
	switch {
	case u.SSH && name != "ssh.good.test":
		return policy.Verdict{Reason: policy.NotWeb}
	case !name.Under("good.test"):
		return policy.Verdict{Reason: policy.NotListed}
	case port == 25:
		return policy.Verdict{Reason: policy.PortNotAllowed}
	}
	return policy.Verdict{Allowed: true}
}

// A relay keeps the contract of a Stream's caller, in memory.
type relay struct {
	t        testing.TB
	stream   *Stream
	piece    int // bytes shown at a time; 0 for all
	up, down direction
	refusal  *Refusal
}

type direction struct {
	passed, held []byte
	cleared      int64
	eof          bool
}

func newRelay(t testing.TB, port uint16, piece int) *relay {
	return &relay{t: t, stream: NewStream(port, WebPort(port), judge), piece: piece}
}

func (r *relay) client(text string) *relay { return r.send(&r.up, text) }
func (r *relay) server(text string) *relay { return r.send(&r.down, text) }

func (r *relay) clientCloses() *relay {
	r.up.eof = true
	r.move(&r.up, r.stream.FromClient)
	return r
}

func (r *relay) send(d *direction, text string) *relay {
	for text != "" {
		n := len(text)
		if r.piece > 0 {
			n = min(n, r.piece)
		}
		d.held, text = append(d.held, text[:n]...), text[n:]
		r.move(&r.down, r.stream.FromServer)
		r.move(&r.up, r.stream.FromClient)
	}
	return r
}

func (r *relay) move(d *direction, inspect func([]byte, bool) (int64, error)) {
	for len(d.held) > 0 {
		if d.cleared == 0 {
			if r.refusal != nil && (d == &r.up || r.stream.Answered()) {
				return
			}
			window := d.held[:min(len(d.held), MaxPending)]
			eof := d.eof && len(window) == len(d.held)
			n, err := inspect(window, eof)
			if n < 0 || n > 0 && err != nil || n == 0 && err == nil && (eof || len(window) == MaxPending) {
				r.t.Fatalf("got %d, %v for %d bytes, eof %v", n, err, len(window), eof)
			}
			errors.As(err, &r.refusal)
			if d.cleared = n; n == 0 {
				return
			}
		}
		n := min(int64(len(d.held)), d.cleared)
		d.passed, d.held, d.cleared = append(d.passed, d.held[:n]...), d.held[n:], d.cleared-n
	}
}

// want checks all that the server got, and why the rest was refused, if it was.
func (r *relay) want(passed string, reason policy.Reason) {
	r.t.Helper()
	if got := string(r.up.passed); got != passed {
		r.t.Errorf("in pieces of %d, the server got %.200q, want %.200q", r.piece, got, passed)
	}
	if got := r.reason(); got != reason {
		r.t.Errorf("in pieces of %d, refused as %q (%v), want %q", r.piece, got, r.refusal, reason)
	}
}

func (r *relay) reason() policy.Reason {
	if r.refusal == nil {
		return ""
	}
	return r.refusal.Reason
}

// everyWay runs a test on a web port and another, with the bytes whole and split.
func everyWay(t *testing.T, name string, test func(*relay)) {
	t.Run(name, func(t *testing.T) {
		for _, port := range []uint16{443, 8443} {
			for _, piece := range []int{0, 1, 7} {
				test(newRelay(t, port, piece))
			}
		}
	})
}
