package control

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/limabean/limabean/policy"
)

// IsProxyVariable reports whether a variable tells programs about a proxy. Behind
// a gateway none may be set, since the gateway follows the proxy for them.
func IsProxyVariable(name string) bool {
	return slices.Contains([]string{
		"http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy",
		"npm_config_proxy", "npm_config_https_proxy", "npm_config_noproxy", "pip_proxy", "cargo_http_proxy",
	}, strings.ToLower(name))
}

// Proxies are the company's proxies that the environment names. The zero Proxies has none.
type Proxies struct {
	// HTTP is for plain HTTP, and HTTPS for all else. Each is nil or has a port.
	HTTP, HTTPS *url.URL

	choose func(*url.URL) (*url.URL, error)
}

// ProxiesFromEnvironment reads HTTP_PROXY, HTTPS_PROXY and NO_PROXY, in either case.
// Its error has nothing of a variable's value, which may hold a password.
func ProxiesFromEnvironment() (p Proxies, err error) {
	env := httpproxy.FromEnvironment()
	if p.HTTP, err = parseProxy("HTTP_PROXY", env.HTTPProxy); err != nil {
		return Proxies{}, err
	}
	if p.HTTPS, err = parseProxy("HTTPS_PROXY", env.HTTPSProxy); err != nil {
		return Proxies{}, err
	}
	// The library is asked only whether NO_PROXY exempts a host.
	p.choose = (&httpproxy.Config{HTTPProxy: "proxy", HTTPSProxy: "proxy", NoProxy: env.NoProxy}).ProxyFunc()
	return p, nil
}

func parseProxy(name, value string) (*url.URL, error) {
	if value = strings.TrimSpace(value); value == "" {
		return nil, nil
	}
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	u, err := url.Parse(value)
	if err != nil || u.Scheme != "http" || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, fmt.Errorf("the gateway can't use the proxy in %s: it takes http://[USER:PASSWORD@]HOST:PORT, with any special characters of the password percent-encoded", name)
	}
	return &url.URL{Scheme: "http", User: u.User, Host: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80"))}, nil
}

// For returns the proxy for a URL's scheme and host, or nil if it is reached directly.
func (p Proxies) For(target *url.URL) *url.URL {
	proxy := p.HTTPS
	if target.Scheme == "http" {
		proxy = p.HTTP
	}
	if proxy == nil || target.Hostname() == string(policy.Host) {
		return nil
	}
	if used, _ := p.choose(target); used == nil { // It fails only for a CGI program.
		return nil
	}
	return proxy
}
