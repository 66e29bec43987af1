package lima

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const (
	// hostAgentPID changes with each start of the VM.
	hostAgentPID = "ha.pid"
	// overSSH is a copy of hostAgentPID, made once the sockets of that start are
	// known to go over ssh.
	overSSH = "limabean-ssh"
)

func markOverSSH(dir string) {
	if pid, err := os.ReadFile(filepath.Join(dir, hostAgentPID)); err == nil {
		_ = os.WriteFile(filepath.Join(dir, overSSH), pid, 0o600) // Without it, the socket is forwarded again.
	}
}

// ForwardOverSSH makes host a forward of the guest's socket over Lima's ssh
// connection, unless it is known to be one. After a plain `limactl start`, Lima
// 2.3 forwards through the guest agent, which the lock keeps from connecting.
func (inst *Instance) ForwardOverSSH(host, guest string) error {
	pid, _ := os.ReadFile(filepath.Join(inst.Dir, hostAgentPID))
	if marked, _ := os.ReadFile(filepath.Join(inst.Dir, overSSH)); bytes.Equal(pid, marked) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	// Lima's socket is replaced only once the new one listens.
	fresh := filepath.Join(filepath.Dir(host), "ssh.new")
	cmd := HostCommand(ctx, "ssh", "-F", os.DevNull, "-S", "ssh.sock", "-O", "forward", "-L", fresh+":"+guest, "lima")
	cmd.Dir = inst.Dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("forwarding %s: %w: %s", guest, err, bytes.TrimSpace(out))
	}
	if err := os.Rename(fresh, host); err != nil {
		return err
	}
	markOverSSH(inst.Dir)
	return nil
}
