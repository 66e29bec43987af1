package gateway

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/firewall/gateway/control"
	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/secrets"
	"github.com/limabean/limabean/policy/setup"
)

// InstallSecrets writes the secrets for the gateway's next start, or removes
// them if there are none. It returns what the guest is to be given.
func (g Gateway) InstallSecrets(s secrets.Settings) (setup.Environment, error) {
	path := filepath.Join(g.StateDir, control.SecretsName)
	var earlier *control.SecretsFile
	data, err := os.ReadFile(path)
	if err == nil {
		earlier, err = control.ReadSecretsFile(bytes.NewReader(data))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return setup.Environment{}, report.Fail(nil, secrets.DeleteFile.About(path), "%w", err)
	}
	data, env, err := s.Prepare(earlier, setup.GuestBundle)
	switch {
	case err != nil:
		return env, err
	case data == nil:
		return env, os.RemoveAll(path)
	}
	return env, errors.Join(os.MkdirAll(g.StateDir, 0o700), renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(g.StateDir)))
}

// pauseSecrets makes the secrets inactive, or active again.
func (g Gateway) pauseSecrets(paused bool) error {
	path := filepath.Join(g.StateDir, control.SecretsInactiveName)
	if paused {
		return os.WriteFile(path, nil, 0o600)
	}
	return os.RemoveAll(path)
}
