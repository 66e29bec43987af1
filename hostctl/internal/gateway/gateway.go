// Package gateway starts and stops a VM's limabean-gateway, and keeps the Lima
// network through which the VM reaches it.
package gateway

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/lima"
	"github.com/limabean/limabean/hostctl/internal/programs"
	"github.com/limabean/limabean/hostctl/internal/store"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy/setup"
)

const (
	pollEvery    = 20 * time.Millisecond
	askTimeout   = 5 * time.Second
	startTimeout = time.Minute
	stopTimeout  = 10 * time.Second

	// firstBootName is the policy file of a gateway that was started for a first
	// boot. It is open until EndFirstBoot makes it a link to the real one.
	firstBootName = "first-boot.conf"
)

// A Gateway is the names and folders of one VM's gateway, running or not.
type Gateway struct {
	// Network is the name of the Lima network. It is a hash, because Lima puts it
	// twice in the path of a socket, which on macOS has at most 103 bytes.
	Network string
	// StateDir holds what outlasts a restart, and the gateway's own log.
	StateDir string

	vm, networkDir string
	store          *store.Store
}

// Of returns the gateway that the named VM has, or would have.
func Of(s *store.Store, vm string) Gateway {
	sum := sha256.Sum256([]byte(vm))
	network := fmt.Sprintf("lb%x", sum[:5])
	home, _ := lima.Home() // Without a home there are no VMs either.
	return Gateway{
		Network: network, StateDir: s.GatewayDir(vm),
		vm: vm, networkDir: filepath.Join(home, "_networks", network), store: s,
	}
}

func (g Gateway) runDir() string { return filepath.Join(g.networkDir, "run") }

// Socket returns the path of the status socket.
func (g Gateway) Socket() string { return filepath.Join(g.runDir(), api.SocketName) }

// LogFile returns the path of the gateway's messages since its last start.
func (g Gateway) LogFile() string { return filepath.Join(g.StateDir, "gateway.log") }

// GuardFile returns the path of an empty file that the VM's settings name as a
// certificate. If the network's folder is wiped, Lima would give the VM its own,
// unfiltered network; but it refuses to start a VM whose certificate is missing.
func (g Gateway) GuardFile() string { return filepath.Join(g.networkDir, "guard") }

func (g Gateway) keeper(ctx context.Context) (control.Keeper, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return control.AskKeeper(ctx, g.runDir())
}

// Attached reports whether the gateway is running and holds a VM's link.
func (g Gateway) Attached(ctx context.Context) bool {
	k, err := g.keeper(ctx)
	return err == nil && k.Attached
}

// Start runs a new gateway for a stopped VM, and returns once it is ready. It
// outlives this process, and ends when the VM has started and stopped. For a
// first boot the network is open until EndFirstBoot.
func (g Gateway) Start(ctx context.Context, ports []control.Forward, firstBoot bool) error {
	program, err := programs.Gateway()
	if err != nil {
		return err
	}
	if err := g.Stop(ctx); err != nil {
		return err
	}
	policy, err := g.policyFile(firstBoot)
	// The counts are those of one run of the VM.
	if err := errors.Join(err, os.RemoveAll(g.runDir()), os.MkdirAll(g.StateDir, 0o700), g.pauseSecrets(firstBoot)); err != nil {
		return err
	}
	log, err := os.Create(g.LogFile())
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(program, "serve", "--name="+g.vm, "--network="+g.networkDir,
		"--policy="+policy, "--run-dir="+g.runDir(), "--state-dir="+g.StateDir)
	for _, port := range ports {
		cmd.Args = append(cmd.Args, "--port="+port.String())
	}
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = "/", log, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := g.awaitReady(ctx, cmd); err != nil {
		_ = cmd.Process.Signal(syscall.SIGTERM) // It may have ended already.
		return fmt.Errorf("starting the gateway: %w", err)
	}
	// Only now does the folder keep Lima's own network away.
	return os.WriteFile(g.GuardFile(), nil, 0o644)
}

func (g Gateway) policyFile(firstBoot bool) (string, error) {
	path := filepath.Join(g.store.SharedDir(g.vm), firstBootName)
	if firstBoot {
		return path, g.store.Share(g.vm, firstBootName, []byte("open\n"), 0o644)
	}
	return g.store.PolicyFile(g.vm), os.RemoveAll(path)
}

// EndFirstBoot makes a gateway that was started for a first boot follow the VM's
// policy, and use its secrets.
func (g Gateway) EndFirstBoot() error {
	if err := renameio.Symlink(setup.PolicyName, filepath.Join(g.store.SharedDir(g.vm), firstBootName)); err != nil {
		return err
	}
	return g.pauseSecrets(false)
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

// Stop ends the gateway if it is running.
func (g Gateway) Stop(ctx context.Context) error {
	k, err := g.keeper(ctx)
	if err != nil || k.PID <= 0 {
		return nil
	}
	deadline := time.Now().Add(stopTimeout)
	// Signal 0 only asks whether the process is still there.
	for signal := syscall.SIGTERM; syscall.Kill(k.PID, signal) == nil; signal = 0 {
		if time.Now().After(deadline) {
			return fmt.Errorf("the gateway, process %d, does not end", k.PID)
		}
		time.Sleep(pollEvery)
	}
	return nil
}

// Register makes the network known to Lima, which accepts no settings that name an unknown one.
func (g Gateway) Register(ctx context.Context) error {
	unlock, err := g.store.LockNetworks(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	// The state folder tells Remove that there is a network.
	return errors.Join(os.MkdirAll(g.StateDir, 0o700), lima.AddNetwork(ctx, g.Network, setup.Subnet))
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
	if err := errors.Join(g.Stop(ctx), lima.DeleteNetwork(ctx, g.Network)); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(g.networkDir), os.RemoveAll(g.StateDir))
}
