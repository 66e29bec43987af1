// Package api is what the status socket speaks: its types, its server, and a
// client that trusts nothing the guest says. docs/dev/service.md lists the calls.
package api

import (
	"net/netip"
	"time"

	"github.com/limabean/limabean/policy"
)

// SocketName is the status socket's name in a service's run folder.
const SocketName = "status.sock"

// GuestAPI is where a gateway serves its guest.
var GuestAPI = netip.MustParseAddrPort("192.168.5.4:80")

// Lock is the state of the lock, as root's audit found it.
type Lock string

// The states of the lock.
const (
	LockOff     Lock = "off"
	LockPending Lock = "pending"
	LockHeld    Lock = "held"
	LockFailed  Lock = "failed"
)

// Status describes the running service.
type Status struct {
	Version   string      `json:"version"`
	VM        string      `json:"vm,omitempty"`      // the host's name for it
	Gateway   bool        `json:"gateway,omitempty"` // the service runs on the host
	Mode      policy.Mode `json:"mode"`
	Locked    bool        `json:"locked"` // as the policy asks
	Lock      Lock        `json:"lock"`
	LockError string      `json:"lock_error,omitempty"`
	Rules     int         `json:"rules"`
	Digest    string      `json:"digest"` // of the policy in force
	Offline   bool        `json:"offline"`
	Saved     bool        `json:"saved"` // running on the last good policy, not the file
	Upstreams []string    `json:"upstreams"`
	Listeners []string    `json:"listeners"`
	Table     string      `json:"table"` // "intact", or the fault
	Audit     []Check     `json:"audit,omitempty"`
	AuditTime time.Time   `json:"audit_time,omitzero"`
	Pending   int         `json:"pending,omitempty"` // requests without an answer
	Counters  Counters    `json:"counters"`
	Error     string      `json:"error,omitempty"` // all of Faults, in one line
	Faults    []Fault     `json:"faults,omitempty"`

	// Secrets are a gateway's. Its guest isn't shown them.
	Secrets []SecretStatus `json:"secrets,omitempty"`

	// Ended holds the lines of the file's temporary rules that are not live,
	// sorted, up to 1,024 of them. EndedDigest identifies them all.
	Ended       []string `json:"ended,omitempty"`
	EndedDigest string   `json:"ended_digest,omitempty"`
}

// Check is one finding of the lock's audit.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail,omitempty"`
}

// Counters are the service's totals.
type Counters struct {
	Lookups            uint64 `json:"lookups"`
	Blocked            uint64 `json:"blocked"` // of Lookups
	Failed             uint64 `json:"failed"`  // of Lookups
	BlockedConnections uint64 `json:"blocked_connections"`
	Addresses          uint64 `json:"addresses"` // admitted now
	Repairs            uint64 `json:"repairs"`
	Reloads            uint64 `json:"reloads"`
	LogDropped         uint64 `json:"log_dropped"` // counted, but missing from dns.log
}

// Kind tells lookups from connections.
type Kind string

// The kinds of record.
const (
	Lookup     Kind = "lookup"
	Connection Kind = "connection"
	// Missing is the kind of a [Learned] whose Name is a [Gap].
	Missing Kind = "missing"
)

// Stand-ins for a name. Neither can be mistaken for one.
const (
	Overflow    = "(other)"   // all that no longer fits in a row of its own
	InvalidName = "(invalid)" // the client's replacement for what is no name
)

// Entry is the counts for one name. Name is a [policy.Name], "." for the root,
// an address and port for a connection that gave no name, or a stand-in.
type Entry struct {
	Name     string        `json:"name"`
	Kind     Kind          `json:"kind"`
	Port     uint16        `json:"port,omitempty"` // of a connection
	Lookups  uint64        `json:"lookups"`        // or attempts to connect
	Blocked  uint64        `json:"blocked"`
	Failed   uint64        `json:"failed,omitempty"`
	Allowed  bool          `json:"allowed"`           // the latest verdict, as given at the time
	Resolved bool          `json:"resolved"`          // some lookup got an address
	Private  bool          `json:"private,omitempty"` // some answer had a private address
	Folded   bool          `json:"folded,omitempty"`  // it stands for many names
	Reason   policy.Reason `json:"reason"`
	First    time.Time     `json:"first"`
	Last     time.Time     `json:"last"`
	Advice   Advice        `json:"advice,omitzero"`
	// Attempts and BlockedAttempts count a program's A and AAAA lookups as one,
	// and so its connections to each address.
	Attempts        uint64 `json:"attempts,omitempty"`
	BlockedAttempts uint64 `json:"blocked_attempts,omitempty"`

	// PrivateAddress is the latest address behind Private.
	PrivateAddress netip.Addr `json:"private_address,omitzero"`
	// Protocol is a connection's, as [policy.Protocol.String] spells it.
	Protocol string `json:"protocol,omitempty"`
	// Method and Path are those of a refused HTTP request, and Needs is the line of
	// the narrowest rule that would have let it pass. Print the Advice, which is validated.
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	Needs  string `json:"needs,omitempty"`
	// Sent is the bytes that requests have carried to a host whose requests the gateway reads.
	Sent uint64 `json:"sent,omitempty"`
	// Containers is how many of Lookups came from containers. A gateway can't tell.
	Containers uint64 `json:"containers,omitempty"`
}

// Learned is one use since learning began: a lookup that got records, or a
// connection. Its fields are those of [Entry], where that has them.
type Learned struct {
	Name    string `json:"name"`
	Kind    Kind   `json:"kind"`
	Lookups uint64 `json:"lookups"`
	// Type is set for a lookup that got other records than addresses, such as "SRV".
	Type string `json:"type,omitempty"`
	// Address is where a connection to a name went. For a lookup it is an address
	// in the answer that isn't public; the public ones share a row that has none.
	Address  netip.Addr `json:"address,omitzero"`
	Port     uint16     `json:"port,omitempty"`
	Protocol string     `json:"protocol,omitempty"`
	Private  bool       `json:"private,omitempty"`
	// Searched says that the name is under one of the guest's search domains.
	Searched bool `json:"searched,omitempty"`
	// Ambiguous says that Address had several names, so the connection may have been meant for another.
	Ambiguous bool `json:"ambiguous,omitempty"`
	Folded    bool `json:"folded,omitempty"`
}

// A Gap is a reason why some uses may be missing from what was learned.
type Gap string

// The gaps.
const (
	GapInterrupted  Gap = "interrupted"   // The service was killed, or its file was damaged or could not be written.
	GapFlood        Gap = "flood"         // Connections came faster than they could be recorded.
	GapOlderRelease Gap = "older-release" // Learning began under a release that recorded no ports.
)

// Known reports whether g is one of the constants.
func (g Gap) Known() bool { return g == GapInterrupted || g == GapFlood || g == GapOlderRelease }

// Verdict is the outcome of an Event.
type Verdict string

// Failed is a lookup that was allowed but got no answer.
const (
	Allowed Verdict = "allowed"
	Blocked Verdict = "blocked"
	Failed  Verdict = "failed"
)

// Event is a line of dns.log: Count like lookups or connections, the first at Time.
type Event struct {
	Time      time.Time     `json:"time"`
	Kind      Kind          `json:"kind"`
	Name      string        `json:"name"`           // as in Entry
	Type      string        `json:"type,omitempty"` // of a lookup, such as "AAAA"
	Port      uint16        `json:"port,omitempty"` // of a connection
	Client    netip.Addr    `json:"client"`
	Verdict   Verdict       `json:"verdict"`
	Reason    policy.Reason `json:"reason"`
	Addresses []netip.Addr  `json:"addresses"` // the answer, or a connection's destination
	Count     uint64        `json:"count"`
	Missed    uint64        `json:"missed,omitempty"` // events that this follower was too slow for, just before
	Repeat    bool          `json:"repeat,omitempty"` // it belongs to an attempt that an earlier event began

	// These are as in Entry.
	Protocol  string `json:"protocol,omitempty"`
	Method    string `json:"method,omitempty"`
	Path      string `json:"path,omitempty"`
	Private   bool   `json:"private,omitempty"`
	Container bool   `json:"container,omitempty"` // Client is a container's address.
}
