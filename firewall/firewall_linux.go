package firewall

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/internal/ledger"
	"github.com/limabean/limabean/firewall/internal/nft"
	"github.com/limabean/limabean/policy"
)

// The ports that the rules steer lookups and checked connections to.
const (
	DNSPort   = 53
	CheckPort = 54
)

// The addresses that the rules steer the guest's own traffic to.
// A container's goes to its bridge.
var (
	Loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 2})
	Loopback6 = netip.IPv6Loopback()
)

const (
	guardEvery = 200 * time.Millisecond
	sweepEvery = time.Minute
)

// Config is what a Firewall needs. Every field must be set.
type Config struct {
	// StateDir keeps the admitted addresses across restarts.
	StateDir string
	// Uptime is a clock that can't be set, and that all processes of a boot share.
	Uptime func() time.Duration
	// Refused is told of each refusal, and Learned of each connection that passes
	// because the policy is learning. Both are called concurrently, and must not block.
	Refused func(policy.Refusal)
	Learned func(policy.Connection)
	// Lost is called when packets came too fast for either to be told of them.
	Lost func()
	Log  *zap.Logger
}

// Network is what the rules need to know of the guest's interfaces.
type Network struct {
	// Bridges are the interface indexes of container bridges, and Subnets their ranges.
	Bridges []int
	Subnets []netip.Prefix
	// Listeners are the service's addresses, which the outside may not reach.
	Listeners []netip.Addr
	// Gateways may be sent DHCP.
	Gateways []netip.Addr
}

// A Firewall is safe for concurrent use once Enforce has been called.
type Firewall struct {
	ledger  *ledger.Ledger
	refused func(policy.Refusal)
	learned func(policy.Connection)
	lost    func()
	log     *zap.Logger
	packets *nft.PacketLog
	repairs atomic.Uint64

	// write is held by whoever changes the kernel or the ledger's
	// contents. It is taken before mu, and guards the fields up to mu.
	write     sync.Mutex
	conn      *nft.Conn // nil after a failed write
	reader    *nft.Reader
	network   Network
	layout    *layout  // the generation in force; nil if the table isn't as we left it
	earlier   contents // the inbound connections that survey found
	seedPorts [][]byte // the UDP client ports that survey found
	sum       [32]byte // the checksum of the table's outline as written
	foreign   uint32   // foreignChanges when the table was last known to be intact
	sumStale  bool     // whether sum may include somebody else's edit

	// mu is never held while waiting for the kernel. The fields after waiting
	// change only under both locks, and may be read under either.
	mu      sync.Mutex
	waiting *batch
	policy  *policy.Policy
	inForce *policy.Policy
	fault   error // why the kernel may not match the ledger
}

// Open prepares a Firewall, with the addresses that an earlier one left in
// this boot. It changes no rule. A network namespace can have one at a time.
func Open(cfg Config) (*Firewall, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	f := &Firewall{refused: cfg.Refused, learned: cfg.Learned, lost: cfg.Lost, log: cfg.Log}
	if f.packets, err = nft.OpenPacketLog(); errors.Is(err, unix.EPERM) {
		return nil, fmt.Errorf("%w: this takes CAP_NET_ADMIN, and no other limabean-network serving in this network namespace", err)
	} else if err != nil {
		return nil, err
	}
	if f.reader, err = nft.NewReader(); err != nil {
		f.packets.Close()
		return nil, err
	}
	f.ledger = ledger.Open(ledger.Config{
		Path: filepath.Join(cfg.StateDir, "addresses"), Boot: strings.TrimSpace(string(boot)),
		Uptime: cfg.Uptime, InUse: f.inUse, Apply: f.apply,
	})
	return f, nil
}

// Enforce puts a policy in force, atomically, for the given interfaces.
// Addresses that it still allows stay; connections to the rest are cut.
// After an error nothing is admitted, and Run keeps trying.
func (f *Firewall) Enforce(p *policy.Policy, n Network) error {
	f.write.Lock()
	defer f.write.Unlock()
	if f.layout != nil && f.fault == nil {
		if damage := f.inspect(); damage != nil {
			f.noteDamage(damage)
		}
	}
	f.mu.Lock()
	f.policy, f.network = p, n
	f.mu.Unlock()
	f.ledger.Review(p)
	defer f.ledger.Save()
	return f.install()
}

// Run keeps the table intact, expires addresses and reports connections, until ctx ends.
func (f *Firewall) Run(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		if err := f.packets.Receive(f.explain, f.lost); ctx.Err() == nil {
			return fmt.Errorf("reading refused packets: %w", err)
		}
		return nil
	})
	g.Go(func() error {
		defer f.packets.Close()
		guard, sweep := time.NewTicker(guardEvery), time.NewTicker(sweepEvery)
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-sweep.C:
				f.Sweep()
			case <-guard.C:
				f.write.Lock()
				f.guard()
				f.write.Unlock()
				f.ledger.Save()
			}
		}
	})
	return g.Wait()
}

// Close releases the sockets and files. The table stays.
func (f *Firewall) Close() error {
	f.write.Lock()
	defer f.write.Unlock()
	f.packets.Close()
	f.reader.Close()
	if f.conn == nil {
		return f.ledger.Close()
	}
	return errors.Join(f.conn.Close(), f.ledger.Close())
}

// Status is a Firewall's state.
type Status struct {
	// Policy is the last one that reached the kernel.
	Policy    *policy.Policy
	Addresses int
	// Repairs counts the times that the table was found changed.
	Repairs uint64
	// Fault is why the table can't be written, and Unsaved why a restart would lose addresses.
	Fault, Unsaved error
}

// Status returns the state without waiting for the kernel.
func (f *Firewall) Status() Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	return Status{f.inForce, f.ledger.Len(), f.repairs.Load(), f.fault, f.ledger.Unsaved()}
}

// MarkUpstream lets a socket of the service reach DNS servers.
func MarkUpstream(fd uintptr) error { return mark(fd, markUpstream) }

// MarkChecked exempts a socket of the service from the name check.
// It still reaches only what is admitted.
func MarkChecked(fd uintptr) error { return mark(fd, markChecked) }

func mark(fd uintptr, value int) error {
	return os.NewSyscallError("setsockopt SO_MARK", unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, value))
}
