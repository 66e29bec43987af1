package resolver

import (
	"net"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

// indifferent admits everything and records nothing, without allocating.
type indifferent struct{ policy *policy.Policy }

func (i indifferent) Policy() *policy.Policy { return i.policy }

func (indifferent) Renew(policy.Name, []netip.Addr) bool          { return true }
func (indifferent) Admit(policy.Name, []netip.Addr) (bool, error) { return true, nil }
func (indifferent) Record(Lookup)                                 {}

// TestAllocationBudgets counts the whole process's allocations for a lookup
// over real sockets. The client and the upstream server here make none.
func TestAllocationBudgets(t *testing.T) {
	for _, tc := range []struct {
		name, host string
		ttl        uint32
		rcode      uint16
		budget     float64
	}{
		{"cached", "a.test", 60, dns.RcodeSuccess, 3}, // the name, and two for the sender's address
		{"blocked", "b.test", 60, dns.RcodeNameError, 3},
		{"from upstream", "a.test", 0, dns.RcodeSuccess, 30},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
				tc.budget += 12 // The race detector empties x/net's pools at random.
			}
			r := &rig{Resolver: New(Config{Admitter: indifferent{compile(allowA)}, Recorder: indifferent{}}), t: t}
			r.SetUpstreams([]netip.AddrPort{leanServer(t, tc.ttl)})
			r.addr, _ = r.listen("127.0.0.1")
			conn, packet, reply := r.dial("udp").Conn, must(query(tc.host, dns.TypeA).SetEdns0(1200, false).Pack()), make([]byte, 512)
			got := testing.AllocsPerRun(200, func() {
				must(conn.Write(packet))
				must(conn.Read(reply))
			})
			if rcode := readHeader(reply).flags & maskRcode; rcode != tc.rcode || got > tc.budget {
				t.Errorf("rcode %d with %v allocations, want %d with at most %v", rcode, got, tc.rcode, tc.budget)
			}
		})
	}
}

func leanServer(t *testing.T, ttl uint32) netip.AddrPort {
	conn := must(net.ListenPacket("udp", "127.0.0.1:0")).(*net.UDPConn)
	var serving sync.WaitGroup
	t.Cleanup(func() {
		conn.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for buf := make([]byte, 512); ; {
			n, from, err := conn.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			be.PutUint16(buf[2:], flagResponse)
			copy(buf[6:], []byte{0, 1, 0, 0, 0, 0}) // one answer, and no other record
			reply := appendRecord(be.AppendUint16(buf[:n-optSize], questionName), dns.TypeA, dns.ClassINET, ttl, []byte{198, 51, 100, 1})
			_, _ = conn.WriteToUDPAddrPort(reply, from)
		}
	})
	return conn.LocalAddr().(*net.UDPAddr).AddrPort()
}
