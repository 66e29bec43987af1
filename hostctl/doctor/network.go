package doctor

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/ui"
)

const (
	// outsideName is looked up, and never contacted. It is reserved for examples (RFC 2606).
	outsideName    = "example.com"
	networkTimeout = 5 * time.Second
)

// Network checks that this computer resolves outside names, and names the
// proxies and extra authorities that a gateway would use.
func Network(ctx context.Context) (found []Result) {
	proxies, err := control.ProxiesFromEnvironment()
	if err != nil {
		found = append(found, result("proxy", "", err, ""))
	}
	if proxies.HTTPS != nil {
		found = append(found, checkProxy(ctx, "HTTPS_PROXY", proxies.HTTPS))
	}
	if proxies.HTTP != nil {
		found = append(found, checkProxy(ctx, "HTTP_PROXY", proxies.HTTP))
	}
	found = append(found, checkNames(ctx, len(found) > 0))
	if roots := control.ExtraRoots(ctx); len(roots) > 0 {
		found = append(found, result("extra authorities", describeRoots(roots), nil, ""))
	}
	return found
}

func checkProxy(ctx context.Context, variable string, proxy *url.URL) Result {
	conn, err := (&net.Dialer{Timeout: networkTimeout}).DialContext(ctx, "tcp", proxy.Host)
	if err == nil {
		conn.Close()
	} else {
		err = fmt.Errorf("%s, from %s, doesn't answer: %w", proxy.Host, variable, err)
	}
	return result("proxy", fmt.Sprintf("%s, from %s; gateways that you start from here go through it", proxy.Host, variable), err,
		"join the network that has the proxy, or unset "+variable+"; then restart the VMs that run")
}

// checkNames fails only behind a proxy. Otherwise the computer is most likely just offline.
func checkNames(ctx context.Context, proxied bool) Result {
	ctx, cancel := context.WithTimeout(ctx, networkTimeout)
	defer cancel()
	_, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", outsideName+".")
	if err == nil {
		return result("outside names", "they resolve", nil, "")
	}
	r := Result{Name: "outside names", OK: !proxied, Detail: ui.Printable(fmt.Sprintf("they don't resolve, so no VM can reach a site: %v", err))}
	if r.Fix = "connect this computer to a network"; proxied {
		r.Fix = "a gateway judges addresses, so it can't leave lookups to the proxy; ask for a name server that resolves outside names"
	}
	return r
}

func describeRoots(roots control.Roots) string {
	const shown = 5
	var names []string
	for _, root := range roots {
		name := root.Subject.CommonName
		if name == "" {
			name = root.Subject.String()
		}
		names = append(names, fmt.Sprintf("%q from %s", name, root.Source))
	}
	return strings.Join(slices.Insert(ui.FirstFew(names, shown), 0, "gateways and VMs trust these too, so each can inspect their TLS:"), "\n")
}
