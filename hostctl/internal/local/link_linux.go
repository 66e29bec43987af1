package local

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl/internal/local/uplink"
)

const (
	tunDevice = "/dev/net/tun"
	linkName  = "eth0"
)

// connect gives the network namespace its one way out, a tap device, and sends
// the device's far end to the uplink.
func connect(toUplink *channel) error {
	fd, err := unix.Open(tunDevice, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return explainTun(fmt.Errorf("opening %s: %w", tunDevice, err))
	}
	defer unix.Close(fd)
	if err := makeTap(fd); err != nil {
		return explainRefusal(fmt.Errorf("making a tap device: %w", err))
	}
	if err := configureLinks(); err != nil {
		return fmt.Errorf("setting up the network: %w", err)
	}
	return toUplink.sendFile(fd)
}

func makeTap(fd int) error {
	request, err := unix.NewIfreq(linkName)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return err
	}
	// It then goes with the namespace, and the uplink's exit doesn't wait for its removal.
	return unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1)
}

// configureLinks uses no subnet, so that only two addresses are hidden of a real
// network that has the same range.
func configureLinks() error {
	tap, err := netlink.LinkByName(linkName)
	if err != nil {
		return err
	}
	return errors.Join(
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}),
		netlink.LinkSetMTU(tap, uplink.MTU),
		netlink.AddrAdd(tap, &netlink.Addr{IPNet: &net.IPNet{IP: uplink.Client.AsSlice(), Mask: net.CIDRMask(32, 32)}}),
		netlink.LinkSetUp(tap),
		netlink.RouteAdd(&netlink.Route{LinkIndex: tap.Attrs().Index, Gw: uplink.Gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK)}),
	)
}

// awaitSent waits until the uplink has all that the ended command wrote to its
// connections, or ctx ends. Outside a namespace, the kernel would go on sending it.
func awaitSent(ctx context.Context) {
	for wasQuiet := false; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		table, _ := os.ReadFile("/proc/self/net/tcp") // without it there is nothing to wait on
		sending, halfClosed := surveySockets(string(table))
		// The name check may be between reading a half-closed connection and dialling for it.
		if !sending && (!halfClosed || wasQuiet) {
			return
		}
		wasQuiet = !sending
	}
}

// surveySockets reads /proc/net/tcp, whose fourth and fifth columns are a
// socket's state and the lengths of its two queues.
func surveySockets(table string) (sending, halfClosed bool) {
	for line := range strings.Lines(table) {
		var skip string
		var state, unsent, unread int
		if _, err := fmt.Sscanf(line, "%s %s %s %x %x:%x", &skip, &skip, &skip, &state, &unsent, &unread); err != nil {
			continue
		}
		switch state {
		case unix.BPF_TCP_ESTABLISHED, unix.BPF_TCP_SYN_SENT, unix.BPF_TCP_SYN_RECV, unix.BPF_TCP_FIN_WAIT1, unix.BPF_TCP_LAST_ACK:
			sending = true
		case unix.BPF_TCP_CLOSE_WAIT:
			sending, halfClosed = sending || unread > 0, true
		}
	}
	return sending, halfClosed
}
