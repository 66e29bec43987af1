package service

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/limabean/limabean/learn/api"
)

func TestAChangedFileReachesEveryPart(t *testing.T) {
	t.Parallel()
	f := start(t, "allow a.test\n")
	f.want("a.test", true)
	f.want("b.test", false)
	f.write("allow b.test\n")
	f.eventually("the reload", func() bool { return f.resolves("b.test") })
	f.want("a.test", false)
	f.want("b.test", true)
	if s := f.status(); s.Counters.Reloads != 1 || s.Lock != api.LockOff || s.Error != "" {
		t.Errorf("status is %+v", s)
	}
}

func TestTheLastGoodPolicyAndTheCountsOutlastARestart(t *testing.T) {
	t.Parallel()
	f := start(t, "allow a.test\n")
	f.want("b.test", false)
	f.write("alow b.test\n")
	if _, err := f.client.Reload(t.Context()); err == nil || !strings.Contains(err.Error(), "line 1") {
		t.Errorf("reload gave %v", err)
	}
	f.restart()
	f.want("a.test", true)
	if s := f.status(); !s.Saved || s.Counters.Lookups != 2 || s.Counters.Blocked != 1 || !strings.Contains(s.Error, "line 1") {
		t.Errorf("status is %+v", s)
	}
}

func TestStatusNamesThePolicyThatTheEnforcerTook(t *testing.T) {
	t.Parallel()
	f := start(t, "allow a.test\n")
	before := f.status()
	f.enforcer.setFailure(errors.New("no buffer space"))
	f.write("offline\n")
	if s, err := f.client.Reload(t.Context()); err == nil || s.Digest != before.Digest || s.Offline || s.Table != "no buffer space" {
		t.Errorf("reload gave %+v, %v", s, err)
	}
}

func TestTheSocketHasItsModeAndEndsWithTheService(t *testing.T) {
	t.Parallel()
	f := start(t, "open\n")
	socket := filepath.Join(f.cfg.RunDir, api.SocketName)
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}
	f.stop()
	if _, err := os.Stat(socket); err == nil {
		t.Error("the socket is still there")
	}
}
