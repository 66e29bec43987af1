package netstack

import (
	"context"
	"encoding/binary"
	"io"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/limabean/limabean/firewall/gateway/internal/link"
)

// ipFrame returns a frame from the guest to 198.51.100.10, after its length.
func ipFrame(protocol byte, fragment uint16, payload ...byte) []byte {
	be := binary.BigEndian
	ip := be.AppendUint16(append(be.AppendUint16([]byte{0x45, 0}, uint16(20+len(payload))), 0, 1), fragment)
	frame := slices.Concat(make([]byte, 12), []byte{8, 0}, ip, []byte{64, protocol, 0, 0, 192, 168, 5, 15, 198, 51, 100, 10}, payload)
	return append(be.AppendUint32(nil, uint32(len(frame))), frame...)
}

// FuzzStack sends any bytes through a link into the real stack, which accepts
// every connection. Nothing may panic or hang.
func FuzzStack(f *testing.F) {
	f.Add(ipFrame(6, 0, 0x9c, 0x40, 1, 0xbb, 0, 0, 0, 1, 0, 0, 0, 0, 0x70, 2, 0xff, 0xff, 0, 0, 0, 0, 2, 4, 5, 0xb4, 1, 3, 3, 7))
	f.Add(slices.Concat(ipFrame(17, 0x2000, 0, 1, 0, 53, 0, 12, 0, 0), ipFrame(17, 1, 1, 2, 3, 4)))
	f.Fuzz(func(t *testing.T, stream []byte) {
		ctx, cancel := context.WithCancel(t.Context())
		journal, err := os.CreateTemp(t.TempDir(), "")
		if err != nil {
			t.Fatal(err)
		}
		defer journal.Close()
		s, err := New(Config{
			Journal: journal, MaxPending: 512,
			Guest: netip.MustParsePrefix("192.168.5.15/24"), Router: netip.MustParseAddr("192.168.5.2"),
			Screen: func(netip.AddrPort) bool { return true },
			Connect: func(r *Request) {
				if conn, err := r.Accept(ctx); err == nil {
					conn.Release(ctx)
				}
			},
			Datagram: func(dest netip.AddrPort, _ uint16, payload []byte) {
				if dest.Addr().IsLoopback() || dest.Port() == 0 || len(payload) > link.MaxDatagram {
					t.Errorf("a datagram of %d bytes for %v", len(payload), dest)
				}
			},
			Ping: func(netip.Addr, uint16, []byte) bool { return false }, Unsupported: func(netip.Addr) {}, Slowed: func(netip.AddrPort) {},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		defer cancel()
		fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
		if err != nil || syscall.SetNonblock(fds[0], true) != nil {
			t.Fatal("no socket pair:", err)
		}
		vm := os.NewFile(uintptr(fds[1]), "vm")
		defer vm.Close()
		var guest sync.WaitGroup
		defer guest.Wait()
		guest.Go(func() {
			_, _ = vm.Write(stream) // The link may have refused it half way.
			_ = syscall.Shutdown(fds[1], syscall.SHUT_WR)
			_, _ = io.Copy(io.Discard, vm)
		})
		_ = s.Serve(ctx, link.NewStream(os.NewFile(uintptr(fds[0]), "link"), 1500)) // It ends with the stream.
	})
}
