// Package learn records what a guest looked up and what it was refused, and
// turns those records into rules.
//
// In the guest, a [Recorder] keeps the bounded log, the counts, and the names
// used while learning. [Propose] and an [Advisor] make rules of them.
// docs/dev/service.md gives the formats and limits.
package learn

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// Kind tells lookups from connections. The empty Kind is a Lookup.
type Kind = api.Kind

// The kinds of record.
const (
	Lookup     = api.Lookup
	Connection = api.Connection
)

// Record is one lookup, one attempt to connect, or one refused HTTP request.
type Record struct {
	Kind    Kind
	Name    policy.Name // may be "" for a connection
	Client  netip.Addr
	Allowed bool
	Failed  bool // It was not refused, but got no answer.
	Reason  policy.Reason

	// These describe a lookup.
	Type       uint16
	Addrs      []netip.Addr // the answer; kept, so never to be changed
	HasRecords bool         // The answer had records of that Type.
	Private    netip.Addr   // an address that was left out of the answer for being private

	// These describe a connection or a request.
	Dest         netip.AddrPort
	Protocol     policy.Protocol
	Method, Path string
	Needs        string // the line of the narrowest rule that would let the request pass

	container bool
}

// RecordOf returns the record of a refusal. It has the port that the name was
// refused for, which behind a proxy is not the connection's.
func RecordOf(r policy.Refusal) Record {
	rec := Record{
		Kind: Connection, Name: r.Name, Client: r.Client, Reason: r.Reason, Protocol: r.Protocol,
		Dest:   netip.AddrPortFrom(r.Dest.Addr(), cmp.Or(r.Port, r.Dest.Port())),
		Method: r.Method, Path: r.Path,
	}
	if r.Needs != nil {
		rec.Needs = r.Needs.String()
	}
	return rec
}

// Entry returns the counts of rec alone, for [Advisor.Advise].
func (rec *Record) Entry() api.Entry {
	w := row{key: rec.key()}
	w.add(rec, 0)
	return w.entry()
}

func (rec *Record) key() key {
	if rec.Kind != Connection {
		return key{Name: cmp.Or(string(rec.Name), ".")}
	}
	k := key{Name: string(rec.Name), Class: connection, Protocol: rec.Protocol, Port: rec.Dest.Port()}
	if k.Name == "" {
		k.Name = netip.AddrPortFrom(rec.Dest.Addr().Unmap().WithZone(""), k.Port).String()
	}
	if rec.Method != "" {
		k.Request = api.CleanMethod(rec.Method) + " " + api.CleanPath(rec.Path)
	}
	return k
}

func (rec *Record) verdict() api.Verdict {
	switch {
	case rec.Failed:
		return api.Failed
	case rec.Allowed:
		return api.Allowed
	}
	return api.Blocked
}

func (rec *Record) resolved() bool {
	return rec.Allowed && !rec.Failed && len(rec.Addrs) > 0
}

// private returns a private address that rec's name led to, if there is one.
func (rec *Record) private() netip.Addr {
	if i := slices.IndexFunc(rec.Addrs, policy.IsPrivate); i >= 0 {
		return rec.Addrs[i]
	}
	if rec.Name != "" && policy.IsPrivate(rec.Dest.Addr()) {
		return rec.Dest.Addr()
	}
	return rec.Private
}
