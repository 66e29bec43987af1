//go:build linux

package namecheck

import (
	"fmt"
	"net/http"
	"net/netip"

	"github.com/limabean/limabean/cmd/limabean-network/internal/namecheck/inspect"
	"github.com/limabean/limabean/policy"
)

// accessDenied is a fatal TLS alert (RFC 8446, 6).
var accessDenied = []byte{21, 3, 3, 0, 2, 2, 49}

// reply returns what a refused client is sent.
func (c *Checker) reply(r *inspect.Refusal, dest netip.AddrPort) []byte {
	if r.Speech == inspect.TLS {
		return accessDenied
	}
	var vm string
	if c.config.VM != nil {
		vm = c.config.VM()
	}
	text := explanation(r, dest, vm)
	return fmt.Appendf(nil, "HTTP/1.1 %d %s\r\n"+
		"Content-Type: text/plain; charset=utf-8\r\n"+
		"Content-Length: %d\r\n"+
		"Cache-Control: no-store\r\n"+
		"Connection: close\r\n\r\n%s",
		http.StatusForbidden, http.StatusText(http.StatusForbidden), len(text), text)
}

// explanation says what was refused and how to allow it. Nothing of the
// client's goes into it but a validated name.
func explanation(r *inspect.Refusal, dest netip.AddrPort, vm string) string {
	what, aim, verb, target := string(r.Name), "To allow it", "allow", string(r.Name)
	switch {
	case r.Name == "":
		what, aim, target = "a request to "+dest.String(), "To allow that address with no check on names", shellWord(dest)
	case r.Rule != nil && r.Rule.Deny:
		aim, verb, target = "To remove the rule that denies it", "rm", r.Rule.Target.String()
	case r.Reason == policy.PortNotAllowed:
		target = policy.Target{Name: r.Name, Port: r.Port}.String()
	}
	blocked := fmt.Sprintf("limabean blocked %s (%s).\n", what, r)
	switch {
	case vm != "":
		return blocked + fmt.Sprintf("%s, run this on the host:\n\n    limabean network %s %s %s\n", aim, verb, vm, target)
	case verb == "rm":
		return blocked + fmt.Sprintf("To allow it, start `limabean run` without the rule that denies %s.\n", target)
	}
	return blocked + fmt.Sprintf("%s, give `limabean run` this flag:\n\n    --allow %s\n", aim, target)
}

// shellWord quotes the brackets of an IPv6 address, which a shell would expand.
func shellWord(dest netip.AddrPort) string {
	if dest.Addr().Is6() {
		return "'" + dest.String() + "'"
	}
	return dest.String()
}
