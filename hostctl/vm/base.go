package vm

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
)

const (
	// baseLife is the age at which a base is built again for the next new VM.
	baseLife = 14 * 24 * time.Hour
	// baseKept is the age at which one that nobody has renewed is deleted.
	baseKept = 2 * baseLife
)

// Bases returns the folder of this computer's bases.
func (m *Manager) Bases() (store.Bases, error) {
	dir, err := lima.BasesDir()
	return store.Bases(dir), err
}

// useBase makes yaml that of a VM which starts from its base, and builds that if
// need be. Until release is called, no other process replaces or deletes the base.
func (e *Edit) useBase(ctx context.Context, yaml *lima.Template) (release func(), err error) {
	m := e.m
	bases, err := m.Bases()
	if err != nil {
		return nil, err
	}
	b, err := m.newBuild(ctx, lima.Sandbox{Name: e.Name, Spec: e.def.Spec, Store: m.Store}, yaml)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	release, err = bases.Lock(ctx, b.id, func() { m.Progress("Waiting for another limabean that has the same base disk") })
	if err != nil {
		return nil, err
	}
	// A command that was killed may have left one.
	if err := m.discardBuilder(ctx, b.id); err != nil {
		release()
		return nil, err
	}
	have := bases.Load(b.id)
	if have == nil || time.Since(have.Built) > baseLife || e.Fresh && have.Built.Before(began) {
		switch err := b.run(ctx, bases); {
		case err == nil:
			m.Progress("Built the base disk in %s; later VMs and rebuilds start from it", time.Since(began).Round(time.Second))
			m.dropReplaced(ctx, bases, b)
		case bases.Load(b.id) == nil || ctx.Err() != nil:
			release()
			return nil, err
		default:
			m.Note("%s starts from the base disk of %s, because %v", e.Name, have.Built.Format(time.DateOnly), err)
		}
	}
	yaml.UseBase(bases.Dir(b.id))
	return release, nil
}

// baseID returns a hash of all that goes into a base.
func baseID(version string, binary []byte, r *lima.Recipe, s spec.Spec) (string, error) {
	settings, err := r.Fingerprint()
	if err != nil {
		return "", err
	}
	h := sha256.New()
	err = json.NewEncoder(h).Encode([]any{version, sha256.Sum256(binary), settings, slices.Sorted(slices.Values(s.Packages)), s.Installers})
	return fmt.Sprintf("%x", h.Sum(nil)[:6]), err
}

// baseContents names what a person asked to have in a base.
func baseContents(s spec.Spec) string {
	parts := []string{"the default system"}
	if s.TemplateFile != "" {
		parts[0] = s.TemplateFile
	} else if s.Template != "" {
		parts[0] = fmt.Sprintf("an adopted VM's settings, %.4x", sha256.Sum256([]byte(s.Template)))
	}
	parts = slices.Concat(parts, slices.Sorted(slices.Values(s.Packages)), slices.Sorted(maps.Keys(s.Installers)))
	if s.Disk != 0 {
		parts = append(parts, "a disk of "+lima.Size(s.Disk))
	}
	return strings.Join(parts, ", ")
}

// dropReplaced deletes the bases that a new one replaces, and those long out of use.
func (m *Manager) dropReplaced(ctx context.Context, bases store.Bases, b *build) {
	_, err := m.Prune(ctx, func(id string) bool {
		old := bases.Load(id)
		return id != b.id && (old == nil || old.Contents == baseContents(b.vm.Spec) || time.Since(old.Built) > baseKept)
	})
	if err != nil {
		m.Note("an old base disk could not be deleted: %v", err)
	}
}

// Pruned is the outcome of Prune.
type Pruned struct {
	// Deleted and Busy count the bases that are gone, and those that another process is building or copying.
	Deleted, Busy int
	Bytes         int64
}

// Prune deletes the chosen bases, and what interrupted builds of them have left. No VM depends on one.
func (m *Manager) Prune(ctx context.Context, chosen func(id string) bool) (p Pruned, err error) {
	bases, err := m.Bases()
	if err != nil {
		return p, err
	}
	for _, id := range bases.IDs() {
		unlock, lockErr := bases.Lock(ctx, id, nil)
		if errors.Is(lockErr, store.ErrBusy) {
			p.Busy++
			continue
		} else if lockErr != nil {
			return p, lockErr
		}
		if chosen(id) {
			if p.Bytes += bases.Size(id); bases.Load(id) != nil {
				p.Deleted++
			}
			err = errors.Join(err, m.discardBuilder(ctx, id), bases.Delete(id))
		}
		unlock()
	}
	return p, err
}
