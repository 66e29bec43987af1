//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Patience is how long the lab waits for something that should happen. It is
// generous so that a busy computer fails no test.
const Patience = 30 * time.Second

// A Host is a network namespace, and a mount namespace with its own /run,
// resolv.conf, hosts and nsswitch.conf. It ends with its test.
type Host struct {
	// Addr4 and Addr6 are a guest's or a container's own addresses.
	Addr4, Addr6 netip.Addr
	// Netlink changes the host's links, addresses and routes.
	Netlink *netlink.Handle

	t      T
	dir    string
	net    netns.NsHandle
	thread int         // lives in both namespaces, and keeps them
	calls  chan func() // run on that thread
	own    map[string]bool
}

// NewHost makes a host with nothing but a loopback interface.
func NewHost(t T) *Host {
	t.Helper()
	h := &Host{t: t, dir: Dir(t), calls: make(chan func()), own: map[string]bool{}}
	go func() {
		runtime.LockOSThread() // never unlocked: the thread ends with the goroutine
		for call := range h.calls {
			call()
		}
	}()
	t.Cleanup(func() { close(h.calls) })
	check(t, h.onThread(h.isolate))
	t.Cleanup(func() {
		h.Netlink.Close()
		h.net.Close()
	})
	h.SetFile("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n")
	h.SetFile("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n")
	h.SetNameservers(netip.MustParseAddr("127.0.0.1"))
	// Without duplicate address detection, IPv6 addresses work at once.
	h.Sysctl("net/ipv6/conf/all/accept_dad", "0")
	h.Sysctl("net/ipv6/conf/default/accept_dad", "0")
	return h
}

func (h *Host) isolate() (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("unshare: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	// The computer's resolver daemons listen under /run, and would carry lookups out.
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=0755"); err != nil {
		return fmt.Errorf("mounting /run: %w", err)
	}
	h.thread = unix.Gettid()
	if h.net, err = netns.Get(); err != nil {
		return err
	}
	if h.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return err
	}
	return loopbackUp()
}

func (h *Host) onThread(f func() error) error {
	done := make(chan error)
	h.calls <- func() { done <- f() }
	return <-done
}

// Do calls f in the host's network namespace. Sockets that f opens stay there;
// goroutines that it starts are outside.
func (h *Host) Do(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	previous, err := netns.Get()
	if err != nil {
		return err
	}
	defer previous.Close()
	if err := netns.Set(h.net); err != nil {
		return err
	}
	defer func() {
		if err := netns.Set(previous); err != nil {
			panic(fmt.Sprintf("lab: leaving a host's namespace: %v", err))
		}
	}()
	return f()
}

// SetFile gives the host its own content for a file, which must either be
// under /run or exist already. The computer's file is not changed.
func (h *Host) SetFile(path, content string) {
	h.t.Helper()
	check(h.t, h.onThread(func() error {
		if err := h.makeOwn(path); err != nil {
			return fmt.Errorf("replacing %s: %w", path, err)
		}
		return os.WriteFile(path, []byte(content), 0o644)
	}))
}

// makeOwn makes writing to path safe. It runs on the host's thread.
func (h *Host) makeOwn(path string) error {
	if target, err := os.Readlink(path); err == nil { // as resolv.conf often is, into /run
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		return h.makeOwn(target)
	}
	if strings.HasPrefix(filepath.Clean(path), "/run/") {
		return os.MkdirAll(filepath.Dir(path), 0o755)
	}
	if h.own[path] {
		return nil
	}
	cover := filepath.Join(h.dir, strings.ReplaceAll(path, "/", "_"))
	if err := os.WriteFile(cover, nil, 0o644); err != nil {
		return err
	}
	err := unix.Mount(cover, path, "", unix.MS_BIND, "")
	h.own[path] = err == nil
	return err
}

// SetNameservers rewrites the host's resolv.conf.
func (h *Host) SetNameservers(servers ...netip.Addr) {
	h.t.Helper()
	var conf strings.Builder
	for _, s := range servers {
		fmt.Fprintln(&conf, "nameserver", s)
	}
	h.SetFile("/etc/resolv.conf", conf.String())
}

// Sysctl sets one of the host's network settings, such as "net/ipv4/ip_forward".
func (h *Host) Sysctl(name, value string) {
	h.t.Helper()
	if !strings.HasPrefix(name, "net/") {
		h.t.Fatalf("%s is not a setting of one network namespace", name)
	}
	check(h.t, h.Do(func() error { return os.WriteFile("/proc/sys/"+name, []byte(value), 0) }))
}

// Dial connects from the host, over "tcp" or "udp". The caller closes the connection.
func (h *Host) Dial(network string, to netip.AddrPort) (net.Conn, error) {
	return h.DialContext(context.Background(), network, to.String())
}

// DialContext is like net.Dialer's, from the host. It looks up no names.
func (h *Host) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: Patience}
	err = h.Do(func() error {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a TCP listener in the host, until the test ends. An unspecified
// address listens on all of them, in both families.
func (h *Host) Listen(at netip.AddrPort) (l *net.TCPListener) {
	h.t.Helper()
	check(h.t, h.Do(func() (err error) {
		l, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
		return err
	}))
	h.t.Cleanup(func() { l.Close() })
	return l
}

// ListenUDP opens a UDP socket in the host, until the test ends.
func (h *Host) ListenUDP(at netip.AddrPort) (c *net.UDPConn) {
	h.t.Helper()
	check(h.t, h.Do(func() (err error) {
		c, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
		return err
	}))
	h.t.Cleanup(func() { c.Close() })
	return c
}

// ForgetConnections deletes the host's conntrack entries for the addresses, or with none, all of them.
func (h *Host) ForgetConnections(addrs ...netip.Addr) {
	h.t.Helper()
	if len(addrs) == 0 {
		check(h.t, h.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
		return
	}
	for _, family := range []netlink.InetFamily{unix.AF_INET, unix.AF_INET6} {
		check(h.t, h.Do(func() error {
			_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, flowsWith(addrs))
			return err
		}))
	}
}

type flowsWith []netip.Addr

func (addrs flowsWith) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return slices.ContainsFunc(addrs, func(a netip.Addr) bool {
		return flow.Forward.SrcIP.Equal(a.AsSlice()) || flow.Forward.DstIP.Equal(a.AsSlice())
	})
}

// Refused reports whether err is an outright refusal, rather than a time-out
// or a missing route.
func Refused(err error) bool {
	return errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ECONNRESET) ||
		errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES)
}

// Eventually polls until done reports true, and fails the test after [Patience].
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Patience, what)
		}
	}
}
