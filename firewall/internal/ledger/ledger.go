// Package ledger keeps the addresses that allowed lookups have admitted: for
// which names, on which ports, and until when. Both enforcers use it.
//
// Lifetimes live here and not in the timeouts of nftables elements, which older
// kernels don't refresh when an element is added again.
package ledger

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limabean/limabean/policy"
)

// Config is what a Ledger needs. InUse and Apply are called one at a time, and
// may call the Ledger's methods that only read.
type Config struct {
	// Path is the file that keeps the addresses across restarts. It is read only
	// if it was written with the same Boot, which names the epoch of Uptime.
	Path, Boot string
	Uptime     func() time.Duration
	// InUse returns the addresses that have open connections, which don't expire.
	InUse func() map[netip.Addr]bool
	// Apply, if set, copies changes to wherever they are enforced.
	Apply func([]Change) error
}

// A Ledger is safe for concurrent use. It admits nothing before the first Review.
type Ledger struct {
	cfg Config

	// policy changes only under both locks, together with the table.
	policy atomic.Pointer[policy.Policy]

	// write is held by whoever changes the table's contents, and is taken before mu.
	write    sync.Mutex
	journal  *journal
	inUse    map[netip.Addr]bool
	lastScan time.Duration // when inUse was last refreshed

	// mu is never held during I/O, so readers and renewals don't wait for any.
	mu      sync.Mutex
	table   *table
	unsaved error
}

// Open returns a Ledger with the addresses that an earlier one left in this boot.
func Open(cfg Config) *Ledger {
	j := newJournal(cfg.Path, cfg.Boot)
	return &Ledger{cfg: cfg, journal: j, table: j.load(cfg.Uptime())}
}

// Policy returns the policy of the last Review, or nil. The resolver, the name
// check and the gateway all take theirs from here, so that they change as one.
func (l *Ledger) Policy() *policy.Policy { return l.policy.Load() }

// Review puts p in force, and drops the addresses that it doesn't allow. It
// doesn't call Apply. Call Save once the enforcer follows p too.
func (l *Ledger) Review(p *policy.Policy) {
	l.write.Lock()
	defer l.write.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.policy.Store(p); l.table.review(p) {
		l.journal.outdate()
	}
}

// Renew extends the lifetimes of addresses that are already admitted for name.
// If it reports false, call Admit.
func (l *Ledger) Renew(name policy.Name, addrs []netip.Addr) bool {
	now := l.cfg.Uptime()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, addr := range addrs {
		if addr = addr.Unmap(); isRemote(addr) && !l.table.renew(name, addr, now) {
			return false
		}
	}
	return true
}

// An Answer is the addresses that a lookup gave for a name.
type Answer struct {
	Name  policy.Name
	Addrs []netip.Addr
	// Admitted is set unless the policy refuses the name or one of the addresses.
	Admitted bool
}

// Admit is AdmitAll for one answer.
func (l *Ledger) Admit(name policy.Name, addrs []netip.Addr) (bool, error) {
	answers := []Answer{{Name: name, Addrs: addrs}}
	err := l.AdmitAll(answers)
	return err == nil && answers[0].Admitted, err
}

// AdmitAll admits the answers that the policy allows, with one call of Apply.
func (l *Ledger) AdmitAll(answers []Answer) error {
	l.write.Lock()
	defer l.write.Unlock()
	now := l.cfg.Uptime()
	var changes []Change
	for i := range answers {
		changes, answers[i].Admitted = l.enter(changes, answers[i], now)
	}
	if l.Len() > Capacity && (l.inUse == nil || now-l.lastScan > time.Second) {
		l.inUse, l.lastScan = l.cfg.InUse(), now
	}
	err := l.journal.flush()
	l.mu.Lock()
	if changes = append(changes, l.table.evict(l.inUse)...); err != nil {
		l.unsaved = err
	}
	l.mu.Unlock()
	if l.journal.overgrown() {
		l.save()
	}
	return l.apply(changes)
}

// enter puts an answer in the table and the journal, if the policy allows all of it.
func (l *Ledger) enter(changes []Change, a Answer, now time.Duration) (_ []Change, ok bool) {
	ports := make([]policy.PortSet, len(a.Addrs))
	for i, addr := range a.Addrs {
		if ports[i], ok = allowedPorts(l.Policy(), a.Name, addr); !ok {
			return changes, false
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, addr := range a.Addrs {
		if addr = addr.Unmap(); isRemote(addr) {
			changes = append(changes, l.table.add(a.Name, addr, ports[i], now))
			l.journal.note(a.Name, addr, now)
		}
	}
	return changes, true
}

func isRemote(addr netip.Addr) bool { return !addr.IsLoopback() && !addr.IsUnspecified() }

func (l *Ledger) apply(changes []Change) error {
	if l.cfg.Apply != nil {
		if err := l.cfg.Apply(mergeChanges(changes)); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.table.settled++
	return nil
}

// Sweep removes the addresses whose lifetime has ended and that no connection
// uses, and then calls Save. Its error is Apply's.
func (l *Ledger) Sweep() error {
	defer l.Save()
	l.write.Lock()
	defer l.write.Unlock()
	now := l.cfg.Uptime()
	l.mu.Lock()
	overdue := l.table.overdue(now)
	l.mu.Unlock()
	if !overdue {
		return nil
	}
	l.inUse, l.lastScan = l.cfg.InUse(), now
	l.mu.Lock()
	changes := l.table.expire(now, l.inUse)
	l.mu.Unlock()
	if len(changes) > 0 {
		l.journal.outdate()
	}
	return l.apply(changes)
}

// Save rewrites the file if it is missing, broken or lists dropped addresses.
func (l *Ledger) Save() {
	l.write.Lock()
	defer l.write.Unlock()
	if l.journal.stale() {
		l.save()
	}
}

func (l *Ledger) save() {
	l.mu.Lock()
	entries := l.table.snapshot()
	l.mu.Unlock()
	err := l.journal.rewrite(entries)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsaved = err
}

// Close closes the file.
func (l *Ledger) Close() error {
	l.write.Lock()
	defer l.write.Unlock()
	return l.journal.close()
}

// Flow returns the policy, which may be nil, and what is admitted at dest under
// that very policy, for its Decide. An admission means nothing to any other.
func (l *Ledger) Flow(protocol policy.Protocol, dest netip.AddrPort) (*policy.Policy, policy.Flow) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p, f := l.Policy(), policy.Flow{Addr: dest.Addr(), Port: dest.Port(), Protocol: protocol, Admission: l.admission(dest)}
	if p != nil && p.Reads() {
		f.Lookups = l.names(dest.Addr())
		// An address keeps the ports of a name that has given way to others. They must
		// not count here, because without that name nothing limits them to reading.
		named := policy.AdmittedElsewhere
		for i := 0; i < len(f.Lookups) && named < f.Admission; i++ {
			named = max(named, p.AnswerPorts(f.Lookups[i], dest.Addr()).Admission(dest.Port()))
		}
		f.Admission = min(f.Admission, named)
	}
	return p, f
}

// Admission returns what is admitted at dest.
func (l *Ledger) Admission(dest netip.AddrPort) policy.Admission {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.admission(dest)
}

func (l *Ledger) admission(dest netip.AddrPort) policy.Admission {
	if e := l.table.find(dest.Addr().Unmap()); e != nil {
		return e.ports.Admission(dest.Port())
	}
	return policy.NotAdmitted
}

// Names returns the names whose lookups gave addr, the latest first. The host's
// address needs no lookup, and has the one name [policy.Host].
func (l *Ledger) Names(addr netip.Addr) []policy.Name {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.names(addr)
}

func (l *Ledger) names(addr netip.Addr) (names []policy.Name) {
	if p := l.Policy(); p != nil && p.IsHost(addr) {
		return []policy.Name{policy.Host}
	}
	if e := l.table.find(addr.Unmap()); e != nil {
		for _, ls := range slices.SortedFunc(slices.Values(e.leases), func(a, b lease) int { return cmp.Compare(b.answered, a.answered) }) {
			names = append(names, ls.name)
		}
	}
	return names
}

// Addrs returns the addresses that lookups of name gave most recently, of both
// families and the newest first. The policy must still decide on each.
func (l *Ledger) Addrs(name policy.Name) (addrs []netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range slices.Backward(l.table.byName[name]) {
		addrs = append(addrs, e.addr)
	}
	return addrs
}

// NameFor returns the name to record a connection to addr under, given its
// verdict. That is "" if no name is known, if an address rule decided, or if the
// address is one of the host's interfaces, since no rule for a name would change that.
func (l *Ledger) NameFor(addr netip.Addr, v policy.Verdict) policy.Name {
	names := l.Names(addr)
	if len(names) == 0 || v.Rule != nil && v.Rule.Name == "" || v.Reason == policy.HostAddress && names[0] != policy.Host {
		return ""
	}
	return names[0]
}

// All yields every address with its ports. The loop's body must not call l.
func (l *Ledger) All() iter.Seq2[netip.Addr, policy.PortSet] {
	return func(yield func(netip.Addr, policy.PortSet) bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		for e := range l.table.entries() {
			if !yield(e.addr, e.ports) {
				return
			}
		}
	}
}

// Len returns the number of addresses.
func (l *Ledger) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.table.byAddr)
}

// Unsaved returns why a restart would lose addresses, or nil.
func (l *Ledger) Unsaved() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unsaved
}
