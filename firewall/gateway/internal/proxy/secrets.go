package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/limabean/limabean/firewall/gateway/internal/proxy/echo"
	"github.com/limabean/limabean/firewall/gateway/internal/proxy/source"
	"github.com/limabean/limabean/policy"
)

// SecretsConfig is what [Secrets] are made from.
type SecretsConfig struct {
	Secrets []Secret
	// OtherCredentials lets tokens and cookies that aren't the secrets' pass.
	OtherCredentials bool
	// Used is called before a value is sent.
	Used func(Use)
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

// Secrets holds the tokens that a guest uses and never has.
type Secrets struct {
	config  SecretsConfig
	secrets []*secret
	sites   map[policy.Name]*site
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
	secrets []*secret
	echoes  echo.Watchlist
}

// NewSecrets reads no source: [Secrets.Check] does.
func NewSecrets(c SecretsConfig) (*Secrets, error) {
	all := &Secrets{config: c, sites: map[policy.Name]*site{}}
	for _, s := range c.Secrets {
		if s.Placeholder == "" {
			return nil, fmt.Errorf("secret %s has no placeholder", s.Name)
		}
		src, err := source.New(s.Source, func(value string) {
			for _, host := range s.Hosts {
				all.sites[host].echoes.AddValue(value, s.Placeholder)
			}
		})
		if err != nil {
			return nil, fmt.Errorf("secret %s: %w", s.Name, err)
		}
		added := &secret{s, src}
		all.secrets = append(all.secrets, added)
		for _, host := range s.Hosts {
			if all.sites[host] == nil {
				all.sites[host] = new(site)
			}
			all.sites[host].secrets = append(all.sites[host].secrets, added)
		}
	}
	return all, nil
}

// Check reads every source, and names each secret and source that failed.
func (all *Secrets) Check(ctx context.Context) error {
	errs := make([]error, len(all.secrets))
	var wg sync.WaitGroup
	for i, s := range all.secrets {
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
func (all *Secrets) Faults() map[string]string {
	faults := map[string]string{}
	for _, s := range all.secrets {
		if err := s.source.Err(); err != nil {
			faults[s.Name] = s.fault(err).Error()
		}
	}
	return faults
}

// site returns nil unless name is a secret's host.
func (all *Secrets) site(name policy.Name) *site {
	if all == nil {
		return nil
	}
	return all.sites[name]
}

func (all *Secrets) byPlaceholder(text string) *secret {
	if i := slices.IndexFunc(all.secrets, func(s *secret) bool { return s.Placeholder == text }); i >= 0 {
		return all.secrets[i]
	}
	return nil
}

// Close ends the commands that are running. The connections end with their contexts.
func (all *Secrets) Close() {
	for _, s := range all.secrets {
		s.source.Close()
	}
}
