package gateway

import (
	"context"
	"net"

	"github.com/limabean/limabean/firewall/gateway/internal/secrets"
	"github.com/limabean/limabean/firewall/internal/relay"
)

type (
	// Secrets swaps placeholders for tokens on the connections to their hosts.
	Secrets = secrets.Proxy
	// SecretsConfig is what [NewSecrets] needs.
	SecretsConfig = secrets.Config
	// A Secret is one token's source, placeholder and hosts.
	Secret = secrets.Secret
	// A SecretUse is a request that carries a token.
	SecretUse = secrets.Use
)

// NewSecrets returns the value for [Config].Secrets.
func NewSecrets(c SecretsConfig) (*Secrets, error) { return secrets.New(c) }

// intercept serves a connection whose name is a secret's host.
func (g *Gateway) intercept(ctx context.Context, t relay.Takeover) {
	g.cfg.Secrets.Serve(ctx, secrets.Conn{
		Host: t.Name, TLS: t.TLS, Client: t.Client, Server: t.Server,
		Dial: func(ctx context.Context) (net.Conn, error) { return g.dialTCP(ctx, t.Dest) },
	})
}
