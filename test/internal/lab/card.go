//go:build linux

package lab

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A Link is one of the two ways in which Lima joins a VM to a network.
type Link string

const (
	// Stream is QEMU's: frames, each after its length, on the network's qemu socket.
	Stream Link = "stream"
	// Datagram is vz's: a datagram socket, whose descriptor is sent to the network's fd socket.
	Datagram Link = "datagram"
)

// Links lists both links.
var Links = []Link{Stream, Datagram}

const (
	maxFrame  = 4096 + 65536
	cardBatch = 256 << 10
)

// A Card stands in for a hypervisor: it carries frames between the guest's tap
// device and a network's sockets, with no offloads.
type Card struct {
	Link Link
	MAC  net.HardwareAddr

	guest   *Host
	tap     *os.File
	network atomic.Pointer[net.UnixConn]
	pumps   sync.WaitGroup
}

func newCard(guest *Host, link Link) *Card {
	guest.t.Helper()
	c := &Card{Link: link, guest: guest}
	check(guest.t, guest.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err != nil {
			return os.NewSyscallError("opening /dev/net/tun", err)
		}
		request, _ := unix.NewIfreq("eth0") // The name is short enough.
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		c.tap = os.NewFile(uintptr(fd), "tap")
		return err
	}))
	c.MAC = guest.link("eth0").Attrs().HardwareAddr
	// A virtio card makes the guest wait when it is full, where a tap device drops frames.
	check(guest.t, guest.Netlink.LinkSetTxQLen(guest.link("eth0"), 16384))
	if link == Stream {
		c.SetMTU(65000)
	}
	c.pumps.Go(c.fromGuest)
	guest.t.Cleanup(func() {
		c.Unplug()
		c.tap.Close()
		c.pumps.Wait()
	})
	return c
}

// SetMTU sets the guest's MTU.
func (c *Card) SetMTU(mtu int) {
	c.guest.t.Helper()
	check(c.guest.t, c.guest.Netlink.LinkSetMTU(c.guest.link("eth0"), mtu))
}

// NetworkSocket returns the path of one of a Lima network's sockets: "qemu", "fd" or "ep".
func NetworkSocket(dir, kind string) string {
	return filepath.Join(dir, filepath.Base(dir)+"_"+kind+".sock")
}

// Plug joins the card to the Lima network whose folder is dir, as a starting VM does.
func (c *Card) Plug(dir string) {
	c.guest.t.Helper()
	c.Unplug()
	conn, err := DialNetwork(dir, c.Link)
	check(c.guest.t, err)
	c.network.Store(conn)
	c.pumps.Go(func() { c.toGuest(conn) })
}

// Unplug closes the link, as a stopping VM does.
func (c *Card) Unplug() {
	if conn := c.network.Swap(nil); conn != nil {
		conn.Close()
	}
}

// DialNetwork returns a VM's end of a link to the Lima network whose folder is dir.
func DialNetwork(dir string, link Link) (*net.UnixConn, error) {
	if link == Stream {
		return net.DialUnix("unix", nil, &net.UnixAddr{Name: NetworkSocket(dir, "qemu")})
	}
	stream, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: NetworkSocket(dir, "fd")})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours := os.NewFile(uintptr(fds[0]), "link")
	defer ours.Close()
	defer unix.Close(fds[1])
	for _, fd := range fds { // Lima gives vz's sockets this much.
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20)
	}
	if _, _, err := stream.WriteMsgUnix([]byte{0}, unix.UnixRights(fds[1]), nil); err != nil {
		return nil, err
	}
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// Send sends frames to the network as they are, as root in a guest can. Like
// any link, it loses them if nothing is plugged in.
func (c *Card) Send(frames ...[]byte) {
	conn := c.network.Load()
	if conn == nil {
		return
	}
	var batch []byte
	for _, frame := range frames {
		if c.Link == Datagram {
			_, _ = conn.Write(frame)
		} else {
			batch = append(binary.BigEndian.AppendUint32(batch, uint32(len(frame))), frame...)
		}
	}
	if len(batch) > 0 {
		_, _ = conn.Write(batch)
	}
}

// fromGuest sends a stream all the frames that are waiting in one write.
func (c *Card) fromGuest() {
	raw, _ := c.tap.SyscallConn() // This fails only for a nil file.
	buf := make([]byte, cardBatch+4+maxFrame)
	for {
		var end int
		err := raw.Read(func(fd uintptr) bool {
			for end == 0 || c.Link == Stream && end < cardBatch {
				n, err := unix.Read(int(fd), buf[end+4:])
				if err != nil {
					return end > 0 || !errors.Is(err, unix.EAGAIN)
				}
				binary.BigEndian.PutUint32(buf[end:], uint32(n))
				end += 4 + n
			}
			return true
		})
		if err != nil || end == 0 {
			return
		}
		if conn := c.network.Load(); conn != nil && c.Link == Stream {
			_, _ = conn.Write(buf[:end])
		} else if conn != nil {
			_, _ = conn.Write(buf[4:end])
		}
	}
}

func (c *Card) toGuest(conn *net.UnixConn) {
	frame, stream := make([]byte, maxFrame), bufio.NewReaderSize(conn, cardBatch)
	for {
		var n int
		var err error
		if c.Link == Datagram {
			n, err = conn.Read(frame)
		} else if _, err = io.ReadFull(stream, frame[:4]); err == nil {
			if n = int(binary.BigEndian.Uint32(frame)); n > maxFrame {
				c.guest.t.Errorf("the network's stream is out of step: a frame of %d bytes", n)
				return
			}
			_, err = io.ReadFull(stream, frame[:n])
		}
		if err != nil {
			return
		}
		_, _ = c.tap.Write(frame[:n])
	}
}
