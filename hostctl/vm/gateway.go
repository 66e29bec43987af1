package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
)

const (
	pollEvery    = 20 * time.Millisecond
	startTimeout = time.Minute
	stopTimeout  = 10 * time.Second
)

// A Gateway is the names and folders of one VM's limabean-gateway, running or not.
type Gateway struct {
	// StateDir holds what outlasts a restart, and the gateway's own log.
	StateDir string

	vm       string
	network  lima.GatewayNetwork
	store    *store.Store
	patience time.Duration
}

// GatewayOf returns the gateway that the named VM has, or would have.
func (m *Manager) GatewayOf(name string) Gateway {
	return Gateway{StateDir: m.Store.GatewayDir(name), vm: name, network: lima.NetworkOf(name), store: m.Store, patience: m.Waits.Keeper}
}

func (g Gateway) runDir() string { return filepath.Join(g.network.Dir, "run") }

// pidFile names the keeper that was started last, for when it can't be asked.
func (g Gateway) pidFile() string { return filepath.Join(g.StateDir, "keeper.pid") }

// Socket returns the path of the status socket.
func (g Gateway) Socket() string { return filepath.Join(g.runDir(), api.SocketName) }

// LogFile returns the path of the gateway's messages since its last start.
func (g Gateway) LogFile() string { return filepath.Join(g.StateDir, "gateway.log") }

// keeper returns the zero Keeper if none is running, and an error if one is but doesn't answer.
func (g Gateway) keeper(ctx context.Context) (control.Keeper, error) {
	ctx, cancel := context.WithTimeout(ctx, g.patience)
	defer cancel()
	k, err := control.AskKeeper(ctx, g.runDir())
	// A listener that takes no connections fills its queue, and then refuses with EAGAIN.
	if err != nil && (ctx.Err() != nil || errors.Is(err, syscall.EAGAIN)) {
		return k, ui.Failure("the gateway of %s is running, but doesn't answer", g.vm).Hint("try: limabean stop %s && limabean up %[1]s", g.vm)
	}
	return k, nil
}

// Attached reports whether the gateway is running and holds a VM's link. It fails
// if the gateway is running, but gives the VM no network.
func (g Gateway) Attached(ctx context.Context) (bool, error) {
	k, err := g.keeper(ctx)
	if k.Attached && k.Problem == "" && g.workerIsSilent(ctx) {
		k.Problem = "its worker doesn't answer, and will be replaced in a few seconds"
	}
	if k.Problem != "" {
		err = ui.Failure("the gateway of %s gives it no network: %s", g.vm, ui.OneLine(k.Problem)).
			Hint("if that lasts, mend the cause or try: limabean stop %s && limabean up %[1]s", g.vm)
	}
	return k.Attached, err
}

// workerIsSilent finds a hang before the keeper has noticed it.
func (g Gateway) workerIsSilent(ctx context.Context) bool {
	waiting, cancel := context.WithTimeout(ctx, g.patience)
	defer cancel()
	_, err := api.NewClient(g.Socket()).Status(waiting)
	return err != nil && waiting.Err() != nil && ctx.Err() == nil
}

// Start runs a new gateway for a stopped VM, and returns once it is ready. It
// outlives this process, and ends when the VM has started and stopped.
func (g Gateway) Start(ctx context.Context, ports []control.Forward) error {
	program, err := store.GatewayProgram()
	if err != nil {
		return err
	}
	if err := g.Stop(ctx); err != nil {
		return err
	}
	// The counts are those of one run of the VM.
	if err := errors.Join(os.RemoveAll(g.runDir()), os.MkdirAll(g.StateDir, 0o700)); err != nil {
		return err
	}
	log, err := os.Create(g.LogFile())
	if err != nil {
		return err
	}
	defer log.Close()
	environ := append(os.Environ(), control.AbsoluteRootVariables()...)
	cmd := lima.HostCommandIn(context.WithoutCancel(ctx), environ, program, "serve", "--name="+g.vm, "--network="+g.network.Dir,
		"--policy="+g.store.PolicyFile(g.vm), "--run-dir="+g.runDir(), "--state-dir="+g.StateDir)
	for _, port := range ports {
		cmd.Args = append(cmd.Args, "--port="+port.String())
	}
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = "/", log, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	pidErr := os.WriteFile(g.pidFile(), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600)
	if err := cmp.Or(pidErr, g.awaitReady(ctx, cmd)); err != nil {
		_ = cmd.Process.Signal(syscall.SIGTERM) // It may have ended already.
		return fmt.Errorf("starting the gateway: %w", err)
	}
	// Only now does the folder keep Lima's own network away.
	return os.WriteFile(g.network.GuardFile(), nil, 0o644)
}

func (g Gateway) awaitReady(ctx context.Context, cmd *exec.Cmd) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for {
		if _, err := os.Stat(g.Socket()); err == nil {
			return nil
		}
		select {
		case err := <-ended:
			if said, _ := os.ReadFile(g.LogFile()); len(said) > 0 {
				return errors.New(strings.TrimPrefix(strings.TrimSpace(string(said)), "limabean-gateway: "))
			}
			return errors.Join(errors.New("it ended at once"), err)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollEvery):
		}
	}
}

// Stop ends the gateway if it is running, by force if need be.
func (g Gateway) Stop(ctx context.Context) error {
	k, silence := g.keeper(context.WithoutCancel(ctx))
	if silence != nil {
		text, _ := os.ReadFile(g.pidFile())
		if k.PID, _ = strconv.Atoi(string(text)); k.PID <= 0 {
			return ui.Failure("%w, so it could not be stopped", silence).Hint("end the limabean-gateway process that has --name=%s", g.vm)
		}
	}
	if k.PID <= 0 || silence == nil && endProcess(k.PID, syscall.SIGTERM) || endProcess(k.PID, syscall.SIGKILL) {
		return nil
	}
	return fmt.Errorf("the gateway, process %d, does not end", k.PID)
}

// endProcess sends a signal, and reports whether the process then ended in time.
func endProcess(pid int, signal syscall.Signal) bool {
	// Signal 0 only asks whether the process is still there.
	for deadline := time.Now().Add(stopTimeout); syscall.Kill(pid, signal) == nil; signal = 0 {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pollEvery)
	}
	return true
}

// Register makes the network known to Lima, which accepts no settings that name an unknown one.
func (g Gateway) Register(ctx context.Context) error {
	unlock, err := g.store.LockNetworks(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	// The state folder tells Remove that there is a network.
	return errors.Join(os.MkdirAll(g.StateDir, 0o700), lima.AddNetwork(ctx, g.network.Name, setup.Subnet))
}

// Remove stops the gateway and deletes its network, if it has one. Its VM must be gone.
func (g Gateway) Remove(ctx context.Context) error {
	if _, err := os.Stat(g.StateDir); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	unlock, err := g.store.LockNetworks(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := errors.Join(g.Stop(ctx), lima.DeleteNetwork(ctx, g.network.Name)); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(g.network.Dir), os.RemoveAll(g.StateDir))
}
