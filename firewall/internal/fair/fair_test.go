package fair

import (
	"testing"
	"time"
)

// A member's group is the first letter of its name.
type member struct {
	name    string
	idle    time.Duration
	carried bool
}

func (m member) LastUsed() (time.Time, bool) { return time.Now().Add(-m.idle), m.carried }

func TestVictim(t *testing.T) {
	const s = time.Second
	for _, tc := range []struct {
		why      string
		members  []member
		newcomer byte
		want     string
	}{
		{"the largest group gives way", []member{{"a1", s, true}, {"a2", 5 * s, true}, {"b1", time.Hour, true}}, 'c', "a2"},
		{"an unused member goes first", []member{{"a1", time.Hour, true}, {"a2", s, false}}, 'b', "a2"},
		{"a group takes nothing from itself", []member{{"a1", s, false}, {"a2", s, true}}, 'a', ""},
		{"nor from one of its own size", []member{{"a1", s, true}, {"a2", s, true}, {"b1", s, true}}, 'b', ""},
		{"but an idle member gives way to any", []member{{"a1", s, false}, {"a2", s, true}, {"b1", time.Hour, true}}, 'a', "b1"},
		{"an empty table has none", nil, 'a', ""},
	} {
		var table Table[byte, member]
		for _, m := range tc.members {
			table.Add(m.name[0], m)
		}
		victim, found := table.Victim(tc.newcomer, IdleAfter)
		if victim.name != tc.want || found != (tc.want != "") {
			t.Errorf("%s: got %q", tc.why, victim.name)
		}
		if found && (!table.Remove(victim.name[0], victim) || table.Remove(victim.name[0], victim) || table.Len() != len(tc.members)-1) {
			t.Errorf("%s: %d members are left", tc.why, table.Len())
		}
	}
}
