package firewall

import (
	"maps"
	"net/netip"
	"runtime"
	"slices"

	"go.uber.org/zap"

	"github.com/limabean/limabean/firewall/internal/ledger"
	"github.com/limabean/limabean/firewall/internal/nft"
	"github.com/limabean/limabean/policy"
)

// A batch is the answers that share a transaction. Its first caller commits it.
type batch struct {
	answers []ledger.Answer
	err     error
	done    chan struct{}
}

// Renew extends the lifetimes of addresses that are already admitted for name.
// It never waits for the kernel. If it reports false, call Admit.
func (f *Firewall) Renew(name policy.Name, addrs []netip.Addr) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.fault == nil && f.inForce == f.policy && f.ledger.Renew(name, addrs)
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
	i := len(b.answers)
	b.answers = append(b.answers, ledger.Answer{Name: name, Addrs: addrs})
	f.mu.Unlock()

	if first {
		runtime.Gosched() // Lookups that are ready to run join now, for far less than a transaction costs.
		f.write.Lock()    // Others join the batch while this waits.
		f.mu.Lock()
		f.waiting = nil
		f.mu.Unlock()
		if b.err = f.fault; b.err == nil {
			b.err = f.ledger.AdmitAll(b.answers)
		}
		f.write.Unlock()
		close(b.done)
	}
	<-b.done
	return b.err == nil && b.answers[i].Admitted, b.err
}

// apply tells the kernel of changes to the ledger. The caller holds f.write.
func (f *Firewall) apply(changes []ledger.Change) error {
	added, deleted := contents{}, contents{}
	for _, c := range changes {
		f.layout.addMissing(added, c.Addr, c.To, c.From)
		f.layout.addMissing(deleted, c.Addr, c.From, c.To)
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
	return nil
}

// Sweep removes the addresses whose lifetime has ended and that no connection uses.
// Run calls it every minute.
func (f *Firewall) Sweep() {
	f.write.Lock()
	defer f.write.Unlock()
	if f.fault == nil {
		_ = f.ledger.Sweep() // An error is kept as the fault.
	}
}

// inUse asks conntrack which admitted addresses have connections. The caller holds f.write.
func (f *Firewall) inUse() map[netip.Addr]bool {
	inUse := map[netip.Addr]bool{}
	err := f.reader.Flows(flagUpstream|flagInbound, func(flow nft.Flow) {
		if flow.To.Port() != DNSPort && f.ledger.Admission(flow.To) != policy.NotAdmitted {
			inUse[flow.To.Addr()] = true
		}
	})
	if err != nil {
		f.log.Warn("can't list connections; addresses in use may expire", zap.Error(err))
	}
	return inUse
}

// Policy returns the latest policy, which Admit and the name check follow.
func (f *Firewall) Policy() *policy.Policy { return f.ledger.Policy() }

// flow returns the policy, and a connection to dest as its Decide needs it.
func (f *Firewall) flow(protocol policy.Protocol, dest netip.AddrPort) (*policy.Policy, policy.Flow) {
	p, flow := f.ledger.Flow(protocol, dest)
	flow.CheckNames = p != nil && p.Locked()
	return p, flow
}
