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
	c := gateway.SecretsConfig{Certificate: f.Certificate, Key: f.Key, OtherCredentials: f.OtherCredentials}
	for _, s := range f.Secrets {
		c.Secrets = append(c.Secrets, gateway.Secret{Name: s.Name, Source: s.Source, Hosts: s.Hosts, Placeholder: f.Placeholders[s.Name]})
	}
	return c
}

// openSecrets reads the state folder's secrets, if it has any, and returns the function that gives their status.
func (e *enforcer) openSecrets(stateDir string) (status func() []api.SecretStatus, err error) {
	file, err := os.Open(filepath.Join(stateDir, control.SecretsName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	f, err := control.ReadSecretsFile(file)
	if err != nil {
		return nil, err
	}
	// net/http's client logs bytes that a server sends unasked, which may be an echo.
	log.SetOutput(io.Discard)

	c, uses := secretsConfig(f), &control.SecretsLog{Dir: stateDir}
	c.Used = func(u gateway.SecretUse) {
		e.service.SetFault("secrets log", uses.Append(control.SecretUse{Time: time.Now().UTC(), Secret: u.Secret, Method: u.Method, Host: u.Host, Path: u.Path}))
	}
	c.Inactive = func() bool {
		_, err := os.Stat(filepath.Join(stateDir, control.SecretsInactiveName))
		return err == nil
	}
	if e.secrets, err = gateway.NewSecrets(c); err != nil {
		return nil, err
	}
	return func() (all []api.SecretStatus) {
		faults := e.secrets.Faults()
		for _, s := range f.Secrets {
			all = append(all, api.SecretStatus{Name: s.Name, Hosts: s.Hosts, Source: s.Source, Error: faults[s.Name]})
		}
		return all
	}, nil
}
