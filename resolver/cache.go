package resolver

import (
	"sync"
	"time"
	"unsafe"
)

const (
	// maxCacheSize bounds the cache's memory, in bytes.
	maxCacheSize = 6 << 20
	// maxCacheTTL is short because the monotonic clock stands still while
	// the computer sleeps.
	maxCacheTTL = 300
)

// A cache holds upstream's positive answers, before any policy is applied.
// Negative ones are left out: Lima gives them whenever the host is offline.
//
// Entries go into the young generation, and return to it when used. Once it
// holds half of maxCacheSize it replaces the old one, so a flood of new names
// pushes out only what is not in use. The zero cache is empty and ready.
type cache struct {
	mu         sync.Mutex
	young, old map[question]*cacheEntry
	youngSize  int
}

type cacheEntry struct {
	Answer
	expires time.Time
}

// get returns the answer to q with the TTL that it has left.
func (c *cache) get(q question, now time.Time) (Answer, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, young := c.young[q]
	if !young {
		e = c.old[q]
	}
	if e == nil {
		return Answer{}, false
	}
	left := e.expires.Sub(now)
	if left <= 0 {
		return Answer{}, false
	}
	if !young {
		c.insert(q, e)
	}
	a := e.Answer
	a.TTL = min(a.TTL, uint32(left/time.Second))
	return a, true
}

// put keeps a, if it has records and a TTL.
func (c *cache) put(q question, a Answer, now time.Time) {
	if a.TTL == 0 || a.len() == 0 {
		return
	}
	e := &cacheEntry{a, now.Add(time.Duration(a.TTL) * time.Second)}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.insert(q, e)
}

// insert needs c.mu held.
func (c *cache) insert(q question, e *cacheEntry) {
	if replaced := c.young[q]; replaced != nil {
		c.youngSize -= replaced.size(q)
		delete(c.young, q)
	}
	size := e.size(q)
	if c.youngSize+size > maxCacheSize/2 {
		clear(c.old)
		c.young, c.old, c.youngSize = c.old, c.young, 0
	}
	if c.young == nil {
		c.young = make(map[question]*cacheEntry)
	}
	c.young[q] = e
	c.youngSize += size
}

// size estimates the memory that e takes under the key q.
func (e *cacheEntry) size(q question) int {
	const (
		mapSlot  = 80 // a key and a pointer, in a map that may be half empty
		rounding = 32 // what an allocation may hold beyond its contents
	)
	size := mapSlot + int(unsafe.Sizeof(*e)) + len(q.name) + rounding
	size += cap(e.Addrs)*int(unsafe.Sizeof(e.Addrs[0])) + cap(e.Data)*int(unsafe.Sizeof(e.Data[0]))
	for _, data := range e.Data {
		size += cap(data) + rounding
	}
	return size
}
