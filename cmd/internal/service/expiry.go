package service

import (
	"slices"
	"time"

	"github.com/limabean/limabean/policy"
)

// maxFormer is how many ended rules are remembered after they have left the file.
const maxFormer = 1000

// An expiry decides which temporary rules have ended. A guest's user can set
// the wall clock, so an allow rule is held to the latest time that it could be,
// and in a locked guest a deny rule to the earliest. The exported fields are saved.
type expiry struct {
	// Latest follows the wall clock forwards, and runs on by uptime when the wall
	// clock is set back. Each change of the policy file starts it afresh, so
	// that a clock that was once ahead doesn't end the rules that come later.
	Latest time.Time `json:"time"`
	// Earliest is when the host changed the file, plus the uptime since.
	Earliest time.Time `json:"earliest"`
	// Uptime is when Latest and Earliest were last advanced.
	Uptime time.Duration `json:"uptime"`
	// Changed is the policy file's change time.
	Changed time.Time `json:"changed"`
	// Ended holds the lines of the allow rules that have ended, oldest first. No clock revives them.
	Ended []string `json:"ended"`

	// lost is when a damaged saved policy was written. It stands in for the
	// rules that had ended by then, until the policy file has been read.
	lost time.Time
	// nextAllow and nextDeny are when the next live rule of each kind ends, or zero.
	nextAllow, nextDeny time.Time
}

// fileChanged takes the file's timestamps, which come from the host's clock.
func (e *expiry) fileChanged(c Clock, at stamp) {
	e.advance(c)
	if at.changed.Before(e.Changed) {
		e.Earliest = time.Time{} // The host's clock was ahead.
	}
	e.Latest, e.Earliest = latest(at.modified, at.changed, e.lost), latest(at.changed, e.Earliest)
	e.Changed, e.lost = at.changed, time.Time{}
}

func (e *expiry) advance(c Clock) {
	uptime := c.Uptime()
	elapsed := max(0, uptime-e.Uptime) // After a reboot this is too little, which is safe.
	e.Latest, e.Earliest, e.Uptime = latest(c.Now(), e.Latest.Add(elapsed)), e.Earliest.Add(elapsed), uptime
}

// now returns the times that allow rules and deny rules are held to.
func (e *expiry) now(c Clock, trustWall bool) (allow, deny time.Time) {
	e.advance(c)
	if deny = c.Now(); !trustWall && e.Earliest.Before(deny) {
		deny = e.Earliest
	}
	return e.Latest, deny
}

// due reports whether a rule has ended since the last review.
func (e *expiry) due(c Clock, trustWall bool) bool {
	allow, deny := e.now(c, trustWall)
	return policy.Rule{Until: e.nextAllow}.Expired(allow) || policy.Rule{Until: e.nextDeny}.Expired(deny)
}

// review returns the rules of file that have ended, and whether it has added to e.Ended.
func (e *expiry) review(file *policy.File, c Clock, trustWall bool) (ended map[policy.Rule]bool, added bool) {
	allowTime, denyTime := e.now(c, trustWall)
	former := make(map[string]bool, len(e.Ended))
	for _, line := range e.Ended {
		former[line] = true
	}
	ended, e.nextAllow, e.nextDeny = map[policy.Rule]bool{}, time.Time{}, time.Time{}
	var current []string
	for _, r := range file.Rules() {
		if r.Until.IsZero() {
			continue
		}
		switch line := r.String(); {
		case r.Deny && r.Expired(denyTime):
			ended[r] = true
		case r.Deny:
			e.nextDeny = sooner(e.nextDeny, r.Until)
		case former[line] || r.Expired(allowTime):
			ended[r], current, added = true, append(current, line), added || !former[line]
			delete(former, line)
		default:
			e.nextAllow = sooner(e.nextAllow, r.Until)
		}
	}
	kept := slices.DeleteFunc(e.Ended, func(line string) bool { return !former[line] })
	e.Ended = append(kept[max(0, len(kept)-maxFormer):], current...)
	return ended, added
}

func latest(times ...time.Time) time.Time {
	for i := range times {
		times[i] = times[i].Round(0) // A monotonic reading would hide a step of the wall clock.
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// sooner treats a zero a as never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}
