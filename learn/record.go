// Package learn records what a guest looked up and what it was refused, and
// turns those records into rules.
//
// In the guest, a [Recorder] keeps the bounded log, the counts, and the names
// used while learning. [Propose] and an [Advisor] make rules of them.
// docs/dev/service.md gives the formats and limits.
package learn

import (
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

// SearchSuffix is [policy.SearchSuffix].
const SearchSuffix = policy.SearchSuffix

// Record is one lookup or one attempt to connect.
type Record struct {
	Kind    Kind
	Name    policy.Name    // may be "" for a connection
	Dest    netip.AddrPort // of a connection
	Type    uint16         // of a lookup
	Client  netip.Addr
	Allowed bool
	Failed  bool // it was not refused, but got no answer
	Reason  policy.Reason
	Addrs   []netip.Addr // the answer; kept, so never to be changed
}

// Entry returns the counts of rec alone, for [Advisor.Advise].
func (rec *Record) Entry() api.Entry {
	w := row{key: rec.key()}
	w.count(rec, 0)
	return w.entry()
}

func (rec *Record) key() key {
	switch {
	case rec.Kind == Connection && rec.Name == "":
		dest := netip.AddrPortFrom(rec.Dest.Addr().Unmap().WithZone(""), rec.Dest.Port())
		return key{name: dest.String(), port: dest.Port(), class: connection}
	case rec.Kind == Connection:
		return key{name: string(rec.Name), port: rec.Dest.Port(), class: connection}
	case rec.Name == "":
		return key{name: "."}
	}
	return key{name: string(rec.Name)}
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

func (rec *Record) private() bool {
	return rec.Reason == policy.PrivateAddress || slices.ContainsFunc(rec.Addrs, policy.IsPrivate) ||
		rec.Name != "" && policy.IsPrivate(rec.Dest.Addr())
}
