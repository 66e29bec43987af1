package control

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/limabean/limabean/policy/setup"
)

// NewEnvironment returns the plain variables, together with all that makes
// clients trust the authority of f and use its secrets. f may be nil.
// The caller sees to it that the file named bundle holds the usual roots and the result's Certificate.
func NewEnvironment(plain map[string]string, f *SecretsFile, bundle string) setup.Environment {
	env := setup.Environment{Variables: map[string]string{}}
	if f != nil {
		env.Git = append(f.gitSettings(), GitOverHTTP1)
		env.Trust(f.Certificate, bundle)
		for _, s := range f.Secrets {
			env.Variables[s.Name] = f.Placeholders[s.Name]
		}
	}
	for name, value := range plain {
		env.Variables[name] = value
	}
	return env
}

// GitOverHTTP1 keeps git from HTTP/2. With curl 7.88, which Debian 12 has, about one large
// push in twenty hangs there: git waits for more to send, and never reads the server's answer.
var GitOverHTTP1 = setup.GitSetting{Key: "http.version", Value: "HTTP/1.1"}

// gitSettings makes git answer each host with its first secret's placeholder.
func (f *SecretsFile) gitSettings() []setup.GitSetting {
	var settings []setup.GitSetting
	done := map[string]bool{}
	for _, s := range f.Secrets {
		for _, host := range s.Hosts {
			site := "https://" + string(host)
			if done[site] {
				continue
			}
			done[site] = true
			// An empty helper removes the earlier ones, which would offer or save another token.
			key := "credential." + site + ".helper"
			settings = append(settings, setup.GitSetting{Key: key, Value: ""},
				setup.GitSetting{Key: key, Value: "!f() { echo username=x-access-token; echo password=" + f.Placeholders[s.Name] + "; }; f"})
			if host == "github.com" {
				key := "url." + site + "/.insteadOf"
				settings = append(settings, setup.GitSetting{Key: key, Value: "git@github.com:"}, setup.GitSetting{Key: key, Value: "ssh://git@github.com/"})
			}
		}
	}
	return settings
}

const maxVariable = 32 << 10

// ParseVariables reads arguments of the form NAME[=VALUE]. A lone name takes its
// value from this process's environment.
func ParseVariables(args []string) (map[string]string, error) {
	var variables map[string]string
	for _, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if !isVariableName(name) {
			return nil, errors.New("a variable is NAME or NAME=VALUE, where NAME has only letters, digits and _")
		}
		if !ok {
			if value, ok = os.LookupEnv(name); !ok {
				return nil, fmt.Errorf("variable %s is not set here; export it, or give %[1]s=VALUE", name)
			}
		}
		unprintable := func(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' }
		if len(value) > maxVariable || !utf8.ValidString(value) || strings.ContainsFunc(value, unprintable) {
			return nil, fmt.Errorf("variable %s must be text of at most %d KiB, without control characters", name, maxVariable>>10)
		}
		if variables == nil {
			variables = map[string]string{}
		}
		variables[name] = value
	}
	return variables, nil
}

// CheckVariables refuses a plain variable that would replace a placeholder, or
// hand over the value that a secret is meant to keep out.
func CheckVariables(plain map[string]string, secrets []Secret) error {
	for _, s := range secrets {
		source, fromEnv := strings.CutPrefix(s.Source, "env:")
		for name, value := range plain {
			if name == s.Name || fromEnv && (name == source || value != "" && value == os.Getenv(source)) {
				return fmt.Errorf("variable %s would expose or replace secret %s; give it as a secret only", name, s.Name)
			}
		}
	}
	return nil
}
