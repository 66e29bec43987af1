package learn

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/limabean/limabean/learn/api"
)

// Latest is Lookups for only the n rows with a block that were used last, and the n last used of the others.
func (r *Recorder) Latest(n int) iter.Seq[api.Entry] {
	r.mu.Lock()
	rows := r.counts.rows
	r.mu.Unlock()
	blocked, others := newest{limit: n, floor: math.MinInt64}, newest{limit: n, floor: math.MinInt64}
	// Later rows tend to be the newer, so most of the earlier ones are passed over at a glance.
	for i, w := range slices.Backward(rows) {
		r.mu.Lock()
		last, list := w.Last, &others
		if w.Blocked > 0 {
			list = &blocked
		}
		r.mu.Unlock()
		list.offer(use{i, last})
	}
	uses := slices.Concat(blocked.trim(), others.trim())
	slices.SortFunc(uses, func(a, b use) int { return cmp.Compare(a.row, b.row) })
	chosen := make([]*row, len(uses))
	for i, u := range uses {
		chosen[i] = rows[u.row]
	}
	return readRows(&r.mu, chosen, (*row).entry)
}

// A use is a row's index, and when the row was last used.
type use struct {
	row  int
	last int64
}

// newest keeps the latest of the uses that it is offered.
type newest struct {
	uses  []use
	limit int
	floor int64 // No use up to this time can be among them.
}

func (n *newest) offer(u use) {
	if u.last <= n.floor {
		return
	}
	if n.uses = append(n.uses, u); len(n.uses)/2 > n.limit {
		n.trim()
	}
}

func (n *newest) trim() []use {
	if len(n.uses) > n.limit {
		slices.SortStableFunc(n.uses, func(a, b use) int { return cmp.Compare(b.last, a.last) })
		n.uses, n.floor = n.uses[:n.limit], n.uses[n.limit].last
	}
	return n.uses
}
