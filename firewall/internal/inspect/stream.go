// Package inspect decides which bytes of a TCP connection may pass, from the
// names that its client gives in TLS and HTTP. It does no I/O, changes no byte
// and keeps none: the caller shows it each direction as it arrives.
//
// A server must never read a name that this package did not, so whatever two
// parsers could read differently is refused.
package inspect

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/limabean/limabean/policy"
)

const (
	// All clears the rest of a direction.
	All = math.MaxInt64

	// MaxPending is the most that a Stream needs to see at once. It bounds a
	// ClientHello and the head of an HTTP message.
	MaxPending = 64 << 10

	// maxNameBytes bounds the different names used on one connection.
	maxNameBytes = 512
)

// ErrWait means that the client's next bytes can't be judged until the server
// has sent more.
var ErrWait = errors.New("waiting for the server")

// A Reply is how the client is told of a refusal.
type Reply uint8

// The replies.
const (
	Reset      Reply = iota // a TCP reset
	Alert                   // a TLS alert
	Forbidden               // an HTTP/1 403
	Forbidden2              // an HTTP/2 403 on Refusal.StreamID
)

// A Refusal ends a connection. Bytes that were cleared before it may still pass.
type Refusal struct {
	Name     policy.Name // set only if the policy refused this name
	Port     uint16      // the port that Name was refused for
	Reason   policy.Reason
	Rule     *policy.Rule // the deciding rule, if any
	Detail   string       // a fixed text, never the client's
	Reply    Reply
	StreamID uint32
}

func (r *Refusal) Error() string {
	if r.Detail != "" {
		return string(r.Reason) + ": " + r.Detail
	}
	return string(r.Reason)
}

// A Use is what a client uses a connection for: a name, on a port.
type Use struct {
	Name policy.Name
	Port uint16
	// SSH says that the client speaks ssh, which has no names. Name is then the
	// target of the CONNECT that led to it, or empty.
	SSH bool
}

// A Judge gives the verdict on a Use.
type Judge func(Use) policy.Verdict

// A protocol reads one phase of a connection. Its methods keep the contract of
// Stream.FromClient and Stream.FromServer.
type protocol interface {
	fromClient(s *Stream, b []byte, eof bool) (int64, error)
	fromServer(s *Stream, b []byte, eof bool) (int64, error)
}

// A Stream follows one connection. It is not safe for concurrent use.
type Stream struct {
	port  uint16 // where the client's bytes end up: inside a CONNECT tunnel, its target's
	judge Judge
	phase protocol
	uses  []Use
	// up and down follow the client's and the server's unfinished message.
	up, down scan
}

// NewStream returns the Stream of a new connection to port. With webOnly it
// refuses all but TLS, HTTP and an ssh that the Judge agrees to.
func NewStream(port uint16, webOnly bool, judge Judge) *Stream {
	return &Stream{port: port, judge: judge, phase: &opening{webOnly: webOnly}}
}

// NewUnchecked returns a Stream that refuses nothing. With peek, it holds an
// opening ClientHello until judge has seen its name.
func NewUnchecked(port uint16, judge Judge, peek bool) *Stream {
	if peek {
		return &Stream{port: port, judge: judge, phase: peekPhase{}}
	}
	return &Stream{phase: opaque{}}
}

// WebPort reports whether port is kept for TLS and HTTP, and for ssh if the Judge
// agrees. A web client speaks first, so the server need not be dialled until it has.
func WebPort(port uint16) bool { return port == 80 || port == 443 }

// FromClient is given the client's bytes that follow those already cleared,
// at least one, and whether they are its last. It returns how many more may
// pass, which can exceed len(b). Zero means that it needs to see more: the next
// call must begin with the same bytes. That is never the result at eof or for
// MaxPending bytes. The error is ErrWait or a *Refusal.
func (s *Stream) FromClient(b []byte, eof bool) (int64, error) {
	n, err := s.enter(s.phase, b, eof)
	switch {
	case n > 0 || err != nil:
		s.up = scan{}
		return n, err
	case len(b) >= MaxPending:
		return 0, &Refusal{Reason: policy.OpeningTooLarge}
	case eof:
		return 0, &Refusal{Reason: policy.NoServerName, Detail: "the client stopped in mid-message"}
	}
	return 0, nil
}

// enter shows the client's bytes to a phase, which becomes the present one.
func (s *Stream) enter(phase protocol, b []byte, eof bool) (int64, error) {
	s.phase = phase
	s.up.resume(phase, b)
	return phase.fromClient(s, b, eof)
}

// FromServer is FromClient for the server's bytes. It never returns ErrWait.
func (s *Stream) FromServer(b []byte, eof bool) (int64, error) {
	s.down.resume(s.phase, b)
	n, err := s.phase.fromServer(s, b, eof || len(b) >= MaxPending)
	if n > 0 || err != nil {
		s.down = scan{}
	}
	return n, err
}

// Uses returns all that has passed the Judge. The caller must not change it.
func (s *Stream) Uses() []Use { return s.uses }

// Begun reports whether the server has been sent part of a conversation, so
// that a name which passes now is not the start of one.
func (s *Stream) Begun() bool {
	_, isHTTP2 := s.phase.(*http2Phase)
	return isHTTP2 || len(s.uses) > 0
}

// Answered reports whether the responses to all requests that passed have been
// cleared, so that a refusal sent after them is in its proper place.
func (s *Stream) Answered() bool {
	switch h := s.phase.(type) {
	case *httpPhase:
		return len(h.pending) == 0
	case *http2Phase:
		return !h.serverInBlock
	}
	return true
}

// check judges a host as the client wrote it, and remembers it if it passes.
func (s *Stream) check(host string, port uint16) *Refusal {
	name, ok := hostName(host)
	if !ok {
		return &Refusal{Reason: policy.NoServerName, Detail: "the client did not name a host"}
	}
	return s.use(Use{Name: name, Port: port})
}

func (s *Stream) use(u Use) *Refusal {
	if v := s.judge(u); !v.Allowed {
		return &Refusal{Name: u.Name, Port: u.Port, Reason: v.Reason, Rule: v.Rule}
	}
	if slices.Contains(s.uses, u) {
		return nil
	}
	size := len(u.Name)
	for _, earlier := range s.uses {
		size += len(earlier.Name)
	}
	if size > maxNameBytes {
		return &Refusal{Reason: policy.OpeningTooLarge, Detail: "too many names on one connection"}
	}
	u.Name = policy.Name(strings.Clone(string(u.Name)))
	s.uses = append(s.uses, u)
	return nil
}

// hostName takes ASCII names only, since a server may map others differently,
// and no address.
func hostName(host string) (policy.Name, bool) {
	if strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r >= utf8.RuneSelf }) {
		return "", false
	}
	name, err := policy.ParseName(host)
	if err != nil || name == "" {
		return "", false
	}
	_, err = netip.ParseAddr(string(name))
	return name, err != nil
}

// opaque is the phase in which nothing more can be read.
type opaque struct{}

func (opaque) fromClient(*Stream, []byte, bool) (int64, error) { return All, nil }
func (opaque) fromServer(*Stream, []byte, bool) (int64, error) { return All, nil }
