// Package lima drives limactl, and writes and checks the Lima YAML of a sandbox.
package lima

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/limabean/limabean/hostctl/ui"
)

// MinVersion is the oldest Lima that can run a VM whose user has no sudo.
const MinVersion = "2.2.0"

const installHint = "install Lima " + MinVersion + ` or later:
  Homebrew:  brew install lima (or brew upgrade lima)
  otherwise: unpack the release tarball from https://github.com/lima-vm/lima/releases
             with: sudo tar -C /usr/local -xzf lima-VERSION-OS-ARCH.tar.gz`

// startTimeout leaves room for an emulated CPU.
const startTimeout = 15 * time.Minute

// Home returns the folder in which Lima keeps its VMs.
func Home() (string, error) {
	if dir := os.Getenv("LIMA_HOME"); dir != "" {
		return filepath.Abs(dir)
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".lima"), err
}

var versionPattern = regexp.MustCompile(`\bv?((\d+)\.(\d+)\.\d+\S*)`)

// Version returns limactl's version, and an error too if it is older than MinVersion.
func Version(ctx context.Context) (string, error) {
	out, err := run(ctx, nil, "--version")
	if err != nil {
		return "", err
	}
	m := versionPattern.FindStringSubmatch(string(out))
	if m == nil {
		return "", ui.Failure("limactl gives no version number: it says %q", bytes.TrimSpace(out)).Hint(installHint)
	}
	major, _ := strconv.Atoi(m[2])
	minor, _ := strconv.Atoi(m[3])
	if major < 2 || major == 2 && minor < 2 {
		return m[1], ui.Failure("limactl %s is too old: limabean needs Lima %s or later", m[1], MinVersion).Hint(installHint)
	}
	return m[1], nil
}

// List returns every Lima VM, limabean's or not.
func List(ctx context.Context) ([]*Instance, error) {
	out, err := run(ctx, nil, "list", "--json")
	if err != nil {
		return nil, err
	}
	var all []*Instance
	for dec := json.NewDecoder(bytes.NewReader(out)); dec.More(); {
		inst := new(Instance)
		if err := dec.Decode(inst); err != nil {
			return nil, fmt.Errorf("reading the output of limactl list: %w", err)
		}
		all = append(all, inst)
	}
	return all, nil
}

// Create makes a stopped VM, downloading its image if need be.
func Create(ctx context.Context, name string, t *Template, progress func(string)) error {
	return t.withFile(func(path string) error {
		_, err := run(ctx, progress, "create", "--tty=false", "--name="+name, path)
		return err
	})
}

// Start boots the VM and returns when Lima's provision steps have run,
// whether or not they succeeded. The VM's processes keep environ for as long as it runs.
func Start(ctx context.Context, name string, environ []string, progress func(string)) error {
	home, err := homeOf(name)
	if err != nil {
		return err
	}
	searched := strings.Join(searchPath(writableByGuests().clean(environ)), ":")
	if err := os.WriteFile(filepath.Join(home, name, startPath), []byte(searched), 0o600); err != nil {
		return err
	}
	starting, err := startTrimmer(filepath.Join(home, name))
	if err != nil {
		return fmt.Errorf("starting the process that trims Lima's logs: %w", err)
	}
	defer starting.Close()
	_, err = runIn(ctx, environ, progress, "start", "--tty=false", "--timeout="+startTimeout.String(), name)
	if err == nil {
		markOverSSH(filepath.Join(home, name))
	}
	return err
}

// Stop shuts a running VM down.
func Stop(ctx context.Context, name string) error {
	_, err := run(ctx, nil, "stop", name)
	return err
}

// Kill cuts the VM's power, in whatever state it is.
func Kill(ctx context.Context, name string) error {
	_, err := run(ctx, nil, "stop", "--force", name)
	return err
}

// Delete removes the VM and its disk, running or not.
func Delete(ctx context.Context, name string) error {
	_, err := run(ctx, nil, "delete", "--force", name)
	return err
}

// Shell runs argv in the VM, or a login shell if argv is empty, and returns
// its exit code. With an empty dir it starts in the guest's home.
func Shell(ctx context.Context, name, dir string, argv []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	if dir == "" {
		dir = "." // left to itself, Lima would pick a mounted folder
	}
	cmd := command(ctx, os.Environ(), append([]string{"shell", "--workdir", dir, name}, argv...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	if _, mayBeTerminal := stdin.(*os.File); !mayBeTerminal {
		// With no terminal to share, limactl and its ssh can be ended as a group.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	}
	err := cmd.Run()
	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case errors.As(err, &exit):
		if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			return 128 + int(status.Signal()), nil
		}
		return exit.ExitCode(), nil
	case errors.Is(err, exec.ErrWaitDelay):
		return 0, nil
	}
	return 0, err
}

func command(ctx context.Context, environ []string, args ...string) *exec.Cmd {
	cmd := HostCommandIn(ctx, environ, "limactl", args...)
	// Lima's other forwarder has the guest agent dial out as root, which the lock forbids.
	cmd.Env = append(append(cmd.Env, "LIMA_SSH_PORT_FORWARDER=true"), homeVariables(ctx)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 3 * time.Second
	return cmd
}

// run returns limactl's output. Its log goes to progress, and into the error if it fails.
func run(ctx context.Context, progress func(string), args ...string) ([]byte, error) {
	return runIn(ctx, os.Environ(), progress, args...)
}

func runIn(ctx context.Context, environ []string, progress func(string), args ...string) ([]byte, error) {
	var out bytes.Buffer
	log := &logWriter{progress: progress}
	cmd := command(ctx, environ, args...)
	cmd.Stdout, cmd.Stderr = &out, log
	err := cmd.Run()
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return out.Bytes(), nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return nil, ui.Failure("limactl is not installed, or not on PATH outside the folders that VMs can write").Hint(installHint)
	}
	if cause := log.cause(); strings.Contains(cause, "must not run as the root user") {
		return nil, ui.Failure("Lima refuses to run as root").Hint("run limabean as an ordinary user, without sudo")
	} else if cause != "" {
		err = errors.New(cause)
	}
	return nil, fmt.Errorf("limactl %s: %w", strings.TrimPrefix(args[0], "--"), err)
}
