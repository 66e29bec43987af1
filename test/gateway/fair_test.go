//go:build linux

package gateway

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

var otherAddr = ip("198.51.100.11")

const allowTwo = allowOne + "allow allowed.test:7\nallow other.test\nallow other.test:7\n"

// startCrowded allows two hosts, with TCP and UDP, and a limit on open files unless that is 0.
func startCrowded(t *testing.T, files uint64) *world {
	return start(t, lab.Stream, allowTwo).prepareCrowd(files)
}

func (w *world) prepareCrowd(files uint64) *world {
	w.Zone.Set("other.test", otherAddr)
	w.Guest.Resolve("allowed.test")
	w.Guest.Resolve("other.test")
	if files > 0 {
		must(w.t, unix.Prlimit(w.gateway.Keeper().Worker, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: files, Max: files}, nil))
	}
	return w
}

// wantRoom is wantServed at a bound, which must be in the log.
func (w *world) wantRoom() {
	w.t.Helper()
	w.wantServed()
	lab.Eventually(w.t, "the bound in the log", func() bool { return w.hasRow("too many connections") })
}

// wantServed checks that another host, DNS over both protocols and the guest's ask work.
func (w *world) wantServed() {
	w.t.Helper()
	must(w.t, probe(w.Guest, "tcp", at(otherAddr, echoPort)))
	for _, network := range []string{"udp", "tcp"} {
		name := network + ".other.test"
		w.Zone.Set(name, otherAddr)
		if reply, err := w.Guest.Exchange(network, w.Resolver, lab.Question(name, dns.TypeA)); err != nil || len(reply.Answer) != 1 {
			w.t.Errorf("a lookup over %s gave %v, %v", network, reply, err)
		}
	}
	if r := w.Guest.Run(lab.PlainNetwork.Path(w.t), "ask", "other.test"); !strings.Contains(r.Stdout, "allowed") {
		w.t.Errorf("ask ended with %v", r)
	}
}

// crowd makes many connections at once, and returns those that succeed within the time.
func (w *world) crowd(count int, to netip.AddrPort, within time.Duration) (conns []net.Conn) {
	ctx, cancel := context.WithTimeout(w.t.Context(), within)
	defer cancel()
	var mu sync.Mutex
	var dials sync.WaitGroup
	for range count {
		dials.Go(func() {
			if conn, err := w.Guest.DialContext(ctx, "tcp", to.String()); err == nil {
				w.t.Cleanup(func() { conn.Close() })
				mu.Lock()
				defer mu.Unlock()
				conns = append(conns, conn)
			}
		})
	}
	dials.Wait()
	return conns
}

func TestIdleConnectionsLeaveRoom(t *testing.T) {
	w := startPlain(t, allowTwo).prepareCrowd(0)
	stream := w.open("tcp", at(allowedAddr, echoPort))
	must(t, echo(stream))
	for range maxStreams - 1 {
		w.open("tcp", at(allowedAddr, echoPort))
	}
	w.wantRoom()
	must(t, echo(stream))
}

func TestSilentServersLeaveRoom(t *testing.T) {
	w := startCrowded(t, 0)
	w.Internet.Nft(`table ip silent { chain in { type filter hook input priority 0; tcp dport 1000-1003 drop; }; }`)
	for n := range uint16(1200) {
		w.Card.Send(w.synFrame(1+n, at(allowedAddr, 1000+n%4)))
	}
	lab.Eventually(t, "a full table", func() bool { return w.hasRow("too many connections") })
	w.wantRoom()
}

func TestNewConnectionWaitsForRoom(t *testing.T) {
	w := startCrowded(t, 96)
	var first net.Conn
	for range 96 / 3 {
		first = w.open("tcp", at(allowedAddr, echoPort))
	}
	result := make(chan error, 1)
	go func() { result <- probe(w.Guest, "tcp", at(allowedAddr, echoPort)) }()
	lab.Eventually(t, "the wait in the log", func() bool { return w.hasRow("too many connections") })
	first.Close()
	must(t, <-result)
}

func TestClosedUDPSocketsLeaveRoom(t *testing.T) {
	w := startPlain(t, allowTwo).prepareCrowd(1024)
	w.Internet.UDP(at(allowedAddr, echoPort))
	w.Internet.UDP(at(otherAddr, echoPort))
	for range 1500 {
		must(t, probe(w.Guest, "udp", at(allowedAddr, echoPort)))
	}
	must(t, probe(w.Guest, "udp", at(otherAddr, echoPort)))
	w.wantRoom()
}

func TestOnlyTheExcessFailsWithFewFiles(t *testing.T) {
	w := startCrowded(t, 256)
	stream := w.open("tcp", at(allowedAddr, echoPort))
	must(t, echo(stream))
	conns := w.crowd(400, at(allowedAddr, echoPort), 5*time.Second)
	if len(conns) == 0 || len(conns) > 256/3 {
		t.Errorf("%d connections were made", len(conns))
	}
	w.wantRoom()
	for _, conn := range conns {
		conn.Close()
	}
	w.gateway.SetPolicy(allowOne)
	must(t, echo(stream))
	w.wantWorking()
}

// With no descriptor free, the gateway can't tell whether an address is the computer's.
func TestNoDescriptorRefusesOnlyThatConnection(t *testing.T) {
	w := startCrowded(t, 0)
	stream, worker := w.open("tcp", at(allowedAddr, echoPort)), w.gateway.Keeper().Worker
	var usual unix.Rlimit
	must(t, unix.Prlimit(worker, unix.RLIMIT_NOFILE, nil, &usual))
	must(t, unix.Prlimit(worker, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 6, Max: usual.Max}, nil))
	err := probe(w.Guest, "tcp", at(allowedAddr, echoPort))
	must(t, unix.Prlimit(worker, unix.RLIMIT_NOFILE, &usual, nil))
	if !lab.Refused(err) || !w.hasRow("too many connections") || w.hasRow("host address") {
		t.Errorf("got %v, and the log has %+v", err, w.gateway.Log())
	}
	w.gateway.SetPolicy(allowOne)
	must(t, echo(stream))
	w.wantWorking()
}
