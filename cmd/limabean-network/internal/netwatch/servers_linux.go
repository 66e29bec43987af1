package netwatch

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/policy"
)

// ResolvConfs are where the machine names its DNS servers. The second is
// systemd-resolved's list, for when the first names only a stub or the service.
var ResolvConfs = []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"}

// ReadServers returns the servers in the first file that has any outside the
// guest, and the search domains of the files up to it. A server inside the
// guest is no use: its own queries are steered back to the service. The only
// error is a lack of descriptors.
func ReadServers(files []string, own []netip.Addr) (servers []netip.AddrPort, search []policy.Name, err error) {
	for _, file := range files {
		conf, err := dns.ClientConfigFromFile(file)
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
			return nil, nil, err
		} else if err != nil {
			continue
		}
		search = append(search, service.SearchDomains(conf)...)
		for _, server := range conf.Servers {
			if addr, err := netip.ParseAddr(server); err == nil && !IsLocal(addr, own) {
				servers = append(servers, netip.AddrPortFrom(addr.Unmap(), 53))
			}
		}
		if len(servers) > 0 {
			break
		}
	}
	return servers, search, nil
}

// IsLocal reports whether packets to addr stay in a guest with those addresses.
func IsLocal(addr netip.Addr, own []netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return addr.IsLoopback() || addr.IsUnspecified() || slices.Contains(own, addr)
}
