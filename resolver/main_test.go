package resolver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

// generous is how long a test waits for something that should happen.
const generous = 30 * time.Second

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(generous); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", generous, what)
		}
	}
}

var gateway = netip.MustParsePrefix("192.168.5.2/32")

func compile(text string) *policy.Policy {
	return must(policy.Parse([]byte(text))).At(time.Now(), gateway)
}

// A world is the resolver's firewall, log and clock.
type world struct {
	policy   atomic.Pointer[policy.Policy]
	mu       sync.Mutex
	admitted map[string]bool // "name address"
	admits   int
	onAdmit  func() (bool, error)
	lookups  []Lookup
	passed   time.Duration
}

func (w *world) Policy() *policy.Policy     { return w.policy.Load() }
func (w *world) SetPolicy(p *policy.Policy) { w.policy.Store(p) }

func (w *world) Renew(name policy.Name, addrs []netip.Addr) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return !w.admitted[fmt.Sprint(name, " ", a)] })
}

func (w *world) Admit(name policy.Name, addrs []netip.Addr) (bool, error) {
	var hook func() (bool, error)
	w.with(func() { hook, w.admits = w.onAdmit, w.admits+1 })
	if hook != nil {
		if ok, err := hook(); !ok {
			return false, err
		}
	}
	w.with(func() {
		for _, a := range addrs {
			w.admitted[fmt.Sprint(name, " ", a)] = true
		}
	})
	return true, nil
}

func (w *world) Record(l Lookup) { w.with(func() { w.lookups = append(w.lookups, l) }) }

func (w *world) now() (now time.Time) {
	w.with(func() { now = time.Unix(1e9, 0).Add(w.passed) })
	return now
}

func (w *world) with(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// open returns the admitted pairs of name and address, sorted, with ", " between.
func (w *world) open() string {
	var pairs []string
	w.with(func() {
		for pair := range w.admitted {
			pairs = append(pairs, pair)
		}
	})
	slices.Sort(pairs)
	return strings.Join(pairs, ", ")
}

func (w *world) recorded() (lookups []Lookup) {
	w.with(func() { lookups = slices.Clone(w.lookups) })
	return lookups
}

func (w *world) last() Lookup {
	lookups := w.recorded()
	return lookups[len(lookups)-1]
}

// A rig is a resolver that is serving on loopback.
type rig struct {
	*Resolver
	*world
	t    *testing.T
	addr string
	stop func()
}

func newRig(t *testing.T, policyText string, servers ...*server) *rig {
	t.Helper()
	w := &world{admitted: map[string]bool{}}
	r := &rig{Resolver: New(Config{Admitter: w, Recorder: w, Now: w.now}), world: w, t: t}
	r.SetPolicy(compile(policyText))
	r.use(servers...)
	r.addr, r.stop = r.listen("127.0.0.1")
	return r
}

func (r *rig) use(servers ...*server) {
	var addrs []netip.AddrPort
	for _, s := range servers {
		addrs = append(addrs, s.addr)
	}
	r.SetUpstreams(addrs)
}

func (r *rig) listen(host string) (addr string, stop func()) {
	udp, tcp := listenBoth(host)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- r.ServePacket(ctx, udp) }()
	go func() { ended <- r.ServeTCP(ctx, tcp) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := errors.Join(<-ended, <-ended); err != nil {
			r.t.Errorf("serving ended with %v", err)
		}
		r.Close()
	})
	r.t.Cleanup(stop)
	return udp.LocalAddr().String(), stop
}

// listenBoth opens one port for UDP and TCP.
func listenBoth(host string) (*net.UDPConn, net.Listener) {
	for {
		udp := must(net.ListenPacket("udp", net.JoinHostPort(host, "0"))).(*net.UDPConn)
		if tcp, err := net.Listen("tcp", udp.LocalAddr().String()); err == nil {
			return udp, tcp
		}
		udp.Close()
	}
}

func query(name string, qtype uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype)
}

func (r *rig) dial(network string) *dns.Conn {
	conn := &dns.Conn{Conn: must(net.Dial(network, r.addr)), UDPSize: dns.MaxMsgSize}
	r.t.Cleanup(func() { conn.Close() })
	r.check(conn.SetDeadline(time.Now().Add(generous)))
	return conn
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) exchange(network string, m *dns.Msg) *dns.Msg {
	r.t.Helper()
	conn := r.dial(network)
	defer conn.Close()
	r.check(conn.WriteMsg(m))
	reply := r.read(conn)
	if reply.Id != m.Id {
		r.t.Fatalf("reply has ID %d, want %d", reply.Id, m.Id)
	}
	return reply
}

func (r *rig) read(conn *dns.Conn) *dns.Msg {
	r.t.Helper()
	reply, err := conn.ReadMsg()
	r.check(err)
	return reply
}

// want looks name up over UDP, and compares the reply's summary.
func (r *rig) want(name string, qtype uint16, want string) {
	r.t.Helper()
	if got := summary(r.exchange("udp", query(name, qtype))); got != want {
		r.t.Errorf("%s %s: got %q, want %q", name, dns.Type(qtype), got, want)
	}
}

// summary gives a reply's rcode and the data of its answers.
func summary(m *dns.Msg) string {
	words := []string{dns.RcodeToString[m.Rcode]}
	for _, rr := range m.Answer {
		words = append(words, strings.TrimPrefix(rr.String(), rr.Header().String()))
	}
	return strings.Join(words, " ")
}

// A server is an upstream DNS server that keeps what it is asked.
type server struct {
	addr  netip.AddrPort
	close func()

	mu      sync.Mutex
	queries []*dns.Msg
	ports   []uint16
}

func newServer(t *testing.T, handle dns.HandlerFunc) *server {
	return newServerAt(t, "127.0.0.1", handle)
}

func newServerAt(t *testing.T, host string, handle dns.HandlerFunc) *server {
	udp, tcp := listenBoth(host)
	s := &server{addr: udp.LocalAddr().(*net.UDPAddr).AddrPort()}
	keep := dns.HandlerFunc(func(w dns.ResponseWriter, m *dns.Msg) {
		s.mu.Lock()
		s.queries = append(s.queries, m.Copy())
		s.ports = append(s.ports, netip.MustParseAddrPort(w.RemoteAddr().String()).Port())
		s.mu.Unlock()
		handle(w, m)
	})
	var started, ended sync.WaitGroup
	both := []*dns.Server{{PacketConn: udp}, {Listener: tcp}}
	for _, half := range both {
		started.Add(1)
		half.Handler, half.NotifyStartedFunc = keep, started.Done
		ended.Go(func() { _ = half.ActivateAndServe() })
	}
	started.Wait()
	s.close = sync.OnceFunc(func() {
		for _, half := range both {
			_ = half.Shutdown()
		}
		ended.Wait()
	})
	t.Cleanup(s.close)
	return s
}

func (s *server) asked() []*dns.Msg {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.queries)
}

func (s *server) wantAsked(t *testing.T, want int) {
	t.Helper()
	if got := s.asked(); len(got) != want {
		t.Errorf("upstream got %d queries, want %d: %v", len(got), want, got)
	}
}

// replyTo answers m with records in zone file syntax, where @ is m's name.
func replyTo(m *dns.Msg, records ...string) *dns.Msg {
	reply := new(dns.Msg).SetReply(m)
	for _, text := range records {
		rr := must(dns.NewRR(text))
		if rr.Header().Name == "." {
			rr.Header().Name = m.Question[0].Name
		}
		if isSOA(rr) && m.Question[0].Qtype != dns.TypeSOA {
			reply.Ns = append(reply.Ns, rr)
		} else {
			reply.Answer = append(reply.Answer, rr)
		}
	}
	return reply
}

// says gives the same records to every query. Like Lima on vz, it cuts even a
// TCP response to the query's EDNS size.
func says(records ...string) dns.HandlerFunc {
	return func(w dns.ResponseWriter, m *dns.Msg) {
		reply := replyTo(m, records...)
		reply.Truncate(int(m.IsEdns0().UDPSize()))
		_ = w.WriteMsg(reply)
	}
}

func fails(rcode int) dns.HandlerFunc {
	return func(w dns.ResponseWriter, m *dns.Msg) { _ = w.WriteMsg(new(dns.Msg).SetRcode(m, rcode)) }
}

func silent(dns.ResponseWriter, *dns.Msg) {}

// held answers as handle does, once release is called.
func held(handle dns.HandlerFunc) (h dns.HandlerFunc, release func()) {
	gate := make(chan struct{})
	return func(w dns.ResponseWriter, m *dns.Msg) {
		<-gate
		handle(w, m)
	}, sync.OnceFunc(func() { close(gate) })
}

func manyAddresses(n int) (records []string) {
	for i := range n {
		records = append(records, fmt.Sprintf("@ 60 A 198.51.100.%d", i+1))
	}
	return records
}
