package ttlcache

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestIdleEntriesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Cache[string, int]
		c.Put("used", 1, 1, 10)
		c.Put("idle", 2, 1, 10)
		time.Sleep(4 * time.Minute)
		c.Get("used")
		time.Sleep(time.Minute)
		synctest.Wait()
		_, hasIdle := c.Get("idle")
		if _, hasUsed := c.Get("used"); hasIdle || !hasUsed {
			t.Errorf("has the idle entry: %t, and the used one: %t; expected false and true", hasIdle, hasUsed)
		}
		time.Sleep(DefaultTTL)
		synctest.Wait()
		if c.entries != nil || c.size != 0 {
			t.Errorf("the cache has the entries %v of size %d, expected nil and 0", c.entries, c.size)
		}
	})
}

func TestEvictionEnforcesMaxSize(t *testing.T) {
	var c Cache[int, int]
	for _, key := range []int{1, 2, 2, 1, 3} {
		c.Put(key, key, 4, 10)
	}
	for key, expected := range map[int]bool{1: true, 2: false, 3: true} {
		if _, actual := c.Get(key); actual != expected {
			t.Errorf("has key %d: %t, expected %t", key, actual, expected)
		}
	}
}
