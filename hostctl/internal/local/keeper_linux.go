package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

type keeperOrders struct {
	GuestBinary string
	Policy      []byte
	Digest      string
}

// keep is the keeper's process. It reports when the policy is in force, and
// again, with the record, when init has ended.
func keep(caller, toInit, toUplink *channel) error {
	var orders keeperOrders
	if err := caller.receive(&orders); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return explainRefusal(fmt.Errorf("using the new namespaces: %w", err))
	}
	// Init copies the mounts as they are now, so it never has the service's folders.
	init, err := startHelper(roleView, standardFiles(), &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID}, toInit)
	if err != nil {
		return explainRefusal(fmt.Errorf("making the command's namespaces: %w", err))
	}
	toInit.Close()
	if _, err := unix.Setsid(); err != nil {
		return fmt.Errorf("leaving the terminal: %w", err)
	}
	if err := connect(toUplink); err != nil {
		return err
	}
	s, err := startService(orders)
	if err != nil {
		return err
	}
	if err := caller.send(report{}); err != nil {
		return err
	}
	if err := outlast(init, s, caller); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushLimit)
	defer cancel()
	awaitSent(ctx)
	record, err := s.record()
	if err != nil {
		return fmt.Errorf("reading what the command looked up: %w", err)
	}
	return caller.send(report{Record: record})
}

// outlast waits for init to end. It fails if the service or the caller does so first.
func outlast(init *os.Process, s *service, caller *channel) error {
	ended := make(chan error, 2)
	go func() {
		_, err := init.Wait()
		ended <- err
	}()
	go func() { ended <- errors.Join(errors.New("the caller has gone"), caller.receive(nil)) }()
	select {
	case err := <-ended:
		return err
	case <-s.ended:
		return fmt.Errorf("the command was killed, because %w", s.failure())
	}
}
