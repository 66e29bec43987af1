package doctor

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

// Selftest checks this computer, then makes a locked VM and a gateway VM in turn,
// tries them against listeners on the loopback, and removes them. Unless online
// is set, only the downloads that build a base leave the computer.
func Selftest(ctx context.Context, m *vm.Manager, online bool) []Result {
	quiet := *m
	quiet.OnNote = nil // The notes would be about rules that the person never wrote.
	found := []Result{result("limabean", m.Version+" on "+runtime.GOOS+"/"+runtime.GOARCH, nil, "")}
	found = append(found, Computer(ctx, m)...)
	if slices.ContainsFunc(found, func(r Result) bool { return !r.OK }) {
		return found
	}
	locked, gateway := &trial{m: &quiet, online: online}, &trial{m: &quiet, online: online}
	for _, r := range locked.try(ctx, false) {
		r.Name = "locked VM: " + r.Name
		found = append(found, r)
	}
	for _, r := range gateway.try(ctx, true) {
		r.Name = "gateway VM: " + r.Name
		found = append(found, r)
	}
	if locked.vm != nil && gateway.vm != nil {
		found = append(found, result("base", "both VMs were copies of one, and shared no machine id or host key", shareOnlyABase(locked, gateway), ""))
	}
	return found
}

// try makes the trial's VM, runs the checks, and removes the VM however they end.
func (t *trial) try(ctx context.Context, gateway bool) []Result {
	var errs [3]error
	t.allowed, errs[0] = listen()
	defer t.allowed.close()
	t.other, errs[1] = listen()
	defer t.other.close()
	folder, err := os.MkdirTemp("", "limabean-selftest")
	defer os.RemoveAll(folder)
	mount, repo := filepath.Join(folder, "mount"), filepath.Join(folder, "project")
	if errs[2] = err; err == nil {
		errs[2] = errors.Join(os.Mkdir(mount, 0o755), makeRepository(ctx, repo))
	}
	if err := cmp.Or(ctx.Err(), errors.Join(errs[:]...)); err != nil {
		return []Result{result("start", "", err, "")}
	}

	name, began := "selftest-"+strings.ToLower(rand.Text()[:6]), time.Now()
	flags := spec.Flags{
		PolicyFlags: spec.PolicyFlags{Allow: []string{t.allowed.target()}, Locked: !gateway},
		Gateway:     gateway, Mounts: []string{mount + ":w"}, Clone: repo, GitIdentity: "Selftest <selftest@example.com>",
	}
	patch, err := flags.Patch(t.m.Reporter)
	if err == nil {
		t.vm, err = t.m.Create(ctx, name, patch)
	}
	found := []Result{result("start", time.Since(began).Round(time.Second).String(), err, "")}
	if errors.Is(err, ui.ErrConflict) {
		return found // The name is another VM's.
	} else if err == nil {
		found = append(found, t.run(ctx)...)
	}
	if err = t.m.Remove(context.WithoutCancel(ctx), name, nil); errors.Is(err, ui.ErrNotFound) {
		err = nil
	}
	return append(found, result("removed", name, err, fmt.Sprintf("limabean rm %s --yes", name)))
}

// shareOnlyABase fails unless the second VM was made without another build, and has an identity of its own.
func shareOnlyABase(first, second *trial) error {
	switch {
	case len(first.bases) == 0:
		return errors.New("the first VM left no base")
	case !slices.Equal(first.bases, second.bases):
		return errors.New("another base was built for the second VM")
	case len(first.identity) == 0 || len(spec.Except(first.identity, second.identity)) < len(first.identity):
		return fmt.Errorf("the VMs' identities are %q and %q", first.identity, second.identity)
	}
	return nil
}

// recordOrigin notes which bases there are, and what tells the VM from its base's other copies.
func (t *trial) recordOrigin(ctx context.Context) error {
	bases, basesErr := t.m.Bases()
	for _, id := range bases.IDs() {
		if b := bases.Load(id); b != nil {
			t.bases = append(t.bases, fmt.Sprint(id, b.Built))
		}
	}
	out, err := t.shell(ctx, `cat /etc/machine-id; cut -d' ' -f2 /etc/ssh/ssh_host_*_key.pub`)
	t.identity = strings.Fields(out)
	return errors.Join(basesErr, err)
}
