package lima

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
)

// AddNetwork defines a user-mode network in Lima's networks.yaml, unless it has one of that name.
func AddNetwork(ctx context.Context, name string, subnet netip.Prefix) error {
	if known, err := hasNetwork(ctx, name); known || err != nil {
		return err
	}
	first := netip.PrefixFrom(subnet.Addr().Next(), subnet.Bits())
	_, err := run(ctx, nil, "network", "create", "--mode=user-v2", "--gateway="+first.String(), name)
	return err
}

// DeleteNetwork takes a network out of Lima's networks.yaml, if it is there.
func DeleteNetwork(ctx context.Context, name string) error {
	if known, err := hasNetwork(ctx, name); !known || err != nil {
		return err
	}
	_, err := run(ctx, nil, "network", "delete", "--force", name)
	return err
}

func hasNetwork(ctx context.Context, name string) (bool, error) {
	out, err := run(ctx, nil, "network", "list", "--json")
	return bytes.Contains(out, []byte(`"name":"`+name+`"`)), err
}

// A GatewayNetwork is the Lima network through which one VM reaches its gateway.
type GatewayNetwork struct {
	// Name is a hash, because Lima puts it twice in the path of a socket, which on
	// macOS has at most 103 bytes.
	Name string
	Dir  string
}

// NetworkOf returns the network that the named VM has, or would have, behind a gateway.
func NetworkOf(vm string) GatewayNetwork {
	sum := sha256.Sum256([]byte(vm))
	name := fmt.Sprintf("lb%x", sum[:5])
	home, _ := homeOf(vm) // Without a home there are no VMs either.
	return GatewayNetwork{name, filepath.Join(home, "_networks", name)}
}

// GuardFile returns the path of an empty file that the VM's settings name as a
// certificate. If the network's folder is wiped, Lima would give the VM its own,
// unfiltered network; but it refuses to start a VM whose certificate is missing.
func (n GatewayNetwork) GuardFile() string { return filepath.Join(n.Dir, "guard") }

// Connects reports whether c puts its VM on the network.
func (n GatewayNetwork) Connects(c *Config) bool {
	return slices.Contains(c.Networks, Network{Lima: n.Name})
}
