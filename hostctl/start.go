package hostctl

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/store"
)

const (
	// guestBootReport is where the guest says how its first boot is going.
	guestBootReport = "/run/limabean/boot.json"
	maxBootReport   = 256 << 10
	// shutdownWait is how long a VM has to shut down before its power is cut.
	shutdownWait = time.Minute
)

// guestSetup is setup.json, which tells the guest binary what to do at boot.
type guestSetup struct {
	Version   int    `json:"version"`
	Provision bool   `json:"provision"`
	GitName   string `json:"git_name"`
	GitEmail  string `json:"git_email"`
	NoPush    bool   `json:"no_push"`
}

// bootReport is the guest's account of its boot. It is read through the user's
// shell, so it can explain a wait or a failure but never prove a success.
type bootReport struct {
	State  string `json:"state"`
	Step   string `json:"step"`
	Error  string `json:"error"`
	Output string `json:"output"`
}

// start brings an existing Lima VM to the point where it can be handed out, or
// stops it. The caller holds the VM's claim.
func (h *Host) start(ctx context.Context, name string, def *store.Definition) error {
	vm, err := h.Find(ctx, name)
	if err != nil {
		return err
	}
	if err := h.prepare(vm, def); err != nil {
		return err
	}
	inUse := vm.Status == statusRunning
	def.Ready = inUse
	if err := h.store.Save(name, def); err != nil {
		return err
	}
	if err := h.boot(ctx, vm, def); err != nil {
		if inUse && ctx.Err() != nil {
			return ctx.Err()
		}
		return h.abandon(ctx, vm, def, err)
	}
	def.Provisioned, def.Ready = true, true
	return h.store.Save(name, def)
}

// prepare checks the configuration that Lima will really use, and fills the mounted folder.
func (h *Host) prepare(vm *VM, def *store.Definition) error {
	f, err := h.Policy(vm)
	if err != nil {
		return err
	}
	if len(vm.inst.Config.Mounts) == 0 {
		return fail(nil, "correct it with: limactl edit "+vm.Name, "Lima can't load %s: %s", vm.Name, strings.Join(vm.inst.Errors, "; "))
	}
	if err := h.checkConfig(vm.Name, def, &vm.inst.Config, f.Locked()); err != nil {
		return err
	}
	_, binary, err := guestBinary(goArch(vm.inst.Arch))
	if err != nil {
		return err
	}
	setup, err := json.Marshal(guestSetup{1, !def.Adopted, def.GitName, def.GitEmail, def.NoPush})
	if err != nil {
		return err
	}
	return errors.Join(
		h.store.Share(vm.Name, guestBinaryName, binary, 0o755),
		h.store.Share(vm.Name, "setup.json", setup, 0o644),
		h.store.MakePolicyReadable(vm.Name))
}

func (h *Host) boot(ctx context.Context, vm *VM, def *store.Definition) error {
	if vm.Status != statusRunning {
		if err := h.powerOn(ctx, vm); err != nil {
			return err
		}
		if err := h.awaitService(ctx, vm, !def.Provisioned); err != nil {
			return err
		}
	}
	h.progress("Waiting for the policy to be in force")
	status, err := h.awaitPolicy(ctx, vm)
	if err == nil && status.Error != "" {
		h.note("%s enforces its policy, but reports: %s", vm.Name, status.Error)
	}
	return err
}

func (h *Host) powerOn(ctx context.Context, vm *VM) error {
	if vm.Running {
		return nil // an up that was killed left it booting
	}
	if vm.inst.Status != lima.Stopped {
		if err := lima.Kill(ctx, vm.Name); err != nil {
			return err
		}
	}
	h.progress("Starting %s", vm.Name)
	err := lima.Start(ctx, vm.Name, h.limaProgress)
	vm.Running = err == nil
	return err
}

// awaitService waits for the status socket, which on a first boot answers only
// after provisioning. That may take as long as it needs.
func (h *Host) awaitService(ctx context.Context, vm *VM, firstBoot bool) error {
	c, err := h.client(vm)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(h.waits.service); ; {
		_, err := c.Status(ctx)
		if err == nil {
			return nil
		}
		switch r := readBootReport(ctx, vm.Name); {
		case r.State == "failed":
			return errors.New(strings.TrimSpace(fmt.Sprintf("%s failed: %s\n%s", cmp.Or(r.Step, "the boot"), r.Error, r.Output)))
		case r.State == "running" && firstBoot:
			h.progress("Provisioning: %.100s", strings.ReplaceAll(r.Step, "\n", " "))
			deadline = time.Now().Add(h.waits.service)
		case time.Now().After(deadline):
			return fmt.Errorf("the guest's service never answered: %w", err)
		}
		if err := sleep(ctx, 20*h.waits.poll); err != nil {
			return err
		}
	}
}

// readBootReport returns an empty report if the guest has none to give.
func readBootReport(ctx context.Context, name string) bootReport {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	out := &cappedBuffer{room: maxBootReport}
	var r bootReport
	if code, err := lima.Shell(ctx, name, "", []string{"cat", guestBootReport}, nil, out, io.Discard); err == nil && code == 0 {
		// A login shell may print a greeting first.
		_ = json.NewDecoder(bytes.NewReader(out.data[max(0, bytes.IndexByte(out.data, '{')):])).Decode(&r)
	}
	return r
}

// cappedBuffer keeps the start of what is written to it.
type cappedBuffer struct {
	data []byte
	room int
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p[:min(len(p), b.room-len(b.data))]...)
	return len(p), nil
}

// abandon stops a VM that didn't confirm its policy, and explains why.
func (h *Host) abandon(ctx context.Context, vm *VM, def *store.Definition, cause error) error {
	if ctx.Err() != nil {
		cause = fmt.Errorf("interrupted: %w", ctx.Err())
	} else if lines := vm.inst.ConsoleLines("limabean:"); len(lines) > 0 && !vm.Running {
		cause = fmt.Errorf("%w\nits console says:%s", cause, bullets(lines))
	}
	def.Ready = false
	saveErr := h.store.Save(vm.Name, def)
	if err := h.powerOff(context.WithoutCancel(ctx), vm); err != nil {
		return fail(nil, "stop it with: limactl stop --force "+vm.Name,
			"%s is not ready, and MAY STILL BE RUNNING without its limits: %w", vm.Name, errors.Join(cause, saveErr, err))
	}
	hint := "to try again: limabean up " + vm.Name
	if !def.Provisioned && def.TemplateFile != "" {
		hint += "\nafter correcting the template: limabean up " + vm.Name + " --template " + Quote(def.TemplateFile)
	}
	return fail(nil, hint, "%s is not ready, and has been stopped: %w", vm.Name, errors.Join(cause, saveErr))
}

// powerOff asks a running guest to shut down, and doesn't depend on its doing so.
func (h *Host) powerOff(ctx context.Context, vm *VM) error {
	h.progress("Stopping %s", vm.Name)
	if vm.Running {
		politely, cancel := context.WithTimeout(ctx, shutdownWait)
		defer cancel()
		if lima.Stop(politely, vm.Name) == nil {
			return nil
		}
	}
	return lima.Kill(ctx, vm.Name)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
