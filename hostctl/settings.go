package hostctl

import (
	"cmp"
	"context"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/store"
)

// maxTemplateSize is Lima's own limit.
const maxTemplateSize = 4 << 20

// settings checks the options that shape the machine and returns them as a
// definition, in which a zero field is an option that was not given.
func (h *Host) settings(ctx context.Context, o UpOptions) (*store.Definition, error) {
	if o.CPUs < 0 || o.CPUs > 1024 {
		return nil, fail(ErrUsage, "for example: --cpus 4", "--cpus must be from 1 to 1024, not %d", o.CPUs)
	}
	d := &store.Definition{CPUs: o.CPUs, NoPush: o.NoPush}
	var err error
	if d.Memory, err = gibibytes("--memory", o.Memory, 0.25, 1024); err != nil {
		return nil, err
	}
	if d.Disk, err = gibibytes("--disk", o.Disk, 1, 16384); err != nil {
		return nil, err
	}
	if d.GitName, d.GitEmail, err = parseIdentity(o.GitIdentity); err != nil {
		return nil, err
	}
	if d.Mounts, err = h.parseMounts(o.Mounts); err != nil {
		return nil, err
	}
	if o.Template != "" {
		if d.TemplateFile, err = filepath.Abs(o.Template); err != nil {
			return nil, err
		}
		if d.Template, err = readTemplate(ctx, d.TemplateFile); err != nil {
			return nil, fail(nil, cmp.Or(Hint(err), "--template takes a Lima YAML file"), "--template %s: %w", o.Template, err)
		}
	}
	return d, nil
}

// gibibytes returns a size in bytes, rounded to whole MiB. Zero stays zero.
func gibibytes(flag string, n, least, most float64) (int64, error) {
	if n != 0 && (math.IsNaN(n) || n < least || n > most) {
		return 0, fail(ErrUsage, "the unit is GiB, as in "+flag+" 8", "%s must be from %v to %v, not %v", flag, least, most, n)
	}
	return int64(math.Round(n*1024)) << 20, nil
}

var identityPattern = regexp.MustCompile(`^([^<>\p{Cc}]*[^<>\p{Cc}\s]) *< *([^<>\p{Cc}\s]+) *>$`)

func parseIdentity(text string) (name, email string, err error) {
	if text == "" {
		return "", "", nil
	}
	m := identityPattern.FindStringSubmatch(strings.TrimSpace(text))
	if m == nil {
		return "", "", fail(ErrUsage, "for example: --git-identity 'AI Agent <agent@example.com>'",
			"--git-identity takes 'NAME <EMAIL>', not %q", text)
	}
	return m[1], m[2], nil
}

// readTemplate returns a template's text with all that it refers to embedded.
func readTemplate(ctx context.Context, path string) (string, error) {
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
		return "", fail(nil, "", "the file is larger than %d MiB", maxTemplateSize>>20)
	}
	t, err := lima.Parse(string(data))
	if err != nil {
		return "", err
	}
	if t.Empty() {
		return "", fail(nil, "for the default VM, leave --template out", "the file has no settings")
	}
	return t.Embed(ctx, filepath.Dir(path))
}

// merged returns def with the settings that were given in place of its own.
func merged(def, given *store.Definition) *store.Definition {
	d := *def
	d.Template, d.TemplateFile = cmp.Or(given.Template, d.Template), cmp.Or(given.TemplateFile, d.TemplateFile)
	d.CPUs, d.Memory, d.Disk = cmp.Or(given.CPUs, d.CPUs), cmp.Or(given.Memory, d.Memory), cmp.Or(given.Disk, d.Disk)
	d.GitName, d.GitEmail = cmp.Or(given.GitName, d.GitName), cmp.Or(given.GitEmail, d.GitEmail)
	d.NoPush = d.NoPush || given.NoPush
	if len(given.Mounts) > 0 {
		d.Mounts = slices.Clone(given.Mounts)
	}
	// A folder that is spelled another way this time stays where the guest has it.
	for i, m := range d.Mounts {
		if j := slices.IndexFunc(def.Mounts, func(o store.Mount) bool { return samePlace(o.Location, m.Location) }); j >= 0 {
			d.Mounts[i].MountPoint = def.Mounts[j].MountPoint
		}
	}
	return &d
}
