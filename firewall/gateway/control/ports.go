package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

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

// ErrPortTaken means that a program already listens on a port of the computer.
var ErrPortTaken = errors.New("another program listens on it")

// Listen takes the computer's port. Its error names the port and the cause.
func (f Forward) Listen() (*net.TCPListener, error) {
	addr := netip.AddrPortFrom(ForwardAddr, f.Host)
	// macOS would let us bind in front of a program that listens on every address, and take its callers.
	if conn, err := net.DialTimeout("tcp4", addr.String(), time.Second); err == nil {
		conn.Close()
		return nil, f.explain(syscall.EADDRINUSE)
	}
	l, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(addr))
	if err != nil {
		return nil, f.explain(err)
	}
	return l, nil
}

func (f Forward) explain(err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		err = ErrPortTaken
	case errors.Is(err, syscall.EACCES) && f.Host < 1024:
		err = errors.New("only root may listen on a port of localhost below 1024")
	}
	return fmt.Errorf("can't forward port %d of this computer: %w", f.Host, err)
}

// PortsCall is the path of the gateway's call that [SetPorts] makes.
const PortsCall = "/limabean/ports"

// ErrOlderGateway means that the running gateway is of a release without a call.
var ErrOlderGateway = errors.New("the gateway is of an older release")

// NetworkSocket returns the path of one of the sockets of the Lima network whose
// folder is dir. The kinds are "qemu", "fd" and "ep".
func NetworkSocket(dir, kind string) string {
	return filepath.Join(dir, filepath.Base(dir)+"_"+kind+".sock")
}

// SetPorts replaces the ports that a running gateway forwards, and cuts the
// connections of those that go.
func SetPorts(ctx context.Context, networkDir string, ports []Forward) error {
	body, err := json.Marshal(ports)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://gateway"+PortsCall, bytes.NewReader(body))
	if err != nil {
		return err
	}
	transport := http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", NetworkSocket(networkDir, "ep"))
	}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusNotFound:
		return ErrOlderGateway
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxText)) // What has come is the best there is.
	return errors.New(strings.TrimSpace(string(text)))
}
