//go:build linux

package lock

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/cmd/limabean-network/internal/machine"
	"github.com/limabean/limabean/learn/api"
)

func TestReport(t *testing.T) {
	good := []api.Check{{Name: "sudo", OK: true}}
	held := Record{Version: 1, Locked: true, Checks: good, Complete: true}
	for name, test := range map[string]struct {
		record  *Record
		asked   bool
		age     time.Duration
		want    api.Lock
		problem string
		request bool
	}{
		"no audit, not asked": {want: api.LockOff},
		"no audit, asked":     {asked: true, want: api.LockPending},
		"held":                {record: &held, asked: true, want: api.LockHeld},
		"held a while ago":    {record: &held, asked: true, age: time.Minute, want: api.LockHeld, request: true},
		"held long ago":       {record: &held, asked: true, age: time.Hour, want: api.LockPending, problem: "1h0m0s old", request: true},
		"not yet released":    {record: &held, want: api.LockPending, request: true},
		"not yet engaged":     {record: &Record{Version: 1, Complete: true}, asked: true, want: api.LockPending, request: true},
		"released":            {record: &Record{Version: 1, Complete: true}, want: api.LockOff},
		"release failed":      {record: &Record{Version: 1, Error: "busy"}, want: api.LockFailed, problem: "busy"},
		"still booting":       {record: &Record{Version: 1, Locked: true, Checks: good}, asked: true, want: api.LockPending, problem: "boot"},
		"unknown format":      {record: &Record{Version: 2, Locked: true, Complete: true}, asked: true, want: api.LockFailed, problem: "format 2"},
		"damaged": {
			record: &Record{Version: 1, Locked: true, Checks: []api.Check{good[0], {Name: "groups", Detail: "in docker"}}},
			asked:  true, want: api.LockFailed, problem: "groups: in docker",
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := &machine.Machine{Root: t.TempDir()}
			err := os.MkdirAll(filepath.Dir(m.Path(requestFile)), 0o755)
			if err == nil && test.record != nil {
				err = m.WriteJSON(recordFile, test.record)
			}
			if err != nil {
				t.Fatal(err)
			}
			got, problem, _, _ := report(m, test.asked, test.age)
			if got != test.want || !strings.Contains(problem, test.problem) {
				t.Errorf("got %s (%q), want %s (%q)", got, problem, test.want, test.problem)
			}
			if m.Exists(requestFile) != test.request {
				t.Errorf("asked for a new audit: %v", !test.request)
			}
		})
	}
}
