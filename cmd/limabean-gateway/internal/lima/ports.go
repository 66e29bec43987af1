package lima

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/firewall/gateway/control"
)

// These files of the run folder keep the forwarded ports for the next worker.
const (
	exposedFile = "exposed.json" // those that Lima has asked for, which it does only once
	portsFile   = "ports.json"   // the person's
)

// A portMap leads from ports of the computer to those of the guest.
type portMap = map[uint16]uint16

func mapOf(ports []control.Forward) portMap {
	m := portMap{}
	for _, port := range ports {
		m[port.Host] = port.Guest
	}
	return m
}

// ResetPorts makes the person's ports the only ones that a worker will find in runDir.
// It fails if one of them can't be had.
func ResetPorts(runDir string, ports []control.Forward) error {
	for _, port := range ports {
		l, err := port.Listen()
		if err != nil {
			return fmt.Errorf("--port %s: %w", port, err)
		}
		defer l.Close()
	}
	return errors.Join(savePorts(filepath.Join(runDir, exposedFile), portMap{}), savePorts(filepath.Join(runDir, portsFile), mapOf(ports)))
}

func savePorts(file string, ports portMap) error {
	text, err := json.Marshal(ports)
	if err != nil {
		return err
	}
	return renameio.WriteFile(file, text, 0o600)
}

// A portSet forwards some ports, and keeps them in a file.
type portSet struct {
	ctx   context.Context
	guest Guest
	file  string
	// cut says whether a port's connections end with it.
	cut        bool
	forwarding sync.WaitGroup

	mu    sync.Mutex
	ports portMap
	stops map[uint16]func()
}

// restore forwards the ports of the file.
func (s *portSet) restore() error {
	s.ports, s.stops = portMap{}, map[uint16]func(){}
	text, err := os.ReadFile(s.file)
	var saved portMap
	if err == nil {
		err = json.Unmarshal(text, &saved)
	}
	if err != nil {
		return err
	}
	return s.change(func(ports portMap) { maps.Copy(ports, saved) })
}

// change forwards the ports that edit leaves. One that can't be had doesn't stop the others.
func (s *portSet) change(edit func(portMap)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	want := maps.Clone(s.ports)
	edit(want)
	for host, guest := range s.ports {
		if want[host] != guest {
			s.stops[host]()
			delete(s.stops, host)
			delete(s.ports, host)
		}
	}
	failed := savePorts(s.file, want)
	for host, guest := range want {
		if s.ports[host] == guest {
			continue
		}
		l, err := control.Forward{Host: host, Guest: guest}.Listen()
		if failed = errors.Join(failed, err); err == nil {
			s.ports[host], s.stops[host] = guest, s.forward(l, guest)
		}
	}
	return failed
}

func (s *portSet) forward(l *net.TCPListener, port uint16) (stop func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	s.forwarding.Go(func() {
		defer cancel()
		s.guest.Forward(ctx, l, port)
	})
	return func() {
		if l.Close(); s.cut {
			cancel()
		}
	}
}
