package vm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

// installLimit bounds an installation, and so the life of its rules if this process is killed.
const installLimit = 30 * time.Minute

// archives are the package archives of Ubuntu and Debian. The list is fixed,
// because a guest that could name its archive could name any site.
var archives = []policy.Name{"archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com", "deb.debian.org", "security.debian.org"}

// installPackages has root's own step in a running VM install packages. Their
// names reach it through the read-only mount, so the user can start the step
// but not choose what it does.
func (m *Manager) installPackages(ctx context.Context, vm *VM, names []string) error {
	request := setup.Packages{Version: setup.FormatVersion, ID: time.Now().UnixNano(), Names: names}
	data, err := json.Marshal(request)
	if err != nil {
		return err
	}
	m.Progress("Installing %s", strings.Join(names, ", "))
	return m.withHosts(ctx, vm, archives, func(ctx context.Context) error {
		if err := m.Store.Share(vm.Name, setup.PackagesName, data, 0o644); err != nil {
			return err
		}
		defer os.Remove(filepath.Join(m.Store.SharedDir(vm.Name), setup.PackagesName))
		if _, err := lima.Script(ctx, vm.Name, "sudo -n "+setup.Binary+" apply"); err != nil {
			return ui.Failure("%s did not start the installation: %w", vm.Name, err).
				Hint("try: limabean stop %s && limabean up %[1]s", vm.Name)
		}
		return m.awaitPackages(ctx, vm.Name, request)
	})
}

func (m *Manager) awaitPackages(ctx context.Context, name string, request setup.Packages) error {
	for started := false; ; started = true {
		switch r := readReport(ctx, name, request.ReportFile()); {
		case r.State == setup.BootDone:
			return nil
		case r.State == setup.BootFailed:
			return ui.Failure("%s", strings.TrimSpace(fmt.Sprintf("installing %s failed: %s\n%s", strings.Join(request.Names, ", "), r.Error, r.Output))).
				Hint("check the name; a mirror other than Ubuntu's or Debian's own must be allowed first: limabean network log %s --blocked", name)
		case r.State == "" && !started:
			return ui.Failure("%s did not start the installation; it may have booted with an older limabean", name).
				Hint("try: limabean stop %s && limabean up %[1]s", name)
		}
		if err := m.Pause(ctx, 20); err != nil {
			return err
		}
	}
}

// InstallTool runs a script as the VM's user, with hosts allowed meanwhile. It
// does so once for each disk, so a guest can't have them allowed again by
// deleting the tool. Only a person's command sets again.
func (m *Manager) InstallTool(ctx context.Context, name, tool string, hosts []policy.Name, script string, again bool) error {
	if def, _ := m.Store.Load(name); !again && def != nil && slices.Contains(def.Tools, tool) {
		return nil
	}
	e, err := m.BeginExisting(ctx, name)
	if err != nil {
		return err
	}
	defer e.End()
	if err := e.VM.Usable(); err != nil {
		return err
	}
	m.Progress("Installing %s", tool)
	err = m.withHosts(ctx, e.VM, hosts, func(ctx context.Context) error {
		_, err := lima.Script(ctx, name, script)
		return err
	})
	if err != nil {
		return fmt.Errorf("installing %s: %w", tool, err)
	}
	e.def.Tools = append(spec.Except(e.def.Tools, []string{tool}), tool)
	return m.save(ctx, name, &e.def)
}

// withHosts runs install while an allowlist has the hosts too, behind a gateway
// only for reading. Deny rules still win.
// It returns once the policy is back in force, with its lock.
func (m *Manager) withHosts(ctx context.Context, vm *VM, hosts []policy.Name, install func(context.Context) error) error {
	var added []policy.Rule
	_, err := m.EditPolicy(ctx, vm, func(f *policy.File) error {
		if f.Mode() != policy.Allowlist {
			return nil
		}
		p := spec.Compile(f)
		for _, host := range hosts {
			unlisted := func(port uint16) bool {
				v := p.Decide(policy.Flow{Name: host, Port: port})
				return !v.Allowed && v.Reason != policy.Denied
			}
			if unlisted(80) || unlisted(443) {
				added = append(added, spec.For(installLimit, policy.Rule{Read: vm.Gateway, Target: policy.Target{Name: host}})...)
			}
		}
		return f.Add(added...)
	})
	if err != nil {
		return err
	}
	if _, err = m.Enforce(ctx, vm); err == nil {
		limited, cancel := context.WithTimeout(ctx, installLimit)
		defer cancel()
		err = install(limited)
	}
	// An interrupt must not leave the hosts allowed.
	_, editErr := m.EditPolicy(context.WithoutCancel(ctx), vm, func(f *policy.File) error {
		f.Remove(func(r policy.Rule) bool {
			return slices.ContainsFunc(added, func(a policy.Rule) bool { return a.String() == r.String() })
		})
		return nil
	})
	if editErr == nil && ctx.Err() == nil {
		_, editErr = m.Enforce(ctx, vm)
	}
	return errors.Join(err, editErr)
}
