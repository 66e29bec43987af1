package lima

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"go.uber.org/zap"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/policy/setup"
)

// ExposedFile, in the run folder, keeps the ports that Lima has asked for until
// the keeper ends. Lima asks only once, and the worker may be restarted.
const ExposedFile = "exposed.json"

const (
	maxCall    = 64 << 10
	probeEvery = 250 * time.Millisecond
)

// A Guest is the VM, as the gateway sees it.
type Guest interface {
	GuestMAC() net.HardwareAddr
	Forward(ctx context.Context, l *net.TCPListener, port uint16)
	Probe(ctx context.Context, port uint16) error
}

type endpoint struct {
	ctx   context.Context
	guest Guest
	file  string

	forwarding sync.WaitGroup
	mu         sync.Mutex
	ports      map[uint16]uint16 // from the computer's port to the guest's
	listeners  map[uint16]*net.TCPListener
}

// ServeEndpoint answers Lima's calls on l until ctx ends. Lima stops a VM whose call fails.
func ServeEndpoint(ctx context.Context, l net.Listener, guest Guest, runDir string, log *zap.Logger) error {
	ctx, cancel := context.WithCancel(ctx)
	e := &endpoint{ctx: ctx, guest: guest, file: filepath.Join(runDir, ExposedFile), ports: map[uint16]uint16{}, listeners: map[uint16]*net.TCPListener{}}
	defer e.forwarding.Wait()
	defer cancel()
	if err := e.restore(); err != nil {
		log.Error("can't forward Lima's ports again; restart the VM to reach it", zap.Error(err))
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /services/dhcp/leases", e.leases)
	mux.HandleFunc("POST /services/forwarder/expose", handler(e.expose))
	mux.HandleFunc("POST /services/forwarder/unexpose", handler(e.unexpose))
	// The resolver knows host.lima.internal, and Lima's other names would get round the policy.
	mux.HandleFunc("POST /services/dns/add", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /extension/wait_port", handler(e.waitPort))
	server := &http.Server{Handler: http.MaxBytesHandler(mux, maxCall), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.Serve(l); ctx.Err() == nil {
		return fmt.Errorf("answering Lima: %w", err)
	}
	return nil
}

func handler(call func(*http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := call(r); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	}
}

func (e *endpoint) leases(w http.ResponseWriter, _ *http.Request) {
	leases := map[netip.Addr]string{}
	if mac := e.guest.GuestMAC(); mac != nil {
		leases[setup.GuestAddr] = mac.String()
	}
	_ = json.NewEncoder(w).Encode(leases) // The caller has gone.
}

// A forwardCall is the body of expose and unexpose.
type forwardCall struct {
	Local    netip.AddrPort `json:"local"`
	Remote   netip.AddrPort `json:"remote"`
	Protocol string         `json:"protocol"`
}

func readForwardCall(r *http.Request) (call forwardCall, err error) {
	if err := json.NewDecoder(r.Body).Decode(&call); err != nil {
		return call, err
	}
	if call.Local.Addr() != control.ForwardAddr || call.Local.Port() == 0 || call.Protocol != "tcp" && call.Protocol != "" {
		return call, fmt.Errorf("only a TCP port of %s can be forwarded", control.ForwardAddr)
	}
	return call, nil
}

func (e *endpoint) expose(r *http.Request) error {
	call, err := readForwardCall(r)
	if err != nil {
		return err
	}
	if call.Remote.Addr() != setup.GuestAddr || call.Remote.Port() == 0 {
		return fmt.Errorf("only a port of %s can be exposed", setup.GuestAddr)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.listen(call.Local.Port(), call.Remote.Port()); err != nil {
		return err
	}
	return e.save()
}

// listen forwards a port unless it already is. The caller holds e.mu.
func (e *endpoint) listen(host, guest uint16) error {
	if e.ports[host] == guest {
		return nil
	}
	l, err := control.Forward{Host: host, Guest: guest}.Listen()
	if err != nil {
		return err
	}
	e.ports[host], e.listeners[host] = guest, l
	e.forwarding.Go(func() { e.guest.Forward(e.ctx, l, guest) })
	return nil
}

func (e *endpoint) unexpose(r *http.Request) error {
	call, err := readForwardCall(r)
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if l := e.listeners[call.Local.Port()]; l != nil {
		l.Close()
	}
	delete(e.listeners, call.Local.Port())
	delete(e.ports, call.Local.Port())
	return e.save()
}

// save writes the ports to the run folder. The caller holds e.mu.
func (e *endpoint) save() error {
	text, err := json.Marshal(e.ports)
	if err != nil {
		return err
	}
	return renameio.WriteFile(e.file, text, 0o600)
}

// restore forwards the ports that an earlier worker did.
func (e *endpoint) restore() error {
	text, err := os.ReadFile(e.file)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	var ports map[uint16]uint16
	if err == nil {
		err = json.Unmarshal(text, &ports)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for host, guest := range ports {
		err = errors.Join(err, e.listen(host, guest))
	}
	return err
}

// waitPort returns once a port of the guest accepts connections.
func (e *endpoint) waitPort(r *http.Request) error {
	query := r.URL.Query()
	port, err := strconv.ParseUint(query.Get("port"), 10, 16)
	if err != nil || query.Get("ip") != setup.GuestAddr.String() {
		return fmt.Errorf("only a port of %s can be awaited", setup.GuestAddr)
	}
	seconds, err := strconv.ParseUint(cmp.Or(query.Get("timeout"), "10"), 10, 16)
	if err != nil {
		return fmt.Errorf("the timeout: %w", err)
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
	defer cancel()
	for e.guest.Probe(ctx, uint16(port)) != nil {
		select {
		case <-ctx.Done():
			return fmt.Errorf("the guest's port %d did not open in %d s", port, seconds)
		case <-time.After(probeEvery):
		}
	}
	return nil
}
