package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// VM audits a running VM: its policy, firewall and resolver, and its lock
// if it has one. It repairs nothing and sends nothing to outside hosts.
func VM(ctx context.Context, m *vm.Manager, name string) ([]Result, error) {
	v, err := m.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	if err := v.Usable(); hasLostGateway(v) {
		return []Result{checkAttached(v)}, nil
	} else if err != nil {
		return nil, err
	}
	c, err := m.Client(v)
	if err != nil {
		return nil, err
	}
	restart := fmt.Sprintf("limabean stop %s && limabean up %[1]s", name)
	status, err := c.Status(ctx)
	found := []Result{result("service", fmt.Sprintf("version %s", status.Version), err, restart)}
	if err != nil {
		return found, ctx.Err()
	}
	f, err := m.Policy(v.Name)
	switch {
	case status.Error != "" && err != nil:
		found[0] = result("service", "", errors.New(status.Error), "") // The file is to be corrected first.
	case slices.ContainsFunc(status.Faults, func(f api.Fault) bool { return f.Part == api.PartSave }):
		found[0] = result("service", "", errors.New(status.Error), "if the VM's disk is full, make room on it")
	case status.Error != "" && !onlySecretsFail(status):
		found[0] = result("service", "", errors.New(status.Error), restart)
	case status.Version != m.Version:
		found[0].Fix = "to bring it to version " + m.Version + ": " + restart
	}
	if err != nil {
		return append(found, result("policy", "", err, "")), nil
	}
	found = append(found, auditPolicy(v, f, status, restart))
	if v.Gateway {
		found = append(append(found, checkAttached(v)), auditSecrets(status)...)
	} else {
		found = append(found, result("firewall", "the table is intact", vm.TableFault(status), restart))
	}
	if f.Mode() == policy.Allowlist && status.Digest == f.Digest() {
		found = append(found, result("unlisted name", "refused", probeUnlisted(ctx, name, c), restart))
	}
	if !v.Gateway {
		found = append(found, auditLock(ctx, m, c, f, status, restart)...)
	}
	found = append(found, auditSettings(m, v, f))
	return append(found, checkSELinux(lima.Locations(&v.Instance.Config))...), ctx.Err()
}

// hasLostGateway reports whether a VM is running, but its gateway is gone or doesn't work.
func hasLostGateway(v *vm.VM) bool {
	return v.Status == vm.Detached || v.Status == vm.Broken && v.Gateway && v.Running
}

// checkAttached reports whether a running gateway VM has its gateway.
func checkAttached(v *vm.VM) Result {
	err := v.Usable()
	return result("gateway", "holds the VM's only link", err, "")
}

// onlySecretsFail reports whether auditSecrets accounts for every fault.
func onlySecretsFail(s api.Status) bool {
	failing := slices.DeleteFunc(auditSecrets(s), func(r Result) bool { return r.OK })
	return len(failing) > 0 && len(failing) == len(s.Faults)
}

func auditSecrets(s api.Status) (found []Result) {
	for _, secret := range s.Secrets {
		r := Result{Name: "secret " + secret.Name, OK: true, Detail: fmt.Sprintf("for %s from %s", control.Secret{Hosts: secret.Hosts}.HostList(), secret.Source)}
		if secret.Error != "" {
			r.OK, r.Detail, r.Fix = false, secret.Error, "mend the source; the next request that needs the secret reads it again"
		}
		found = append(found, r)
	}
	return found
}

func auditPolicy(v *vm.VM, f *policy.File, s api.Status, fix string) Result {
	err := vm.PolicyFault(f, s)
	switch {
	case s.Digest != f.Digest():
		err = errors.New("the policy in force is not the host's")
	case err != nil:
		fix = ui.HintOf(err)
	case s.Saved:
		err = errors.New("the guest can't read the host's file, and runs on its saved copy")
	}
	return result("policy", fmt.Sprintf("the host's is in force: %s", v.Under(f).Summary()), err, fix)
}

// probeUnlisted has the guest's resolver library look up an unlisted name. The
// user's shell could fake the failure, so the service must have counted it too.
func probeUnlisted(ctx context.Context, vmName string, c *api.Client) error {
	const name = string(learn.ProbeName)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	before, err := c.Status(ctx)
	if err != nil {
		return err
	}
	code, err := lima.Shell(ctx, vmName, "", []string{"getent", "hosts", name + "."}, nil, io.Discard, io.Discard)
	if err != nil {
		return err
	}
	if code == 0 {
		return errors.New(name + " resolved")
	}
	after, err := c.Status(ctx)
	if err == nil && after.Counters.Blocked == before.Counters.Blocked {
		return errors.New("the service didn't refuse the guest's lookup of " + name)
	}
	return err
}

// auditLock reports root's audit of the lock. Asking for the status starts a new
// one, and only an audit that began after the first question counts.
func auditLock(ctx context.Context, m *vm.Manager, c *api.Client, f *policy.File, first api.Status, restart string) []Result {
	fix := "a restart puts the lock back: " + restart + "\nif the guest may have had root, erase it with limabean rebuild"
	if !f.Locked() {
		return []Result{result("lock", "off: the guest's user has root, and could lift the limits", vm.LockFault(false, first), restart)}
	}
	status, deadline := first, time.Now().Add(m.Waits.Policy)
	for status.AuditTime.Equal(first.AuditTime) {
		err := m.Pause(ctx, 5)
		if err == nil {
			status, err = c.Status(ctx)
		}
		if err == nil && time.Now().After(deadline) {
			err = errors.New("the guest no longer audits its lock")
		}
		if err != nil {
			return []Result{result("lock", "", err, fix)}
		}
	}
	found := []Result{result("lock", "held", vm.LockFault(true, status), fix)}
	for _, check := range status.Audit {
		found = append(found, Result{Name: "lock: " + check.Name, OK: check.OK, Detail: check.Detail})
	}
	return found
}

// auditSettings checks the Lima configuration as up does before a start.
func auditSettings(m *vm.Manager, v *vm.VM, f *policy.File) Result {
	s, err := m.Sandbox(v, f)
	if err == nil {
		err = s.Check(&v.Instance.Config)
	}
	r := result("Lima settings", "no mount exposes limabean or Lima to writes", err, "")
	if weak := lima.Review(s.Spec, &v.Instance.Config); err == nil && len(weak) > 0 {
		r.Fix = ui.Printable("these weaken the sandbox:\n" + ui.Bullets(weak))
	}
	return r
}
