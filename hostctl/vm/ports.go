package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/ui"
)

// checkPorts tries each port of the computer that the VM doesn't hold yet. A
// gateway VM is refused without one. Any other only gets a note, because Lima
// starts it all the same, and says so only in its own log.
func (e *Edit) checkPorts(ctx context.Context, p plan) error {
	if !p.run || len(e.Want.Ports) == 0 {
		return nil
	}
	k, silence := e.m.GatewayOf(e.Name).keeper(ctx)
	running := e.VM != nil && e.VM.Running || k.PID != 0 || silence != nil
	for _, port := range e.Want.Ports {
		if running && hasHostPort(e.was.Ports, port.Host) {
			continue
		}
		l, err := port.Listen()
		if err == nil {
			l.Close()
			continue
		}
		hint := fmt.Sprintf("forward another port of yours with --port HOST:%d", port.Guest)
		if errors.Is(err, control.ErrPortTaken) {
			if other := e.m.holderOf(ctx, port.Host, e.Name); other != "" {
				err = fmt.Errorf("can't forward port %d of this computer: the VM %s has it", port.Host, other)
				hint += fmt.Sprintf(", or free this one with: limabean set %s --rm-port %d", other, port.Host)
			}
		}
		if e.def.Gateway {
			return ui.Conflict("%w", err).Hint("%s", hint)
		}
		e.m.Note("%v; %s", err, hint)
	}
	return nil
}

func hasHostPort(ports []control.Forward, host uint16) bool {
	return slices.ContainsFunc(ports, func(p control.Forward) bool { return p.Host == host })
}

// holderOf returns the running VM, other than the named one, that forwards a port of the computer, or "".
func (m *Manager) holderOf(ctx context.Context, host uint16, except string) string {
	vms, _ := m.List(ctx) // The message only lacks a name.
	for _, v := range vms {
		if v.Name != except && v.Running && v.def != nil && hasHostPort(v.def.Ports, host) {
			return v.Name
		}
	}
	return ""
}

// updatePorts gives a gateway that goes on running the stored ports. It does so even
// if they haven't changed, since the command that changed them may have been killed.
func (e *Edit) updatePorts(ctx context.Context, p plan) error {
	if p.boot || !e.VM.Running || !e.VM.Gateway {
		return nil
	}
	g := e.m.GatewayOf(e.Name)
	ctx, cancel := context.WithTimeout(ctx, g.patience)
	defer cancel()
	err := control.SetPorts(ctx, g.network.Dir, e.Want.Ports)
	if err == nil || errors.Is(err, control.ErrOlderGateway) && slices.Equal(e.was.Ports, e.Want.Ports) {
		return nil
	}
	return ui.Failure("the ports of %s are stored, but not in force: %w", e.Name, err).Hint("try: limabean stop %s && limabean up %[1]s", e.Name)
}
