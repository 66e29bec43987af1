//go:build linux && bench

package bench

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

// Clients and servers here replay the first flights of a real TLS handshake and
// then send zeros, so that no time goes on cryptography.

const (
	siteName = "site0.test"
	// dialers is the number of clients that make connections at once.
	dialers = 8
	// chunk is the size of each read and write in a bulk transfer.
	chunk = 256 << 10
)

var site = netip.MustParseAddrPort("198.51.100.10:443")

// haproxyConfig has HAProxy do the name check's job, with splicing on.
const haproxyConfig = `
global
	maxconn 1000
defaults
	mode tcp
	option splice-auto
	timeout connect 10s
	timeout client 1m
	timeout server 1m
listen check
	bind 127.0.0.2:54
	tcp-request inspect-delay 10s
	tcp-request content accept if { req.ssl_sni -i site0.test } || { req.ssl_sni -i -m end .site0.test }
	tcp-request content reject
	server original 0.0.0.0 source 192.168.5.16
`

// haproxyTuning gives HAProxy what the name check does for itself: large pipes,
// splicing in both directions, and a handshake that ends with the first data.
var haproxyTuning = strings.NewReplacer(
	"global\n", "global\n\ttune.pipesize 262144\n",
	"option splice-auto", "option splice-request\n\toption splice-response\n\toption tcp-smart-connect")

// haproxyFirewall sends the guest's connections to HAProxy, whose own have
// another source address.
const haproxyFirewall = `table inet filter {
	set allowed4 { type ipv4_addr; elements = { 198.51.100.10 }; }
	chain steer {
		type nat hook output priority -110;
		ip saddr != 192.168.5.16 ip daddr @allowed4 meta l4proto tcp dnat ip to 127.0.0.2:54
	}
	chain output {
		type filter hook output priority 0;
		ct state established,related accept
		ip daddr 127.0.0.0/8 accept
		ip daddr @allowed4 accept
		meta l4proto ipv6-icmp accept
		reject
	}
}`

func throughHAProxy(config string) func(*testing.T, *lab.Lab) {
	return func(t *testing.T, l *lab.Lab) {
		l.Guest.MustRun("ip", "address", "add", "192.168.5.16/24", "dev", "eth0")
		l.Guest.Nft(haproxyFirewall)
		startDaemon(t, l.Guest, "haproxy", "-db", "-q", "-f", writeFile(t, config))
		lab.Eventually(t, "HAProxy to listen", func() bool {
			conn, err := l.Guest.Dial("tcp", netip.MustParseAddrPort("127.0.0.2:54"))
			return err == nil && conn.Close() == nil
		})
	}
}

func throughLimabean(policy string) func(*testing.T, *lab.Lab) {
	return func(t *testing.T, l *lab.Lab) {
		l.Zone.Set(siteName, site.Addr())
		startLimabean(t, l, policy)
		l.Guest.Resolve(siteName)
	}
}

// flights are a ClientHello and the server's answer to it.
type flights struct{ hello, answer []byte }

// A halfConn gives a TLS endpoint fixed input, and keeps its output.
type halfConn struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (c *halfConn) Read(p []byte) (int, error)  { return c.in.Read(p) }
func (c *halfConn) Write(p []byte) (int, error) { return c.out.Write(p) }
func (c *halfConn) LocalAddr() net.Addr         { return net.TCPAddrFromAddrPort(site) }

func recordFlights(t *testing.T, name string) flights {
	// Each side stops with an error when its input ends.
	client := &halfConn{in: new(bytes.Buffer)}
	_ = tls.Client(client, lab.ClientTLS(t, name)).Handshake()
	server := &halfConn{in: bytes.NewReader(client.out.Bytes())}
	_ = tls.Server(server, lab.ServerTLS(t)).Handshake()
	return flights{client.out.Bytes(), server.out.Bytes()}
}

// serve answers each hello at the site, and goes on with then.
func (f flights) serve(l *lab.Lab, then func(io.ReadWriter)) {
	listener := l.Internet.Listen(site)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				if _, err := io.ReadFull(conn, make([]byte, len(f.hello))); err == nil {
					_, _ = conn.Write(f.answer)
					then(conn)
				}
			}()
		}
	}()
}

// dial connects to the site from the current thread's namespace, gets the
// answer, and goes on with then. Its socket blocks, which is cheapest on a
// locked thread.
func (f flights) dial(then func(io.ReadWriter) error) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	conn := os.NewFile(uintptr(fd), "client")
	defer conn.Close()
	if err := unix.Connect(fd, &unix.SockaddrInet4{Addr: site.Addr().As4(), Port: int(site.Port())}); err != nil {
		return fmt.Errorf("connect: %w", err)
	}
	if _, err := conn.Write(f.hello); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, make([]byte, len(f.answer))); err != nil {
		return err
	}
	return then(conn)
}

// A traffic is what a client does for one round. It returns a rate.
type traffic func(t *testing.T, l *lab.Lab, f flights) float64

// report adds the rows that compare the name check with HAProxy and with no check.
func (send traffic) report(t *testing.T, work, unit string, goal target) {
	through := func(name string, start func(*testing.T, *lab.Lab), checks bool) subject {
		return subject{name, func(t *testing.T) []float64 {
			l := lab.New(t, lab.Recursive)
			start(t, l)
			rate := send(t, l, recordFlights(t, siteName))
			// The site can't tell this from the allowed hello, which is as long.
			other := recordFlights(t, "other.test")
			other.answer = other.answer[:16]
			err := l.Guest.Do(func() error { return other.dial(func(io.ReadWriter) error { return nil }) })
			if refused := err != nil; refused != checks {
				t.Errorf("a hello for another name got %v", err)
			}
			return []float64{rate}
		}}
	}
	m := compare(t,
		through("limabean", throughLimabean("locked\n"+allowlist(1)), true),
		through("HAProxy", throughHAProxy(haproxyConfig), true),
		through("HAProxy, tuned", throughHAProxy(haproxyTuning.Replace(haproxyConfig)), true),
		through("no check", throughLimabean(allowlist(1)), false))
	report(
		row{work, m[0][0], "HAProxy", m[1][0], unit, goal},
		row{work, m[0][0], "HAProxy, tuned", m[2][0], unit, target{}},
		row{work, m[0][0], "no check", m[3][0], unit, target{}})
}

// gigabits calls move for one round, and returns the Gbit/s that it moved.
func gigabits(move func([]byte) (int, error)) (float64, error) {
	buf, total, start := make([]byte, chunk), 0, time.Now()
	for time.Since(start) < *roundTime {
		n, err := move(buf)
		if err != nil {
			return 0, err
		}
		total += n
	}
	return float64(total) * 8 / 1e9 / time.Since(start).Seconds(), nil
}

// bulk is one connection, on which the client and the server each repeat a call.
func bulk(client, server func(io.ReadWriter, []byte) (int, error)) traffic {
	return func(t *testing.T, l *lab.Lab, f flights) (rate float64) {
		f.serve(l, func(conn io.ReadWriter) {
			buf := make([]byte, chunk)
			for err := error(nil); err == nil; {
				_, err = server(conn, buf)
			}
		})
		check(t, l.Guest.Do(func() error {
			return f.dial(func(conn io.ReadWriter) (err error) {
				rate, err = gigabits(func(buf []byte) (int, error) { return client(conn, buf) })
				return err
			})
		}))
		return rate
	}
}

func TestDownload(t *testing.T) {
	bulk(io.ReadWriter.Read, io.ReadWriter.Write).report(t, "Download through the name check", " Gbit/s", atLeast(1))
}

func TestUpload(t *testing.T) {
	bulk(io.ReadWriter.Write, io.ReadWriter.Read).report(t, "Upload through the name check", " Gbit/s", atLeast(1))
}

// The target is three quarters of what a hand-written epoll loop reaches, which
// is 0.86 of HAProxy's rate. That is the price of a relay that any OS can run.
func TestConnections(t *testing.T) {
	traffic(newConnections).report(t, "New connections through the name check", "/s", atLeast(0.65))
}

// newConnections is the traffic of clients that connect, get the answer, and connect again.
func newConnections(t *testing.T, l *lab.Lab, f flights) float64 {
	awaitClose := func(conn io.ReadWriter) error {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			return fmt.Errorf("want the server to close, got %w", err)
		}
		return nil
	}
	f.serve(l, func(io.ReadWriter) {})
	var clients errgroup.Group
	var made atomic.Int64
	start := time.Now()
	for range dialers {
		clients.Go(func() error {
			return l.Guest.Do(func() (err error) {
				for ; err == nil && time.Since(start) < *roundTime; made.Add(1) {
					err = f.dial(awaitClose)
				}
				return err
			})
		})
	}
	check(t, clients.Wait())
	return float64(made.Load()) / time.Since(start).Seconds()
}
