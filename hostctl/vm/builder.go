package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// A build makes one base, in a builder: a VM with no mount, clone, secret or
// variable of the person's, which is deleted afterwards.
type build struct {
	m  *Manager
	id string
	// vm is the VM that needs the base.
	vm     lima.Sandbox
	recipe *lima.Recipe
	// step is what the builder last said that it was doing.
	step string
}

func (m *Manager) newBuild(ctx context.Context, vm lima.Sandbox, yaml *lima.Template) (*build, error) {
	recipe, err := vm.Recipe(ctx, yaml)
	if err != nil {
		return nil, err
	}
	_, binary, err := store.GuestBinary(recipe.GoArch())
	if err != nil {
		return nil, err
	}
	id, err := baseID(m.Version, binary, recipe, vm.Spec)
	return &build{m: m, id: id, vm: vm, recipe: recipe}, err
}

// builders returns the Manager of the builders, which are in no list of the
// person's VMs. Its operations need a context from lima.ForBuilders.
func (m *Manager) builders() *Manager {
	b := *m
	b.Store = m.Store.Builders()
	b.OnProgress = func(step string) { m.Progress("Building a base disk, once: %s", step) }
	return &b
}

// discardBuilder deletes a base's builder, if there is one, even after an interrupt.
func (m *Manager) discardBuilder(ctx context.Context, id string) error {
	m, ctx, name := m.builders(), lima.ForBuilders(context.WithoutCancel(ctx)), lima.BuilderPrefix+id
	if !m.stored(name) {
		return nil
	}
	if err := lima.Delete(ctx, name); err != nil {
		return err
	}
	return m.forget(ctx, name)
}

// run builds the base and saves it. The caller holds its lock.
func (b *build) run(ctx context.Context, bases store.Bases) error {
	disk, err := b.provision(lima.ForBuilders(ctx))
	if err == nil {
		err = bases.Save(store.Base{ID: b.id, Contents: baseContents(b.vm.Spec), Built: time.Now()}, disk.MoveTo)
	}
	if discardErr := b.m.discardBuilder(ctx, b.id); discardErr != nil {
		b.m.Note("the VM that built a base disk is still there: %v\nto delete it: limabean prune", discardErr)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted: %w", ctx.Err())
	}
	return ui.Failure("the base disk could not be built: %w", err).Hint("%s", cmp.Or(ui.HintOf(err), b.hint()))
}

// provision makes the builder, waits for all its steps, and shuts it down.
func (b *build) provision(ctx context.Context) (disk lima.Disk, err error) {
	m, name := b.m.builders(), lima.BuilderPrefix+b.id
	// Root in the builder could lift its own service's rules, and a project's scripts are nobody's to trust.
	fromProject := hostpath.Within(b.vm.TemplateFile, b.m.Store.Root())
	def := &store.Definition{Spec: spec.Spec{Gateway: b.vm.Gateway || fromProject && b.recipe.HasSteps()}}
	want := setup.Setup{Provision: true, Packages: b.vm.Packages, Installers: b.vm.Installers}
	var proxies []string
	if !def.Gateway {
		want.Proxy = proxyVariables()
		proxies = []string{want.Proxy["http_proxy"], want.Proxy["https_proxy"]}
		if !fromProject {
			proxies = append(proxies, b.recipe.Proxies()...)
		}
	}
	if def.Policy, err = m.builderPolicy(ctx, b.vm.Policy, b.vm.Template != "" || b.recipe.HasSteps(), proxies); err != nil {
		return disk, err
	}
	file, err := m.policyFile(name, def.Policy)
	yaml, yamlErr := lima.Sandbox{Name: name, Spec: def.Spec, Store: m.Store}.BuilderYAML(b.recipe)
	if err := cmp.Or(err, yamlErr); err != nil {
		return disk, err
	}
	if err := errors.Join(m.share(ctx, name, b.recipe.GoArch(), def, want), m.commit(ctx, name, file)); err != nil {
		return disk, err
	}
	if def.Gateway {
		if err := m.GatewayOf(name).Register(ctx); err != nil {
			return disk, err
		}
	}
	m.Progress("Creating its VM")
	if err := m.createLima(ctx, name, def, yaml); err != nil {
		return disk, err
	}
	if disk, err = lima.DiskOf(name); err != nil {
		return disk, err
	}
	if err := m.startLima(ctx, name, def); err != nil {
		return disk, errors.New(strings.Join(append([]string{err.Error()}, disk.Faults()...), "\n  - "))
	}
	if err := b.awaitSteps(ctx, m, name); err != nil {
		return disk, err
	}
	m.Progress("Shutting down")
	return disk, lima.Stop(ctx, name)
}

// awaitSteps waits for as long as the builder says that it is at work.
func (b *build) awaitSteps(ctx context.Context, m *Manager, name string) error {
	for deadline := time.Now().Add(m.Waits.Service); ; {
		r := readReport(ctx, name, setup.BootFile)
		b.step = cmp.Or(fmt.Sprintf("%.100s", ui.OneLine(r.Step)), b.step, "the boot")
		switch {
		case r.State == setup.BootDone:
			for text := range strings.Lines(fmt.Sprintf("%.1000s", r.Warnings)) {
				m.Note("in %s, %s", b.vm.Name, strings.TrimSpace(text))
			}
			return nil
		case r.State == setup.BootFailed:
			return errors.New(strings.TrimSpace(fmt.Sprintf("%s failed: %s\n%s", b.step, r.Error, r.Output)))
		case r.State == setup.BootRunning:
			m.Progress("%s", b.step)
			deadline = time.Now().Add(m.Waits.Service)
		case time.Now().After(deadline):
			return ui.Failure("its VM stopped answering during %s", b.step).Hint("a VM stops when this computer's disk is full; otherwise, try again")
		}
		if err := m.Pause(ctx, 20); err != nil {
			return err
		}
	}
}

// hint names what a builder lacks that a script may have counted on.
func (b *build) hint() string {
	lines := []string{"nothing was changed; correct that, and run the same command again"}
	if strings.Contains(b.step, "script") && (len(b.vm.Mounts) > 0 || b.vm.Clone != "" || strings.Contains(b.vm.Template, "mounts:")) {
		lines = append(lines, "a template's scripts see no mount or clone: give them a file with a `data` step, or run that command in the VM")
	}
	if b.step != "" && b.vm.Policy.Mode() == policy.Allowlist {
		lines = append(lines, "the build reaches public addresses, and a private mirror only if the VM's rules allow it")
	}
	return strings.Join(lines, "\n")
}
