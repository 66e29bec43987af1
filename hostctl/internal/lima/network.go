package lima

import (
	"bytes"
	"context"
	"net/netip"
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
