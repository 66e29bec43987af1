package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/hostctl/vm"
)

// Selftest checks this computer, then makes a locked VM and a gateway VM in turn,
// tries them against listeners on the loopback, and removes them. Only the
// downloads of the image and of the first boot leave the computer.
func Selftest(ctx context.Context, m *vm.Manager) []Result {
	quiet := *m
	quiet.OnNote = nil // The notes would be about rules that the person never wrote.
	found := []Result{result("limabean", m.Version+" on "+runtime.GOOS+"/"+runtime.GOARCH, nil, "")}
	found = append(found, Computer(ctx, m)...)
	if slices.ContainsFunc(found, func(r Result) bool { return !r.OK }) {
		return found
	}
	for _, kind := range []string{"locked", "gateway"} {
		for _, r := range tryVM(ctx, &quiet, kind == "gateway") {
			r.Name = kind + " VM: " + r.Name
			found = append(found, r)
		}
	}
	return found
}

// tryVM removes its VM however it ends.
func tryVM(ctx context.Context, m *vm.Manager, gateway bool) []Result {
	allowed, allowedErr := listen()
	defer allowed.close()
	other, otherErr := listen()
	defer other.close()
	folder, folderErr := os.MkdirTemp("", "limabean-selftest")
	defer os.RemoveAll(folder)
	if err := errors.Join(ctx.Err(), allowedErr, otherErr, folderErr); err != nil {
		return []Result{result("start", "", err, "")}
	}

	name, began := "selftest-"+strings.ToLower(rand.Text()[:6]), time.Now()
	patch, err := spec.Flags{
		PolicyFlags: spec.PolicyFlags{Allow: []string{allowed.target()}, Locked: !gateway},
		Gateway:     gateway, Mounts: []string{folder + ":w"},
	}.Patch(m.Reporter)
	var v *vm.VM
	if err == nil {
		v, err = m.Create(ctx, name, patch)
	}
	found := []Result{result("start", time.Since(began).Round(time.Second).String(), err, "")}
	if errors.Is(err, ui.ErrConflict) {
		return found // The name is another VM's.
	} else if err == nil {
		found = append(found, (&trial{m, v, allowed, other}).run(ctx)...)
	}
	if err = m.Remove(context.WithoutCancel(ctx), name, nil); errors.Is(err, ui.ErrNotFound) {
		err = nil
	}
	return append(found, result("removed", name, err, fmt.Sprintf("limabean rm %s --yes", name)))
}
