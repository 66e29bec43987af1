package lima

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strconv"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/policy/setup"
)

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
	guest        Guest
	exposed, own portSet // Lima's ports, and the person's
}

// ServeEndpoint answers Lima's calls on l until ctx ends. Lima stops a VM whose
// call fails. It calls ready once it forwards the ports that the run folder lists.
func ServeEndpoint(ctx context.Context, l net.Listener, guest Guest, runDir string, ready func(portsErr error)) error {
	ctx, cancel := context.WithCancel(ctx)
	e := &endpoint{
		guest:   guest,
		exposed: portSet{ctx: ctx, guest: guest, file: filepath.Join(runDir, exposedFile)},
		own:     portSet{ctx: ctx, guest: guest, file: filepath.Join(runDir, portsFile), cut: true},
	}
	defer e.exposed.forwarding.Wait()
	defer e.own.forwarding.Wait()
	defer cancel()
	ready(errors.Join(e.exposed.restore(), e.own.restore()))

	mux := http.NewServeMux()
	mux.HandleFunc("GET /services/dhcp/leases", e.leases)
	mux.HandleFunc("POST /services/forwarder/expose", handler(e.expose))
	mux.HandleFunc("POST /services/forwarder/unexpose", handler(e.unexpose))
	// The resolver knows host.lima.internal, and Lima's other names would get round the policy.
	mux.HandleFunc("POST /services/dns/add", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /extension/wait_port", handler(e.waitPort))
	mux.HandleFunc("PUT "+control.PortsCall, handler(e.setPorts))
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
	return e.exposed.change(func(ports portMap) { ports[call.Local.Port()] = call.Remote.Port() })
}

func (e *endpoint) unexpose(r *http.Request) error {
	call, err := readForwardCall(r)
	if err != nil {
		return err
	}
	return e.exposed.change(func(ports portMap) { delete(ports, call.Local.Port()) })
}

func (e *endpoint) setPorts(r *http.Request) error {
	var want []control.Forward
	if err := json.NewDecoder(r.Body).Decode(&want); err != nil {
		return err
	}
	return e.own.change(func(ports portMap) {
		clear(ports)
		maps.Copy(ports, mapOf(want))
	})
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
