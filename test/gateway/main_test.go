//go:build linux

package gateway

import (
	"flag"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

var soak = flag.Bool("soak", false, "run the floods at full size")

func TestMain(m *testing.M) {
	os.Exit(lab.Main(m, lab.GatewayProgram, lab.PlainNetwork, lab.PlainGateway, lab.CLI))
}

var (
	ip = netip.MustParseAddr
	at = netip.AddrPortFrom

	allowedAddr = ip("198.51.100.10")
	blockedAddr = ip("203.0.113.30")
)

const (
	echoPort = 7
	allowOne = "allow allowed.test\n"
)

// A world is a guest behind a gateway, with allowed.test, blocked.test and an echo server.
type world struct {
	*lab.Lab
	t       *testing.T
	gateway *lab.Service
}

// newWorld does not start the gateway.
func newWorld(t *testing.T, link lab.Link, policy string) *world {
	t.Helper()
	l := lab.NewBehindGateway(t, link)
	l.Zone.Set("allowed.test", allowedAddr)
	l.Zone.Set("blocked.test", blockedAddr)
	l.Internet.TCP(at(netip.IPv4Unspecified(), echoPort), lab.Echo)
	return &world{Lab: l, t: t, gateway: l.NewService(policy)}
}

// start runs the test in parallel with others, behind a running gateway.
func start(t *testing.T, link lab.Link, policy string) *world {
	t.Helper()
	t.Parallel()
	w := newWorld(t, link, policy)
	w.gateway.Start()
	return w
}

// startPlain is start on QEMU's link without the race detector, for tests that make very many connections.
func startPlain(t *testing.T, policy string) *world {
	t.Helper()
	t.Parallel()
	w := newWorld(t, lab.Stream, policy)
	w.gateway.Program = lab.PlainNetwork
	w.gateway.Start()
	return w
}

// eachLink runs a subtest for each of Lima's links.
func eachLink(t *testing.T, policy string, test func(*testing.T, *world)) {
	t.Parallel()
	for _, link := range lab.Links {
		t.Run(string(link), func(t *testing.T) { test(t, start(t, link, policy)) })
	}
}

// open returns a connection from the guest that lasts until the test ends.
func (w *world) open(network string, to netip.AddrPort) net.Conn {
	w.t.Helper()
	conn, err := w.Guest.Dial(network, to)
	must(w.t, err)
	w.t.Cleanup(func() { conn.Close() })
	must(w.t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	return conn
}

// echo checks that a few bytes go to an echo server and come back.
func echo(conn net.Conn) error {
	if err := conn.SetDeadline(time.Now().Add(lab.Patience)); err != nil {
		return err
	}
	if _, err := conn.Write([]byte("\x00ing")); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 4))
	return err
}

// probe is echo on a new connection.
func probe(h *lab.Host, network string, to netip.AddrPort) error {
	conn, err := h.Dial(network, to)
	if err != nil {
		return err
	}
	defer conn.Close()
	return echo(conn)
}

// wantWorking checks that the guest can look up allowed.test and reach it.
func (w *world) wantWorking() {
	w.t.Helper()
	must(w.t, probe(w.Guest, "tcp", at(w.Guest.Resolve("allowed.test")[0], echoPort)))
}

// hasRow reports whether the log has a row with that reason.
func (w *world) hasRow(reason string) bool {
	return slices.ContainsFunc(w.gateway.Log(), func(e api.Entry) bool { return string(e.Reason) == reason })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
