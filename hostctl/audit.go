package hostctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

// DoctorVM audits a running VM: its policy, firewall and resolver, and its lock
// if it has one. It repairs nothing and sends nothing to outside hosts.
func (h *Host) DoctorVM(ctx context.Context, name string) ([]Finding, error) {
	vm, err := h.findUsable(ctx, name)
	if err != nil {
		return nil, err
	}
	c, err := h.client(vm)
	if err != nil {
		return nil, err
	}
	restart := "limabean stop " + name + " && limabean up " + name
	status, err := c.Status(ctx)
	found := []Finding{finding("service", "version "+status.Version, err, restart)}
	if err != nil {
		return found, ctx.Err()
	}
	if status.Error != "" {
		found[0] = finding("service", "", errors.New(status.Error), restart)
	} else if status.Version != h.cfg.Version {
		found[0].Fix = "to bring it to version " + h.cfg.Version + ": " + restart
	}
	f, err := h.Policy(vm)
	if err != nil {
		return append(found, finding("policy", "", err, Hint(err))), nil
	}
	found = append(found, auditPolicy(f, status, restart), auditTable(status, restart))
	if f.Mode() == policy.Allowlist && status.Digest == f.Digest() {
		found = append(found, finding("unlisted name", "refused", probeUnlisted(ctx, name, c), restart))
	}
	found = append(found, h.auditLock(ctx, c, f, status, restart)...)
	found = append(found, h.auditSettings(vm, f))
	return append(found, h.selinuxFindings(locations(&vm.inst.Config))...), ctx.Err()
}

func auditPolicy(f *policy.File, s api.Status, fix string) Finding {
	var err error
	if s.Digest != f.Digest() {
		err = errors.New("the policy in force is not the host's")
	} else if s.Saved {
		err = errors.New("the guest can't read the host's file, and runs on its saved copy")
	}
	return finding("policy", "the host's is in force: "+Describe(f), err, fix)
}

func auditTable(s api.Status, fix string) Finding {
	var err error
	if s.Table != "intact" {
		err = fmt.Errorf("the table is not intact: %s", s.Table)
	}
	return finding("firewall", "the table is intact", err, fix)
}

// probeUnlisted has the guest's resolver library look up an unlisted name. The
// user's shell could fake the failure, so the service must have counted it too.
func probeUnlisted(ctx context.Context, vm string, c *api.Client) error {
	const name = string(learn.ProbeName)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	before, err := c.Status(ctx)
	if err != nil {
		return err
	}
	code, err := lima.Shell(ctx, vm, "", []string{"getent", "hosts", name + "."}, nil, io.Discard, io.Discard)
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
func (h *Host) auditLock(ctx context.Context, c *api.Client, f *policy.File, first api.Status, restart string) []Finding {
	fix := "a restart puts the lock back: " + restart + "\nif the guest may have had root, erase it with limabean rebuild"
	if !f.Locked() {
		return []Finding{finding("lock", "off: the guest's user has root, and could lift the limits", lockFault(f, first), restart)}
	}
	status, deadline := first, time.Now().Add(h.waits.policy)
	for status.AuditTime.Equal(first.AuditTime) {
		err := sleep(ctx, 5*h.waits.poll)
		if err == nil {
			status, err = c.Status(ctx)
		}
		if err == nil && time.Now().After(deadline) {
			err = errors.New("the guest no longer audits its lock")
		}
		if err != nil {
			return []Finding{finding("lock", "", err, fix)}
		}
	}
	found := []Finding{finding("lock", "held", lockFault(f, status), fix)}
	for _, check := range status.Audit {
		found = append(found, Finding{Name: printable("lock: " + check.Name), OK: check.OK, Detail: printable(check.Detail)})
	}
	return found
}

// auditSettings checks the Lima configuration as up does before a start.
func (h *Host) auditSettings(vm *VM, f *policy.File) Finding {
	def, err := h.definitionOf(vm)
	if err == nil {
		err = h.checkConfig(vm.Name, def, &vm.inst.Config, f.Locked())
	}
	result := finding("Lima settings", "no mount exposes limabean or Lima to writes", err, Hint(err))
	if err == nil {
		if weak := weaknesses(def, &vm.inst.Config); len(weak) > 0 {
			result.Fix = printable("these weaken the sandbox:" + bullets(weak))
		}
	}
	return result
}
