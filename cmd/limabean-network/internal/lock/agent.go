//go:build linux

package lock

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
)

// Lima's guest agent runs as root, and on QEMU the user owns its socket. For a
// client it dials any unix socket, systemd's among them, and sets any file's
// times. The host forwards ports over ssh, so it needs neither.
const (
	agentUnit      = "lima-guestagent.service"
	agentProcesses = "/sys/fs/cgroup/system.slice/" + agentUnit + "/cgroup.procs"
	agentConfined  = machine.Marker + "[Service]\nSystemCallFilter=~connect utimensat\nSystemCallErrorNumber=EPERM\n"
)

// confineAgent confines Lima's guest agent. At boot that has yet to start. Later it
// is restarted, which interrupts the reporting of new ports to the host for some seconds.
func (l *Lock) confineAgent(ctx context.Context) error {
	if err := l.setDropIn(ctx, agentUnit, agentConfined); err != nil {
		return err
	}
	if !l.agentUnconfined() {
		return nil
	}
	// The agent finishes its clients' calls before it stops, and one of the
	// clients may be the user, so it is not asked.
	return errors.Join(
		l.m.Systemctl(ctx, "daemon-reload"),
		l.m.Systemctl(ctx, "kill", "--signal=KILL", agentUnit),
		l.m.Systemctl(ctx, "restart", agentUnit),
	)
}

// freeAgent takes effect when the agent next starts.
func (l *Lock) freeAgent(ctx context.Context) error { return l.setDropIn(ctx, agentUnit, "") }

func (l *Lock) auditAgent() error {
	if l.agentUnconfined() {
		return errors.New(agentUnit + " runs without its system call filter")
	}
	return l.auditDropIn(agentUnit, agentConfined)
}

// agentUnconfined reports whether the agent is running without a seccomp
// filter. The name tells it from a child of systemd that is yet to become it.
func (l *Lock) agentUnconfined() bool {
	pids, _ := l.m.Read(agentProcesses)
	return slices.ContainsFunc(strings.Fields(pids), func(pid string) bool {
		status := l.processStatus("/proc/" + pid)
		return slices.Contains(status["Name"], "lima-guestagent") && !slices.Contains(status["Seccomp"], "2")
	})
}
