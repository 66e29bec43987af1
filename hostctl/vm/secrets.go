package vm

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/spec"
	"github.com/limabean/limabean/hostctl/store"
	"github.com/limabean/limabean/hostctl/ui"
	"github.com/limabean/limabean/policy/setup"
)

// InstallSecrets writes the VM's authority and secrets for the gateway's next
// start. It returns what the guest is to be given.
func (g Gateway) InstallSecrets(s spec.Environment) (setup.Environment, error) {
	path := filepath.Join(g.StateDir, control.SecretsName)
	var earlier *control.SecretsFile
	data, err := os.ReadFile(path)
	if err == nil {
		earlier, err = control.ReadSecretsFile(bytes.NewReader(data))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return setup.Environment{}, ui.Failure("%w", err).Hint("stop the VM and delete %s, and the next start makes new placeholders", ui.Quote(path))
	}
	data, env, err := s.Prepare(earlier, setup.GuestBundle)
	if err != nil {
		return env, err
	}
	return env, errors.Join(os.MkdirAll(g.StateDir, 0o700), renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(g.StateDir)))
}

// checkSources has the gateway read each source once, as it would for a VM.
func checkSources(ctx context.Context, s spec.Environment) error {
	if len(s.Secrets) == 0 {
		return nil
	}
	program, err := store.GatewayProgram()
	if err != nil {
		return err
	}
	input, _, err := s.Prepare(nil, "")
	if err != nil {
		return err
	}
	cmd := lima.HostCommand(ctx, program, "check-secrets")
	cmd.Dir, cmd.Stdin = "/", bytes.NewReader(input)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	said, err := cmd.CombinedOutput()
	if err == nil || len(said) == 0 || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}
	return ui.Failure("%s", strings.TrimPrefix(strings.TrimSpace(string(said)), "limabean-gateway: ")).
		Hint(spec.SecretExamples)
}

// SecretUses returns the requests that have carried the VM's secrets, oldest first.
func (m *Manager) SecretUses(v *VM) ([]control.SecretUse, error) {
	return (&control.SecretsLog{Dir: m.Store.GatewayDir(v.Name)}).Read()
}
