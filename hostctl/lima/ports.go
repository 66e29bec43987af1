package lima

import (
	"slices"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy/setup"
)

// setGateway makes g the VM's, in place of Lima's default one.
func setGateway(t *Template, g GatewayNetwork) {
	networks := slices.DeleteFunc(t.Entries("networks"), func(e Entry) bool { return e["lima"] == g.Name })
	t.SetEntries("networks", append(networks, Entry{"lima": g.Name}))
	if files, _ := t.Get("caCerts", "files").([]any); !slices.Contains(files, any(g.GuardFile())) {
		t.Set(append(files, g.GuardFile()), "caCerts", "files")
	}
}

// setPortForwards puts limabean's rules before the template's. The last of them
// keeps ports off the host: behind a gateway all ports, and otherwise those of
// the service's DNS and name check.
func setPortForwards(t *Template, s spec.Spec) {
	theirs := t.Entries("portForwards")
	isOurLast := func(e Entry) bool {
		return e["ignore"] != nil && e["guestPortRange"] != nil && e["guestIP"] == "0.0.0.0"
	}
	if len(theirs) > 0 && (theirs[0]["guestSocket"] == setup.Socket || s.Gateway && isOurLast(theirs[0])) {
		theirs = theirs[max(slices.IndexFunc(theirs, isOurLast), 0)+1:]
	}
	var ours []Entry
	ignored := []any{1, 65535}
	if !s.Gateway {
		ignored = []any{53, 54}
		ours = append(ours, Entry{"guestSocket": setup.Socket, "hostSocket": "{{.Dir}}/sock/limabean.sock"})
		for _, p := range s.Ports {
			ours = append(ours, Entry{"guestPort": int(p.Guest), "hostPort": int(p.Host)})
		}
	}
	ours = append(ours, Entry{"guestIP": "0.0.0.0", "guestIPMustBeZero": false, "guestPortRange": ignored, "proto": "any", "ignore": true})
	t.SetEntries("portForwards", append(ours, theirs...))
}

// checkGateway refuses settings that would give a gateway VM another way to the network or the host's ports.
func checkGateway(g GatewayNetwork, name string, c *Config) error {
	ignoresAll := func(p PortForward) bool { return p.Ignore && p.GuestPortRange == [2]int{1, 65535} }
	switch {
	case !g.Connects(c) || !slices.Contains(c.CACerts.Files, g.GuardFile()) || !slices.ContainsFunc(c.PortForwards, ignoresAll):
		return ui.Failure("Lima's settings no longer keep %s behind its gateway", name).
			Hint("put them back with: limabean rebuild %s --keep-disk", name)
	case len(c.Networks) > 1:
		return ui.Usage("the gateway must be the only network of %s, and Lima's settings give it another", name).
			Hint("take `networks` out of the template%s", alsoFrom())
	case slices.ContainsFunc(c.PortForwards, func(p PortForward) bool { return !p.Ignore && p.GuestSocket == "" }):
		return ui.Usage("only the gateway may forward ports of %s, and Lima's settings forward some", name).
			Hint("take those `portForwards` out of the template, and use --port%s", alsoFrom())
	}
	return nil
}
