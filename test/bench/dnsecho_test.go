//go:build linux && bench

package bench

import (
	"os"
	"testing"

	"golang.org/x/net/ipv4"

	"github.com/limabean/limabean/test/internal/lab"
)

// echoServer is the upper bound for any DNS server under dnsperf on the same
// cores. It only marks each query as a response and sends it back, in batches.
func echoServer(t *testing.T, upstream lab.Kind) *dnsServer {
	const batchSize, responseBit = 64, 0x80
	s := newDNSLab(t, upstream)
	s.pid = os.Getpid()
	conn := ipv4.NewPacketConn(s.Guest.ListenUDP(lab.Resolver))
	batch := make([]ipv4.Message, batchSize)
	for i := range batch {
		batch[i].Buffers = [][]byte{make([]byte, 512)}
	}
	go func() {
		for {
			n, err := conn.ReadBatch(batch, 0)
			if err != nil {
				return // The lab has closed the socket.
			}
			for _, m := range batch[:n] {
				m.Buffers[0] = m.Buffers[0][:m.N]
				m.Buffers[0][2] |= responseBit
			}
			_, _ = conn.WriteBatch(batch[:n], 0) // dnsperf counts what is lost.
			for _, m := range batch[:n] {
				m.Buffers[0] = m.Buffers[0][:cap(m.Buffers[0])]
			}
		}
	}()
	return s
}

// reportBesideEcho is reportRates for work on names that need no upstream, with
// the echo server as one more baseline.
func (w work) reportBesideEcho(t *testing.T, name string, names []string) {
	m := compare(t,
		w.on("limabean", limabean(domains), lab.Recursive),
		w.on("dnsmasq", dnsmasq(true), lab.Recursive),
		w.on("dnsmasq, log off", dnsmasq(false), lab.Recursive),
		work(func(s *dnsServer) []float64 { return s.repeat(names, "NOERROR") }).on("echo", echoServer, lab.Recursive))
	ours, logging, quiet, echo := m[0], m[1], m[2], m[3]
	report(
		row{name, ours[0], "dnsmasq", logging[0], "/s", atLeast(2)},
		row{name, ours[0], "dnsmasq, log off", quiet[0], "/s", atLeast(1)},
		row{name, ours[0], "echo server", echo[0], "/s", atLeast(0.85)},
		row{name + ", CPU time for each", ours[1], "dnsmasq", logging[1], " µs", target{}},
		row{name + ", CPU time for each", ours[1], "echo server", echo[1], " µs", target{}})
}
