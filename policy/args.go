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
	Presets []string // the presets among them
	URLs    []Target // the targets that were given as URLs
	Notes   []string // to show the user: URLs taken as hosts, and warnings
}

// ParseArgs reads domains, addresses, presets and URLs, several of which may
// share an argument if commas separate them. An argument that names nothing is
// an error, so that an unset shell variable can't leave a VM open. The error
// names every bad item, up to a limit.
func ParseArgs(args ...string) (Args, error) {
	r := argsReader{seen: map[Target]bool{}}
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
	seen map[Target]bool
}

func (r *argsReader) read(item string) error {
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

func (r *argsReader) add(t Target) bool {
	if r.seen[t] {
		return false
	}
	r.seen[t] = true
	r.Targets = append(r.Targets, t)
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

// isRange reports whether the text around a slash was meant as a range, even a
// mistyped one, and so must not be taken as a host and a path.
func isRange(before, after string) bool {
	host, _, hasPort := splitPort(before)
	return !hasPort && looksLikeAddress(host) || strings.Contains(after, "]")
}
