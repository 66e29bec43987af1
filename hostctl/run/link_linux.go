package run

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/policy/setup"
)

const (
	tunDevice = "/dev/net/tun"
	linkName  = "eth0"
	// sendLimit is how long init waits for what the command wrote just before it ended.
	sendLimit = 2 * time.Second
)

// connect gives the network namespace its one way out, a tap device, and
// returns the device's far end.
func connect() (*os.File, error) {
	fd, err := unix.Open(tunDevice, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, explainTun(fmt.Errorf("opening %s: %w", tunDevice, err))
	}
	if err := makeTap(fd); err != nil {
		return nil, explainRefusal(fmt.Errorf("making a tap device: %w", err))
	}
	if err := configureLinks(); err != nil {
		return nil, fmt.Errorf("setting up the network: %w", err)
	}
	return os.NewFile(uintptr(fd), tunDevice), nil
}

func makeTap(fd int) error {
	request, err := unix.NewIfreq(linkName)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return err
	}
	// The service trusts checksums, so the kernel need not compute them.
	if err := unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM); err != nil {
		return err
	}
	// It then goes with the namespace, and the service's exit doesn't wait for its removal.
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
		netlink.LinkSetMTU(tap, control.TapMTU),
		netlink.AddrAdd(tap, &netlink.Addr{IPNet: &net.IPNet{IP: setup.GuestAddr.AsSlice(), Mask: net.CIDRMask(32, 32)}}),
		netlink.LinkSetUp(tap),
		netlink.RouteAdd(&netlink.Route{LinkIndex: tap.Attrs().Index, Gw: setup.HostAddr.AsSlice(), Flags: int(netlink.FLAG_ONLINK)}),
	)
}

// awaitSent waits until the service has all that the ended command wrote to its
// connections. Outside a namespace, the kernel would go on sending it.
func awaitSent() {
	for deadline := time.Now().Add(sendLimit); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		// Without the table there is nothing to wait on.
		if table, _ := os.ReadFile("/proc/self/net/tcp"); !sending(string(table)) {
			return
		}
	}
}

// sending reports whether a closed socket has yet to have its data and its FIN
// acknowledged. The fourth column of /proc/net/tcp is a socket's state.
func sending(table string) bool {
	for line := range strings.Lines(table) {
		var skip string
		var state int
		if _, err := fmt.Sscanf(line, "%s %s %s %x", &skip, &skip, &skip, &state); err != nil {
			continue
		}
		switch state {
		case unix.BPF_TCP_FIN_WAIT1, unix.BPF_TCP_CLOSING, unix.BPF_TCP_LAST_ACK:
			return true
		}
	}
	return false
}
