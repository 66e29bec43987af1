// Package ledger remembers which names gave which addresses, and when.
//
// It is the truth that the kernel's sets copy. Lifetimes live here and not in
// element timeouts, which older kernels don't refresh when an element is added again.
package ledger

import (
	"container/list"
	"iter"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/policy"
)

const (
	// Lifetime is how long an address outlasts its last answer.
	Lifetime = 12 * time.Hour
	// Capacity is the most addresses that a Ledger holds.
	Capacity = 65536

	// saveEvery is how stale a lease's time in the journal may be. A restored
	// lease is that much younger than written, so that none ends early.
	saveEvery = time.Minute
	// maxLeases bounds the names of one address.
	maxLeases = 64
	// spareBytes bounds the memory of all leases beyond each address's first two.
	spareBytes = 4 << 20
	leaseBytes = 64
)

// A lease is one name's claim on an address. Times are on the monotonic clock.
type lease struct {
	name     policy.Name
	answered time.Duration
	saved    time.Duration
}

type entry struct {
	addr   netip.Addr
	ports  policy.Ports
	leases []lease
	batch  uint64 // the batch that last changed it
}

// A Change is what the kernel must be told about one address.
type Change struct {
	Addr     netip.Addr
	From, To policy.Ports
}

// A Ledger is not safe for concurrent use.
type Ledger struct {
	byAddr  map[netip.Addr]*list.Element
	byUse   list.List // of *entry, the longest idle last
	spare   int
	settled uint64 // the last batch that the kernel has acknowledged
}

// New returns an empty Ledger.
func New() *Ledger { return &Ledger{byAddr: map[netip.Addr]*list.Element{}} }

// Len returns the number of addresses.
func (l *Ledger) Len() int { return len(l.byAddr) }

// Ports returns the ports that the address is admitted on, and whether any answer gave it.
func (l *Ledger) Ports(addr netip.Addr) (policy.Ports, bool) {
	if el := l.byAddr[addr]; el != nil {
		return el.Value.(*entry).ports, true
	}
	return policy.Ports{}, false
}

// All yields every address with its ports.
func (l *Ledger) All() iter.Seq2[netip.Addr, policy.Ports] {
	return func(yield func(netip.Addr, policy.Ports) bool) {
		for e := range l.entries() {
			if !yield(e.addr, e.ports) {
				return
			}
		}
	}
}

// entries yields the longest idle first. The yielded entry may be removed.
func (l *Ledger) entries() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for el := l.byUse.Back(); el != nil; {
			e := el.Value.(*entry)
			el = el.Prev()
			if !yield(e) {
				return
			}
		}
	}
}

// Renew extends a lease. It reports false if there is none, if the kernel has
// yet to acknowledge it, or if it is due in the journal: Add is then needed.
func (l *Ledger) Renew(name policy.Name, addr netip.Addr, now time.Duration) bool {
	el := l.byAddr[addr]
	if el == nil {
		return false
	}
	e := el.Value.(*entry)
	i := e.find(name)
	if i < 0 || e.batch > l.settled || now-e.leases[i].saved >= saveEvery {
		return false
	}
	e.leases[i].answered = max(now, e.leases[i].answered)
	l.byUse.MoveToFront(el)
	return true
}

// Add records an answer, which the caller must also write to the journal.
// The caller keeps to Capacity with Evict.
func (l *Ledger) Add(name policy.Name, addr netip.Addr, ports policy.Ports, now time.Duration) Change {
	el := l.byAddr[addr]
	if el == nil {
		el = l.byUse.PushFront(&entry{addr: addr})
		l.byAddr[addr] = el
	}
	l.byUse.MoveToFront(el)
	e := el.Value.(*entry)

	l.spare -= e.spareCost()
	i := e.find(name)
	if i < 0 && len(e.leases) >= 2 && (len(e.leases) >= maxLeases || l.spare+e.spareCost() >= spareBytes) {
		i = e.victim(name)
	}
	if fresh := (lease{name: name, answered: now, saved: now}); i < 0 {
		e.leases = append(e.leases, fresh)
	} else {
		e.leases[i] = fresh
	}
	l.spare += e.spareCost()

	change := Change{Addr: addr, From: e.ports, To: union(e.ports, ports)}
	e.ports, e.batch = change.To, l.settled+1
	return change
}

// Settle notes that the kernel has every change so far.
func (l *Ledger) Settle() { l.settled++ }

// Evict removes the longest idle addresses until the ledger is within
// Capacity. An address in use isn't idle, and goes only if all are in use.
func (l *Ledger) Evict(inUse map[netip.Addr]bool) (changes []Change) {
	for spared := 0; l.Len() > Capacity; {
		el := l.byUse.Back()
		if e := el.Value.(*entry); !inUse[e.addr] || spared >= Capacity {
			changes = append(changes, l.remove(e))
			continue
		}
		l.byUse.MoveToFront(el)
		spared++
	}
	return changes
}

// Overdue reports whether any address has outlived its last answer.
func (l *Ledger) Overdue(now time.Duration) bool {
	for e := range l.entries() {
		if e.overdue(now) {
			return true
		}
	}
	return false
}

// Expire removes the overdue addresses that aren't in use.
func (l *Ledger) Expire(now time.Duration, inUse map[netip.Addr]bool) (changes []Change) {
	for e := range l.entries() {
		if e.overdue(now) && !inUse[e.addr] {
			changes = append(changes, l.remove(e))
		}
	}
	return changes
}

// Review judges every lease anew under p, and reports whether any was dropped.
func (l *Ledger) Review(p *policy.Policy) (dropped bool) {
	for e := range l.entries() {
		l.spare -= e.spareCost()
		before := len(e.leases)
		e.ports = policy.Ports{}
		e.leases = slices.DeleteFunc(e.leases, func(ls lease) bool {
			ports, ok := Grant(p, ls.name, e.addr)
			e.ports = union(e.ports, ports)
			return !ok
		})
		l.spare += e.spareCost()
		dropped = dropped || len(e.leases) < before
		if len(e.leases) == 0 {
			l.remove(e)
		}
	}
	return dropped
}

func (l *Ledger) remove(e *entry) Change {
	l.spare -= e.spareCost()
	l.byUse.Remove(l.byAddr[e.addr])
	delete(l.byAddr, e.addr)
	return Change{Addr: e.addr, From: e.ports}
}

func (e *entry) find(name policy.Name) int {
	for i := range e.leases {
		if e.leases[i].name == name {
			return i
		}
	}
	return -1
}

func (e *entry) overdue(now time.Duration) bool {
	return !slices.ContainsFunc(e.leases, func(ls lease) bool { return now-ls.answered < Lifetime })
}

func (e *entry) spareCost() (bytes int) {
	for _, ls := range e.leases[min(2, len(e.leases)):] {
		bytes += leaseBytes + len(ls.name)
	}
	return bytes
}

// victim picks the lease that gives way to name: the oldest of those most
// closely related to it, so that a flood under one domain displaces only itself.
func (e *entry) victim(name policy.Name) int {
	best, bestShared := 0, -1
	for i, ls := range e.leases {
		shared := sharedLabels(name, ls.name)
		if shared > bestShared || shared == bestShared && ls.answered < e.leases[best].answered {
			best, bestShared = i, shared
		}
	}
	return best
}

// sharedLabels counts the whole labels, each after a dot, that end both names.
func sharedLabels(a, b policy.Name) int {
	n := 0
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return strings.Count(string(a[len(a)-n:]), ".")
}
