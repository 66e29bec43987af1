package keeper

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/gateway/control"
)

const (
	// probeEvery is how often a datagram link is tried, since its end is silent.
	probeEvery = time.Second
	// vacancyWait is how long a second VM waits for the first one's end to be noticed.
	vacancyWait = probeEvery + 500*time.Millisecond
	// linger is how long the keeper outlasts its VM, in case the card comes back.
	linger = 2 * time.Second
)

// A vmLink is a VM's card.
type vmLink interface {
	// giveTo makes a worker the one that serves the link.
	giveTo(*control.Control) error
	// hold returns when the VM has stopped or ctx ends, and reports whether it was a VM at all.
	hold(context.Context) (used bool)
	close()
}

// attach serves a VM until it stops. There is one at a time: a second, such as a
// clone that names the same network, gets no network and doesn't disturb the first.
func (k *keeper) attach(ctx context.Context, link vmLink) {
	select {
	case <-k.vacant:
	case <-time.After(vacancyWait):
		k.cfg.Log.Warn("refused a second VM on this network")
		link.close()
		return
	}
	k.setLink(link)
	used := link.hold(ctx)
	k.setLink(nil)
	link.close()
	k.vacant <- struct{}{}
	if !used || !pause(ctx, linger) {
		return
	}
	select {
	case <-k.vacant:
		k.cfg.Log.Info("the VM has stopped")
		k.stop()
	default:
	}
}

func (k *keeper) setLink(link vmLink) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.link = link
	k.introduce()
}

// A datagramLink is vz's. Datagrams can't get out of step, so the worker uses
// the socket itself.
type datagramLink struct{ socket *os.File }

// receiveDatagramLink reads the descriptor that Lima sends. The end of conn means nothing.
func receiveDatagramLink(conn *net.UnixConn) (vmLink, error) {
	_, fd, err := control.ReceiveFD(conn)
	if fd < 0 {
		return nil, cmp.Or(err, errors.New("no descriptor was sent"))
	}
	// Go polls a file that is non-blocking when it is made, and every frame would wake the keeper.
	_ = unix.SetNonblock(fd, false) // This fails only for a bad descriptor.
	link := datagramLink{os.NewFile(uintptr(fd), "link")}
	_ = unix.SetNonblock(fd, true)
	return link, nil
}

func (l datagramLink) giveTo(c *control.Control) error {
	return c.Send(control.AttachDatagram, l.socket)
}
func (l datagramLink) close() { l.socket.Close() }

// hold sends a frame that the guest ignores, which fails once the VM has closed its end.
func (l datagramLink) hold(ctx context.Context) bool {
	probe := make([]byte, 60)
	// Its destination and source are local addresses that nobody has, and its
	// type is IEEE 802's for local experiments.
	copy(probe, "\x02LB\x00\x00\x00"+"\x02LB\x00\x00\x01"+"\x88\xb5")
	raw, err := l.socket.SyscallConn()
	for err == nil && pause(ctx, probeEvery) {
		controlErr := raw.Control(func(fd uintptr) { _, err = unix.Write(int(fd), probe) })
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOBUFS) {
			err = controlErr // The VM is there, and slow to read.
		}
	}
	return true
}
