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

	// MaxHeld is the most that a Stream needs to see at once. It bounds a
	// ClientHello and the head of an HTTP message.
	MaxHeld = 64 << 10

	// maxNameBytes bounds the different names used on one connection.
	maxNameBytes = 512
)

// Reasons for a refusal that is not the policy's verdict on a name.
const (
	NoName    policy.Reason = "no server name"
	NotWeb    policy.Reason = "not TLS or HTTP"
	BadTLS    policy.Reason = "malformed TLS"
	BadHTTP   policy.Reason = "malformed HTTP"
	Cleartext policy.Reason = "cleartext HTTP/2"
	TooLarge  policy.Reason = "opening too large"
)

// ErrWait means that the client's next bytes can't be judged until the server
// has sent more.
var ErrWait = errors.New("waiting for the server")

// A Reply is how the client is told of a refusal.
type Reply uint8

// The replies.
const (
	Reset     Reply = iota // a TCP reset
	Alert                  // a TLS alert
	Forbidden              // an HTTP 403
)

// A Refusal ends a connection. Bytes that were cleared before it may still pass.
type Refusal struct {
	Name   policy.Name // set only if the policy refused this name
	Port   uint16      // the port that Name was refused for
	Reason policy.Reason
	Rule   *policy.Rule // the deciding rule, if any
	Detail string       // a fixed text, never the client's
	Reply  Reply
}

func (r *Refusal) Error() string {
	if r.Detail != "" {
		return string(r.Reason) + ": " + r.Detail
	}
	return string(r.Reason)
}

// A Judge gives the verdict on a name and port.
type Judge func(policy.Name, uint16) policy.Verdict

// A protocol reads one phase of a connection. Its methods keep the contract of
// Stream.FromClient and Stream.FromServer.
type protocol interface {
	fromClient(s *Stream, b []byte, eof bool) (int64, error)
	fromServer(s *Stream, b []byte, eof bool) (int64, error)
}

// A Stream follows one connection. It is not safe for concurrent use.
type Stream struct {
	port  uint16
	judge Judge
	phase protocol
	names []policy.Name
}

// NewStream returns the Stream of a new connection to port.
func NewStream(port uint16, judge Judge) *Stream {
	return &Stream{port: port, judge: judge, phase: &opening{}}
}

// NewUnchecked returns a Stream that refuses nothing. With peek, it holds an
// opening ClientHello until judge has seen its name.
func NewUnchecked(port uint16, judge Judge, peek bool) *Stream {
	if peek {
		return &Stream{port: port, judge: judge, phase: peekPhase{}}
	}
	return &Stream{phase: opaque{}}
}

// WebPort reports whether only TLS and HTTP may use port. The client speaks
// first there, so the server need not be dialled until it has.
func WebPort(port uint16) bool { return port == 80 || port == 443 }

// FromClient is given the client's bytes that follow those already cleared,
// at least one, and whether they are its last. It returns how many more may
// pass, which can exceed len(b). Zero means that it needs to see more, and is
// never the result at eof or for MaxHeld bytes. The error is ErrWait or a
// *Refusal.
func (s *Stream) FromClient(b []byte, eof bool) (int64, error) {
	n, err := s.phase.fromClient(s, b, eof)
	switch {
	case n > 0 || err != nil:
		return n, err
	case len(b) >= MaxHeld:
		return 0, &Refusal{Reason: TooLarge}
	case eof:
		return 0, &Refusal{Reason: NoName, Detail: "the client stopped in mid-message"}
	}
	return 0, nil
}

// FromServer is FromClient for the server's bytes. It never returns ErrWait.
func (s *Stream) FromServer(b []byte, eof bool) (int64, error) {
	return s.phase.fromServer(s, b, eof || len(b) >= MaxHeld)
}

// Names returns the names that have passed. The caller must not change them.
func (s *Stream) Names() []policy.Name { return s.names }

// Answered reports whether the responses to all requests that passed have been
// cleared, so that a refusal sent after them is in its proper place.
func (s *Stream) Answered() bool {
	h, ok := s.phase.(*httpPhase)
	return !ok || len(h.pending) == 0
}

// check judges a host as the client wrote it, and remembers it if it passes.
func (s *Stream) check(host string, port uint16) *Refusal {
	name, ok := hostName(host)
	if !ok {
		return &Refusal{Reason: NoName, Detail: "the client did not name a host"}
	}
	if v := s.judge(name, port); !v.Allowed {
		return &Refusal{Name: name, Port: port, Reason: v.Reason, Rule: v.Rule}
	}
	if slices.Contains(s.names, name) {
		return nil
	}
	size := len(name)
	for _, n := range s.names {
		size += len(n)
	}
	if size > maxNameBytes {
		return &Refusal{Reason: TooLarge, Detail: "too many names on one connection"}
	}
	s.names = append(s.names, policy.Name(strings.Clone(string(name))))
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
