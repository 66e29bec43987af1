package local

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/hostctl"
	"github.com/limabean/limabean/hostctl/internal/local/uplink"
	"github.com/limabean/limabean/learn/api"
)

// The service's files, in the keeper's /run. They are named relative to it, so
// that nothing done to the computer's folders can put others in their place.
const (
	policyFile   = "network.conf"
	outputFile   = "output"
	notifySocket = "notify"
)

// serviceLimit is how long the service may take to start or to answer.
const serviceLimit = time.Minute

var serviceCapabilities = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE}

// A service is a running `limabean-network serve`. It dies with the keeper.
type service struct {
	cmd    *exec.Cmd
	ended  chan struct{}
	client *api.Client
}

// startService returns once the policy is in force. It changes the keeper's folder.
func startService(orders keeperOrders) (*service, error) {
	if err := replaceRun(); err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chdir(runDir), os.WriteFile(policyFile, orders.Policy, 0o600)); err != nil {
		return nil, err
	}
	notices, err := net.ListenPacket("unixgram", notifySocket)
	if err != nil {
		return nil, err
	}
	defer notices.Close()
	s, err := launchService(orders.GuestBinary)
	if err != nil {
		return nil, fmt.Errorf("starting the service: %w", err)
	}
	ready := make(chan error, 1)
	go func() {
		_ = notices.SetReadDeadline(time.Now().Add(serviceLimit))
		_, _, err := notices.ReadFrom(make([]byte, 64))
		ready <- err
	}()
	select {
	case <-s.ended:
		return nil, &hostctl.Error{Err: s.failure(), Hint: kernelAdvice}
	case err := <-ready:
		if err != nil {
			return nil, fmt.Errorf("waiting for the service: %w", err)
		}
	}
	return s, s.confirm(orders.Digest)
}

func launchService(binary string) (*service, error) {
	output, err := os.Create(outputFile)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd := exec.Command(binary, "serve", "--no-vm",
		"--policy", policyFile, "--run-dir", ".", "--state-dir", ".", "--upstream", uplink.Gateway.String())
	cmd.Env, cmd.Stderr = []string{"NOTIFY_SOCKET=" + notifySocket}, output
	err = onOwnThread(func() error {
		if err := keepOnly(serviceCapabilities...); err != nil {
			return err
		}
		return cmd.Start()
	})
	if err != nil {
		return nil, err
	}
	s := &service{cmd: cmd, ended: make(chan struct{}), client: api.NewClient(api.SocketName)}
	go func() {
		_ = cmd.Wait() // failure has the state
		close(s.ended)
	}()
	return s, nil
}

// confirm fails unless every part of the service enforces the policy with that digest.
func (s *service) confirm(digest string) error {
	ctx, cancel := context.WithTimeout(context.Background(), serviceLimit)
	defer cancel()
	status, err := s.client.Status(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("asking the service: %w", err)
	case status.Error != "":
		return &hostctl.Error{Err: fmt.Errorf("the service can't enforce the policy: %s", status.Error), Hint: kernelAdvice}
	case status.Digest != digest:
		return fmt.Errorf("%s reads the policy differently; it must be of the same release as limabean", s.cmd.Path)
	}
	return nil
}

// failure describes the end of a service that has ended, with its last words.
func (s *service) failure() error {
	output, _ := os.ReadFile(outputFile)
	if _, cause, ok := bytes.Cut(output, []byte("limabean-network: ")); ok {
		return fmt.Errorf("the service failed: %s", bytes.TrimSpace(cause))
	}
	return fmt.Errorf("the service ended (%v)", s.cmd.ProcessState)
}

func (s *service) record() (Record, error) {
	ctx, cancel := context.WithTimeout(context.Background(), serviceLimit)
	defer cancel()
	lookups, err := s.client.Lookups(ctx)
	if err != nil {
		return Record{}, err
	}
	learned, err := s.client.Learned(ctx)
	return Record{lookups, learned}, err
}
