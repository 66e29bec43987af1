package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
	"github.com/limabean/limabean/policy/regular"
)

const secretsLogName = "secrets.log"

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
	log regular.Log
}

func (l *SecretsLog) path() string { return filepath.Join(l.Dir, secretsLogName) }

// Append is safe for concurrent use.
func (l *SecretsLog) Append(use SecretUse) error {
	line, err := json.Marshal(use)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.log.Path, l.log.Mode = l.path(), 0o600
	return l.log.Append(append(line, '\n'))
}

// Read returns the uses, oldest first. It skips a line that a full disk cut short.
func (l *SecretsLog) Read() ([]SecretUse, error) {
	uses := []SecretUse{}
	for _, path := range []string{l.path() + ".1", l.path()} {
		data, err := regular.Read(path, 2*regular.MaxLogSize) // An earlier release went a line past the limit.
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
