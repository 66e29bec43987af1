package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl/cli"
	"github.com/limabean/limabean/hostctl/store"
)

// A run is the caller's side of init and the service.
type run struct {
	init    *channel
	process *os.Process // init's
	reports <-chan message
	service *service
	signals <-chan os.Signal
	// watched are the protected paths that a nested sandbox lets the command replace.
	watched []string
}

// Run runs the command, and returns once it and all that it started have ended.
// The command starts only when the policy is in force, and is killed if the
// service fails. ctx counts only until it starts; from then on it gets this
// process's signals. The program's main must call [Helper].
func Run(ctx context.Context, cfg Config) (Result, error) {
	// Init and the service are killed when the thread that started them ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	signals, stop := catchSignals()
	defer stop()
	defer reclaimTerminal()

	r := &run{signals: signals}
	defer r.end()
	err := r.start(ctx, cfg)
	if sig := r.interruption(ctx, err); sig != 0 {
		return Result{Status: syscall.WaitStatus(sig)}, nil
	}
	if err := cmp.Or(cancellation(ctx), err); err != nil {
		return Result{}, err
	}
	checkPaths := watchPaths(r.watched)
	_ = r.init.send(cfg.Command) // If init has gone, its next report says so.
	sent := time.Now()
	result, err := r.await()
	if err := checkPaths(); err != nil {
		return Result{}, err
	}
	// A signal that reached init before it could catch any may end it just after it has reported ready.
	if errors.Is(err, errInitGone) && time.Since(sent) < witnessEarly {
		if sig := r.interruption(ctx, err); sig != 0 {
			return Result{Status: syscall.WaitStatus(sig)}, nil
		}
	}
	return result, err
}

// start returns once the policy is in force and init waits for the command.
func (r *run) start(ctx context.Context, cfg Config) error {
	binary, err := store.GatewayProgram()
	if err != nil {
		return err
	}
	enforced := tighten(cfg.Policy)
	file, env, err := prepareSecrets(cfg.Secrets, enforced)
	if err != nil {
		return err
	}
	v := view{Program: cfg.Command[0], SSHConfigs: sshConfigs(), Files: map[string]string{}, NestedSandbox: cfg.NestedSandbox}
	v.protect()
	if cfg.NestedSandbox {
		// The secrets' files are left out, since their owner may replace them at any time.
		r.watched = slices.Compact(slices.Sorted(slices.Values(v.Pinned)))
	}
	v.coverSources(cfg.Secrets, env)
	if env.Certificate != "" {
		v.trust(ctx, env)
	}
	env.Git = append(env.Git, keepHTTPS(ctx, cfg.Secrets.Secrets)...)
	setup, err := r.startInit(commandEnviron(cfg.Secrets, env))
	if err != nil {
		return err
	}
	defer setup.Close()
	folder, err := setup.receiveFile()
	if err != nil {
		return r.initFailure(err)
	}
	if r.service, err = startService(binary, folder, enforced, file); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() {
		if cancellation(ctx) != nil {
			r.service.kill()
		}
	})()
	_ = setup.send(v) // If init has gone, so has the tap.
	tap, err := setup.receiveFile()
	if err != nil {
		return r.initFailure(err)
	}
	defer tap.Close()
	if err := r.service.attach(tap); err != nil {
		return err
	}
	return r.initFailure(nil)
}

// startInit returns the channel that init uses until it drops its capabilities.
func (r *run) startInit(environ []string) (setup *channel, err error) {
	var theirs [2]*channel
	for i, ours := range []**channel{&r.init, &setup} {
		if *ours, theirs[i], err = newChannel(); err != nil {
			return nil, err
		}
		defer theirs[i].Close()
	}
	args, err := helperArgs(roleSetup, theirs[:]...)
	if err != nil {
		return nil, err
	}
	uid, gid := os.Geteuid(), os.Getegid()
	r.process, err = os.StartProcess(self, args, &os.ProcAttr{
		Env:   environ,
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr},
		Sys: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
			// Only ambient capabilities outlast an exec by a user other than root.
			AmbientCaps: []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN, unix.CAP_SYS_RESOURCE, unix.CAP_SETPCAP},
			Pdeathsig:   unix.SIGKILL,
		},
	})
	if path := new(os.PathError); errors.As(err, &path) {
		setup.Close()
		return nil, explainRefusal(fmt.Errorf("making namespaces: %w", path.Err))
	}
	r.reports = r.init.messages()
	return setup, err
}

// initFailure waits for init's first report, and returns the failure in it.
// cause is the caller's own error, which most often just follows from that.
func (r *run) initFailure(cause error) error {
	if cause != nil && !errors.Is(cause, errPeerGone) {
		return cause
	}
	return (<-r.reports).Failure.err()
}

// interruption returns the signal that has come while the run was starting, or 0.
// A failure may be the effect of a signal to the process group, so after one it
// waits for the caller's copy, and longest if init has gone without a word.
func (r *run) interruption(ctx context.Context, failed error) syscall.Signal {
	deadline := time.Now()
	if errors.Is(failed, errInitGone) {
		deadline = deadline.Add(witnessEarly)
	} else if failed != nil {
		deadline = deadline.Add(witnessLate)
	}
	for {
		if sig := r.received(ctx); sig != 0 || !time.Now().Before(deadline) {
			return sig
		}
		time.Sleep(witnessLate / 10)
	}
}

// received returns a signal that should end a run that is starting, or 0.
func (r *run) received(ctx context.Context) syscall.Signal {
	// This one may have come before Run was called.
	if early := new(cli.Interrupt); errors.As(cancellation(ctx), early) {
		return early.Signal
	}
	for len(r.signals) > 0 {
		if sig := <-r.signals; sig != unix.SIGWINCH {
			return sig.(syscall.Signal)
		}
	}
	return 0
}

// cancellation returns the cause of ctx's end, unless that is a signal that the run ignores.
func cancellation(ctx context.Context) error {
	cause := context.Cause(ctx)
	if i := new(cli.Interrupt); errors.As(cause, i) && ignoredAtStart[i.Signal] {
		return nil
	}
	return cause
}

// await relays signals until init reports the command's end.
func (r *run) await() (Result, error) {
	for {
		select {
		case sig := <-r.signals:
			_ = r.init.send(sig.(syscall.Signal))
		case <-r.service.ended:
			return Result{}, fmt.Errorf("the command was killed, because %w", r.service.failure())
		case end := <-r.reports:
			if end.Failure != nil {
				return Result{}, end.Failure.err()
			}
			record, err := r.service.finish()
			if err != nil {
				return Result{}, fmt.Errorf("reading what the command looked up: %w", err)
			}
			return Result{Policy: r.service.policy, Status: end.Status, Record: record}, nil
		}
	}
}

// end kills init and the service, and waits for them. Init is the last of its
// namespace to go.
func (r *run) end() {
	if r.process != nil {
		_ = r.process.Kill()
		defer func() { _, _ = r.process.Wait() }()
	}
	if r.service != nil {
		r.service.stop()
	}
	if r.init != nil {
		r.init.Close()
	}
}
