// Package control is what the host's CLI and the gateway agree on: secrets,
// forwarded ports, and how to talk to the keeper and the worker.
package control

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
)

// KeeperSocket is the socket in a gateway's run folder that [AskKeeper] calls.
const KeeperSocket = "keeper.sock"

// Keeper is the state of a gateway's keeper, the process that holds the VM's link.
type Keeper struct {
	PID      int  `json:"pid"`
	Worker   int  `json:"worker"`   // the worker's process ID, or 0 while none is ready
	Attached bool `json:"attached"` // a VM's card is connected
	Restarts int  `json:"restarts"` // of the worker
}

// AskKeeper returns the state of the gateway that uses runDir. It fails if none is running.
func AskKeeper(ctx context.Context, runDir string) (Keeper, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", filepath.Join(runDir, KeeperSocket))
	if err != nil {
		return Keeper{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var k Keeper
	err = json.NewDecoder(io.LimitReader(conn, 4096)).Decode(&k)
	return k, err
}

// A Forward makes a TCP port of the guest appear on the computer's loopback.
type Forward struct{ Host, Guest uint16 }

// ParseForward reads [HOST:]GUEST.
func ParseForward(text string) (Forward, error) {
	hostText, guestText, both := strings.Cut(text, ":")
	if !both {
		guestText = hostText
	}
	host, hostErr := strconv.ParseUint(hostText, 10, 16)
	guest, guestErr := strconv.ParseUint(guestText, 10, 16)
	if hostErr != nil || guestErr != nil || host == 0 || guest == 0 {
		return Forward{}, fmt.Errorf("%q is not a port: write 3000, or 8080:3000 for the guest's 3000 on your 8080", text)
	}
	return Forward{uint16(host), uint16(guest)}, nil
}

// String returns what [ParseForward] reads.
func (f Forward) String() string {
	if f.Host == f.Guest {
		return strconv.Itoa(int(f.Guest))
	}
	return fmt.Sprintf("%d:%d", f.Host, f.Guest)
}

// MarshalText returns what String does.
func (f Forward) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText reads what [ParseForward] does.
func (f *Forward) UnmarshalText(text []byte) (err error) {
	*f, err = ParseForward(string(text))
	return err
}

// ForwardAddr is the computer's address on which forwarded ports appear.
var ForwardAddr = netip.MustParseAddr("127.0.0.1")

// Listen takes the computer's port.
func (f Forward) Listen() (*net.TCPListener, error) {
	return net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(ForwardAddr, f.Host)))
}
