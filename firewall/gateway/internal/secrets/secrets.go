// Package secrets lets a guest use tokens that it never holds. It ends TLS for
// the secrets' hosts, swaps each placeholder for its value on the way out, and
// swaps any echo of the value back.
//
//	guest ── TLS, the VM's authority ── Proxy ── TLS, the computer's roots ── server
//
// docs/dev/gateway.md describes the behaviour.
package secrets

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"

	"github.com/limabean/limabean/firewall/gateway/internal/secrets/echo"
	"github.com/limabean/limabean/firewall/gateway/internal/secrets/source"
	"github.com/limabean/limabean/policy"
)

// Past these bounds, which are for all hosts together, new work is refused.
const (
	maxConns    = 512
	maxRequests = 256
)

// Config is what a [Proxy] is made from.
type Config struct {
	Secrets []Secret
	// Certificate and Key are those of the VM's authority, in PEM form.
	Certificate, Key string
	// OtherCredentials lets tokens and cookies that aren't the secrets' pass.
	OtherCredentials bool
	// Used is called before a value is sent.
	Used func(Use)
	// Inactive, if set, is asked for each new connection to a secret's host.
	// While it reports true, that host is like any other.
	Inactive func() bool
	// Roots are the authorities that vouch for servers. Nil means the computer's.
	Roots *x509.CertPool
}

// A Secret is one token. Its Source is env:VAR, file:PATH or cmd:COMMAND.
type Secret struct {
	Name, Source, Placeholder string
	Hosts                     []policy.Name
}

// A Use is a request that carries a secret. Its Path has no query.
type Use struct {
	Secret, Method string
	Host           policy.Name
	Path           string
}

// A Proxy serves the connections to the secrets' hosts.
type Proxy struct {
	config          Config
	secrets         []*secret
	sites           map[policy.Name]*site
	conns, requests semaphore
}

type secret struct {
	Secret
	source *source.Source
}

func (s *secret) fault(err error) error {
	return fmt.Errorf("secret %s, from %s: %w", s.Name, s.Source, err)
}

// A site is one of the secrets' hosts.
type site struct {
	name    policy.Name
	secrets []*secret
	echoes  echo.Watchlist
	leaf    leaf
}

// New reads no source: [Proxy.Check] does.
func New(c Config) (*Proxy, error) {
	ca, err := parseAuthority(c.Certificate, c.Key)
	if err != nil {
		return nil, err
	}
	p := &Proxy{config: c, sites: map[policy.Name]*site{}, conns: make(semaphore, maxConns), requests: make(semaphore, maxRequests)}
	for _, s := range c.Secrets {
		if s.Placeholder == "" {
			return nil, fmt.Errorf("secret %s has no placeholder", s.Name)
		}
		src, err := source.New(s.Source, func(value string) {
			for _, host := range s.Hosts {
				p.sites[host].echoes.AddValue(value, s.Placeholder)
			}
		})
		if err != nil {
			return nil, fmt.Errorf("secret %s: %w", s.Name, err)
		}
		added := &secret{s, src}
		p.secrets = append(p.secrets, added)
		for _, host := range s.Hosts {
			if p.sites[host] == nil {
				p.sites[host] = &site{name: host, leaf: leaf{authority: ca, host: host}}
			}
			p.sites[host].secrets = append(p.sites[host].secrets, added)
		}
	}
	return p, nil
}

// Check reads every source, and names each secret and source that failed.
func (p *Proxy) Check(ctx context.Context) error {
	errs := make([]error, len(p.secrets))
	var wg sync.WaitGroup
	for i, s := range p.secrets {
		wg.Go(func() {
			if _, err := s.source.Value(ctx); err != nil {
				errs[i] = s.fault(err)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Faults returns, by the secret's name, what is wrong with each source that fails.
func (p *Proxy) Faults() map[string]string {
	faults := map[string]string{}
	for _, s := range p.secrets {
		if err := s.source.Err(); err != nil {
			faults[s.Name] = s.fault(err).Error()
		}
	}
	return faults
}

// Intercepts reports whether name is a secret's host, and the secrets are active.
func (p *Proxy) Intercepts(name policy.Name) bool {
	return p.sites[name] != nil && (p.config.Inactive == nil || !p.config.Inactive())
}

// Close ends the commands that are running. The connections end with their contexts.
func (p *Proxy) Close() {
	for _, s := range p.secrets {
		s.source.Close()
	}
}

type semaphore chan struct{}

func (s semaphore) tryAcquire() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s semaphore) release() { <-s }
