// Package proxy is the gateway's HTTP proxy. It ends TLS for the hosts that a
// read or push rule covers, and for the secrets' hosts.
//
//	guest ── TLS, the VM's authority ── Proxy ── TLS, the computer's roots ── server
//
// Each request goes through two steps. The rules step (rules.go) asks the policy
// for its verdict. The secrets step (credentials.go and echoes.go) swaps each
// placeholder for its value on the way out, and any echo of the value back.
// docs/dev/proxy.md describes the behaviour.
package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/url"
	"sync/atomic"

	"github.com/limabean/limabean/policy"
)

// Config is what a [Proxy] is made from. Its functions are called concurrently.
type Config struct {
	// Certificate and Key are those of the VM's authority, in PEM form.
	Certificate, Key string
	// Secrets may be nil.
	Secrets *Secrets

	// Roots, if set, returns the authorities that vouch for servers, in place of the system's.
	Roots func() *x509.CertPool
	// Via, if set, returns the company's proxy for a server, or nil for none.
	// The URL that it is given has only a scheme, a name and a port.
	Via func(*url.URL) *url.URL
	// DialVia connects to such a proxy.
	DialVia func(ctx context.Context, address string) (net.Conn, error)

	// Policy returns the policy in force.
	Policy func() *policy.Policy
	// Refused is told of each block before the guest is.
	Refused func(policy.Refusal)
	// Failed is told of each allowed request that waits at a bound, or that the proxy fails.
	Failed func(policy.Refusal)
	// Advice returns the part of a refusal's text that says how to ask for it.
	Advice func(policy.Refusal) string
	// Sent is told how many bytes each request or message took to a read host.
	Sent func(name policy.Name, bytes uint64)
}

// A Proxy is safe for concurrent use.
type Proxy struct {
	config    Config
	authority *authority
	sessions  tls.ClientSessionCache

	requests slots
	memory   budget
	clients  atomic.Int32 // the connections that are being served
	servers  atomic.Int32 // the open connections to servers
}

// New returns a Proxy, which has no goroutines of its own.
func New(c Config) (*Proxy, error) {
	ca, err := newAuthority(c.Certificate, c.Key)
	if err != nil {
		return nil, err
	}
	return &Proxy{config: c, authority: ca, sessions: tls.NewLRUClientSessionCache(0)}, nil
}

// HasSecret reports whether name is a secret's host.
func (p *Proxy) HasSecret(name policy.Name) bool { return p.config.Secrets.site(name) != nil }
