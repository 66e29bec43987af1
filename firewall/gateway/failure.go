package gateway

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/gateway/internal/netstack"
	"github.com/limabean/limabean/policy"
)

// fail records an allowed flow that did not get through.
func (g *Gateway) fail(protocol policy.Protocol, dest netip.AddrPort, reason policy.Reason) {
	name := g.ledger.NameFor(dest.Addr(), policy.Verdict{})
	g.cfg.Failed(policy.Refusal{Name: name, Dest: dest, Protocol: protocol, Client: g.cfg.Guest.Addr(), Reason: reason})
}

// reportError records the error of a socket.
func (g *Gateway) reportError(protocol policy.Protocol, dest netip.AddrPort, err error) {
	switch reason := failureReason(runtime.GOOS, dest.Addr(), err); reason {
	case "":
	case policy.TooManyConnections:
		g.refuseBusy(protocol, dest)
	default:
		g.fail(protocol, dest, reason)
	}
}

// passOnFailure answers a SYN so that the guest's connect fails as the gateway's own did.
func passOnFailure(r *netstack.Request, err error) {
	switch failureReason(runtime.GOOS, r.Dest().Addr(), err) {
	case policy.NoRoute, policy.NoLocalNetwork:
		r.Unreachable(errors.Is(err, unix.ENETUNREACH) || errors.Is(err, unix.ENETDOWN))
	case policy.NoAnswer:
		r.Drop() // The guest tries again until its own time is up.
	default:
		r.Refuse()
	}
}

// failureReason returns "" for a server's own refusal, and for a dial that was cancelled.
func failureReason(goos string, dest netip.Addr, err error) policy.Reason {
	proxyErr, byProxy := errors.AsType[*proxyError](err)
	switch {
	case err == nil, errors.Is(err, context.Canceled):
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE):
		return policy.TooManyConnections
	case errors.Is(err, unix.EHOSTUNREACH) && goos == "darwin" && (dest.IsPrivate() || dest.IsLinkLocalUnicast()):
		return policy.NoLocalNetwork
	case errors.Is(err, unix.EHOSTUNREACH), errors.Is(err, unix.ENETUNREACH), errors.Is(err, unix.ENETDOWN), errors.Is(err, unix.EHOSTDOWN):
		return policy.NoRoute
	case byProxy:
		return proxyErr.reason
	case os.IsTimeout(err):
		return policy.NoAnswer
	}
	return ""
}
