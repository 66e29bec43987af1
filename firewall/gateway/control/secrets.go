package control

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// A Secret says where a token comes from and where it may go. It never holds the value.
type Secret struct {
	Name   string        `json:"name"`
	Hosts  []policy.Name `json:"hosts"`
	Source string        `json:"source"` // env:VAR, file:PATH or cmd:COMMAND
}

// A tokenShape is the form of a service's tokens, which some clients check.
type tokenShape struct {
	prefix string
	length int // with the prefix
}

type knownSecret struct {
	tokenShape
	hosts []policy.Name
}

var (
	gitHubToken = knownSecret{tokenShape{"gho_", 40},
		[]policy.Name{"github.com", "api.github.com", "uploads.github.com", "gist.github.com", "raw.githubusercontent.com"}}

	knownSecrets = map[string]knownSecret{
		"GH_TOKEN":                gitHubToken,
		"GITHUB_TOKEN":            gitHubToken,
		"ANTHROPIC_API_KEY":       {tokenShape{"sk-ant-api03-", 108}, []policy.Name{"api.anthropic.com"}},
		"CLAUDE_CODE_OAUTH_TOKEN": {tokenShape{"sk-ant-oat01-", 108}, []policy.Name{"api.anthropic.com"}},
		"OPENAI_API_KEY":          {tokenShape{"sk-proj-", 164}, []policy.Name{"api.openai.com"}},
		"GEMINI_API_KEY":          {tokenShape{"AIza", 39}, []policy.Name{"generativelanguage.googleapis.com"}},
		"NPM_TOKEN":               {tokenShape{"npm_", 40}, []policy.Name{"registry.npmjs.org"}},
		"HF_TOKEN":                {tokenShape{"hf_", 37}, []policy.Name{"huggingface.co", "router.huggingface.co"}},
	}
)

// KnownSecrets returns, in order, the names that need no host.
func KnownSecrets() []string { return slices.Sorted(maps.Keys(knownSecrets)) }

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// ParseSecrets reads arguments of the form NAME[@HOST,...][=SOURCE], and makes a
// file's path absolute. Its errors leave out whatever may be a token that was
// typed in the wrong place.
func ParseSecrets(args []string) ([]Secret, error) {
	if len(args) > api.MaxSecrets {
		return nil, fmt.Errorf("there can be at most %d secrets", api.MaxSecrets)
	}
	var secrets []Secret
	for _, arg := range args {
		s, err := parseSecret(arg)
		if err != nil {
			return nil, err
		}
		switch i := slices.IndexFunc(secrets, func(earlier Secret) bool { return earlier.Name == s.Name }); {
		case i < 0:
			secrets = append(secrets, s)
		case s.Argument() != secrets[i].Argument():
			return nil, fmt.Errorf("secret %s is given twice; list all its hosts in one, as %[1]s@HOST,HOST", s.Name)
		}
	}
	return secrets, nil
}

func parseSecret(arg string) (s Secret, err error) {
	target, source, hasSource := strings.Cut(arg, "=")
	name, hosts, hasHosts := strings.Cut(target, "@")
	if s.Name = strings.TrimSpace(name); !isVariableName(s.Name) {
		return Secret{}, errors.New("a secret is NAME[@HOST,...][=SOURCE], where NAME is a variable's name, such as GH_TOKEN, and not its value")
	}
	if !hasSource {
		source = "env:" + s.Name
	}
	known, isKnown := knownSecrets[s.Name]
	switch {
	case hasHosts:
		s.Hosts, err = parseSecretHosts(hosts)
	case isKnown:
		s.Hosts = slices.Clone(known.hosts)
	default:
		err = fmt.Errorf("say where it may be sent, as %s@HOST; only these names need no host: %s", s.Name, strings.Join(KnownSecrets(), ", "))
	}
	if err == nil {
		s.Source, err = parseSecretSource(source)
	}
	if err == nil && slices.Contains(setup.TrustVariables, s.Name) {
		err = errors.New("limabean sets that variable itself")
	}
	if err != nil {
		return Secret{}, fmt.Errorf("secret %s: %w", s.Name, err)
	}
	return s, nil
}

// isVariableName refuses a long name with small letters and digits, since that
// is what a shell makes of $GH_TOKEN.
func isVariableName(s string) bool {
	likeToken := len(s) >= 32 && strings.ContainsFunc(s, unicode.IsLower) && strings.ContainsFunc(s, unicode.IsDigit)
	return len(s) <= 128 && variableName.MatchString(s) && !likeToken
}

func parseSecretHosts(list string) ([]policy.Name, error) {
	var hosts []policy.Name
	for text := range strings.SplitSeq(list, ",") {
		host, err := policy.ParseName(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%w; a secret's host is one exact name, with no scheme, port or star", err)
		}
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
		if len(hosts) > api.MaxSecretHosts {
			return nil, fmt.Errorf("it can have at most %d hosts", api.MaxSecretHosts)
		}
	}
	return hosts, nil
}

func parseSecretSource(source string) (string, error) {
	kind, rest, _ := strings.Cut(strings.TrimSpace(source), ":")
	switch {
	case kind != "env" && kind != "file" && kind != "cmd":
		return "", errors.New("what follows = is env:VAR, file:PATH or cmd:COMMAND, and never the value itself")
	case strings.TrimSpace(rest) == "":
		return "", fmt.Errorf("nothing follows %s:", kind) //nolint:staticcheck // The colon is what was typed.
	case !utf8.ValidString(rest) || strings.ContainsFunc(rest, unicode.IsControl):
		return "", errors.New("its source has a line break or another unprintable character")
	case kind == "env" && !isVariableName(rest):
		return "", errors.New("what follows env: is a variable's name, and not its value")
	case kind != "file":
		return kind + ":" + rest, nil
	}
	// No shell expands a tilde in the middle of a word.
	if inHome, ok := strings.CutPrefix(rest, "~/"); ok {
		home, err := os.UserHomeDir()
		return "file:" + filepath.Join(home, inHome), err
	}
	path, err := filepath.Abs(rest)
	return "file:" + path, err
}

// HostList returns the hosts, with commas between them.
func (s Secret) HostList() string {
	hosts := make([]string, len(s.Hosts))
	for i, host := range s.Hosts {
		hosts[i] = string(host)
	}
	return strings.Join(hosts, ",")
}

// Argument returns the form that [ParseSecrets] reads.
func (s Secret) Argument() string { return s.Name + "@" + s.HostList() + "=" + s.Source }

// newPlaceholder returns random text in the shape of the tokens that go by that name.
func newPlaceholder(name string) string {
	shape := tokenShape{"limabean_", 40}
	if known, ok := knownSecrets[name]; ok {
		shape = known.tokenShape
	}
	text := shape.prefix
	for len(text) < shape.length {
		text += rand.Text()
	}
	return text[:shape.length]
}
