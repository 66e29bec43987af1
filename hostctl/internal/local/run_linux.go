package local

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl"
	"github.com/limabean/limabean/hostctl/internal/local/uplink"
	"github.com/limabean/limabean/policy"
)

// A run is the caller's side of the helpers.
type run struct {
	keeper, init, uplink *channel
	processes            []*os.Process
	signals              <-chan os.Signal
}

// Run runs the command, and returns once it and all that it started have ended.
// The command starts only when the policy is in force, and is killed if the
// service or the uplink fails. ctx counts only until it starts; from then on it
// gets this process's signals. The program's main must call [Helper].
func Run(ctx context.Context, cfg Config) (Result, error) {
	guest, err := hostctl.GuestBinary()
	if err != nil {
		return Result{}, err
	}
	enforced, hostPorts, err := tighten(cfg.Policy)
	if err != nil {
		return Result{}, err
	}
	// The helpers are killed when the thread that started them ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	signals, stop := catchSignals()
	defer stop()
	defer reclaimTerminal()

	r := &run{signals: signals}
	defer r.end()
	if err := r.start(); err != nil {
		return Result{}, err
	}
	return r.supervise(ctx, cfg.Command, keeperOrders{guest, enforced.Bytes(), enforced.Digest()}, hostPorts)
}

// tighten returns the policy to enforce for f, and the ports of the computer's
// loopback that f allows by name. Learning or open, the others stay closed.
func tighten(f *policy.File) (*policy.File, policy.Ports, error) {
	enforced := *f
	enforced.SetLocked(true)
	hostPorts := f.At(time.Now()).AsAllowlist().Ports(policy.Host)
	if f.Mode() != policy.Allowlist && hostPorts.Empty() {
		// The uplink would refuse anyway, but this way the attempts are recorded.
		return &enforced, hostPorts, enforced.Add(policy.Rule{Deny: true, Target: policy.Target{Name: policy.Host}})
	}
	return &enforced, hostPorts, nil
}

// start starts the keeper and the uplink, with a channel to each, one to init,
// and one between them for the tap device.
func (r *run) start() error {
	var pairs [4][2]*channel
	for i := range pairs {
		near, far, err := newChannel()
		if err != nil {
			return err
		}
		defer far.Close()
		pairs[i] = [2]*channel{near, far}
	}
	keeper, init, link, tap := pairs[0], pairs[1], pairs[2], pairs[3]
	defer tap[0].Close()
	r.keeper, r.init, r.uplink = keeper[0], init[0], link[0]

	p, err := startHelper(roleKeeper, standardFiles(), newNamespaces(), keeper[1], init[1], tap[1])
	if err != nil {
		return explainRefusal(fmt.Errorf("making namespaces: %w", err))
	}
	r.processes = append(r.processes, p)
	// The library's log lines would land in the command's output.
	p, err = startHelper(roleUplink, make([]*os.File, 3), &syscall.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGKILL}, link[1], tap[0])
	if err != nil {
		return fmt.Errorf("starting the uplink: %w", err)
	}
	r.processes = append(r.processes, p)
	return nil
}

// newNamespaces leaves the user and group IDs as they are. Ambient capabilities
// are the ones that outlast an exec by a user other than root.
func newNamespaces() *syscall.SysProcAttr {
	uid, gid := os.Geteuid(), os.Getegid()
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		AmbientCaps: slices.Concat(serviceCapabilities, []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP}),
		Pdeathsig:   unix.SIGKILL,
	}
}

// supervise gives the helpers their orders, and acts on what they report.
func (r *run) supervise(ctx context.Context, command []string, orders keeperOrders, hostPorts policy.Ports) (Result, error) {
	// A helper that has gone says why in its report, so failed sends are left to that.
	_ = r.keeper.send(orders)
	_ = r.uplink.send(hostPorts)
	keeper, link := r.keeper.reports(roleKeeper), r.uplink.reports(roleUplink)
	init := r.init.reports(roleInit)
	// The keeper is first, since the others' failures may only follow from its own.
	for _, helper := range []<-chan report{keeper, link, init} {
		if sig, err := r.ready(ctx, helper); sig != 0 || err != nil {
			return Result{Status: syscall.WaitStatus(sig)}, err
		}
	}
	_ = r.init.send(initOrders{command, ignoredAtStart})
	return r.await(keeper, link, init)
}

// ready waits for a helper's first report, or for a signal that ends the run.
func (r *run) ready(ctx context.Context, helper <-chan report) (syscall.Signal, error) {
	var failed error
	var giveUp <-chan time.Time
	for cancelled := ctx.Done(); ; {
		select {
		case first := <-helper:
			if first.Failure == nil {
				return 0, nil
			}
			failed = first.Failure.err()
		case <-cancelled:
			failed = ctx.Err()
		case <-giveUp:
			return 0, failed
		case sig := <-r.signals:
			if sig != unix.SIGWINCH {
				return sig.(syscall.Signal), nil
			}
			continue
		}
		// The cause may be a signal, which is then on its way here.
		helper, cancelled, giveUp = nil, nil, time.After(witnessLate)
	}
}

// await relays signals until the keeper's last report, which follows init's end.
func (r *run) await(keeper, link, init <-chan report) (Result, error) {
	for {
		select {
		case sig := <-r.signals:
			_ = r.init.send(sig.(syscall.Signal))
		case stopped := <-link:
			return Result{}, fmt.Errorf("the command was killed, because %w", stopped.Failure.err())
		case last := <-keeper:
			if last.Failure != nil {
				return Result{}, last.Failure.err()
			}
			end := <-init
			if end.Failure != nil {
				return Result{}, end.Failure.err()
			}
			_ = r.uplink.send(true)
			<-link // it ends once it has flushed
			return Result{Status: end.Status, Record: last.Record, Gateway: uplink.Gateway}, nil
		}
	}
}

// end kills the helpers and waits for them. The keeper is the last of its
// namespace to go.
func (r *run) end() {
	for _, p := range r.processes {
		_ = p.Kill()
	}
	for _, p := range r.processes {
		_, _ = p.Wait()
	}
	for _, c := range []*channel{r.keeper, r.init, r.uplink} {
		if c != nil {
			c.Close()
		}
	}
}
