package learn

import (
	"fmt"
	"sync"

	"github.com/limabean/limabean/learn/api"
)

const (
	maxFollowers  = 16
	followerQueue = 1024
)

// followers hands events to readers without ever waiting for one.
type followers struct {
	mu     sync.Mutex
	missed map[chan api.Event]uint64
}

// Subscribe returns the events recorded from now on, until cancel is called,
// which closes the channel. A reader that falls behind loses events; the next
// one that it gets says how many.
func (r *Recorder) Subscribe() (events <-chan api.Event, cancel func(), err error) {
	f := &r.followers
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.missed) >= maxFollowers {
		return nil, nil, fmt.Errorf("the log already has %d followers: stop one of them", maxFollowers)
	}
	queue := make(chan api.Event, followerQueue)
	f.missed[queue] = 0
	return queue, sync.OnceFunc(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.missed, queue)
		close(queue)
	}), nil
}

func (f *followers) send(lines []line) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for queue, missed := range f.missed {
		for i := range lines {
			if len(queue) == cap(queue) {
				missed++
				continue
			}
			e := lines[i].event()
			e.Missed, missed = missed, 0
			queue <- e // there is room, and nobody else sends
		}
		f.missed[queue] = missed
	}
}
