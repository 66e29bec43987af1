// Package secrets is the host's side of secrets and plain variables, for VMs and
// for `limabean run`. Only the gateway reads a secret's source.
package secrets

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/programs"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// The notes and advice about secrets.
const (
	SourceExamples  report.Code = "secret-source-examples"
	DeleteFile      report.Code = "secret-delete-file" // about the file
	AddGateway      report.Code = "secret-add-gateway"
	Convert         report.Code = "secret-convert" // about the VM
	KeepOutOfMounts report.Code = "secret-keep-out-of-mounts"
	MendSource      report.Code = "secret-mend-source"
)

// Unreachable says that the policy allows none of a secret's hosts.
type Unreachable struct{ Secret control.Secret }

// Options are the flags, as they were typed.
type Options struct {
	Secrets, Env     []string
	OtherCredentials bool
}

// Settings are the parsed flags. They hold no secret's value.
type Settings struct {
	Secrets          []control.Secret  `json:"secrets,omitempty"`
	OtherCredentials bool              `json:"otherCredentials,omitempty"`
	Env              map[string]string `json:"env,omitempty"`
}

// Parse checks each flag. [Settings.Validate] checks them together.
func (o Options) Parse() (s Settings, err error) {
	s.OtherCredentials = o.OtherCredentials
	if s.Secrets, err = control.ParseSecrets(o.Secrets); err != nil {
		return Settings{}, report.Fail(report.ErrUsage, SourceExamples, "%w", err)
	}
	if s.Env, err = control.ParseVariables(o.Env); err != nil {
		return Settings{}, report.Fail(report.ErrUsage, nil, "%w", err)
	}
	return s, nil
}

// Validate refuses settings that contradict each other.
func (s Settings) Validate() error {
	if s.OtherCredentials && len(s.Secrets) == 0 {
		return report.Fail(report.ErrUsage, nil, "--other-credentials goes with --secret")
	}
	if err := control.CheckVariables(s.Env, s.Secrets); err != nil {
		return report.Fail(report.ErrUsage, nil, "%w", err)
	}
	return nil
}

// With returns s with what given adds or changes, by name.
func (s Settings) With(given Settings) Settings {
	s.OtherCredentials = s.OtherCredentials || given.OtherCredentials
	s.Secrets = slices.Clone(s.Secrets)
	for _, secret := range given.Secrets {
		if i := slices.IndexFunc(s.Secrets, func(have control.Secret) bool { return have.Name == secret.Name }); i >= 0 {
			s.Secrets[i] = secret
		} else {
			s.Secrets = append(s.Secrets, secret)
		}
	}
	if len(given.Env) > 0 {
		env := map[string]string{}
		maps.Copy(env, s.Env)
		maps.Copy(env, given.Env)
		s.Env = env
	}
	return s
}

// NoteUnreachable names the secrets that p leaves no use for.
func (s Settings) NoteUnreachable(r report.Reporter, p *policy.Policy) {
	for _, secret := range s.Secrets {
		if !slices.ContainsFunc(secret.Hosts, func(host policy.Name) bool { return p.Lookup(host).Allowed }) {
			r.Note(Unreachable{secret})
		}
	}
}

// CheckSources has the gateway read each source once, as it would for a VM.
func (s Settings) CheckSources(ctx context.Context) error {
	if len(s.Secrets) == 0 {
		return nil
	}
	program, err := programs.Gateway()
	if err != nil {
		return err
	}
	input, _, err := s.Prepare(nil, "")
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, "check-secrets")
	cmd.Dir, cmd.Stdin = "/", bytes.NewReader(input)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	said, err := cmd.CombinedOutput()
	if err == nil || len(said) == 0 || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}
	return report.Fail(nil, SourceExamples, "%s", strings.TrimPrefix(strings.TrimSpace(string(said)), "limabean-gateway: "))
}

// Prepare returns the gateway's file, which is nil if there are no secrets, and
// what a guest needs whose trusted roots are in bundle.
func (s Settings) Prepare(earlier *control.SecretsFile, bundle string) (file []byte, env setup.Environment, err error) {
	if len(s.Secrets) == 0 {
		return nil, control.NewEnvironment(s.Env, nil, bundle), nil
	}
	f, err := control.NewSecretsFile(s.Secrets, s.OtherCredentials, earlier)
	if err != nil {
		return nil, env, err
	}
	file, err = json.MarshalIndent(f, "", "  ")
	return file, control.NewEnvironment(s.Env, f, bundle), err
}

// minCopy is the least length of a value whose presence in another variable can't be chance.
const minCopy = 12

// Environ returns this process's environment without the variables that are
// secrets' sources, and without any that holds a copy of one.
func (s Settings) Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		return slices.ContainsFunc(s.Secrets, func(secret control.Secret) bool {
			source, fromEnv := strings.CutPrefix(secret.Source, "env:")
			token := strings.TrimSpace(os.Getenv(source))
			return name == secret.Name || fromEnv && (name == source || len(token) >= minCopy && strings.Contains(value, token))
		})
	})
}
