//go:build linux

package resolver

import (
	"cmp"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// batchSize is at most the 64 segments that older kernels take in one send.
	batchSize = 64
	// maxSegment keeps a send within any link's MTU and a datagram's 64 KiB.
	maxSegment = 512
)

// mmsghdr is the kernel's struct of that name.
type mmsghdr struct {
	hdr unix.Msghdr
	len uint32
}

// segmentSize is a UDP_SEGMENT control message.
type segmentSize struct {
	hdr  unix.Cmsghdr
	size uint16
}

// A reply is queued in the buffer of the datagram that it answers.
type reply struct {
	index, size int
}

// A batch reads many datagrams in one system call, and sends the replies to
// them in another. Each reply takes the place of its query, so nothing is
// copied or allocated; x/net's ReadBatch allocates for every sender.
type batch struct {
	conn syscall.RawConn

	in        [batchSize]mmsghdr
	inVectors [batchSize]unix.Iovec
	peers     [batchSize]unix.RawSockaddrInet6 // large enough for either family
	buffers   *[batchSize][maxUDPSize]byte

	received int
	errno    syscall.Errno

	replies    []reply
	out        [batchSize]mmsghdr
	outVectors [batchSize]unix.Iovec
	segments   [batchSize]segmentSize
	// unsegmented is set if the kernel or the link has refused a joined send.
	unsegmented bool

	// Method values, made once.
	receiveFunc func(fd uintptr) bool
	sendFunc    func(fd uintptr)
}

func newBatch(conn syscall.RawConn) *batch {
	b := &batch{conn: conn, buffers: new([batchSize][maxUDPSize]byte), received: batchSize}
	b.receiveFunc, b.sendFunc = b.receive, b.send
	for i := range b.in {
		b.inVectors[i] = unix.Iovec{Base: &b.buffers[i][0], Len: maxUDPSize}
		b.in[i].hdr = unix.Msghdr{Name: (*byte)(unsafe.Pointer(&b.peers[i])), Iov: &b.inVectors[i], Iovlen: 1}
	}
	return b
}

// read waits for at least one datagram.
func (b *batch) read() error {
	for i := range b.received {
		b.in[i].hdr.Namelen = unix.SizeofSockaddrInet6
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

// reply queues packet for the sender of the i'th datagram, in whose place it is
// best built. Replies may be sent in any order.
func (b *batch) reply(i int, packet []byte) {
	b.replies = append(b.replies, reply{i, copy(b.buffers[i][:], packet)})
}

// flush sends the queued replies. One that can't be sent at once is dropped,
// so that no client holds up another.
func (b *batch) flush() {
	if len(b.replies) == 0 {
		return
	}
	slices.SortStableFunc(b.replies, func(x, y reply) int {
		return cmp.Or(cmp.Compare(b.peers[x.index].Port, b.peers[y.index].Port), cmp.Compare(x.size, y.size))
	})
	_ = b.conn.Control(b.sendFunc) // a closed socket shows at the next read
	b.replies = b.replies[:0]
}

func (b *batch) send(fd uintptr) {
	for rest := b.replies; len(rest) > 0; {
		msgs := b.messages(rest)
		sent, errno := mmsg(unix.SYS_SENDMMSG, fd, msgs)
		if msgs[0].hdr.Iovlen > 1 && (errno == unix.EIO || errno == unix.EINVAL) {
			b.unsegmented = true
			continue
		}
		for _, m := range msgs[:max(sent, 1)] {
			rest = rest[m.hdr.Iovlen:]
		}
	}
}

// messages lays out replies for sendmmsg. Those of one length for one client
// are joined: they cross routing and the firewall as one packet, which the
// kernel then cuts into the separate datagrams (UDP_SEGMENT in udp(7)).
func (b *batch) messages(replies []reply) []mmsghdr {
	msgs := b.out[:0]
	for i, r := range replies {
		b.outVectors[i].Base = &b.buffers[r.index][0]
		b.outVectors[i].SetLen(r.size)
		if i == 0 || !b.joins(replies[i-1], r) {
			msgs = append(msgs, b.in[r.index])
			msgs[len(msgs)-1].hdr.Iov = &b.outVectors[i]
			continue
		}
		hdr, segment := &msgs[len(msgs)-1].hdr, &b.segments[len(msgs)-1]
		*segment = segmentSize{unix.Cmsghdr{Level: unix.SOL_UDP, Type: unix.UDP_SEGMENT}, uint16(r.size)}
		segment.hdr.SetLen(unix.CmsgLen(2))
		hdr.Control = (*byte)(unsafe.Pointer(segment))
		hdr.SetControllen(unix.CmsgSpace(2))
		hdr.Iovlen++
	}
	return msgs
}

func (b *batch) joins(x, y reply) bool {
	return !b.unsegmented && x.size == y.size && x.size <= maxSegment && b.peers[x.index] == b.peers[y.index]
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
