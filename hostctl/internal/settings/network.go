package settings

import (
	"slices"

	"github.com/limabean/limabean/hostctl/internal/gateway"
	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/policy/setup"
)

// UsesGateway reports whether c connects its VM to g.
func UsesGateway(g gateway.Gateway, c *lima.Config) bool {
	return slices.Contains(c.Networks, lima.Network{Lima: g.Network})
}

// setGateway makes g's network the VM's, in place of Lima's default one.
func setGateway(t *lima.Template, g gateway.Gateway) {
	networks := slices.DeleteFunc(t.Entries("networks"), func(e lima.Entry) bool { return e["lima"] == g.Network })
	t.SetEntries("networks", append(networks, lima.Entry{"lima": g.Network}))
	if files, _ := t.Get("caCerts", "files").([]any); !slices.Contains(files, any(g.GuardFile())) {
		t.Set(append(files, g.GuardFile()), "caCerts", "files")
	}
}

// setPortForwards puts limabean's rules before the template's. The first forwards
// the status socket. A gateway VM has no such socket, but by that rule an older
// limabean knows the VM for its own, and so refuses its definition as too new.
// The last keeps ports off the host: behind a gateway all of them, and otherwise
// those of the service's DNS and name check.
func setPortForwards(t *lima.Template, def *store.Definition) {
	theirs := t.Entries("portForwards")
	if len(theirs) > 0 && theirs[0]["guestSocket"] == setup.Socket {
		last := slices.IndexFunc(theirs, func(e lima.Entry) bool { return e["ignore"] != nil })
		theirs = theirs[max(last, 0)+1:]
	}
	ours := []lima.Entry{{"guestSocket": setup.Socket, "hostSocket": "{{.Dir}}/sock/limabean.sock"}}
	ignored := []any{1, 65535}
	if !def.Gateway {
		ignored = []any{53, 54}
		for _, p := range def.Ports {
			ours = append(ours, lima.Entry{"guestPort": int(p.Guest), "hostPort": int(p.Host)})
		}
	}
	ours = append(ours, lima.Entry{"guestIP": "0.0.0.0", "guestIPMustBeZero": false, "guestPortRange": ignored, "proto": "any", "ignore": true})
	t.SetEntries("portForwards", append(ours, theirs...))
}

// checkGateway refuses settings that would give a gateway VM another way to the network or the host's ports.
func checkGateway(g gateway.Gateway, name string, c *lima.Config) error {
	ignoresAll := func(p lima.PortForward) bool { return p.Ignore && p.GuestPortRange == [2]int{1, 65535} }
	switch {
	case !UsesGateway(g, c) || !slices.Contains(c.CACerts.Files, g.GuardFile()) || !slices.ContainsFunc(c.PortForwards, ignoresAll):
		return report.Fail(nil, RestoreGateway.About(name), "Lima's settings no longer keep %s behind its gateway", name)
	case len(c.Networks) > 1:
		return report.Fail(report.ErrUsage, WithLimaFiles(DropNetworks), "the gateway must be the only network of %s, and Lima's settings give it another", name)
	case slices.ContainsFunc(c.PortForwards, func(p lima.PortForward) bool { return !p.Ignore && p.GuestSocket == "" }):
		return report.Fail(report.ErrUsage, WithLimaFiles(UsePortFlag), "only the gateway may forward ports of %s, and Lima's settings forward some", name)
	}
	return nil
}
