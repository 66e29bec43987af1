//go:build linux

package e2e

import (
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/limabean/limabean/learn/api"
	"github.com/limabean/limabean/test/internal/lab"
)

func TestAPolicyThatCannotBeSavedLeavesNoWiderOne(t *testing.T) {
	t.Parallel()
	w := newWorld(t, lab.Recursive, "open\n")
	w.service.StateDir = lab.Tmpfs(t, 1<<20)
	w.running(lab.Network)
	fill(t, w.service.StateDir)
	w.service.SetPolicy(strings.Repeat("# Emptying the old file frees too little for this one.\n", 200) + allowOne)
	w.wantEnforcing()
	faults := w.service.Status().Faults
	if i := slices.IndexFunc(faults, func(f api.Fault) bool { return f.Part == api.PartSave }); i < 0 || !strings.Contains(faults[i].Message, "offline") {
		t.Errorf("the faults are %+v", faults)
	}

	w.shutDown()
	must(t, os.Remove(w.service.PolicyFile)) // A boot before the mount.
	w.service.Start()
	w.wantBlocked(append(blockedAddrs, allowedAddrs...)...)
	if s := w.service.Status(); !s.Offline {
		t.Errorf("status is %+v", s)
	}
}

func TestAnEndedRuleStaysEndedWithAFullStateFolder(t *testing.T) {
	t.Parallel()
	padding := strings.Repeat("# Emptying the old file frees too little for this one.\n", 200)
	w := newWorld(t, lab.Recursive, "open\n")
	w.service.StateDir = lab.Tmpfs(t, 1<<20)
	w.running(lab.Labserve)
	fill(t, w.service.StateDir)
	w.service.SetPolicy(padding + allowOne + "allow other.test until " + time.Now().Add(time.Hour).UTC().Format(time.RFC3339) + "\n")
	w.service.StepClock(2*time.Hour, 2*time.Hour)
	w.service.Kill()
	w.service.StepClock(0, -24*time.Hour)
	w.service.Start()
	if s := w.service.Status(); s.Rules != 1 || len(s.Ended) != 1 {
		t.Errorf("status is %+v", s)
	}
}

func TestAReloadWhileAnEditorSavesWidensNothing(t *testing.T) {
	const whole = "allow allowed.test:7\nallow other.test:5432\n"
	w := start(t, whole)
	before := w.service.Status()
	file, err := os.OpenFile(w.service.PolicyFile, os.O_WRONLY|os.O_TRUNC, 0)
	must(t, err)
	defer file.Close()
	_, err = file.WriteString(strings.TrimSuffix(whole, ":5432\n"))
	must(t, err)
	finish := time.AfterFunc(100*time.Millisecond, func() { _, _ = file.WriteString(":5432\n") })
	defer finish.Stop()
	w.service.Reload()
	if s := w.service.Status(); s.Digest != before.Digest || s.Counters.Reloads != 0 {
		t.Errorf("status is %+v", s)
	}
}

func TestTheServiceOutlastsALackOfDescriptors(t *testing.T) {
	w := start(t, allowOne)
	var limit unix.Rlimit
	must(t, unix.Prlimit(w.service.PID(), unix.RLIMIT_NOFILE, nil, &limit))
	must(t, unix.Prlimit(w.service.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}, nil))
	caller, err := net.Dial("unix", w.service.Socket())
	must(t, err)
	defer caller.Close()
	w.service.WritePolicy(allowBoth)
	w.Guest.MustRun("ip", "link", "add", "late0", "type", "bridge")
	lab.Eventually(t, "the service to run out", func() bool { return strings.Contains(w.service.Output(), "network.conf: too many open files") })

	must(t, unix.Prlimit(w.service.PID(), unix.RLIMIT_NOFILE, &limit, nil))
	lab.Eventually(t, "the service to recover", func() bool {
		s := w.service.Status()
		return s.Rules == 2 && s.Error == ""
	})
	w.wantReachable(w.Guest.Resolve("other.test")...)
	w.wantEnforcing()
}
