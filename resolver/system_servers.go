package resolver

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"

	"github.com/limabean/limabean/policy"
)

// nameServers lists the computer's servers for each domain. The domain "" has
// those for all other names.
type nameServers map[policy.Name][]netip.AddrPort

func readResolvConf(context.Context) (nameServers, error) {
	conf, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if errors.Is(err, fs.ErrNotExist) {
		conf = new(dns.ClientConfig)
	} else if err != nil {
		return nil, err
	}
	var addrs []netip.AddrPort
	for _, text := range conf.Servers {
		if addr, err := netip.ParseAddr(text); err == nil {
			addrs = append(addrs, netip.AddrPortFrom(addr.Unmap(), 53))
		}
	}
	if len(addrs) == 0 { // The C library then asks the computer itself.
		addrs = append(addrs, netip.MustParseAddrPort("127.0.0.1:53"))
	}
	return nameServers{"": addrs}, nil
}

// readScutil asks macOS, whose resolv.conf lacks the servers of a VPN and of /etc/resolver.
func readScutil(ctx context.Context) (nameServers, error) {
	ctx, cancel := context.WithTimeout(ctx, libraryTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, "/usr/sbin/scutil", "--dns").Output()
	return parseScutil(string(out)), err
}

// parseScutil reads the output of `scutil --dns`. A domain of multicast DNS has no servers.
func parseScutil(out string) nameServers {
	// The later sections are for programs that choose an interface or a service.
	out, _, _ = strings.Cut(out, "DNS configuration (")
	found := nameServers{}
	for _, resolver := range strings.Split(out, "resolver #")[1:] {
		var domain policy.Name
		var addrs []netip.Addr
		port := uint64(53)
		for line := range strings.Lines(resolver) {
			key, value, _ := strings.Cut(line, ":")
			key, value = strings.TrimSpace(key), strings.TrimSpace(value)
			if addr, err := netip.ParseAddr(value); err == nil && strings.HasPrefix(key, "nameserver[") {
				addrs = append(addrs, addr)
			} else if number, err := strconv.ParseUint(value, 10, 16); err == nil && key == "port" {
				port = number
			} else if key == "domain" {
				domain = nameOf(dns.Fqdn(value))
			}
		}
		list := found[domain]
		for _, addr := range addrs {
			if server := netip.AddrPortFrom(addr, uint16(port)); !slices.Contains(list, server) {
				list = append(list, server)
			}
		}
		found[domain] = list
	}
	return found
}
