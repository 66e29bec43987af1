package run

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/setup"
)

const (
	// folderFD is the service's descriptor for its folder.
	folderFD = control.ControlFD + 1
	// outputName is the file in that folder that takes the service's standard error.
	outputName = "output"
	// serviceLimit is how long the service may take to start or to answer.
	// A secret's command may take a minute of it.
	serviceLimit = 90 * time.Second
)

// A service is a running `limabean-gateway worker`.
type service struct {
	cmd     *exec.Cmd
	ended   chan struct{}
	folder  *os.File
	policy  *policy.File
	control *control.Control
	client  *api.Client
}

// newPrivateFolder returns a tmpfs that is mounted nowhere, for the service's
// files. The command has the user's rights over every folder that has a path,
// and could otherwise rewrite its own policy. It needs CAP_SYS_ADMIN.
func newPrivateFolder() (*os.File, error) {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	if err := errors.Join(unix.FsconfigSetString(config, "mode", "0700"), unix.FsconfigCreate(config)); err != nil {
		return nil, err
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "folder"), nil
}

// through returns the path of name in the folder that is open as fd.
func through(fd uintptr, name string) string { return fmt.Sprintf("/proc/self/fd/%d/%s", fd, name) }

// startService starts the service on a folder from [newPrivateFolder], which it takes over.
func startService(binary string, folder *os.File, f *policy.File, secretsFile []byte) (*service, error) {
	dir := through(folderFD, "")
	s := &service{
		cmd:    lima.HostCommand(context.Background(), binary, "worker", "--no-vm", "--policy", dir+setup.PolicyName, "--run-dir", dir, "--state-dir", dir),
		ended:  make(chan struct{}),
		folder: folder,
		policy: f,
		client: api.NewClient(through(folder.Fd(), api.SocketName)),
	}
	if lima.GuestsCanWrite(".") {
		s.cmd.Dir = "/" // A secret's command would find a guest's scripts and settings here.
	}
	err := os.WriteFile(s.path(setup.PolicyName), f.Bytes(), 0o600)
	if err == nil && secretsFile != nil {
		err = os.WriteFile(s.path(control.SecretsName), secretsFile, 0o600)
	}
	if err == nil {
		err = s.launch()
	}
	if err != nil {
		s.stop()
		return nil, fmt.Errorf("starting the service: %w", err)
	}
	return s, nil
}

func (s *service) path(name string) string { return through(s.folder.Fd(), name) }

func (s *service) launch() error {
	output, err := os.Create(s.path(outputName))
	if err != nil {
		return err
	}
	defer output.Close()
	var theirs *os.File
	if s.control, theirs, err = control.NewControl(); err != nil {
		return err
	}
	defer theirs.Close()
	s.cmd.Stderr, s.cmd.ExtraFiles = output, []*os.File{theirs, s.folder}
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL}
	if err := s.cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = s.cmd.Wait() // failure has the state.
		close(s.ended)
	}()
	return nil
}

// exchange sends a message and waits for the reply.
func (s *service) exchange(m control.Message, link syscall.Conn, reply control.Message) error {
	timeout := time.AfterFunc(serviceLimit, s.kill)
	err := errors.Join(s.control.Send(m, link), s.control.Await(reply))
	if err != nil {
		s.control.Close() // This ends a service that is still there.
		<-s.ended
		err = s.failure()
	}
	if !timeout.Stop() {
		return fmt.Errorf("the service gave no answer in %v", serviceLimit)
	}
	return err
}

// attach gives the service the tap device, and returns once the policy is in force.
func (s *service) attach(tap *os.File) error {
	if err := s.exchange(control.AttachTap, tap, control.Ready); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), serviceLimit)
	defer cancel()
	status, err := s.client.Status(ctx)
	if i := slices.IndexFunc(status.Secrets, func(s api.SecretStatus) bool { return s.Error != "" }); i >= 0 {
		return ui.Failure("%s", status.Secrets[i].Error).
			Hint(spec.SecretExamples)
	}
	switch {
	case err != nil:
		return fmt.Errorf("asking the service: %w", err)
	case status.Error != "":
		return fmt.Errorf("the service can't enforce the policy: %s", status.Error)
	case status.Digest != s.policy.Digest():
		return ui.Failure("%s reads the policy differently; it must be of the same release as limabean", s.cmd.Path).
			Hint(store.ReinstallHint)
	}
	return nil
}

// failure describes the end of a service that has ended, with its last words.
func (s *service) failure() error {
	output, _ := os.ReadFile(s.path(outputName))
	if _, cause, ok := bytes.Cut(output, []byte("limabean-gateway: ")); ok {
		return fmt.Errorf("the service failed: %s", bytes.TrimSpace(cause))
	}
	return fmt.Errorf("the service ended (%v)", s.cmd.ProcessState)
}

// finish lets the service pass on what the command has sent, and returns what it saw.
func (s *service) finish() (Record, error) {
	if err := s.exchange(control.Drain, nil, control.Drained); err != nil {
		return Record{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), serviceLimit)
	defer cancel()
	lookups, err := s.client.Lookups(ctx)
	if err != nil {
		return Record{}, err
	}
	learned, err := s.client.Learned(ctx)
	uses, usesErr := (&control.SecretsLog{Dir: s.path("")}).Read()
	return Record{lookups, learned, uses}, errors.Join(err, usesErr)
}

func (s *service) kill() { _ = s.cmd.Process.Kill() }

// stop kills the service, which has nothing to save.
func (s *service) stop() {
	if s.cmd.Process != nil {
		s.kill()
		<-s.ended
	}
	if s.control != nil {
		s.control.Close()
	}
	s.folder.Close()
}
