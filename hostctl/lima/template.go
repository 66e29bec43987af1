package lima

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/limabean/limabean/hostctl/ui"
)

// Template is a Lima YAML document that can be edited without losing the
// fields that limabean knows nothing of.
type Template struct {
	fields map[string]any
}

// Parse reads a template. Empty text is an empty template.
func Parse(text string) (*Template, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return nil, err
	}
	if err := (&budget{values: maxValues, bytes: maxTemplateSize}).spend(&document, 0); err != nil {
		return nil, err
	}
	var root value
	// The first decoding refuses a document that is not a map.
	if err := cmp.Or(document.Decode(new(map[string]any)), document.Decode(&root)); err != nil {
		return nil, err
	}
	fields, ok := root.v.(map[string]any)
	if !ok {
		fields = map[string]any{}
	}
	return &Template{fields}, nil
}

// The limits on a template, with its aliases written out. The size is Lima's own limit.
const (
	maxTemplateSize = 4 << 20
	maxValues       = 10_000
	maxDepth        = 32
)

// A budget is what is left of those limits.
type budget struct{ values, bytes int }

// spend counts a node and all that it stands for, and stops as soon as that is too much.
func (b *budget) spend(n *yaml.Node, depth int) error {
	b.values, b.bytes = b.values-1, b.bytes-len(n.Value)
	if b.values < 0 || b.bytes < 0 || depth > maxDepth {
		return fmt.Errorf("with its aliases written out, it has more than %d MiB, %d values or %d levels", maxTemplateSize>>20, maxValues, maxDepth)
	}
	if n.Alias != nil {
		return b.spend(n.Alias, depth+1)
	}
	for _, inner := range n.Content {
		if err := b.spend(inner, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// value decodes to maps, lists and strings. Other scalars keep their spelling,
// so that Lima makes of 0644 or 1.10 what it would in the original.
type value struct{ v any }

func (v *value) UnmarshalYAML(n *yaml.Node) (err error) {
	switch {
	case n.Kind == yaml.MappingNode:
		var in map[string]*value
		err = n.Decode(&in)
		out := map[string]any{}
		for key, e := range in {
			if e != nil {
				out[key] = e.v
			}
		}
		v.v = out
	case n.Kind == yaml.SequenceNode:
		var in []value
		err = n.Decode(&in)
		out := make([]any, len(in))
		for i, e := range in {
			out[i] = e.v
		}
		v.v = out
	case n.ShortTag() == "!!str" || n.ShortTag() == "!!binary":
		err = n.Decode(&v.v)
	default:
		v.v = &yaml.Node{Kind: yaml.ScalarNode, Value: n.Value}
	}
	return err
}

// Embed returns the template's text with its bases and script files inside it.
// Relative references start from dir.
func (t *Template) Embed(ctx context.Context, dir string) (string, error) {
	t.Set(locate(t.Get("base"), dir), "base")
	for _, e := range slices.Concat(t.Entries("provision"), t.Entries("probes")) {
		if file, ok := e["file"]; ok {
			e["file"] = locate(file, dir)
		}
	}
	var out []byte
	err := t.withFile(func(path string) (err error) {
		out, err = run(ctx, nil, "template", "copy", "--embed-all", path, "-")
		return err
	})
	return string(out), err
}

var absoluteLocator = regexp.MustCompile(`^([/~]|[A-Za-z][A-Za-z0-9+.-]+:)`)

// locate makes a locator absolute, in each form that Lima takes one.
func locate(v any, dir string) any {
	switch v := v.(type) {
	case string:
		if !absoluteLocator.MatchString(v) {
			return filepath.Join(dir, v)
		}
	case Entry:
		v["url"] = locate(v["url"], dir)
	case []any:
		for i := range v {
			v[i] = locate(v[i], dir)
		}
	}
	return v
}

// Effective returns the configuration that a VM made from the template would
// have: with Lima's defaults and the person's base, default and override files.
func (t *Template) Effective(ctx context.Context) (*Config, error) {
	c := new(Config)
	err := t.withFile(func(path string) error {
		out, err := run(ctx, nil, "template", "copy", "--fill", path, "-")
		if err != nil {
			return err
		}
		return yaml.Unmarshal(out, c)
	})
	return c, err
}

// Empty reports whether the template sets nothing.
func (t *Template) Empty() bool { return len(t.fields) == 0 }

// Get returns the value at a path of keys, or nil.
func (t *Template) Get(path ...string) any {
	var v any = t.fields
	for _, key := range path {
		m, _ := v.(map[string]any)
		v = m[key]
	}
	return v
}

// Set sets the value at a path of keys. A nil value deletes it.
func (t *Template) Set(value any, path ...string) {
	m := t.fields
	for _, key := range path[:len(path)-1] {
		inner, ok := m[key].(map[string]any)
		if !ok {
			inner = map[string]any{}
			m[key] = inner
		}
		m = inner
	}
	if key := path[len(path)-1]; value == nil {
		delete(m, key)
	} else {
		m[key] = value
	}
}

// Default is Set, unless the path has a value.
func (t *Template) Default(value any, path ...string) {
	if t.Get(path...) == nil {
		t.Set(value, path...)
	}
}

// Entry is an element of a list such as mounts or provision.
type Entry = map[string]any

// Entries returns the elements of a top-level list of maps.
func (t *Template) Entries(key string) []Entry {
	list, _ := t.fields[key].([]any)
	var entries []Entry
	for _, v := range list {
		if e, ok := v.(Entry); ok {
			entries = append(entries, e)
		}
	}
	return entries
}

// SetEntries replaces a top-level list of maps.
func (t *Template) SetEntries(key string, entries []Entry) {
	list := make([]any, len(entries))
	for i, e := range entries {
		list[i] = e
	}
	t.fields[key] = list
}

// Bytes returns the template as YAML.
func (t *Template) Bytes() ([]byte, error) {
	var b bytes.Buffer
	enc := yaml.NewEncoder(&b)
	enc.SetIndent(2)
	if err := enc.Encode(t.fields); err != nil {
		return nil, err
	}
	err := enc.Close()
	return b.Bytes(), err
}

// tempPrefix begins with an underscore, so that Lima takes no such folder for a VM.
const tempPrefix = "_limabean"

// TempDir makes a folder for settings that limactl or git is to read. It is in
// Lima's home, because a VM may mount the system's folder for temporary files.
func TempDir() (string, error) {
	home, err := Home()
	if err == nil {
		err = os.MkdirAll(home, 0o700)
	}
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(home, tempPrefix)
}

func (t *Template) withFile(use func(path string) error) error {
	data, err := t.Bytes()
	if err != nil {
		return err
	}
	dir, err := TempDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "limabean.yaml")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return use(path)
}

// Literal protects text in a field that Lima expands as a Go template.
func Literal(text string) string { return strings.ReplaceAll(text, "{", `{{"{"}}`) }

// Size writes a number of bytes as Lima's memory and disk fields take it.
func Size(bytes int64) string {
	if bytes%(1<<30) == 0 {
		return fmt.Sprintf("%dGiB", bytes>>30)
	}
	return fmt.Sprintf("%dMiB", bytes>>20)
}

// ReadTemplate returns a template's text with all that it refers to embedded.
func ReadTemplate(ctx context.Context, path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxTemplateSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxTemplateSize {
		return "", ui.Failure("the file is larger than %d MiB", maxTemplateSize>>20)
	}
	t, err := Parse(string(data))
	if err != nil {
		return "", err
	}
	if t.Empty() {
		return "", ui.Failure("the file has no settings").Hint("for the default VM, leave --template out")
	}
	return t.Embed(ctx, filepath.Dir(path))
}
