package firewall

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/google/nftables"

	"github.com/limabean/limabean/firewall/internal/nft"
)

// slowInstall is how many rules and addresses take long enough to write that a
// missing or damaged table is closed first.
const slowInstall = 10_000

// install builds a new generation of the table from f.policy, f.network and
// the ledger, and switches to it in one transaction. Until that transaction,
// and if it fails, the last generation stays in force. The caller holds f.write.
func (f *Firewall) install() error {
	unknown := f.layout == nil
	err := f.withConn(f.replace)
	// A table that isn't as we left it may not come apart piece by piece.
	if err != nil && unknown && f.withConn(seal) == nil {
		err = f.withConn(f.replace)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fault = nil; err != nil {
		f.fault = fmt.Errorf("writing table inet %s: %w", table.Name, err)
		return f.fault
	}
	f.inForce = f.policy
	return nil
}

// withConn runs a write, on a new connection if the last one failed.
func (f *Firewall) withConn(write func(*nft.Conn) error) (err error) {
	if f.conn == nil {
		if f.conn, err = nft.Dial(); err != nil {
			return err
		}
	}
	if err = write(f.conn); err != nil {
		_ = f.conn.Close() // it may hold unsent messages or unread replies
		f.conn = nil
	}
	return err
}

func (f *Firewall) replace(c *nft.Conn) error {
	before, err := f.foreignChanges()
	if err != nil {
		return err
	}
	old, err := f.reader.Outline(table.Name)
	if err != nil {
		return err
	}
	if f.layout == nil {
		// After a mere restart the last generation is still in force.
		_, watched := old.Chains[chainArrive]
		restarted := f.earlier == nil && watched
		if !restarted && f.policy.Len()+f.ledger.Len() > slowInstall {
			if err := dropOutgoing(c, old); err != nil {
				return err
			}
		}
		f.survey(old, restarted)
	}
	next := newLayout(lastGeneration(old)+1, f.policy, f.network)
	chains := next.chains()
	if err := f.stage(c, next, chains); err != nil {
		return err
	}
	if err := switchOver(c, old, chains); err != nil {
		return err
	}
	f.layout, f.seedPorts = next, nil
	if err := discard(c, old); err != nil {
		return err
	}
	now, err := f.reader.Outline(table.Name)
	if err != nil {
		return err
	}
	f.sum = now.Sum
	f.foreign, err = f.foreignChanges()
	// If somebody else wrote meanwhile, the sum may include their edit.
	f.sumStale = f.foreign != before
	return err
}

// stage writes a generation's sets and regular chains, which no packet reaches yet.
func (f *Firewall) stage(c *nft.Conn, l *layout, chains []*chain) error {
	keys := l.contents(f.ledger, f.earlier)
	maps.Copy(keys, l.constant)
	l.constant = nil
	c.AddTable(table)
	ports := clientPorts()
	if err := errors.Join(c.AddSet(ports, nil), c.AddKeys(ports, f.seedPorts)); err != nil {
		return err
	}
	for base, set := range l.definitions() {
		if set.Constant {
			set.Size = uint32(len(keys[base])) // The kernel then never has to grow it.
		}
		if err := errors.Join(c.Reserve(0), c.AddSet(set, nil)); err != nil {
			return err
		}
	}
	if err := c.Drain(); err != nil {
		return err
	}
	for base, keys := range keys {
		if err := c.Insert(l.set(base), keys); err != nil {
			return err
		}
	}
	for _, ch := range chains {
		if ch.isBase() {
			continue
		}
		added := c.AddChain(ch.definition())
		for _, rule := range ch.rules {
			if err := c.Reserve(0); err != nil {
				return err
			}
			c.AddRule(&nftables.Rule{Table: table, Chain: added, Exprs: rule})
		}
	}
	return c.Drain()
}

// switchOver gives the base chains their new rules, and deletes any that aren't ours, all at once.
func switchOver(c *nft.Conn, old nft.Outline, chains []*chain) error {
	for name, hook := range old.Chains {
		handle := &nftables.Chain{Table: table, Name: name}
		switch {
		case slices.ContainsFunc(chains, func(ch *chain) bool { return ch.name == name && ch.hook == hook }):
			c.FlushChain(handle) // kept on its hook, so that no packet slips between two chains
		case hook != nft.Hook{}:
			c.FlushChain(handle)
			c.DelChain(handle)
		}
	}
	for _, ch := range chains {
		if ch.isBase() {
			ch.queue(c)
		}
	}
	return c.Commit()
}

// discard removes the sets and regular chains of earlier generations, and of anybody else.
func discard(c *nft.Conn, old nft.Outline) error {
	var flushes, sets, deletions []func()
	for name, hook := range old.Chains {
		if handle := (&nftables.Chain{Table: table, Name: name}); hook == (nft.Hook{}) {
			flushes = append(flushes, func() { c.FlushChain(handle) })
			deletions = append(deletions, func() { c.DelChain(handle) })
		}
	}
	for _, name := range old.Sets {
		if name != setClientPorts {
			sets = append(sets, func() { c.DelSet(&nftables.Set{Table: table, Name: name}) })
		}
	}
	for _, queue := range slices.Concat(flushes, sets, deletions) {
		if err := c.Reserve(0); err != nil {
			return err
		}
		queue()
	}
	return c.Drain()
}

// dropOutgoing adds chains that drop all that would leave, and lists them in old for
// switchOver to delete. Unlike seal, it leaves what remains of the table in place.
func dropOutgoing(c *nft.Conn, old nft.Outline) error {
	c.AddTable(table)
	for _, ch := range sealedChains() {
		ch.name = "hold_" + ch.name
		ch.queue(c)
		old.Chains[ch.name] = ch.hook
	}
	return c.Commit()
}

// seal replaces the table, whatever is in it, with one that drops all that would leave.
// TCP takes the moment until the next generation for packet loss.
func seal(c *nft.Conn) error {
	c.AddTable(table)
	c.DelTable(table)
	c.AddTable(table)
	for _, ch := range sealedChains() {
		ch.queue(c)
	}
	return c.Commit()
}

func (c *chain) isBase() bool { return c.hook != nft.Hook{} }

func (c *chain) definition() *nftables.Chain {
	d := &nftables.Chain{Table: table, Name: c.name}
	if c.isBase() {
		d.Type, d.Policy = nftables.ChainType(c.hook.Type), new(nftables.ChainPolicyAccept)
		d.Hooknum, d.Priority = new(nftables.ChainHook(c.hook.Number)), new(nftables.ChainPriority(c.hook.Priority))
	}
	return d
}

func (c *chain) queue(conn *nft.Conn) {
	added := conn.AddChain(c.definition())
	for _, rule := range c.rules {
		conn.AddRule(&nftables.Rule{Table: table, Chain: added, Exprs: rule})
	}
}

// lastGeneration returns the highest generation that any set is named for,
// be it in force or left half built by a crash.
func lastGeneration(o nft.Outline) (last int) {
	for _, name := range o.Sets {
		_, digits, _ := strings.Cut(name, "_g")
		if n, err := strconv.ParseUint(digits, 10, 62); err == nil {
			last = max(last, int(n))
		}
	}
	return last
}
