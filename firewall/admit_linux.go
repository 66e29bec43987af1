package firewall

import (
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/limabean/limabean/firewall/internal/ledger"
	"github.com/limabean/limabean/firewall/internal/nft"
	"github.com/limabean/limabean/policy"
)

// A request is one call of Admit.
type request struct {
	name  policy.Name
	addrs []netip.Addr
	ok    bool
}

// A batch is the requests that share a transaction. Its first caller commits it.
type batch struct {
	requests []request
	err      error
	done     chan struct{}
}

// leaves reports whether packets to addr can leave the guest, and so need admitting.
func leaves(addr netip.Addr) bool { return !addr.IsLoopback() && !addr.IsUnspecified() }

// Renew extends the lifetimes of addresses that are already admitted for name.
// It never waits for the kernel. If it reports false, call Admit.
func (f *Firewall) Renew(name policy.Name, addrs []netip.Addr) bool {
	now := f.uptime()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fault != nil || f.inForce != f.policy {
		return false
	}
	for _, addr := range addrs {
		if addr = addr.Unmap(); leaves(addr) && !f.ledger.Renew(name, addr, now) {
			return false
		}
	}
	return true
}

// Admit returns once the kernel has the addresses of an answer for name.
// Concurrent calls share a transaction. It reports false, and admits nothing,
// if the policy in force refuses the name or one of the addresses.
func (f *Firewall) Admit(name policy.Name, addrs []netip.Addr) (ok bool, err error) {
	f.mu.Lock()
	b, first := f.waiting, f.waiting == nil
	if first {
		b = &batch{done: make(chan struct{})}
		f.waiting = b
	}
	i := len(b.requests)
	b.requests = append(b.requests, request{name: name, addrs: addrs})
	f.mu.Unlock()

	if first {
		runtime.Gosched() // lookups that are ready to run join now, for far less than a transaction costs
		f.write.Lock()    // others join the batch while this waits
		b.err = f.commit(b)
		f.write.Unlock()
		close(b.done)
	}
	<-b.done
	return b.err == nil && b.requests[i].ok, b.err
}

// commit closes a batch and applies it. The caller holds f.write.
func (f *Firewall) commit(b *batch) error {
	now := f.uptime()
	f.mu.Lock()
	f.waiting = nil
	if f.fault != nil {
		f.mu.Unlock()
		return f.fault
	}
	var changes []ledger.Change
	for i := range b.requests {
		changes, b.requests[i].ok = f.enter(changes, b.requests[i], now)
	}
	if f.ledger.Len() > ledger.Capacity && now-f.scanned > time.Second {
		f.mu.Unlock()
		f.scanConnections(now)
		f.mu.Lock()
	}
	changes = append(changes, f.ledger.Evict(f.inUse)...)
	f.mu.Unlock()
	if err := f.journal.Flush(); err != nil {
		f.noteUnsaved(err)
	}
	return f.apply(changes)
}

// enter puts a request in the ledger and the journal, if the policy allows all of it.
func (f *Firewall) enter(changes []ledger.Change, r request, now time.Duration) ([]ledger.Change, bool) {
	grants := make([]policy.Ports, len(r.addrs))
	for i, addr := range r.addrs {
		var ok bool
		if grants[i], ok = ledger.Grant(f.policy, r.name, addr); !ok {
			return changes, false
		}
	}
	for i, addr := range r.addrs {
		if addr = addr.Unmap(); leaves(addr) {
			changes = append(changes, f.ledger.Add(r.name, addr, grants[i], now))
			f.journal.Note(r.name, addr, now)
		}
	}
	return changes, true
}

// apply tells the kernel of changes to the ledger. The caller holds f.write.
func (f *Firewall) apply(changes []ledger.Change) error {
	added, deleted := contents{}, contents{}
	for _, c := range fold(changes) {
		added.addMissing(c.Addr, c.To, c.From)
		deleted.addMissing(c.Addr, c.From, c.To)
	}
	err := f.withConn(func(c *nft.Conn) error {
		// A long list takes several transactions. In this order, none of them
		// admits an address without its exceptions.
		for _, base := range slices.Backward(slices.Sorted(maps.Keys(added))) {
			if err := c.Insert(f.layout.set(base), added[base]); err != nil {
				return err
			}
		}
		for _, base := range slices.Sorted(maps.Keys(deleted)) {
			if err := c.DeleteKeys(f.layout.set(base), deleted[base]); err != nil {
				return err
			}
		}
		return c.Drain()
	})
	if err != nil {
		// Most likely the table has just been flushed, and the answer can still be good.
		return f.repair(err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ledger.Settle()
	return nil
}

// fold makes one change of all those to each address.
func fold(changes []ledger.Change) []ledger.Change {
	if len(changes) < 2 {
		return changes
	}
	at, folded := make(map[netip.Addr]int, len(changes)), changes[:0]
	for _, c := range changes {
		if i, seen := at[c.Addr]; seen {
			folded[i].To = c.To
			continue
		}
		at[c.Addr] = len(folded)
		folded = append(folded, c)
	}
	return folded
}

// Sweep removes the addresses whose lifetime has ended and that no connection uses.
// Run calls it every minute.
func (f *Firewall) Sweep() {
	f.write.Lock()
	defer f.write.Unlock()
	now := f.uptime()
	f.mu.Lock()
	overdue := f.fault == nil && f.ledger.Overdue(now)
	f.mu.Unlock()
	if !overdue {
		return
	}
	f.scanConnections(now)
	f.mu.Lock()
	changes := f.ledger.Expire(now, f.inUse)
	f.mu.Unlock()
	_ = f.apply(changes) // kept as the fault
	if len(changes) > 0 {
		f.save() // or a restart would bring them back
	}
}

// scanConnections notes the addresses that connections use. The caller holds f.write.
func (f *Firewall) scanConnections(now time.Duration) {
	inUse := map[netip.Addr]bool{}
	err := f.reader.Flows(flagUpstream|flagInbound, func(flow nft.Flow) {
		if _, known := f.ledger.Ports(flow.To.Addr()); known && flow.To.Port() != DNSPort {
			inUse[flow.To.Addr()] = true
		}
	})
	if err != nil {
		f.log.Warn("can't list connections; addresses in use may expire", zap.Error(err))
	}
	f.inUse, f.scanned = inUse, now
}

// Admitted reports whether an allowed lookup has opened that address and port.
func (f *Firewall) Admitted(dest netip.AddrPort) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	ports, _ := f.ledger.Ports(dest.Addr().Unmap())
	return ledger.Covers(ports, dest.Port())
}
