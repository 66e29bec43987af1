package command

import (
	"errors"
	"io"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/limabean/limabean/cmd/internal/service"
	"github.com/limabean/limabean/firewall/gateway"
	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/learn/api"
)

func checkSecretsCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "check-secrets",
		Short:  "Read each source of the secrets file on standard input, for limabean up",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			f, err := control.ReadSecretsFile(cmd.InOrStdin())
			if err != nil {
				return err
			}
			secrets, err := gateway.NewSecrets(secretsConfig(f))
			if err != nil {
				return err
			}
			defer secrets.Close()
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
			defer stop()
			return secrets.Check(ctx)
		},
	}
}

func secretsConfig(f *control.SecretsFile) gateway.SecretsConfig {
	c := gateway.SecretsConfig{OtherCredentials: f.OtherCredentials}
	for _, s := range f.Secrets {
		c.Secrets = append(c.Secrets, gateway.Secret{Name: s.Name, Source: s.Source, Hosts: s.Hosts, Placeholder: f.Placeholders[s.Name]})
	}
	return c
}

// readSecretsFile makes up an authority if the state folder has none. No guest
// trusts that one, so TLS to a read host then fails, and the log says why.
func readSecretsFile(stateDir string) (*control.SecretsFile, error) {
	file, err := os.Open(filepath.Join(stateDir, control.SecretsName))
	if errors.Is(err, fs.ErrNotExist) {
		return control.NewSecretsFile(nil, false, nil)
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	return control.ReadSecretsFile(file)
}

// openProxy reads the state folder's authority and secrets, and makes cfg report on the secrets.
func (e *enforcer) openProxy(cfg *service.Config) (proxy gateway.ProxyConfig, err error) {
	stateDir := cfg.StateDir
	f, err := readSecretsFile(stateDir)
	if err != nil {
		return proxy, err
	}
	// net/http's client logs bytes that a server sends unasked, which may be an echo.
	log.SetOutput(io.Discard)
	if proxy.Certificate, proxy.Key = f.Certificate, f.Key; len(f.Secrets) == 0 {
		return proxy, nil
	}

	c, uses := secretsConfig(f), &control.SecretsLog{Dir: stateDir}
	c.Used = func(u gateway.SecretUse) {
		e.service.SetFault("secrets log", uses.Append(control.SecretUse{Time: time.Now().UTC(), Secret: u.Secret, Method: u.Method, Host: u.Host, Path: u.Path}))
	}
	if e.secrets, err = gateway.NewSecrets(c); err != nil {
		return proxy, err
	}
	proxy.Secrets = e.secrets
	cfg.Secrets = func() (all []api.SecretStatus) {
		faults := e.secrets.Faults()
		for _, s := range f.Secrets {
			all = append(all, api.SecretStatus{Name: s.Name, Hosts: s.Hosts, Source: s.Source, Error: faults[s.Name]})
		}
		return all
	}
	return proxy, nil
}
