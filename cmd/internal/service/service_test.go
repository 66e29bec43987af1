package service

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/policy"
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

func TestCommentingOutTheLastAllowLineOpensNothing(t *testing.T) {
	t.Parallel()
	f := start(t, "locked\nallow a.test\n")
	f.write("locked\n# allow a.test\n")
	if _, err := f.client.Reload(t.Context()); err == nil || !strings.Contains(err.Error(), `add the line "open"`) {
		t.Errorf("reload gave %v", err)
	}
	for range 2 {
		f.want("a.test", false)
		f.want("b.test", false)
		if s := f.status(); !s.Offline || !s.Locked || s.Saved || !strings.Contains(s.Error, `"open"`) {
			t.Errorf("status is %+v", s)
		}
		f.restart()
	}
	f.write("locked\nopen\n")
	f.reload()
	f.write("locked\n")
	f.reload()
	f.restart()
	f.want("b.test", true)
}

func TestAFileWithoutRulesKeepsAnOpenVMOpen(t *testing.T) {
	t.Parallel()
	f := start(t, "# nothing yet\n")
	f.restart()
	f.want("a.test", true)
}

func TestOnlyThePersonsFileEndsLearning(t *testing.T) {
	t.Parallel()
	f := start(t, "learn\n")
	learned := func() int {
		rows, err := f.client.Learned(t.Context())
		f.must(err)
		return len(rows)
	}
	f.service.RecordConnection(policy.Connection{Dest: netip.MustParseAddrPort("203.0.113.9:22")})
	f.stop()
	// A full disk empties the saved policy, and the next boot comes before the mount does.
	f.must(errors.Join(os.Truncate(filepath.Join(f.cfg.StateDir, savedName), 0), os.Remove(f.cfg.PolicyFile)))
	f.restart()
	f.want("a.test", false)
	f.write("learn\ndeny b.test\n")
	if f.reload(); learned() != 1 {
		t.Errorf("%d uses are left of 1", learned())
	}
	f.write("offline\n")
	if f.reload(); learned() != 0 {
		t.Error("the record outlasts learning")
	}
}

func TestTheGuestCanListTheRules(t *testing.T) {
	t.Parallel()
	f := start(t, "allow a.test\n"+until("allow b.test", noon.Add(-time.Hour)))
	rules, err := f.client.Rules(t.Context())
	if want := []api.RuleLine{{Rule: "allow a.test"}, {Rule: "allow b.test until 2127-01-05T11:00:00Z", Ended: true}}; err != nil || !slices.Equal(rules, want) {
		t.Errorf("got %+v, %v", rules, err)
	}
}

func TestLatestRowsOfEachSort(t *testing.T) {
	t.Parallel()
	f := start(t, "allow a.test\n")
	for i := range 23 {
		f.pass(time.Second, time.Second)
		f.want(fmt.Sprint(i%20, ".a.test"), true)
		f.want(fmt.Sprint(i, ".b.test"), false)
	}
	rows, err := f.client.Latest(t.Context(), 2)
	var names []string
	for _, e := range rows {
		names = append(names, fmt.Sprint(e.Name, " ", e.Advice.Now))
	}
	if want := []string{"1.a.test allowed", "2.a.test allowed", "21.b.test blocked", "22.b.test blocked"}; err != nil || !slices.Equal(names, want) {
		t.Errorf("got %q, %v", names, err)
	}
}

func TestLearningThatBeginsAgainHasANewRecord(t *testing.T) {
	t.Parallel()
	const first, second = "learn # begun 2127-01-05T10:00:00Z\n", "learn # begun 2127-01-05T11:00:00Z\n"
	f := start(t, first)
	for _, step := range []struct {
		text string
		want int
	}{{first, 1}, {second, 0}, {second, 1}, {second + "deny b.test\n", 1}, {"learn\n", 1}} {
		f.service.RecordConnection(policy.Connection{Dest: netip.MustParseAddrPort("203.0.113.9:22")})
		f.stop()
		f.write(step.text)
		f.restart()
		if rows, err := f.client.Learned(t.Context()); err != nil || len(rows) != step.want {
			t.Errorf("after a boot with %q the record is %+v, %v", step.text, rows, err)
		}
	}
}
