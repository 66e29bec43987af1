package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
)

const (
	secretsLogName = "secrets.log"
	maxSecretsLog  = 4 << 20 // of that file, and of the one older file
)

// A SecretUse is a request that carried a secret. Its Path has no query.
type SecretUse struct {
	Time   time.Time   `json:"time"`
	Secret string      `json:"secret"`
	Method string      `json:"method"`
	Host   policy.Name `json:"host"`
	Path   string      `json:"path"`
}

// SecretsLog is the file of uses in a gateway's state folder, with one on each line.
type SecretsLog struct {
	Dir string
	mu  sync.Mutex
}

func (l *SecretsLog) path() string { return filepath.Join(l.Dir, secretsLogName) }

// Append is safe for concurrent use.
func (l *SecretsLog) Append(use SecretUse) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := os.Stat(l.path()); err == nil && info.Size() >= maxSecretsLog {
		if err := os.Rename(l.path(), l.path()+".1"); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(l.path(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(f).Encode(use), f.Close())
}

// Read returns the uses, oldest first. It skips a line that a full disk cut short.
func (l *SecretsLog) Read() ([]SecretUse, error) {
	uses := []SecretUse{}
	for _, path := range []string{l.path() + ".1", l.path()} {
		data, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for line := range bytes.Lines(data) {
			var use SecretUse
			if json.Unmarshal(line, &use) == nil {
				use.Method, use.Path = api.CleanText(use.Method), api.CleanText(use.Path)
				uses = append(uses, use)
			}
		}
	}
	return uses, nil
}
