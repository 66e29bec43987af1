// Package fair chooses the connection that gives way when a table of them is
// full, so that no destination or client shuts out another.
package fair

import (
	"iter"
	"maps"
	"time"
)

// IdleAfter is how long a TCP connection must have been silent before it gives
// way to a newcomer whose group is about as large as its own.
const IdleAfter = time.Minute

// A Member is a connection, or a flow of datagrams.
type Member interface {
	comparable
	// LastUsed returns when it last carried a byte, or else when it was opened.
	LastUsed() (at time.Time, carried bool)
}

// A Table holds members in groups, such as one for each destination. The zero
// Table is empty. It is not safe for concurrent use.
type Table[K comparable, M Member] struct {
	groups map[K]map[M]struct{}
	size   int
}

// Len returns the number of members.
func (t *Table[K, M]) Len() int { return t.size }

// Add adds a new member to a group.
func (t *Table[K, M]) Add(key K, m M) {
	if t.groups == nil {
		t.groups = map[K]map[M]struct{}{}
	}
	if t.groups[key] == nil {
		t.groups[key] = map[M]struct{}{}
	}
	t.groups[key][m] = struct{}{}
	t.size++
}

// Has reports whether m is in the group.
func (t *Table[K, M]) Has(key K, m M) bool {
	_, ok := t.groups[key][m]
	return ok
}

// Remove reports whether m was in the group.
func (t *Table[K, M]) Remove(key K, m M) bool {
	if !t.Has(key, m) {
		return false
	}
	t.size--
	if delete(t.groups[key], m); len(t.groups[key]) == 0 {
		delete(t.groups, key)
	}
	return true
}

// All yields every member.
func (t *Table[K, M]) All() iter.Seq[M] {
	return func(yield func(M) bool) {
		for _, group := range t.groups {
			for m := range group {
				if !yield(m) {
					return
				}
			}
		}
	}
}

// Victim returns the member that should give way to a newcomer of the given
// group, if one should. It comes from the largest group, if that would still be
// no smaller than the newcomer's. Otherwise it must have been idle for that long.
// A member that never carried a byte goes first, and then the longest idle.
func (t *Table[K, M]) Victim(newcomer K, idle time.Duration) (victim M, found bool) {
	var largest map[M]struct{}
	for _, group := range t.groups {
		if len(group) > len(largest) {
			largest = group
		}
	}
	candidates, cutoff := t.All(), time.Now().Add(-idle)
	crowded := len(largest) > len(t.groups[newcomer])+1
	if crowded {
		candidates = maps.Keys(largest)
	}
	var oldest time.Time
	var oldestCarried bool
	for m := range candidates {
		at, carried := m.LastUsed()
		if (crowded || !at.After(cutoff)) && (!found || oldestCarried && !carried || oldestCarried == carried && at.Before(oldest)) {
			victim, found, oldest, oldestCarried = m, true, at, carried
		}
	}
	return victim, found
}
