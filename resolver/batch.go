//go:build linux

package resolver

import (
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const batchSize = 32

// mmsghdr is the kernel's struct of that name.
type mmsghdr struct {
	hdr unix.Msghdr
	len uint32
}

// A batch reads many datagrams in one system call, and sends the replies to
// them in another. Each reply takes the place of its query, so nothing is
// copied or allocated; x/net's ReadBatch allocates for every sender.
type batch struct {
	conn syscall.RawConn

	in, out [batchSize]mmsghdr
	vectors [batchSize]unix.Iovec
	peers   [batchSize]unix.RawSockaddrInet6 // large enough for either family
	buffers *[batchSize][maxUDPSize]byte

	received, replies int
	errno             syscall.Errno

	// Method values, made once.
	receiveFunc func(fd uintptr) bool
	sendFunc    func(fd uintptr)
}

func newBatch(conn syscall.RawConn) *batch {
	b := &batch{conn: conn, buffers: new([batchSize][maxUDPSize]byte), received: batchSize}
	b.receiveFunc, b.sendFunc = b.receive, b.send
	for i := range b.in {
		b.in[i].hdr = unix.Msghdr{Name: (*byte)(unsafe.Pointer(&b.peers[i])), Iov: &b.vectors[i], Iovlen: 1}
	}
	return b
}

// read waits for at least one datagram.
func (b *batch) read() error {
	for i := range b.received {
		b.in[i].hdr.Namelen = unix.SizeofSockaddrInet6
		b.vectors[i].Base = &b.buffers[i][0]
		b.vectors[i].SetLen(maxUDPSize)
	}
	b.received = 0
	if err := b.conn.Read(b.receiveFunc); err != nil {
		return err
	}
	if b.errno != 0 {
		return os.NewSyscallError("recvmmsg", b.errno)
	}
	return nil
}

func (b *batch) receive(fd uintptr) (done bool) {
	b.received, b.errno = mmsg(unix.SYS_RECVMMSG, fd, b.in[:])
	return b.errno != unix.EAGAIN
}

func (b *batch) len() int { return b.received }

// datagram returns the i'th datagram, with room for any reply, and its sender.
func (b *batch) datagram(i int) ([]byte, netip.AddrPort) {
	peer := &b.peers[i]
	var addr netip.Addr
	if peer.Family == unix.AF_INET {
		addr = netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(peer)).Addr)
	} else if addr = netip.AddrFrom16(peer.Addr); peer.Scope_id != 0 {
		addr = addr.WithZone(strconv.Itoa(int(peer.Scope_id)))
	}
	port := be.Uint16((*[2]byte)(unsafe.Pointer(&peer.Port))[:])
	return b.buffers[i][:b.in[i].len], netip.AddrPortFrom(addr, port)
}

// reply queues packet for the sender of the i'th datagram.
func (b *batch) reply(i int, packet []byte) {
	b.vectors[i].Base = &packet[0]
	b.vectors[i].SetLen(len(packet))
	b.out[b.replies] = b.in[i]
	b.replies++
}

// flush sends the queued replies. One that can't be sent at once is dropped,
// so that no client holds up another.
func (b *batch) flush() {
	if b.replies > 0 {
		_ = b.conn.Control(b.sendFunc) // a closed socket shows at the next read
		b.replies = 0
	}
}

func (b *batch) send(fd uintptr) {
	for rest := b.out[:b.replies]; len(rest) > 0; {
		sent, _ := mmsg(unix.SYS_SENDMMSG, fd, rest)
		rest = rest[max(sent, 1):]
	}
}

// mmsg calls recvmmsg or sendmmsg. They don't block here, so the scheduler
// isn't told: it would hand the processor to another thread in mid-batch.
func mmsg(trap, fd uintptr, msgs []mmsghdr) (int, syscall.Errno) {
	n, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&msgs[0])), uintptr(len(msgs)), unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
