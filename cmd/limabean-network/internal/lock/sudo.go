//go:build linux

package lock

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/policy/setup"
)

// The last matching rule wins in sudo, and /etc/sudoers includes every other
// file before its own end. Rules put there beat any grant in sudoers.d,
// whatever its name, and so also the one that cloud-init rewrites at each boot.
const sudoers = "/etc/sudoers"

// sudoRules names the user by number, which needs no quoting. With arguments
// in a rule, sudo accepts exactly those. NOPASSWD on the first rule makes it
// refuse without asking for a password.
func (l *Lock) sudoRules() string {
	return fmt.Sprintf("#%[1]d ALL=(ALL:ALL) NOPASSWD: !ALL\n#%[1]d ALL=(root) NOPASSWD:NOSETENV: %[2]s apply\n", l.user.UID, setup.Binary)
}

func (l *Lock) denySudo() error { return l.m.SetBlock(sudoers, l.sudoRules(), 0o440) }

func (l *Lock) restoreSudo() error { return l.m.SetBlock(sudoers, "", 0o440) }

// confirmSudoDenied asks sudo itself, which may have sources other than files.
func (l *Lock) confirmSudoDenied(ctx context.Context) error {
	err := l.m.Run(ctx, "sudo", "--non-interactive", "--list", "--other-user", l.user.Name, "/bin/sh")
	if err == nil {
		return fmt.Errorf("sudo still lets %s run a shell", l.user.Name)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return nil
	}
	return err
}

func (l *Lock) auditSudo() error {
	text, err := l.m.Read(sudoers)
	if err == nil && text != machine.WithBlock(text, l.sudoRules()) {
		return errors.New(sudoers + " does not end with the lock's rules")
	}
	return err
}
