package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Args is what a command line named.
type Args struct {
	Targets []Target // in order, without repeats, presets as their domains
	Rules   []Rule   // the same, as lasting rules of the verb
	Presets []string // the presets among them
	URLs    []Target // the targets that were given as URLs
	Notes   []string // to show the user: URLs taken as hosts, and warnings
}

// ParseArgs reads domains, addresses, presets and URLs, several of which may
// share an argument if commas separate them. An argument that names nothing is
// an error, so that an unset shell variable can't leave a VM open. The error
// names every bad item, up to a limit.
func ParseArgs(args ...string) (Args, error) { return ParseArgsFor("allow", args...) }

// ParseArgsFor is ParseArgs for the rules of one verb: allow, read, push or
// deny. A deny refuses a URL with a path, since it would close far more than
// was named, and a read refuses an address. The items of a push are REPO[:BRANCHES].
func ParseArgsFor(verb string, args ...string) (Args, error) {
	r := argsReader{verb: verb, seen: map[Rule]bool{}}
	var bad faults
	for _, arg := range args {
		items := splitList(arg)
		if len(items) == 0 {
			bad = append(bad, errors.New("an empty argument names nothing: give a domain, an address or a preset"))
		}
		for _, item := range items {
			if bad.full() {
				break
			}
			if err := r.read(item); err != nil {
				bad = append(bad, err)
			}
		}
	}
	if err := bad.err(); err != nil {
		return Args{}, err
	}
	return r.Args, nil
}

type argsReader struct {
	Args
	verb string
	seen map[Rule]bool
}

func (r *argsReader) read(item string) error {
	if r.verb == "push" {
		rule, err := ParsePush(item)
		if err == nil {
			r.addRule(rule)
		}
		return err
	}
	if domains, ok := Preset(item); ok {
		r.addPreset(strings.ToLower(item), domains)
		return nil
	}
	host, _, err := hostOfURL(item)
	if err != nil {
		return err
	}
	t, err := ParseTarget(host)
	if err != nil {
		return err
	}
	if err := r.rule(t).checkKind(); err != nil {
		return err
	}
	if r.verb == "deny" && hasPath(item, host) {
		return fmt.Errorf("a rule has no path, so that URL would deny all of %s: if you mean that, give just %s", t, t)
	}
	if host != item {
		r.URLs = append(r.URLs, t)
		r.Notes = append(r.Notes, fmt.Sprintf("took the URL as its host, %s: a rule can't be limited to a path", t))
	}
	if w := t.Warning(); r.add(t) && w != "" {
		r.Notes = append(r.Notes, w)
	}
	return nil
}

func (r *argsReader) addPreset(name string, domains []Name) {
	if slices.Contains(r.Presets, name) {
		return
	}
	r.Presets = append(r.Presets, name)
	for _, d := range domains {
		r.add(Target{Name: d})
	}
	if slices.Contains(cloudPresets, name) {
		r.Notes = append(r.Notes, fmt.Sprintf("the %s preset is shared by strangers: anyone can rent storage and servers under its domains", name))
	}
}

func (r *argsReader) rule(t Target) Rule {
	return Rule{Deny: r.verb == "deny", Read: r.verb == "read", Target: t}
}

func (r *argsReader) add(t Target) bool { return r.addRule(r.rule(t)) }

func (r *argsReader) addRule(rule Rule) bool {
	if r.seen[rule] {
		return false
	}
	r.seen[rule] = true
	r.Targets, r.Rules = append(r.Targets, rule.Target), append(r.Rules, rule)
	return true
}

// splitList cuts at spaces and commas, but not inside a URL's query or
// fragment, whose contents must never become rules.
func splitList(arg string) (items []string) {
	for word := range strings.FieldsSeq(arg) {
		if i := strings.IndexAny(word, "?#"); i >= 0 {
			word = word[:i+1]
		}
		items = append(items, strings.FieldsFunc(word, func(r rune) bool { return r == ',' })...)
	}
	return items
}

var schemePorts = map[string]uint16{"git": 9418, "http": 80, "https": 443, "ssh": 22, "ws": 80, "wss": 443}

// ParseDestination reads something to ask a verdict for: any host name or one
// address, with an optional port, or a URL, whose scheme supplies the port.
func ParseDestination(s string) (Target, error) {
	host, scheme, err := hostOfURL(strings.TrimSpace(s))
	if err != nil {
		return Target{}, err
	}
	t, err := parseHostPort(host)
	if err != nil {
		return Target{}, err
	}
	switch {
	case t.Prefix.IsValid() && !t.Prefix.IsSingleIP():
		return Target{}, fmt.Errorf("%s is a range: give one address in it", t.Prefix)
	case t.IsPattern():
		return Target{}, fmt.Errorf("%s has a wildcard: give one name that it matches", t.Name)
	case t.LastPort != 0:
		return Target{}, fmt.Errorf("%s has a range of ports: give one port in it", t)
	case t.Port == 0:
		t.Port = schemePorts[scheme]
	}
	return t, nil
}

// hostOfURL returns the host, with any explicit port, of a URL, of one pasted
// without its scheme, or of git's user@host:path. Other text comes back as is.
// It reads no further than the host, so a path needn't be valid, and it never
// quotes a password.
func hostOfURL(s string) (host, scheme string, err error) {
	before, after, hasPath := strings.Cut(s, "/")
	login, _, hasColon := strings.Cut(before, ":")
	scheme, rest, hasScheme := strings.Cut(s, "://")
	switch {
	case hasScheme && before == scheme+":":
	case hasColon && strings.Contains(login, "@"):
		scheme, rest = "ssh", login
	case hasPath && !isRange(before, after):
		scheme, rest = "", s
	default:
		return s, "", nil
	}
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	// Browsers end the host at a backslash, and other programs don't.
	if strings.Contains(rest, `\`) {
		return "", "", errors.New("a backslash makes the URL's host ambiguous: give just the host")
	}
	if host = rest[strings.LastIndexByte(rest, '@')+1:]; host == "" {
		return "", "", errors.New("the URL or path has no host: give a domain, such as example.com")
	}
	return host, strings.ToLower(scheme), nil
}

// hasPath reports whether more than punctuation follows the host that hostOfURL found in s.
func hasPath(s, host string) bool {
	_, rest, afterLogin := strings.Cut(s, "@"+host)
	if _, afterScheme, ok := strings.Cut(s, "://"+host); ok && !afterLogin {
		rest = afterScheme
	} else if !afterLogin {
		rest = strings.TrimPrefix(s, host)
	}
	return strings.Trim(rest, "/:?#") != ""
}

// isRange reports whether the text around a slash was meant as a range, even a
// mistyped one, and so must not be taken as a host and a path.
func isRange(before, after string) bool {
	host, _, hasPort := splitPort(before)
	return !hasPort && looksLikeAddress(host) || strings.Contains(after, "]")
}
