package project

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
)

// The limits on a template's files.
const (
	maxTemplateFiles = 64
	maxTemplateSize  = 4 << 20
)

// A snapshot holds a template and the files that it refers to, by their paths in
// the project. Lima is given only this copy, which no guest can change.
type snapshot map[string][]byte

// limasOwn matches the locator of a template that comes with Lima.
var limasOwn = regexp.MustCompile(`^template:(//)?[\w-]+([./][\w-]+)*$`)

// add reads a file, and for a template all that it refers to.
func (s snapshot) add(dir, name string, isTemplate bool) (err error) {
	if _, ok := s[name]; ok {
		return fmt.Errorf("%s is used twice", name)
	}
	if len(s) == maxTemplateFiles {
		return fmt.Errorf("it has more than %d files", maxTemplateFiles)
	}
	if s[name], err = readInside(dir, name, maxTemplateSize); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if !isTemplate {
		return nil
	}
	t, err := lima.Parse(string(s[name]))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	// Written out again, the text can't mean something else to Lima's parser.
	if s[name], err = t.Bytes(); err != nil {
		return err
	}
	var scripts []any
	for _, e := range slices.Concat(t.Entries("provision"), t.Entries("probes")) {
		scripts = append(scripts, e["file"])
	}
	bases := locators(t.Get("base"))
	for i, locator := range slices.Concat(bases, locators(scripts)) {
		switch path := filepath.Join(filepath.Dir(name), locator); {
		case limasOwn.MatchString(locator):
		case !isInside(locator):
			return fmt.Errorf("%s: %.200q is neither a file under its folder nor one of Lima's own templates", name, locator)
		case i >= len(bases) && s[path] != nil: // Several steps may share a script.
		default:
			if err := s.add(dir, path, i < len(bases)); err != nil {
				return err
			}
		}
	}
	return nil
}

// locators returns the locators in v, in each form that Lima takes one.
func locators(v any) (all []string) {
	switch v := v.(type) {
	case nil:
	case lima.Entry:
		return locators(v["url"])
	case []any:
		for _, item := range v {
			all = append(all, locators(item)...)
		}
	case *yaml.Node:
		return []string{v.Value}
	default:
		return []string{fmt.Sprint(v)}
	}
	return all
}

func (s snapshot) digest() string {
	h := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(h, "%q %q\n", name, s[name])
	}
	return fmt.Sprintf("%x", h.Sum(nil))
}

// embed returns the named template as one text.
func (s snapshot) embed(ctx context.Context, name string) (string, error) {
	dir, err := os.MkdirTemp("", "limabean")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	for name, data := range s {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return "", err
		}
		if err := os.WriteFile(path, data, 0o600); err != nil {
			return "", err
		}
	}
	return lima.ReadTemplate(ctx, filepath.Join(dir, name))
}

// loadTemplate sets p.TemplateDigest. Unless that is the approved one, it also
// returns the template's whole text, and what a person should know of it.
func (p *Project) loadTemplate(ctx context.Context, approved string) (text string, warnings []string, err error) {
	if p.template == "" {
		return "", nil, nil
	}
	s, name := snapshot{}, filepath.Clean(p.template)
	if err = s.add(p.Dir, name, true); err == nil {
		if p.TemplateDigest = s.digest(); p.TemplateDigest == approved {
			return "", nil, nil
		}
		text, err = s.embed(ctx, name)
	}
	if err == nil {
		text, warnings, err = review(text)
	}
	if err != nil {
		return "", nil, ui.Usage("the template of %s: %w", p.Source, err).Hint("%s", ui.HintOf(err))
	}
	return text, warnings, nil
}

// review refuses a template that names a path on this computer, and returns it
// as it was checked. A path in the project is refused too: Lima would follow it
// at every start, after a guest may have made it a link.
func review(text string) (checked string, warnings []string, err error) {
	t, err := lima.Parse(text)
	if err != nil {
		return "", nil, err
	}
	for _, key := range []string{"mounts", "copyToHost", "caCerts.files", "portForwards.hostSocket", "networks.socket", "provision.playbook"} {
		if paths := valuesAt(t, key); len(paths) > 0 {
			return "", nil, ui.Failure("it or a base sets %s, and a project's template may name no path on this computer", key).
				Hint("share the project with `workspace: mount`; Lima's template:_images/ bases mount nothing")
		}
	}
	for _, key := range []string{"images.location", "images.kernel.location", "images.initrd.location", "firmware.images.location"} {
		for _, location := range locators(valuesAt(t, key)) {
			if !strings.HasPrefix(location, "https://") {
				return "", nil, fmt.Errorf("%s must be an https URL, not %.200q", key, location)
			}
		}
	}
	data, err := t.Bytes()
	if err != nil {
		return "", nil, err
	}
	var c lima.Config
	if err := yaml.Unmarshal(data, &c); err != nil {
		return "", nil, err
	}
	if n := len(c.Provision); n > 0 {
		warnings = append(warnings, fmt.Sprintf("its scripts (%d) can run as root in the VM, with the network open", n))
	}
	c.Provision = slices.DeleteFunc(c.Provision, func(p lima.Provision) bool { return !slices.Contains([]string{"boot", "yq", "ansible"}, p.Mode) })
	return string(data), append(warnings, lima.Review(spec.Spec{}, &c)...), nil
}

// valuesAt returns the values at a dotted path of keys, which passes through lists.
func valuesAt(t *lima.Template, path string) []any {
	values := []any{t.Get()}
	for key := range strings.SplitSeq(path, ".") {
		var next []any
		for _, v := range values {
			e, _ := v.(lima.Entry)
			if list, ok := e[key].([]any); ok {
				next = append(next, list...)
			} else if e[key] != nil {
				next = append(next, e[key])
			}
		}
		values = next
	}
	return values
}
