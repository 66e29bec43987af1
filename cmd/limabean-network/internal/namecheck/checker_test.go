//go:build linux

package namecheck

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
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

// A rig is a Checker on loopback that takes every connection to be for one
// server, which the test plays. The lab's tests cover the real redirect.
type rig struct {
	*Checker
	t        testing.TB
	front    net.Addr
	server   *net.TCPListener
	admitted atomic.Bool
	refused  chan Conn
	stop     func()
}

func listen(t testing.TB) *net.TCPListener {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	ln, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln.(*net.TCPListener)
}

func newRig(t testing.TB, adjust ...func(*Checker)) *rig {
	r := &rig{t: t, server: listen(t), refused: make(chan Conn, 100)}
	r.admitted.Store(true)
	r.Checker = New(Config{
		Admitted: func(netip.AddrPort) bool { return r.admitted.Load() },
		Refused:  func(c Conn) { r.refused <- c },
		VM:       func() string { return "agent" },
	})
	r.origin = func(int, bool) (netip.AddrPort, error) { return r.dest(), nil }
	r.setPolicy("locked\nallow good.test\nallow also.test\n")
	for _, f := range adjust {
		f(r.Checker)
	}

	ln := listen(t)
	r.front = ln.Addr()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := r.Serve(ctx, ln); err != nil {
			t.Error(err)
		}
	}()
	r.stop = func() { cancel(); <-done }
	t.Cleanup(func() {
		r.stop()
		if c, h, p := r.conns.used.Load(), r.held.used.Load(), r.pipes.used.Load(); c != 0 || h != 0 || p != 0 {
			t.Errorf("still counted: %d connections, %d held bytes, %d pipes", c, h, p)
		}
	})
	return r
}

func (r *rig) dest() netip.AddrPort { return r.server.Addr().(*net.TCPAddr).AddrPort() }

func (r *rig) setPolicy(text string) {
	f, err := policy.Parse([]byte(text))
	must(r.t, err)
	r.SetPolicy(f.At(time.Now()))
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

// connect returns both ends of a new connection through the check.
func (r *rig) connect() (client, server end) {
	r.t.Helper()
	client = r.own(net.Dial("tcp", r.front.String()))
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
	want := Conn{Name: name, Dest: r.dest(), Client: r.dest().Addr(), Reason: reason}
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
	var dials atomic.Int32
	count := func(c *Checker) { c.config.Control = func(uintptr) error { dials.Add(1); return nil } }

	r := newRig(t, count)
	r.admitted.Store(false)
	r.wantTurnedAway()
	r.wantRefusal("", reasonNotAdmitted)

	newRig(t, count, func(c *Checker) { c.policy.Store(nil) }).wantTurnedAway()
	// A connection to the listener itself would be relayed to it for ever.
	newRig(t, count, func(c *Checker) { c.origin = originalDestination }).wantTurnedAway()
	if n := dials.Load(); n != 0 {
		t.Errorf("dialled %d times", n)
	}
}

func TestFailedDialResetsTheClient(t *testing.T) {
	newRig(t, func(c *Checker) { c.config.Control = func(uintptr) error { return syscall.EPERM } }).wantTurnedAway()

	r := newRig(t)
	r.server.Close()
	r.wantTurnedAway()
}

func TestStoppingResetsConnections(t *testing.T) {
	r := newRig(t)
	client, server := r.exchange(banner)
	r.stop()
	client.wantReset()
	server.wantReset()
}

func TestOnlyUnfinishedOpeningsTimeOut(t *testing.T) {
	r := newRig(t, func(c *Checker) { c.patience = time.Second })
	idle, idleServer := r.exchange(goodGet)
	silent, silentServer := r.connect()
	slow, slowServer := r.connect()
	slow.say("GET / HTTP/1.1\r\nHo")
	slow.wantReset()
	slowServer.wantReset()
	r.wantRefusal("", reasonSlow)

	idle.say(goodGet)
	idleServer.hear(goodGet)
	silent.say(evilGet) // waiting has earned it nothing
	silentServer.wantReset()
}

func TestStalledClientsMakeWay(t *testing.T) {
	const partial = "GET / HTTP/1.1\r\nHost: good"
	for name, limit := range map[string]func(*Checker){
		"connections": func(c *Checker) { c.conns.limit = 1 },
		"held bytes":  func(c *Checker) { c.held.limit = int64(len(partial)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, limit)
			held := func() bool { return r.held.used.Load() == int64(len(partial)) }
			stalled, _ := r.connect()
			stalled.say(partial)
			r.eventually("held bytes", held)

			client, server := r.connect()
			client.say(partial)
			stalled.wantReset()
			r.wantRefusal("", reasonBusy)
			client.say(".test\r\n\r\n")
			server.hear(goodGet)
		})
	}
}

func TestWorkingConnectionsDoNotMakeWay(t *testing.T) {
	r := newRig(t, func(c *Checker) { c.conns.limit = 1 })
	client, server := r.exchange(banner)
	r.wantTurnedAway()
	r.wantRefusal("", reasonBusy)
	client.say("still here")
	server.hear("still here")

	client.Close()
	server.Close()
	r.eventually("the place come free", func() bool { return r.conns.used.Load() == 0 })
	r.exchange(banner)
}
