package gateway

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/limabean/limabean/hostctl/internal/report"
	"github.com/limabean/limabean/hostctl/internal/secrets"
	"github.com/limabean/limabean/learn/api"
)

// InstallSecrets writes the secrets for the gateway's next start, or removes
// them if there are none. It returns what the guest is to be given.
func (g Gateway) InstallSecrets(s secrets.Settings) (api.Environment, error) {
	path := filepath.Join(g.StateDir, api.SecretsName)
	var earlier *api.SecretsFile
	data, err := os.ReadFile(path)
	if err == nil {
		earlier, err = api.ReadSecretsFile(bytes.NewReader(data))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return api.Environment{}, report.Fail(nil, secrets.DeleteFile.About(path), "%w", err)
	}
	data, env, err := s.Prepare(earlier, api.GuestBundle)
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
	path := filepath.Join(g.StateDir, api.SecretsInactiveName)
	if paused {
		return os.WriteFile(path, nil, 0o600)
	}
	return os.RemoveAll(path)
}
