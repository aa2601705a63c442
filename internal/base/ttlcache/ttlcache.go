// Package ttlcache is the cache for data that is derived from a request. It is
// bounded, in memory, and evicts entries that have not been used within a TTL.
package ttlcache

import (
	"cmp"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// DefaultTTL is the maximum idle time of data that is derived from a request.
const DefaultTTL = 5 * time.Minute

// A Cache evicts its least recently used entries. It is safe for concurrent use,
// and its zero value is ready.
type Cache[K comparable, V any] struct {
	// TTL overrides [DefaultTTL], for entries that hold no request data.
	TTL time.Duration

	mu               sync.Mutex
	entries          *simplelru.LRU[K, *entry[V]]
	size             int
	isSweepScheduled bool
}

type entry[V any] struct {
	value    V
	size     int
	lastUsed time.Time
}

// Get returns the value of key, and resets its idle time.
func (c *Cache[K, V]) Get(key K) (value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		return value, false
	}
	found, ok := c.entries.Get(key)
	if !ok {
		return value, false
	}
	found.lastUsed = time.Now()
	return found.value, true
}

// Put sets the value of key, and evicts the least recently used entries until the total size is at most maxSize.
func (c *Cache[K, V]) Put(key K, value V, size, maxSize int) {
	if size > maxSize {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		// NewLRU fails only for a size below 1.
		c.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ K, evicted *entry[V]) { c.size -= evicted.size })
	}
	c.entries.Remove(key)
	c.entries.Add(key, &entry[V]{value, size, time.Now()})
	c.size += size
	for c.size > maxSize {
		c.entries.RemoveOldest()
	}
	if !c.isSweepScheduled {
		c.isSweepScheduled = true
		time.AfterFunc(cmp.Or(c.TTL, DefaultTTL), c.removeExpired)
	}
}

// removeExpired runs on a timer, so that entries also expire on a server that gets no more requests.
func (c *Cache[K, V]) removeExpired() {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Entries that expire within the next second are removed in the same sweep.
	for _, oldest, ok := c.entries.GetOldest(); ok; _, oldest, ok = c.entries.GetOldest() {
		if remaining := cmp.Or(c.TTL, DefaultTTL) - time.Since(oldest.lastUsed); remaining > time.Second {
			time.AfterFunc(remaining, c.removeExpired)
			return
		}
		c.entries.RemoveOldest()
	}
	c.entries, c.isSweepScheduled = nil, false
}
