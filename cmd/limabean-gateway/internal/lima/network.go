// Package lima stands in for the daemon of one of Lima's user-v2 networks: it
// takes over the network's folder, and answers Lima's calls.
package lima

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/firewall/gateway/control"
)

// pidText fills the network's pid file, and stays after the gateway has ended.
// Lima starts its own daemon, which filters nothing, if the file is missing or
// names a dead process, and it kills a live one. It leaves text alone.
const pidText = "This network belongs to limabean-gateway. Without this text, Lima would open it.\n"

// A Network is Lima's folder for a network, while a gateway has it.
type Network struct {
	// QEMU connects to Stream, vz sends a descriptor to Descriptor, and Lima
	// makes its HTTP calls to Endpoint.
	Stream, Descriptor, Endpoint *net.UnixListener

	lock *flock.Flock
}

// Claim takes over the network whose folder is dir.
func Claim(dir string) (_ *Network, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// Lima locks the folder itself, and would wait for us.
	n := &Network{lock: flock.New(filepath.Join(dir, "limabean.lock"))}
	if locked, err := n.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another gateway is serving %s", dir)
	}
	if err := n.takeOver(dir); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Network) takeOver(dir string) error {
	name := filepath.Base(dir)
	socket := func(kind string) string { return control.NetworkSocket(dir, kind) }
	pidFile := filepath.Join(dir, "usernet_"+name+".pid")
	if pid, running := limaDaemon(pidFile, socket("ep")); running {
		return fmt.Errorf("the network %s has Lima's own daemon (process %d), which filters nothing; stop its VMs first", name, pid)
	}
	// The sockets are first, because with the text and no socket `limactl start` hangs.
	var errs [3]error
	n.Stream, errs[0] = service.ListenUnix(socket("qemu"), 0o600)
	n.Descriptor, errs[1] = service.ListenUnix(socket("fd"), 0o600)
	n.Endpoint, errs[2] = service.ListenUnix(socket("ep"), 0o600)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	return renameio.WriteFile(pidFile, []byte(pidText), 0o644)
}

// limaDaemon reports whether Lima's own daemon has the network. When that ends
// it removes the sockets and the pid file, even if they have become ours.
func limaDaemon(pidFile, endpoint string) (pid int, running bool) {
	text, _ := os.ReadFile(pidFile) // Without the file there is no daemon.
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return 0, false
	}
	conn, err := net.Dial("unix", endpoint)
	if err != nil {
		return 0, false
	}
	conn.Close()
	return pid, true
}

// Close stops listening. The files stay, so that no VM can start on the network.
func (n *Network) Close() {
	for _, l := range []*net.UnixListener{n.Stream, n.Descriptor, n.Endpoint} {
		if l != nil {
			l.Close()
		}
	}
	n.lock.Close()
}
