//go:build linux

package gateway

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
	"github.com/limabean/limabean/test/internal/lab"
)

// These tests fill a bound with idle connections, which must then give way.

// maxServed is the bound on connections to the resolver, to ask, and to one forwarded port.
const maxServed = 256

// The services close such connections after 10 s, so the newest show that nothing waited for that.
func TestIdleConnectionsToAskAndDNSGiveWay(t *testing.T) {
	t.Parallel()
	for name, sent := range map[string][2]string{
		"silent":     {},
		"unfinished": {"POST /v1/requests HTTP/1.1\r\nHost: gateway\r\nContent-Length: 100\r\n\r\n{", "\x00"},
	} {
		t.Run(name, func(t *testing.T) {
			w := startPlain(t, allowTwo).prepareCrowd(0)
			var newest [2]net.Conn
			for i, to := range []netip.AddrPort{api.GuestAPI, w.Resolver} {
				for range maxServed + 50 {
					newest[i] = w.open("tcp", to)
					_, err := io.WriteString(newest[i], sent[i])
					must(t, err)
				}
			}
			w.wantServed()
			wantOpen(t, newest[0])
			wantOpen(t, newest[1])
		})
	}
}

func wantOpen(t *testing.T, conn net.Conn) {
	t.Helper()
	if state := tcpInfo(t, conn).State; state != unix.BPF_TCP_ESTABLISHED {
		t.Errorf("the connection to %v is in state %d", conn.RemoteAddr(), state)
	}
}

func tcpInfo(t *testing.T, conn net.Conn) (info *unix.TCPInfo) {
	t.Helper()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	must(t, err)
	rawErr := raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) })
	must(t, errors.Join(rawErr, err))
	return info
}

func TestIdleConnectionsToAForwardedPortGiveWay(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.Stream, allowOne)
	w.gateway.Program, w.gateway.Args = lab.PlainNetwork, []string{"--port", "3000", "--port", "3001"}
	w.gateway.Start()
	// This server answers only once it has four bytes.
	w.Guest.TCP(at(setup.GuestAddr, 3000), func(conn net.Conn) {
		for b := make([]byte, 4); ; _, _ = conn.Write(b) {
			if _, err := io.ReadFull(conn, b); err != nil {
				return
			}
		}
	})
	w.Guest.TCP(at(setup.GuestAddr, 3001), lab.Echo)
	open := func(port uint16) net.Conn {
		conn, err := w.Computer.Dial("tcp", at(localhost, port))
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		must(t, echo(conn))
		return conn
	}
	other, unanswered := open(3001), open(3000)
	_, err := io.WriteString(unanswered, "hi")
	must(t, err)
	for range maxServed + 50 {
		open(3000)
	}
	open(3001)
	must(t, errors.Join(echo(other), echo(unanswered)))
	lab.Eventually(t, "the bound in the log", func() bool { return w.hasRow("too many connections") })
}

// uploaded returns a connection that has sent one upload.
func (w *world) uploaded() net.Conn {
	conn := w.open("tcp", at(allowedAddr, 80))
	must(w.t, post(conn, make([]byte, 30_000)))
	return conn
}

func TestIdleConnectionsGiveUpTheirWindows(t *testing.T) {
	w := startPlain(t, allowOne)
	w.serveCounts()
	var idle []net.Conn
	for range 400 {
		idle = append(idle, w.uploaded())
	}
	lab.Eventually(t, "a new upload to get a large window", func() bool {
		conn := w.uploaded()
		defer conn.Close()
		return tcpInfo(t, conn).Snd_wnd > 16<<10
	})

	// All wake at once, and there are more of them than buffers.
	for range 200 {
		idle = append(idle, w.uploaded())
	}
	body := randomBytes(100_000)
	var uploads sync.WaitGroup
	for _, conn := range idle {
		uploads.Go(func() {
			if err := errors.Join(conn.SetDeadline(time.Now().Add(3*lab.Patience)), post(conn, body)); err != nil {
				t.Error(err)
			}
		})
	}
	uploads.Wait()
}

// A stalled upload holds its buffer, and so can't give it up.
func TestATransferWithoutABufferIsLogged(t *testing.T) {
	w := startPlain(t, allowOne+"allow allowed.test:9\n")
	w.serveCounts()
	must(t, post(w.uploaded(), make([]byte, 1<<20)))
	if w.hasRow(string(policy.Slowed)) {
		t.Fatalf("the log has %+v", w.gateway.Log())
	}
	// The kernel's own buffers would make the test take gigabytes.
	for _, h := range []*lab.Host{w.Guest, w.Computer, w.Internet.Host} {
		h.Sysctl("net/ipv4/tcp_rmem", "4096 16384 16384")
		h.Sysctl("net/ipv4/tcp_wmem", "4096 16384 65536")
	}
	w.Internet.TCP(at(allowedAddr, 9), func(net.Conn) { <-t.Context().Done() })
	data := randomBytes(1 << 20)
	for range 350 {
		conn := w.open("tcp", at(allowedAddr, 9))
		go conn.Write(data) //nolint:errcheck // It stalls until the test ends.
	}
	lab.Eventually(t, "the slow upload in the log", func() bool {
		conn := w.open("tcp", at(allowedAddr, 80))
		defer conn.Close()
		must(t, post(conn, data))
		return w.hasRow(string(policy.Slowed))
	})
}
