//go:build linux

package gateway

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/policy/setup"
	"github.com/limabean/limabean/test/internal/lab"
)

// The floods of names are in test/e2e. These don't run beside other tests, and
// use the plain build, whose memory is what users get.

const (
	memoryLimit = 128 << 20
	maxStreams  = 1024
)

// underFlood checks that a connection lasts through the flood, that new ones work
// after it, and that the first worker does all this within the memory limit.
func underFlood(t *testing.T, link lab.Link, flood func(*world)) {
	w := newWorld(t, link, allowOne+"allow allowed.test:9\n")
	w.gateway.Program = lab.PlainNetwork
	w.gateway.Start()
	w.Guest.Resolve("allowed.test")
	working, done, failed := w.open("tcp", at(allowedAddr, echoPort)), make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			select {
			case <-done:
				failed <- echo(working)
				return
			case <-time.After(50 * time.Millisecond):
				if err := echo(working); err != nil {
					failed <- err
					return
				}
			}
		}
	}()
	flood(w)
	close(done)
	must(t, <-failed)
	lab.Eventually(t, "new connections to work", func() bool { return probe(w.Guest, "tcp", at(allowedAddr, echoPort)) == nil })
	w.wantWorking()
	_, peak := w.gateway.Memory()
	t.Logf("at most %d MiB resident", peak>>20)
	if restarts := w.gateway.Keeper().Restarts; peak >= memoryLimit || restarts > 0 {
		t.Errorf("the limit is %d MiB, and the worker was restarted %d times", memoryLimit>>20, restarts)
	}
}

// sendMany sends count frames, or ten times as many in a soak.
func (w *world) sendMany(count int, frame func(n int) []byte) {
	if *soak {
		count *= 10
	}
	var batch [][]byte
	for n := range count {
		if batch = append(batch, frame(n)); len(batch) == 64 || n == count-1 {
			w.Card.Send(batch...)
			batch = batch[:0]
		}
	}
}

func TestUnderFloodOfMangledFrames(t *testing.T) {
	for _, link := range lab.Links {
		t.Run(string(link), func(t *testing.T) {
			underFlood(t, link, func(w *world) {
				query, err := lab.Question("blocked.test", 1).Pack()
				must(t, err)
				discover := slices.Concat([]byte{1, 1, 6}, make([]byte, 233), []byte{99, 130, 83, 99, 53, 1, 1, 255})
				models := [][]byte{
					w.synFrame(1000, at(blockedAddr, 443)), w.udpFrame(1000, at(lab.Gateway, 53), query),
					w.udpFrame(68, at(lab.Gateway, 67), discover), w.ipFrame(unix.IPPROTO_ICMP, setup.GuestAddr, blockedAddr, []byte{8, 0, 0, 0, 0, 1, 0, 1}),
					slices.Concat(make([]byte, 6), w.Card.MAC, []byte{8, 6, 0, 1, 8, 0, 6, 4, 0, 1}, w.Card.MAC, setup.GuestAddr.AsSlice(), make([]byte, 10)),
				}
				random := rand.New(rand.NewPCG(1, 0))
				w.sendMany(100_000, func(n int) []byte {
					frame := slices.Clone(models[n%len(models)])
					// Its Ethernet addresses stay, or the guest's replies would go astray.
					for range 1 + random.IntN(4) {
						frame[12+random.IntN(len(frame)-12)] = byte(random.Uint32())
					}
					if n%7 == 0 {
						frame = frame[:random.IntN(len(frame))]
					}
					return frame
				})
				w.Card.Send(make([]byte, 100_000))
			})
		})
	}
}

func TestUnderFloodOfSYNs(t *testing.T) {
	t.Run("blocked", func(t *testing.T) {
		underFlood(t, lab.Stream, func(w *world) {
			wire := w.Watch()
			w.sendMany(100_000, func(n int) []byte { return w.synFrame(uint16(1+n%9999), at(lab.Nth(n), 443)) })
			w.wantWorking()
			if seen := wire.Seen(); len(seen) > 2 {
				t.Errorf("packets reached %d places, not just the upstream and allowed.test", len(seen))
			}
		})
	})
	// Neither the server nor the guest ever answers, so the dials stay pending.
	t.Run("silent server", func(t *testing.T) {
		underFlood(t, lab.Stream, func(w *world) {
			w.Internet.Nft(`table ip silent { chain in { type filter hook input priority 0; tcp dport 443 drop; }; }`)
			w.sendMany(50_000, func(n int) []byte { return w.synFrame(uint16(1+n%9999), at(allowedAddr, 443)) })
			w.wantWorking()
		})
	})
}

func TestUnderFloodOfFragments(t *testing.T) {
	underFlood(t, lab.Stream, func(w *world) {
		data := make([]byte, 32<<10)
		w.sendMany(100_000, func(n int) []byte {
			size := 8
			if n%16 == 0 {
				size = len(data)
			}
			return fragment(w.ipFrame(unix.IPPROTO_UDP, setup.GuestAddr, lab.Nth(n%3), data[:size]), uint16(n/7), moreFragments|uint16(2+n%2000*2))
		})
	})
}

func TestUnderFloodOfDatagramFlows(t *testing.T) {
	underFlood(t, lab.Stream, func(w *world) {
		w.Internet.UDP(at(allowedAddr, 9))
		earlier := w.open("udp", at(allowedAddr, 9))
		must(t, echo(earlier))
		w.sendMany(20_000, func(n int) []byte { return w.udpFrame(uint16(1+n%9999), at(allowedAddr, 9), make([]byte, 1000)) })
		lab.Eventually(t, "a refusal", func() bool { return w.hasRow("too many connections") })
		time.Sleep(200 * time.Millisecond) // The echo server drops datagrams while it catches up.
		must(t, echo(earlier))
	})
}

// Every connection has full buffers in both directions, and nobody reads.
func TestUnderFloodOfStalledConnections(t *testing.T) {
	underFlood(t, lab.Stream, func(w *world) {
		// The kernel's own buffers would make the test take gigabytes.
		for _, h := range []*lab.Host{w.Guest, w.Computer, w.Internet.Host} {
			h.Sysctl("net/ipv4/tcp_rmem", "4096 16384 16384")
			h.Sysctl("net/ipv4/tcp_wmem", "4096 16384 65536")
		}
		data := randomBytes(64 << 10)
		fill := func(conn net.Conn) {
			for err := error(nil); err == nil; {
				_, err = conn.Write(data)
			}
		}
		defer w.Internet.TCP(at(allowedAddr, 9), fill).Close()
		var conns []net.Conn
		for {
			conn, err := w.Guest.Dial("tcp", at(allowedAddr, 9))
			if lab.Refused(err) {
				break
			}
			must(t, err)
			defer conn.Close()
			if conns = append(conns, conn); len(conns) > maxStreams {
				t.Fatal("there is no limit on connections")
			}
		}
		for _, conn := range conns {
			go fill(conn)
		}
		time.Sleep(3 * time.Second)
		if len(conns) != maxStreams-1 || !w.hasRow("too many connections") {
			t.Errorf("%d connections were made; the log has %+v", len(conns), w.gateway.Log())
		}
	})
}

// A segment with no payload takes no room in a window, so only speed limits how many wait.
func TestUnderFloodOfEmptySegments(t *testing.T) {
	underFlood(t, lab.Stream, func(w *world) {
		port := w.open("tcp", at(allowedAddr, echoPort)).LocalAddr().(*net.TCPAddr).AddrPort().Port()
		w.sendMany(500_000, func(n int) []byte {
			return w.ipFrame(unix.IPPROTO_TCP, setup.GuestAddr, allowedAddr, tcpSegment(port, echoPort, uint32(n)*7919, 0, flagACK, nil))
		})
	})
}

func TestUnderFloodWithAGuestThatDoesNotRead(t *testing.T) {
	w := newWorld(t, lab.Stream, "allow "+allowedAddr.String()+"\n")
	w.gateway.Program = lab.PlainNetwork
	w.gateway.Launch()
	var link *net.UnixConn
	lab.Eventually(t, "the gateway's socket", func() bool {
		link, _ = lab.DialNetwork(w.gateway.NetworkDir, lab.Stream)
		return link != nil
	})
	defer link.Close()
	server := w.Internet.TCP(at(allowedAddr, 9), lab.Discard)
	ping := w.ipFrame(unix.IPPROTO_ICMP, setup.GuestAddr, lab.Gateway, append([]byte{8, 0}, make([]byte, 60_000)...))
	for _, frame := range append(slices.Repeat([][]byte{ping}, 3000), w.synFrame(1000, netip.AddrPortFrom(allowedAddr, 9))) {
		_, err := link.Write(append(be.AppendUint32(nil, uint32(len(frame))), frame...))
		must(t, err)
	}
	lab.Eventually(t, "the last frame to be served", func() bool { return server.Connections() == 1 })
	w.gateway.SetPolicy("offline\n")
	if _, peak := w.gateway.Memory(); peak >= memoryLimit {
		t.Errorf("the gateway grew to %d MiB", peak>>20)
	}
}
