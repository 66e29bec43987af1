package service

import (
	"context"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/goleak"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
	"github.com/limabean/limabean/resolver"
)

// These tests need no kernel. test/e2e runs the service with its real enforcers.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// noon is far ahead of the change times that the tests' files really get.
var noon = time.Date(2127, 1, 5, 12, 0, 0, 0, time.UTC)

type setClock struct {
	mu     sync.Mutex
	now    time.Time
	uptime time.Duration
}

func (c *setClock) set(now time.Time, uptime time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now, c.uptime = now, uptime
}

func (c *setClock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *setClock) Uptime() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.uptime
}

// A fakeEnforcer serves DNS on the loopback, and is its own upstream.
type fakeEnforcer struct {
	conn   net.PacketConn
	mu     sync.Mutex
	state  State
	latest *policy.Policy
	// fail is the error of every Enforce.
	fail error
}

func (*fakeEnforcer) Renew(policy.Name, []netip.Addr) bool          { return true }
func (*fakeEnforcer) Admit(policy.Name, []netip.Addr) (bool, error) { return true, nil }
func (*fakeEnforcer) Sweep()                                        {}
func (*fakeEnforcer) Host() []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(setup.HostAddr, 32)}
}

func (*fakeEnforcer) Resolve(context.Context, policy.Name, uint16) (resolver.Answer, error) {
	return resolver.Answer{}, nil
}

func (e *fakeEnforcer) Enforce(p *policy.Policy) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.latest = p
	if e.state.Fault = e.fail; e.fail == nil {
		e.state.Policy = p
	}
	return e.fail
}

func (e *fakeEnforcer) Policy() *policy.Policy {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.latest
}

func (e *fakeEnforcer) setFailure(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.fail = err
}

func (e *fakeEnforcer) State() State {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state
}

func (e *fakeEnforcer) Run(ctx context.Context, dns *resolver.Resolver, ready func()) error {
	dns.SetUpstream(e)
	ready()
	return dns.ServePacket(ctx, e.conn)
}

// A fixture is a service's folders and clock, which outlast each run of it.
type fixture struct {
	*testing.T
	cfg      Config
	clock    *setClock
	client   *api.Client
	service  *Service
	enforcer *fakeEnforcer
	stop     func()
}

// start runs a service at noon with a policy.
func start(t *testing.T, text string) *fixture {
	f := newFixture(t)
	f.write(text)
	f.restart()
	return f
}

func newFixture(t *testing.T) *fixture {
	dir, err := os.MkdirTemp("", "service") // t.TempDir can be too long for a socket.
	f := &fixture{T: t, clock: &setClock{now: noon, uptime: time.Hour}, stop: func() {}}
	f.must(err)
	f.cfg = Config{
		PolicyFile: filepath.Join(dir, setup.PolicyName), RunDir: filepath.Join(dir, "run"), StateDir: filepath.Join(dir, "state"),
		SocketMode: 0o600, Clock: f.clock, Log: NewLogger(t.Output()),
	}
	f.client = api.NewClient(filepath.Join(f.cfg.RunDir, api.SocketName))
	t.Cleanup(func() {
		f.stop()
		os.RemoveAll(dir)
	})
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// write replaces the policy file, as a host whose clock agrees with the service's would.
func (f *fixture) write(text string) { f.writeAt(text, f.clock.Now()) }

func (f *fixture) writeAt(text string, stamp time.Time) {
	f.must(os.WriteFile(f.cfg.PolicyFile+".new", []byte(text), 0o644))
	f.must(os.Chtimes(f.cfg.PolicyFile+".new", stamp, stamp))
	f.must(os.Rename(f.cfg.PolicyFile+".new", f.cfg.PolicyFile))
}

func (f *fixture) restart() {
	f.Helper()
	f.stop()
	ready, done := make(chan struct{}), make(chan error, 1)
	f.cfg.Ready = func() { close(ready) }
	s, err := New(f.cfg)
	f.must(err)
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	f.must(err)
	f.service, f.enforcer = s, &fakeEnforcer{conn: conn}
	ctx, cancel := context.WithCancel(context.Background())
	go func() { done <- s.Run(ctx, f.enforcer) }()
	select {
	case <-ready:
	case err := <-done:
		f.Fatal("the service ended:", err)
	}
	f.stop = sync.OnceFunc(func() {
		cancel()
		f.must(<-done)
	})
}

func (f *fixture) status() api.Status {
	f.Helper()
	s, err := f.client.Status(f.Context())
	f.must(err)
	return s
}

func (f *fixture) reload() api.Status {
	f.Helper()
	s, err := f.client.Reload(f.Context())
	f.must(err)
	return s
}

func (f *fixture) resolves(name string) bool {
	f.Helper()
	reply, err := dns.Exchange(new(dns.Msg).SetQuestion(name+".", dns.TypeA), f.enforcer.conn.LocalAddr().String())
	f.must(err)
	return reply.Rcode == dns.RcodeSuccess
}

// want checks whether the resolver and the enforcer allow a name.
func (f *fixture) want(name string, allowed bool) {
	f.Helper()
	enforced := f.enforcer.State().Policy.Decide(policy.Flow{Name: policy.Name(name)}).Allowed
	if resolves := f.resolves(name); resolves != allowed || enforced != allowed {
		f.Errorf("%s: resolves %t, passes %t; want %t", name, resolves, enforced, allowed)
	}
}

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatal("never happened:", what)
		}
	}
}
