package gateway

import (
	"context"
	"net"
	"slices"

	"github.com/limabean/limabean/firewall/gateway/internal/proxy"
	"github.com/limabean/limabean/firewall/internal/relay"
)

type (
	// ProxyConfig is for the HTTP proxy. The gateway fills in its Via, DialVia, Policy, Refused, Failed and Advice.
	ProxyConfig = proxy.Config
	// Secrets holds the tokens that a guest uses and never has.
	Secrets = proxy.Secrets
	// SecretsConfig is what [NewSecrets] needs.
	SecretsConfig = proxy.SecretsConfig
	// A Secret is one token's source, placeholder and hosts.
	Secret = proxy.Secret
	// A SecretUse is a request that carries a token.
	SecretUse = proxy.Use
)

// NewSecrets returns the value for [ProxyConfig].Secrets.
func NewSecrets(c SecretsConfig) (*Secrets, error) { return proxy.NewSecrets(c) }

func (g *Gateway) newProxy() (*proxy.Proxy, error) {
	c := g.cfg.Proxy
	c.Policy, c.Refused, c.Failed, c.Advice = g.Policy, g.cfg.Refused, g.cfg.Failed, g.cfg.Advice
	c.Via = g.cfg.Proxies.For
	c.DialVia = func(ctx context.Context, address string) (net.Conn, error) { return g.dialSocket(ctx, address) }
	return proxy.New(c)
}

// intercept serves a connection whose name is a read host or a secret's.
func (g *Gateway) intercept(ctx context.Context, t relay.Takeover) {
	g.proxy.Serve(ctx, proxy.Conn{
		Host: t.Name, TLS: t.TLS, From: g.cfg.Guest.Addr(), Dest: t.Dest, Client: t.Client, Server: t.Server,
		LookedUp: slices.Contains(g.ledger.Names(t.Dest.Addr()), t.Name),
		Dial:     func(ctx context.Context) (net.Conn, error) { return g.dialTCP(ctx, t.Dest) },
	})
}
