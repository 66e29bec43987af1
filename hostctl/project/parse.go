package project

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// maxErrors is how many of a file's errors are listed.
const maxErrors = 20

// parser collects a file's settings, and its errors with their lines.
type parser struct {
	Project
	rules  []policy.Rule
	locked bool
	errs   []error
}

// keys has a reader for each key of a mapping.
type keys map[string]func(*yaml.Node)

// Parse reads a project file's text. The result has no Dir or Source yet.
func Parse(data []byte) (*Project, error) {
	root, err := document(data)
	if err != nil {
		return nil, err
	}
	var p parser
	lines := p.mapping(root, "", keys{
		"name":      p.scalar(func(s string) error { p.Name = s; return store.ValidateName(s) }),
		"workspace": p.scalar(p.setWorkspace),
		"cpus":      p.scalar(p.setCPUs),
		"memory":    p.scalar(p.setMemory),
		"template":  p.scalar(p.setTemplate),
		"packages":  p.list(collect(&p.Packages, func(s string) (string, error) { return s, setup.CheckPackage(s) })),
		"ports":     p.list(collect(&p.Ports, forward)),
		"secrets":   p.list(collect(&p.Secrets, secretName)),
		"copy":      p.list(collect(&p.Copy, copyName)),
		"network":   p.network,
	})
	if len(p.Secrets) > 0 && p.WithoutGateway {
		p.fail(lines["secrets"], errors.New("secrets need the gateway; take `locked: true` or `gateway: false` away"))
	}
	if len(p.Copy) > 0 && p.Workspace != Clone {
		p.fail(lines["copy"], errors.New("`copy` puts files into a clone, so it needs `workspace: clone`"))
	}
	if len(p.errs) > 0 {
		return nil, errors.Join(p.errs...)
	}
	p.Policy = policy.New()
	if !p.Open {
		p.Policy.SetOffline() // Without rules, nothing is allowed.
	}
	p.Policy.SetLocked(p.locked)
	return &p.Project, p.Policy.Add(p.rules...)
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func (p *parser) fail(line int, err error) {
	if err != nil && len(p.errs) < maxErrors {
		p.errs = append(p.errs, fmt.Errorf("line %d: %w", line, err))
	}
}

// mapping reads each key's value, and returns the keys' lines.
func (p *parser) mapping(n *yaml.Node, prefix string, known keys) map[string]int {
	lines, names := map[string]int{}, strings.Join(slices.Sorted(maps.Keys(known)), ", ")
	if n.Kind != yaml.MappingNode {
		p.fail(n.Line, fmt.Errorf("expected `KEY: VALUE` lines, with the keys %s", names))
		return nil
	}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := pair[0], pair[1]
		switch name := strings.ToLower(key.Value); {
		case known[name] == nil || key.Kind != yaml.ScalarNode:
			p.fail(key.Line, fmt.Errorf("the key %.60q is unsupported; the keys here are %s", prefix+key.Value, names))
		case lines[name] != 0:
			p.fail(key.Line, fmt.Errorf("%s%s was given on line %d already", prefix, name, lines[name]))
		default:
			lines[name] = key.Line
			known[name](value)
		}
	}
	return lines
}

// scalar returns the reader of a single value.
func (p *parser) scalar(set func(string) error) func(*yaml.Node) {
	return func(n *yaml.Node) {
		switch {
		case n.Kind == yaml.AliasNode:
			p.fail(n.Line, errors.New("aliases are unsupported; write the value out"))
		case n.Kind != yaml.ScalarNode:
			p.fail(n.Line, errors.New("expected a single value; a port follows its colon without a space"))
		case isNull(n):
			p.fail(n.Line, errors.New("the value is missing"))
		default:
			p.fail(n.Line, set(strings.TrimSpace(n.Value)))
		}
	}
}

// list returns the reader of a list, for which a single value may stand.
func (p *parser) list(add func(string) error) func(*yaml.Node) {
	return func(n *yaml.Node) {
		items := n.Content
		if n.Kind != yaml.SequenceNode {
			items = []*yaml.Node{n}
		}
		for _, item := range items {
			if !isNull(item) {
				p.scalar(add)(item)
			}
		}
	}
}

// collect returns a function that adds a value to list once, in the spelling that check gives it.
func collect(list *[]string, check func(string) (string, error)) func(string) error {
	return func(s string) error {
		s, err := check(s)
		if err == nil && !slices.Contains(*list, s) {
			*list = append(*list, s)
		}
		return err
	}
}

func (p *parser) network(n *yaml.Node) {
	lines := p.mapping(n, "network.", keys{
		"gateway": p.scalar(boolean(&p.Gateway)),
		"locked":  p.scalar(boolean(&p.locked)),
		"open":    p.scalar(boolean(&p.Open)),
		"allow":   p.rulesOf(spec.Allow),
		"read":    p.rulesOf(spec.Read),
		"push":    p.rulesOf(spec.Push),
		"deny":    p.rulesOf(spec.Deny),
	})
	reads := cmp.Or(lines["read"], lines["push"])
	grants := lines["allow"] != 0 || reads != 0
	p.namesMode, p.WithoutGateway = grants || lines["open"] != 0, p.locked || lines["gateway"] != 0 && !p.Gateway
	if p.Open && grants {
		p.fail(lines["open"], errors.New("an open network has no allowlist; keep either `open`, or `allow`, `read` and `push`"))
	}
	if p.WithoutGateway && (len(p.originPushes) > 0 || slices.ContainsFunc(p.rules, func(r policy.Rule) bool { return r.Read })) {
		p.fail(reads, errors.New("`read` and `push` need the gateway; take `locked: true` or `gateway: false` away"))
	}
	if p.Gateway && p.locked {
		p.fail(lines["locked"], errors.New("a VM behind the gateway can't be locked; keep one of the two"))
	}
}

// rulesOf returns the reader of a list of rules.
func (p *parser) rulesOf(verb spec.Verb) func(*yaml.Node) {
	return p.list(func(s string) error {
		if branches, ok := strings.CutPrefix(s, origin); verb == spec.Push && ok && (branches == "" || branches[0] == ':') {
			p.originPushes = append(p.originPushes, s)
			_, err := policy.ParsePush("example.com/repository" + branches)
			return err
		}
		args, err := policy.ParseArgsFor(string(verb), s)
		for _, r := range args.Rules {
			if own := r.CheckRemote(); own != nil && !r.Deny {
				return own
			}
			p.rules = append(p.rules, r.OnlyPublic())
		}
		return err
	})
}

func boolean(to *bool) func(string) error {
	return func(s string) error {
		s = strings.ToLower(s)
		if *to = s == "true" || s == "yes" || s == "on"; !*to && s != "false" && s != "no" && s != "off" {
			return fmt.Errorf("expected true or false, not %.60q", s)
		}
		return nil
	}
}

func (p *parser) setWorkspace(s string) error {
	if p.Workspace = strings.ToLower(s); p.Workspace != Clone && p.Workspace != Mount {
		return fmt.Errorf("the workspace is clone or mount, not %.60q", s)
	}
	return nil
}

func (p *parser) setCPUs(s string) (err error) {
	if p.CPUs, err = strconv.Atoi(s); err != nil || p.CPUs < 1 {
		return fmt.Errorf("cpus is a whole number above 0, not %.60q", s)
	}
	return nil
}

func (p *parser) setMemory(s string) (err error) {
	p.Memory, err = spec.ParseGiB(s)
	return err
}

func (p *parser) setTemplate(s string) error {
	if p.template = s; !isInside(s) {
		return fmt.Errorf("the template must be a file in the project's folder, by its relative path, not %.200q", s)
	}
	return nil
}

// isInside reports whether a path stays in its folder, and is one that Lima takes as it is written.
func isInside(path string) bool {
	return filepath.IsLocal(path) && !strings.ContainsAny(path, ":{@") && !strings.HasPrefix(path, "~")
}

func forward(s string) (string, error) {
	port, err := control.ParseForward(s)
	return port.String(), err
}

// secretName doesn't repeat what it refuses, which may be a token.
func secretName(s string) (string, error) {
	if !slices.Contains(control.KnownSecrets(), s) {
		return "", fmt.Errorf("a secret here is one of %s; give any other, or a source or a host, to `limabean set . --secret`", strings.Join(control.KnownSecrets(), ", "))
	}
	return s, nil
}
