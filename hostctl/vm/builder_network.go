package vm

import (
	"cmp"
	"context"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// lookupsWait bounds all the lookups that a builder's policy needs.
const lookupsWait = 5 * time.Second

// linkLocal has a cloud's metadata service, which Lima's own network would reach.
var linkLocal = netip.MustParsePrefix("169.254.0.0/16")

// proxyVariables returns this process's proxy settings, as a guest must spell them.
func proxyVariables() map[string]string {
	variables := map[string]string{}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		value := cmp.Or(os.Getenv(strings.ToUpper(name)), os.Getenv(name))
		if u := parseProxy(value); name != "no_proxy" && u != nil {
			value = u.String()
		}
		if value != "" {
			variables[name], variables[strings.ToUpper(name)] = value, value
		}
	}
	return variables
}

// parseProxy returns a proxy's URL, with this computer's loopback as a guest reaches it, or nil.
func parseProxy(value string) *url.URL {
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	u, err := url.Parse(value)
	if err != nil || u.Hostname() == "" {
		return nil
	}
	if addr, _ := netip.ParseAddr(u.Hostname()); addr.IsLoopback() || u.Hostname() == "localhost" {
		u.Host = net.JoinHostPort(setup.HostAddr.String(), cmp.Or(u.Port(), "80"))
	}
	return u
}

// builderPolicy returns the policy of a builder, given that of the VM which needs
// the base. It reaches public addresses, the proxies, and the private addresses
// that the VM itself may. Only a custom build can have been sent to a private
// mirror, so for any other the VM's names aren't looked up.
//
// The result is a learning policy. No allowlist admits every name, and an open
// policy can't have the allow rules that open the computer behind a gateway.
func (m *Manager) builderPolicy(ctx context.Context, vm *policy.File, custom bool, proxies []string) (*policy.File, error) {
	var rules []policy.Rule
	var allowed []policy.Target
	for _, rule := range vm.Rules() {
		if rule.Expired(time.Now()) {
			continue
		}
		byAddress := rule.Name == "" || rule.Name == policy.Host
		if byAddress && !rule.Read {
			rules = append(rules, rule.Forever())
		}
		if !rule.Deny && !rule.Public && (byAddress || custom) {
			allowed = append(allowed, rule.Target)
		}
	}
	for _, value := range proxies {
		if u := parseProxy(value); u != nil {
			target, err := policy.ParseTarget(u.Hostname())
			if port, _ := strconv.ParseUint(u.Port(), 10, 16); err == nil {
				target.Port = uint16(port)
				allowed = append(allowed, target)
			}
		}
	}
	if vm.Mode() == policy.Allowlist {
		open := m.addressesOf(ctx, allowed)
		for _, private := range append(policy.PrivateRanges(), linkLocal) {
			rules = append(rules, denyWithin(private, slices.Collect(maps.Keys(open)), open)...)
		}
	}
	f := policy.New()
	err := f.Add(rules...)
	f.SetLearning(true)
	return f, err
}

// addressesOf returns the private addresses of the targets, each with its ports.
func (m *Manager) addressesOf(ctx context.Context, targets []policy.Target) map[netip.Prefix][]policy.PortRange {
	ctx, cancel := context.WithTimeout(ctx, lookupsWait)
	defer cancel()
	found := make([][]netip.Prefix, len(targets))
	var lookups errgroup.Group
	lookups.SetLimit(16)
	for i, t := range targets {
		switch {
		case t.Name == "":
			found[i] = []netip.Prefix{t.Prefix}
		case t.Name == policy.Host:
			found[i] = []netip.Prefix{netip.PrefixFrom(setup.HostAddr, 32)}
		case !t.IsPattern() && m.Resolver != nil:
			lookups.Go(func() error {
				addrs, _ := m.Resolver.LookupNetIP(ctx, "ip", string(t.Name)+".") // A name without an address opens none.
				for _, a := range addrs {
					if a = a.Unmap(); policy.IsPrivate(a) && !setup.Subnet.Contains(a) {
						found[i] = append(found[i], netip.PrefixFrom(a, a.BitLen()))
					}
				}
				return nil
			})
		}
	}
	_ = lookups.Wait() // None fails.
	ports := map[netip.Prefix][]policy.PortRange{}
	for i, prefixes := range found {
		for _, p := range prefixes {
			ports[p] = append(ports[p], targets[i].PortRange())
		}
	}
	return ports
}

// denyWithin returns deny rules for all of p but the open ports of the prefixes.
// It halves p until each prefix holds either all of it or none.
func denyWithin(p netip.Prefix, prefixes []netip.Prefix, open map[netip.Prefix][]policy.PortRange) (rules []policy.Rule) {
	prefixes = slices.DeleteFunc(slices.Clone(prefixes), func(o netip.Prefix) bool { return !o.Overlaps(p) })
	var ports []policy.PortRange
	for _, o := range prefixes {
		if o.Bits() > p.Bits() {
			upper := p.Addr().AsSlice()
			upper[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
			addr, _ := netip.AddrFromSlice(upper)
			return append(denyWithin(netip.PrefixFrom(p.Addr(), p.Bits()+1), prefixes, open), denyWithin(netip.PrefixFrom(addr, p.Bits()+1), prefixes, open)...)
		}
		ports = append(ports, open[o]...)
	}
	if len(ports) == 0 {
		return []policy.Rule{{Deny: true, Target: policy.Target{Prefix: p}}}
	}
	slices.SortFunc(ports, func(a, b policy.PortRange) int { return cmp.Compare(a.First, b.First) })
	next := 1
	deny := func(last int) {
		if t := (policy.Target{Prefix: p, Port: uint16(next)}); next <= last {
			if next < last {
				t.LastPort = uint16(last)
			}
			rules = append(rules, policy.Rule{Deny: true, Target: t})
		}
	}
	for _, r := range ports {
		deny(int(r.First) - 1)
		next = max(next, int(r.Last)+1)
	}
	deny(65535)
	return rules
}
