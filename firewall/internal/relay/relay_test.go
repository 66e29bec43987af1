package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/limabean/limabean/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	wait    = 30 * time.Second
	goodGet = "GET / HTTP/1.1\r\nHost: good.test\r\n\r\n"
	evilGet = "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n"
	okReply = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	banner  = "SSH-2.0-test\r\n"
)

// A rig is a Relay on loopback that takes every connection to be for one
// server, which the test plays. The lab's tests cover the real redirect.
type rig struct {
	*Relay
	t                testing.TB
	front            net.Addr
	server           *net.TCPListener
	dest             netip.AddrPort // where clients believe that they are going
	dialFirst        bool           // dial before Serve, as the gateway does
	admitted, locked atomic.Bool
	policy           atomic.Pointer[policy.Policy]
	dials            atomic.Int32
	from             atomic.Pointer[netip.Addr]
	elsewhere        atomic.Bool // they are going to the next address instead
	refused          chan policy.Refusal
	stop             func()
}

var clientAddr = netip.MustParseAddr("192.168.5.15")

func listen(t testing.TB) *net.TCPListener {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	ln, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln.(*net.TCPListener)
}

func newRig(t testing.TB, adjust ...func(*rig)) *rig {
	r := &rig{t: t, server: listen(t), dest: netip.MustParseAddrPort("198.51.100.10:8080"), refused: make(chan policy.Refusal, 100)}
	r.admitted.Store(true)
	r.from.Store(&clientAddr)
	r.Relay = New(Config{
		Flow: func(netip.AddrPort) (*policy.Policy, policy.Flow) {
			f := policy.Flow{Admission: policy.NotAdmitted, CheckNames: r.locked.Load()}
			if r.admitted.Load() {
				f.Admission = policy.AdmittedAnyPort
			}
			return r.policy.Load(), f
		},
		Dial:    r.dial,
		Refused: func(c policy.Refusal) { r.refused <- c },
		Advice:  func(c policy.Refusal) string { return "limabean network allow agent " + string(c.Name) + "\n" },
	})
	r.setPolicy("locked\nallow good.test\nallow also.test\n")
	for _, f := range adjust {
		f(r)
	}

	ln := listen(t)
	r.front = ln.Addr()
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := ln.AcceptTCP()
			if err != nil {
				return
			}
			req := Request{Client: TCP(conn), From: *r.from.Load(), Dest: r.dest}
			if r.elsewhere.Load() {
				req.Dest = netip.AddrPortFrom(r.dest.Addr().Next(), r.dest.Port())
			}
			if r.dialFirst {
				req.Server, _ = r.dial(ctx, r.dest, false)
			}
			serving.Go(func() { r.Serve(ctx, req) })
		}
	})
	r.stop = func() { ln.Close(); cancel(); serving.Wait() }
	t.Cleanup(func() {
		r.stop()
		if c, h := r.used(); c != 0 || h != 0 || r.waiting.Len() != 0 {
			t.Errorf("still counted: %d connections, %d pending bytes, %d waiting", c, h, r.waiting.Len())
		}
	})
	return r
}

func (r *rig) dial(context.Context, netip.AddrPort, bool) (Conn, error) {
	r.dials.Add(1)
	conn, err := net.Dial("tcp", r.server.Addr().String()) // If cancelled, it could end with a FIN.
	if err != nil {
		return nil, err
	}
	return TCP(conn.(*net.TCPConn)), nil
}

func (r *rig) used() (conns, held int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sessions.Len(), r.pending
}

func (r *rig) idle() bool {
	conns, _ := r.used()
	return conns == 0
}

func (r *rig) setPolicy(text string) {
	f, err := policy.Parse([]byte(text))
	must(r.t, err)
	p := f.At(time.Now())
	r.locked.Store(p.Locked())
	r.policy.Store(p)
	r.Review()
}

// An end is a connection whose methods fail the test.
type end struct {
	*net.TCPConn
	t testing.TB
}

func (r *rig) own(c net.Conn, err error) end {
	r.t.Helper()
	must(r.t, err)
	r.t.Cleanup(func() { c.Close() })
	must(r.t, c.SetDeadline(time.Now().Add(wait)))
	return end{c.(*net.TCPConn), r.t}
}

func (r *rig) dialFront() end {
	r.t.Helper()
	return r.own(net.Dial("tcp", r.front.String()))
}

// connect returns both ends of a new connection through the check.
func (r *rig) connect() (client, server end) {
	r.t.Helper()
	client = r.dialFront()
	must(r.t, r.server.SetDeadline(time.Now().Add(wait)))
	return client, r.own(r.server.Accept())
}

// exchange connects and has the server receive text.
func (r *rig) exchange(text string) (client, server end) {
	r.t.Helper()
	client, server = r.connect()
	client.say(text)
	server.hear(text)
	return client, server
}

// wantTurnedAway checks that a new connection is reset, maybe before Dial returns.
func (r *rig) wantTurnedAway() {
	r.t.Helper()
	if c, err := net.Dial("tcp", r.front.String()); !errors.Is(err, syscall.ECONNRESET) {
		r.own(c, err).wantReset()
	}
}

func (r *rig) wantRefusal(name policy.Name, reason policy.Reason) {
	r.t.Helper()
	want := policy.Refusal{Name: name, Dest: r.dest, Client: clientAddr, Reason: reason}
	if name != "" {
		want.Port = r.dest.Port()
	}
	select {
	case got := <-r.refused:
		if got != want {
			r.t.Errorf("reported %+v, want %+v", got, want)
		}
	default:
		r.t.Errorf("%+v was not reported", want)
	}
}

func (r *rig) eventually(what string, ok func() bool) {
	r.t.Helper()
	for start := time.Now(); !ok(); time.Sleep(time.Millisecond) {
		if time.Since(start) > wait {
			r.t.Fatalf("never saw %s", what)
		}
	}
}

func (e end) say(text string) {
	e.t.Helper()
	_, err := io.WriteString(e, text)
	must(e.t, err)
}

func (e end) hear(text string) {
	e.t.Helper()
	got := make([]byte, len(text))
	if n, err := io.ReadFull(e, got); err != nil || string(got) != text {
		e.t.Fatalf("got %d bytes, %.80q, %v; want %d, %.80q", n, got[:n], err, len(text), text)
	}
}

// rest returns all that comes before an orderly end.
func (e end) rest() string {
	e.t.Helper()
	got, err := io.ReadAll(e)
	must(e.t, err)
	return string(got)
}

// wantReset checks that a reset comes next, with no byte before it.
func (e end) wantReset() {
	e.t.Helper()
	if got, err := io.ReadAll(e); len(got) > 0 || !errors.Is(err, syscall.ECONNRESET) {
		e.t.Errorf("got %.80q, %v; want a reset", got, err)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRevocation(t *testing.T) {
	r := newRig(t)
	good, goodServer := r.exchange(goodGet)
	also, alsoServer := r.exchange("GET / HTTP/1.1\r\nHost: also.test\r\n\r\n")
	ssh, sshServer := r.exchange(banner)

	r.setPolicy("locked\nallow good.test\n")
	also.wantReset()
	alsoServer.wantReset()
	good.say(goodGet)
	goodServer.hear(goodGet)
	ssh.say("still here")
	sshServer.hear("still here")

	r.admitted.Store(false)
	r.setPolicy("locked\nallow good.test\n")
	for _, e := range []end{good, goodServer, ssh, sshServer} {
		e.wantReset()
	}
}

func TestUnlockingLiftsTheCheckAndLockingRestoresIt(t *testing.T) {
	for _, text := range []string{"allow good.test\n", "locked\nopen\n", "locked\nlearn\n"} {
		r := newRig(t)
		client, server := r.exchange(goodGet)
		r.setPolicy(text)
		client.say(evilGet)
		server.hear(evilGet)
		r.setPolicy("locked\nallow good.test\n")
		server.wantReset()
	}
}

func TestDialsOnlyWhatIsAdmitted(t *testing.T) {
	r := newRig(t)
	r.admitted.Store(false)
	r.wantTurnedAway()
	r.wantRefusal("", policy.AddressNotAdmitted)

	r.admitted.Store(true)
	r.policy.Store(nil)
	r.wantTurnedAway()
	if n := r.dials.Load(); n != 0 {
		t.Errorf("dialled %d times", n)
	}
}

func TestFailedDialResetsTheClient(t *testing.T) {
	r := newRig(t)
	r.server.Close()
	r.wantTurnedAway()
}

func TestDialledServerGetsNothingUnchecked(t *testing.T) {
	r := newRig(t, func(r *rig) { r.dialFirst, r.dest = true, netip.MustParseAddrPort("198.51.100.10:80") })
	r.exchange(goodGet)
	client, server := r.connect()
	client.say(evilGet)
	server.wantReset()
	client.hear("HTTP/1.1 403")
}

func TestUncheckedConnectionsAreCutWhenChecksBegin(t *testing.T) {
	r := newRig(t)
	r.setPolicy("locked\nallow good.test\nallow 198.51.100.10\n")
	client, server := r.exchange(evilGet)
	r.setPolicy("open\n")
	client.say("G")
	server.hear("G")
	r.setPolicy("locked\nallow good.test\n")
	client.wantReset()
	server.wantReset()
}

// interceptAlso has the hook echo a TLS hello or request for also.test to both ends.
func interceptAlso(size int, isTLS bool) func(*rig) {
	return func(r *rig) {
		r.dialFirst = true
		r.config.Intercepts = func(name policy.Name) bool { return name == "also.test" }
		r.config.Intercept = func(ctx context.Context, t Takeover) {
			if t.Name != "also.test" || t.TLS != isTLS || t.Dest != r.dest {
				r.t.Errorf("took over %+v", t)
			}
			_, _ = io.WriteString(t.Server, "hook:")
			_, _ = io.CopyN(t.Server, t.Client, int64(size))
			_, _ = io.WriteString(t.Client, "hook:")
			_, _ = io.Copy(t.Client, t.Server)
			<-ctx.Done()
		}
	}
}

func clientHello(t *testing.T, name string) string {
	ours, theirs := net.Pipe()
	defer ours.Close()
	go func() { _ = tls.Client(theirs, &tls.Config{ServerName: name}).Handshake() }()
	b := make([]byte, 8<<10)
	n, err := ours.Read(b)
	must(t, err)
	return string(b[:n])
}

func TestIntercept(t *testing.T) {
	const alsoGet = "GET / HTTP/1.1\r\nHost: also.test\r\n\r\n"
	const locked = "locked\nallow good.test\nallow also.test\n"
	hello := clientHello(t, "also.test")
	for _, c := range []struct{ policy, opening string }{{locked, hello}, {locked, alsoGet}, {"open\n", hello}} {
		r := newRig(t, interceptAlso(len(c.opening), c.opening == hello))
		r.setPolicy(c.policy)
		r.exchange(clientHello(t, "good.test"))

		client, server := r.connect()
		client.say(c.opening[:20])
		r.eventually("pending bytes", func() bool { _, held := r.used(); return held == 20 })
		client.say(c.opening[20:])
		server.hear("hook:" + c.opening)
		server.say("answer")
		client.hear("hook:answer")
		r.setPolicy("locked\nallow good.test\n")
		client.wantReset()
		server.wantReset()
	}

	r := newRig(t, interceptAlso(0, false))
	client, server := r.exchange(goodGet)
	client.say(alsoGet)
	server.say(okReply)
	server.wantReset()
	r.wantRefusal("also.test", policy.NeedsOwnConnection)
}

func TestStoppingResetsConnections(t *testing.T) {
	r := newRig(t)
	client, server := r.exchange(banner)
	r.stop()
	client.wantReset()
	server.wantReset()
}

func TestOnlyUnfinishedOpeningsTimeOut(t *testing.T) {
	r := newRig(t, func(c *rig) { c.timeout = time.Second })
	idle, idleServer := r.exchange(goodGet)
	silent, silentServer := r.connect()
	slow, slowServer := r.connect()
	slow.say("GET / HTTP/1.1\r\nHo")
	slow.wantReset()
	slowServer.wantReset()
	r.wantRefusal("", policy.NameTimeout)

	idle.say(goodGet)
	idleServer.hear(goodGet)
	silent.say(evilGet) // waiting has earned it nothing
	silentServer.wantReset()
}

func TestStalledClientsMakeWay(t *testing.T) {
	const partial = "GET / HTTP/1.1\r\nHost: good"
	for name, limit := range map[string]func(*rig){
		"connections":   func(c *rig) { c.config.MaxConns = 1 },
		"pending bytes": func(c *rig) { c.maxPending = len(partial) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, limit)
			held := func() bool { _, n := r.used(); return n == len(partial) }
			stalled, _ := r.connect()
			stalled.say(partial)
			r.eventually("pending bytes", held)

			client, server := r.connect()
			client.say(partial)
			stalled.wantReset()
			r.wantRefusal("", policy.TooManyConnections)
			client.say(".test\r\n\r\n")
			server.hear(goodGet)
		})
	}
}

func TestWorkingConnectionsDoNotMakeWay(t *testing.T) {
	r := newRig(t, func(c *rig) { c.config.MaxConns = 1 })
	client, server := r.exchange(banner)
	r.wantTurnedAway()
	r.wantRefusal("", policy.TooManyConnections)
	client.say("still here")
	server.hear("still here")

	client.Close()
	server.Close()
	r.eventually("the place come free", r.idle)
	r.exchange(banner)
}

func TestOneClientDoesNotShutOutAnother(t *testing.T) {
	const limit = 8
	r := newRig(t, func(r *rig) { r.config.MaxConns = limit })
	for range limit {
		r.exchange(banner)
	}
	r.wantTurnedAway()

	container := netip.MustParseAddr("172.17.0.2")
	r.from.Store(&container)
	client, server := r.connect()
	client.say("GET / HTTP/1.1\r\nHost: good")
	r.eventually("pending bytes", func() bool { _, held := r.used(); return held > 0 })
	r.from.Store(&clientAddr)
	r.wantTurnedAway() // It can't evict the other's unfinished request.
	client.say(".test\r\n\r\n")
	server.hear(goodGet)
}

func TestOneHostDoesNotShutOutAnother(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.MaxConns = 3 })
	first, firstServer := r.exchange(banner)
	idlest, _ := r.exchange(banner)
	r.exchange(banner)
	first.say("more")
	firstServer.hear("more")

	r.elsewhere.Store(true)
	r.exchange(banner)
	idlest.wantReset()
	r.wantRefusal("", policy.TooManyConnections)
	first.say("more")
	firstServer.hear("more")
}

func TestRunningOutOfDescriptorsIsARefusal(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.config.Dial = func(context.Context, netip.AddrPort, bool) (Conn, error) { return nil, syscall.EMFILE }
	})
	r.wantTurnedAway()
	r.wantRefusal("", policy.TooManyConnections)
}

func TestProxyTargetIsJudgedOnItsOwnPort(t *testing.T) {
	const rules = "locked\nallow proxy.test:8080\n"
	connect := func(target string) string { return "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n\r\n" }
	r := newRig(t)
	r.setPolicy(rules + "allow good.test:443\nallow 198.51.100.10:444\n")
	for _, target := range []string{"good.test:8080", "evil.test:444", "localhost:22"} {
		client, server := r.connect()
		client.say(connect(target))
		server.wantReset()
		client.hear("HTTP/1.1 403")
	}
	client, _ := r.exchange(connect("good.test:443"))
	r.setPolicy(rules + "allow good.test:8080\n")
	client.wantReset()
}
