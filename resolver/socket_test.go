package resolver

import (
	"net"
	"testing"
	"time"
)

func TestUsedSocketCarriesNothingOver(t *testing.T) {
	peer := must(net.ListenPacket("udp", "127.0.0.1:0")).(*net.UDPConn)
	defer peer.Close()
	d, server := newDialer(nil), peer.LocalAddr().(*net.UDPAddr).AddrPort()
	defer d.close()
	s := must(d.get(t.Context(), server))
	must(peer.WriteTo([]byte("late"), s.LocalAddr()))
	d.put(s)

	s = must(d.get(t.Context(), server))
	defer d.put(s)
	if err := s.SetDeadline(time.Now().Add(50 * time.Millisecond)); err != nil {
		t.Fatal(err)
	}
	if n, err := s.Read(s.buffer[:]); err == nil {
		t.Errorf("the next borrower received %q", s.buffer[:n])
	}
}
