//go:build linux

package e2e

import (
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/test/internal/lab"
)

// The limit falls after the start, so the resolver has not planned for it.
func TestSilentUpstreamAndTCPClientsUseEveryDescriptor(t *testing.T) {
	w := start(t, allowOne)
	must(t, unix.Prlimit(w.service.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 256, Max: 256}, nil))
	w.Upstream.SetFault(lab.Silent)
	var clients []*dns.Conn
	for i := range 250 {
		conn, err := w.Guest.Dial("tcp", lab.Resolver)
		must(t, err)
		defer conn.Close()
		clients = append(clients, &dns.Conn{Conn: conn})
		must(t, clients[i].WriteMsg(lab.Question(poolName(i), dns.TypeA)))
	}
	for i, c := range clients {
		must(t, c.SetDeadline(patiently()))
		if reply, err := c.ReadMsg(); err != nil || reply.Rcode != dns.RcodeServerFailure {
			t.Fatalf("client %d got %v, %v; want SERVFAIL", i, reply, err)
		}
		c.Close()
	}
	w.Upstream.SetFault(lab.Healthy)
	w.wantReachable(w.Guest.Resolve("allowed.test")...)
	w.wantEnforcing()
}
