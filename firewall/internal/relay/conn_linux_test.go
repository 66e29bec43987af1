package relay

import (
	"net"
	"testing"
)

func TestSpliceMovesNoMoreThanItsLimit(t *testing.T) {
	r := newRig(t)
	pair := func() (end, end) {
		return r.own(net.Dial("tcp", r.server.Addr().String())), r.own(r.server.Accept())
	}
	sender, src := pair()
	dst, receiver := pair()
	sender.say("cleared, and not")
	from := TCP(src.TCPConn)
	must(t, from.WaitRead())
	if n, err := splice(TCP(dst.TCPConn), from, 7); n != 7 || err != nil {
		t.Fatalf("spliced %d bytes, %v", n, err)
	}
	receiver.hear("cleared")
	src.hear(", and not")
}
