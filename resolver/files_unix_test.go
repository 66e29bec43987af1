//go:build unix

package resolver

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func TestSilentUpstreamAndManyClientsLeaveFilesForOthers(t *testing.T) {
	const files, clients = 256, 250
	up := newServer(t, silent)
	// The limit holds only while the resolver reads it, since the clients
	// are in this process too.
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: files, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	r := newRig(t, "open\ndeny b.test\n", up, up)
	r.check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))

	open := func() int { return len(must(os.ReadDir("/dev/fd"))) }
	before, peak := open(), 0
	for i := range clients {
		conn := r.dial("tcp")
		for j := range 4 {
			_ = conn.WriteMsg(query(fmt.Sprintf("n%d.d%d.test", j, i), dns.TypeA)) // it may have been turned away
		}
	}
	r.want("b.test", dns.TypeA, "NXDOMAIN")
	r.exchange("tcp", query("b.test", dns.TypeA)) // so all before it have been accepted
	for end := time.Now().Add(lookupTimeout); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		peak = max(peak, open()-before-clients)
	}
	if peak > files/2 {
		t.Errorf("the resolver had %d of %d files open", peak, files)
	}
}
