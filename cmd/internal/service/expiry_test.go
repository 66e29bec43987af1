package service

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/limabean/limabean/policy"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

func until(rule string, end time.Time) string {
	return rule + " until " + end.UTC().Format(time.RFC3339) + "\n"
}

// pass moves the uptime and the wall clock, and lets the service see it.
func (f *fixture) pass(uptime, wall time.Duration) {
	f.clock.set(f.clock.Now().Add(wall), f.clock.Uptime()+uptime)
	f.reload()
}

func TestAnEndedRuleStaysEnded(t *testing.T) {
	t.Parallel()
	rule := until("allow a.test", noon.Add(time.Hour))
	f := start(t, rule)
	f.pass(time.Minute, -day)
	f.want("a.test", true)
	f.clock.set(f.clock.Now(), 2*time.Hour)
	f.eventually("the rule's end", func() bool { return !f.resolves("a.test") })

	f.clock.set(noon.Add(-day), time.Second) // A reboot, with the clock still back.
	for _, text := range []string{rule, rule + "allow b.test\n", "offline\n", rule} {
		f.write(text)
		f.restart()
		f.want("a.test", false)
	}
}

func TestATimeThatWasOnceAheadEndsNoLaterRule(t *testing.T) {
	t.Parallel()
	old := until("allow old.test", noon.Add(30*day))
	for name, mistake := range map[string]func(*fixture){
		"file":  func(f *fixture) { f.writeAt(old+"allow b.test\n", noon.Add(year)); f.reload() },
		"clock": func(f *fixture) { f.pass(0, year); f.pass(0, -year) },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, old)
			mistake(f)
			f.want("old.test", false)
			f.write("allow b.test\n")
			f.restart()
			text := old + until("allow new.test", noon.Add(30*time.Minute))
			f.write(text)
			status := f.reload()
			f.want("new.test", true)
			f.want("old.test", false)

			file, err := policy.Parse([]byte(text))
			f.must(err)
			if same, early, late := status.CompareRules(file, noon); same || fmt.Sprintln(early[0]) != old || len(early)+len(late) != 1 {
				t.Errorf("at noon: %t, %v, %v", same, early, late)
			}
			if same, early, late := status.CompareRules(file, noon.Add(year)); same || late[0].Name != "new.test" || len(early)+len(late) != 1 {
				t.Errorf("a year on: %t, %v, %v", same, early, late)
			}
		})
	}
}

func TestAnOldFileMovedIntoPlaceGetsNoExtraTime(t *testing.T) {
	t.Parallel()
	f, now := newFixture(t), time.Now()
	f.clock.set(now.Add(-2*day), time.Hour)
	f.write(until("allow a.test", now.Add(-day)))
	f.restart()
	f.want("a.test", false)
}

func TestOnlyALockedGuestsClockCannotEndADeny(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		lock             string
		gateway, trusted bool
	}{{"locked\n", false, false}, {"", false, true}, {"locked\n", true, true}} {
		f, now := newFixture(t), time.Now()
		f.cfg.Gateway = test.gateway
		f.clock.set(now, time.Hour)
		f.write(test.lock + "allow a.test\n" + until("deny a.test", now.Add(time.Hour)))
		f.restart()
		f.want("a.test", false)
		f.pass(time.Minute, day)
		f.restart()
		f.want("a.test", test.trusted)
		f.pass(time.Hour, 0)
		f.want("a.test", true)
	}
}

// The release wrote this file after reading a policy that was stamped a year
// ahead, which ended old.test and put the floor for all rules at its end.
func TestTheReleasesSavedPolicyIsMigrated(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("testdata/policy-v1.json")
	f := newFixture(t)
	f.must(err)
	f.must(os.MkdirAll(f.cfg.StateDir, 0o755))
	f.must(os.WriteFile(f.cfg.StateDir+"/"+savedName, data, 0o644))
	old := until("allow old.test", noon.Add(30*day))

	f.restart() // A boot before the mount.
	f.want("kept.test", true)
	f.want("old.test", false)
	if s := f.status(); !s.Saved || !s.Locked || !slices.Equal(s.Ended, []string{old[:len(old)-1]}) {
		t.Errorf("status is %+v", s)
	}
	f.write("locked\n" + old + until("allow new.test", noon.Add(time.Hour)))
	for range 2 {
		f.restart()
		f.want("old.test", false)
		f.want("new.test", true)
	}
}

func TestFormerRulesAreBounded(t *testing.T) {
	var e expiry
	clock := &setClock{now: noon}
	for round := range 3 {
		var text []byte
		for n := range 2 * maxFormer {
			text = append(text, until(fmt.Sprintf("allow n%d-%d.test", round, n), noon)...)
		}
		file, err := policy.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		if ended, _ := e.review(file, clock, true); len(ended) != 2*maxFormer || len(e.Ended) != (2+min(round, 1))*maxFormer {
			t.Errorf("round %d: %d rules ended, and %d are remembered", round, len(ended), len(e.Ended))
		}
	}
}
