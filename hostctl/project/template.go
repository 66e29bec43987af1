package project

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
)

// The limits on a template's files, of which each has at most maxFileSize. A script counts once for each step that uses it.
const (
	maxTemplateFiles = 64
	maxTemplateSize  = 1 << 20
)

// A snapshot holds a template and the files that it refers to, by their paths in
// the project. Lima is given only this copy, which no guest can change.
type snapshot struct {
	dir       string
	files     map[string][]byte
	templates map[string]*lima.Template
	size      int
}

// add reads a file, and for a template all that it refers to.
func (s *snapshot) add(name string, isTemplate bool) (err error) {
	data, seen := s.files[name]
	switch {
	case seen && isTemplate:
		return fmt.Errorf("%s is used twice", name)
	case seen: // Several steps may share a script.
	case len(s.files) == maxTemplateFiles:
		return fmt.Errorf("it has more than %d files", maxTemplateFiles)
	default:
		if data, err = readInside(s.dir, name, maxFileSize); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	var t *lima.Template
	if isTemplate {
		if t, err = lima.Parse(string(data)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		// Written out again, the text can't mean something else to Lima's parser.
		if data, err = t.Bytes(); err != nil {
			return err
		}
	}
	if s.size += len(data); s.size > maxTemplateSize {
		return fmt.Errorf("with all that it embeds, it is larger than %d MiB", maxTemplateSize>>20)
	}
	if s.files[name] = data; !isTemplate {
		return nil
	}
	s.templates[name] = t
	var scripts []any
	for _, e := range slices.Concat(t.Entries("provision"), t.Entries("probes")) {
		scripts = append(scripts, e["file"])
	}
	bases := locators(t.Get("base"))
	for i, locator := range slices.Concat(bases, locators(scripts)) {
		switch {
		case strings.HasPrefix(locator, "template:"): // checkFields judges these.
		case !isInside(locator):
			return fmt.Errorf("%s: %.200q is neither a file under its folder nor one of Lima's images", name, locator)
		default:
			if err := s.add(filepath.Join(filepath.Dir(name), locator), i < len(bases)); err != nil {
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

func (s *snapshot) names() []string { return slices.Sorted(maps.Keys(s.files)) }

func (s *snapshot) digest() string {
	h := sha256.New()
	for _, name := range s.names() {
		fmt.Fprintf(h, "%q %q\n", name, s.files[name])
	}
	return fmt.Sprintf("%x", h.Sum(nil))
}

// check refuses what a stranger's template may not have.
func (s *snapshot) check(ctx context.Context) error {
	for _, name := range s.names() {
		var err error
		if t := s.templates[name]; t != nil {
			err = checkFields(t)
		} else {
			err = checkActions(string(s.files[name]))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return s.checkTracked(ctx)
}

// checkTracked keeps out of the VM the files that the person has put beside the
// repository's, such as .env. Outside git, nothing tells the two kinds apart.
func (s *snapshot) checkTracked(ctx context.Context) error {
	var names []string
	for _, name := range s.names() {
		// A tracked link may lead to a file that is not tracked.
		target, _ := hostpath.Resolve(filepath.Join(s.dir, name))
		name, err := filepath.Rel(s.dir, target)
		if err != nil {
			return err
		}
		names = append(names, name)
	}
	tracked, err := workspace.Tracked(ctx, s.dir, names...)
	switch others := spec.Except(names, tracked); {
	case errors.Is(err, workspace.ErrNoRepository) && len(names) == 1:
		return nil
	case errors.Is(err, workspace.ErrNoRepository):
		return ui.Failure("outside a git repository, it may embed no other file").Hint("write the scripts into the template, with `script:` in place of `file:`")
	case err == nil && len(others) > 0:
		return ui.Failure("git doesn't track %s, and only tracked files may go into the VM", others[0]).
			Hint("if you wrote it for the template, and it holds no secret: git add %s", ui.Quote(others[0]))
	}
	return err
}

// embed returns the named template as one text.
func (s *snapshot) embed(ctx context.Context, name string) (string, error) {
	dir, err := lima.TempDir()
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	for name, data := range s.files {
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

// warnings returns what a person should know of the named template, whose whole text is given.
func (s *snapshot) warnings(name, text string) (found []string, err error) {
	var c lima.Config
	if err := yaml.Unmarshal([]byte(text), &c); err != nil {
		return nil, err
	}
	if n := len(c.Provision); n > 0 {
		found = append(found, fmt.Sprintf("its scripts (%d) can run as root in the VM, with the network open", n))
	}
	if others := spec.Except(s.names(), []string{name}); len(others) > 0 {
		found = append(found, "it embeds "+ui.OneLine(strings.Join(others, ", ")))
	}
	for _, name := range slices.Sorted(maps.Keys(s.templates)) {
		for _, image := range s.templates[name].Entries("images") {
			found = append(found, "this computer downloads its image from "+ui.OneLine(fmt.Sprintf("%.200s", image["location"])))
		}
	}
	c.Provision = slices.DeleteFunc(c.Provision, func(p lima.Provision) bool { return p.Mode != "boot" && p.Mode != "yq" })
	return append(found, lima.Review(spec.Spec{}, &c)...), nil
}

// loadTemplate sets p.TemplateDigest. Unless that is the approved one, it also
// returns the template's whole text, and what a person should know of it.
func (p *Project) loadTemplate(ctx context.Context, approved string) (text string, warnings []string, err error) {
	if p.template == "" {
		return "", nil, nil
	}
	s, name := &snapshot{dir: p.Dir, files: map[string][]byte{}, templates: map[string]*lima.Template{}}, filepath.Clean(p.template)
	if err = s.add(name, true); err == nil {
		if p.TemplateDigest = s.digest(); p.TemplateDigest == approved {
			return "", nil, nil
		}
		err = s.check(ctx)
	}
	if err == nil {
		text, err = s.embed(ctx, name)
	}
	if err == nil {
		warnings, err = s.warnings(name, text)
	}
	if err != nil {
		return "", nil, ui.Usage("the template of %s: %w", p.Source, err).Hint("%s", ui.HintOf(err))
	}
	return text, warnings, nil
}
