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
	// maxSiblings bounds the addresses that can be found by one name.
	maxSiblings = 32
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
	ports  policy.PortSet
	leases []lease
	batch  uint64 // the batch that last changed it
}

// A Change is a change to the ports that one address is admitted on.
type Change struct {
	Addr     netip.Addr
	From, To policy.PortSet
}

// A table is a Ledger's contents. It is not safe for concurrent use.
type table struct {
	byAddr  map[netip.Addr]*list.Element
	byName  map[policy.Name][]*entry // the last maxSiblings that each name was given, the newest last
	byUse   list.List                // of *entry, the longest idle last
	spare   int                      // the bytes counted against spareBytes
	settled uint64                   // the last batch of changes that was applied
}

func newTable() *table {
	return &table{byAddr: map[netip.Addr]*list.Element{}, byName: map[policy.Name][]*entry{}}
}

func (t *table) find(addr netip.Addr) *entry {
	if el := t.byAddr[addr]; el != nil {
		return el.Value.(*entry)
	}
	return nil
}

// snapshot returns the entries in their order of use. They may be read while
// the table renews leases, but not while it changes in any other way.
func (t *table) snapshot() []*entry {
	return slices.AppendSeq(make([]*entry, 0, len(t.byAddr)), t.entries())
}

// entries yields the longest idle first. The yielded entry may be removed.
func (t *table) entries() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for el := t.byUse.Back(); el != nil; {
			e := el.Value.(*entry)
			el = el.Prev()
			if !yield(e) {
				return
			}
		}
	}
}

// renew extends a lease. It reports false if there is none, if it has yet to be
// applied, or if it is due in the journal. The caller must then use add.
func (t *table) renew(name policy.Name, addr netip.Addr, now time.Duration) bool {
	el := t.byAddr[addr]
	if el == nil {
		return false
	}
	e := el.Value.(*entry)
	i := e.find(name)
	if i < 0 || e.batch > t.settled || now-e.leases[i].saved >= saveEvery {
		return false
	}
	e.leases[i].answered = max(now, e.leases[i].answered)
	t.byUse.MoveToFront(el)
	return true
}

// add records an answer, which the caller must also write to the journal.
// The caller keeps to Capacity with evict.
func (t *table) add(name policy.Name, addr netip.Addr, ports policy.PortSet, now time.Duration) Change {
	el := t.byAddr[addr]
	if el == nil {
		el = t.byUse.PushFront(&entry{addr: addr})
		t.byAddr[addr] = el
	}
	t.byUse.MoveToFront(el)
	e := el.Value.(*entry)

	t.spare -= e.spareCost()
	i := e.find(name)
	if i < 0 && len(e.leases) >= 2 && (len(e.leases) >= maxLeases || t.spare+e.spareCost() >= spareBytes) {
		i = e.victim(name)
		t.unlink(e.leases[i].name, e)
	}
	if fresh := (lease{name: name, answered: now, saved: now}); i < 0 {
		e.leases = append(e.leases, fresh)
	} else {
		e.leases[i] = fresh
	}
	t.link(name, e)
	t.spare += e.spareCost()

	change := Change{Addr: addr, From: e.ports, To: e.ports.Union(ports)}
	e.ports, e.batch = change.To, t.settled+1
	return change
}

// evict removes the longest idle addresses until the table is within
// Capacity. An address in use isn't idle, and goes only if all are in use.
func (t *table) evict(inUse map[netip.Addr]bool) (changes []Change) {
	for spared := 0; len(t.byAddr) > Capacity; {
		el := t.byUse.Back()
		if e := el.Value.(*entry); !inUse[e.addr] || spared >= Capacity {
			changes = append(changes, t.remove(e))
			continue
		}
		t.byUse.MoveToFront(el)
		spared++
	}
	return changes
}

// overdue reports whether any address has outlived its last answer.
func (t *table) overdue(now time.Duration) bool {
	for e := range t.entries() {
		if e.overdue(now) {
			return true
		}
	}
	return false
}

// expire removes the overdue addresses that aren't in use.
func (t *table) expire(now time.Duration, inUse map[netip.Addr]bool) (changes []Change) {
	for e := range t.entries() {
		if e.overdue(now) && !inUse[e.addr] {
			changes = append(changes, t.remove(e))
		}
	}
	return changes
}

// review decides every lease again under p, and reports whether any was dropped.
func (t *table) review(p *policy.Policy) (dropped bool) {
	for e := range t.entries() {
		t.spare -= e.spareCost()
		before := len(e.leases)
		e.ports = policy.PortSet{}
		e.leases = slices.DeleteFunc(e.leases, func(ls lease) bool {
			ports, ok := allowedPorts(p, ls.name, e.addr)
			e.ports = e.ports.Union(ports)
			if !ok {
				t.unlink(ls.name, e)
			}
			return !ok
		})
		t.spare += e.spareCost()
		dropped = dropped || len(e.leases) < before
		if len(e.leases) == 0 {
			t.remove(e)
		}
	}
	return dropped
}

// link makes e the newest of name's addresses.
func (t *table) link(name policy.Name, e *entry) {
	siblings := slices.DeleteFunc(t.byName[name], func(other *entry) bool { return other == e })
	if len(siblings) == maxSiblings {
		siblings = slices.Delete(siblings, 0, 1)
	}
	t.byName[name] = append(siblings, e)
}

func (t *table) unlink(name policy.Name, e *entry) {
	t.byName[name] = slices.DeleteFunc(t.byName[name], func(other *entry) bool { return other == e })
	if len(t.byName[name]) == 0 {
		delete(t.byName, name)
	}
}

func (t *table) remove(e *entry) Change {
	for _, ls := range e.leases {
		t.unlink(ls.name, e)
	}
	t.spare -= e.spareCost()
	t.byUse.Remove(t.byAddr[e.addr])
	delete(t.byAddr, e.addr)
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
