package spec

import (
	"encoding/json"
	"os"
	"slices"
	"strings"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// SecretExamples is the hint for a secret that is spelled wrong, or whose source fails.
const SecretExamples = "for example: --secret GH_TOKEN, --secret GH_TOKEN='cmd:gh auth token', or --secret TOKEN@api.example.com=file:~/token"

// EnvironmentFlags are the flags for secrets and variables, as they were typed.
type EnvironmentFlags struct {
	Secrets, Env     []string
	OtherCredentials bool
}

// Environment is the secrets and plain variables of a VM or of `limabean run`. It
// holds no secret's value: only the gateway reads a source.
type Environment struct {
	Secrets          []control.Secret  `json:"secrets,omitempty"`
	OtherCredentials bool              `json:"otherCredentials,omitempty"`
	Env              map[string]string `json:"env,omitempty"`
}

// Parse checks each flag. [Environment.Validate] checks them together.
func (o EnvironmentFlags) Parse() (s Environment, err error) {
	s.OtherCredentials = o.OtherCredentials
	if s.Secrets, err = control.ParseSecrets(o.Secrets); err != nil {
		return Environment{}, ui.Usage("%w", err).
			Hint(SecretExamples)
	}
	if s.Env, err = control.ParseVariables(o.Env); err != nil {
		return Environment{}, ui.Usage("%w", err)
	}
	return s, nil
}

// Validate refuses settings that contradict each other.
func (s Environment) Validate() error {
	if s.OtherCredentials && len(s.Secrets) == 0 {
		return ui.Usage("--other-credentials goes with --secret")
	}
	if err := control.CheckVariables(s.Env, s.Secrets); err != nil {
		return ui.Usage("%w", err)
	}
	return nil
}

// Secret returns the secret of that name, if there is one.
func (s Environment) Secret(name string) (control.Secret, bool) {
	if i := slices.IndexFunc(s.Secrets, func(have control.Secret) bool { return have.Name == name }); i >= 0 {
		return s.Secrets[i], true
	}
	return control.Secret{}, false
}

// HasSecretFor reports whether host is one of any secret's hosts.
func (s Environment) HasSecretFor(host policy.Name) bool {
	return slices.ContainsFunc(s.Secrets, func(secret control.Secret) bool { return slices.Contains(secret.Hosts, host) })
}

// with returns s with what given adds or changes, by name.
func (s Environment) with(given Environment) Environment {
	s.OtherCredentials = s.OtherCredentials || given.OtherCredentials
	s.Secrets = updated(s.Secrets, given.Secrets, func(s control.Secret) string { return s.Name })
	s.Env = merged(s.Env, given.Env)
	return s
}

// NoteUnreachable names the secrets that p leaves no use for.
func (s Environment) NoteUnreachable(r ui.Reporter, p *policy.Policy) {
	for _, secret := range s.Secrets {
		if !slices.ContainsFunc(secret.Hosts, func(host policy.Name) bool { return p.Lookup(host).Allowed }) {
			r.Note("secret %s is of no use until the policy allows one of its hosts, such as %s", secret.Name, secret.Hosts[0])
		}
	}
}

// Prepare returns the gateway's file, with its authority and secrets, and what a
// guest needs whose trusted roots are in bundle.
func (s Environment) Prepare(earlier *control.SecretsFile, bundle string) (file []byte, env setup.Environment, err error) {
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
func (s Environment) Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		return slices.ContainsFunc(s.Secrets, func(secret control.Secret) bool {
			source, fromEnv := strings.CutPrefix(secret.Source, "env:")
			token := strings.TrimSpace(os.Getenv(source))
			return name == secret.Name || fromEnv && (name == source || len(token) >= minCopy && strings.Contains(value, token))
		})
	})
}
