//go:build linux

package resolver

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestBatchDeliversEachReplyAsItsOwnDatagram(t *testing.T) {
	for _, tc := range []struct {
		name, host string
		refuse     bool
	}{{"IPv4", "127.0.0.1", false}, {"IPv6", "::1", false}, {"joining refused", "127.0.0.1", true}} {
		t.Run(tc.name, func(t *testing.T) {
			conn := must(net.ListenPacket("udp", net.JoinHostPort(tc.host, "0"))).(*net.UDPConn)
			defer conn.Close()
			raw := must(conn.SyscallConn())
			if tc.refuse { // the kernel won't segment without checksums
				_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_NO_CHECK, 1) })
			}
			var clients [3]net.Conn
			var want [len(clients)][]string
			for c := range clients {
				clients[c] = must(net.Dial("udp", conn.LocalAddr().String()))
				defer clients[c].Close()
			}
			for i := range batchSize {
				c, text := i%len(clients), fmt.Sprintf("%02d%s", i, strings.Repeat("x", []int{0, 1, 100, maxSegment}[i%4]))
				must(clients[c].Write([]byte(text)))
				want[c] = append(want[c], text+"!")
			}

			b := newBatch(raw)
			for echoed := 0; echoed < batchSize; echoed += b.len() {
				if err := b.read(); err != nil {
					t.Fatal(err)
				}
				for i := range b.len() {
					packet, _ := b.datagram(i)
					b.reply(i, append(packet, '!'))
				}
				b.flush()
			}
			if b.unsegmented != tc.refuse {
				t.Errorf("unsegmented is %v", b.unsegmented)
			}

			for c, client := range clients {
				_ = client.SetDeadline(time.Now().Add(generous))
				var got []string
				for buf := make([]byte, 1<<16); len(got) < len(want[c]); {
					got = append(got, string(buf[:must(client.Read(buf))]))
				}
				if slices.Sort(got); !slices.Equal(got, want[c]) {
					t.Errorf("client %d got %q, want %q", c, got, want[c])
				}
			}
		})
	}
}
