// Package testutil holds the helpers that the tests of several packages share.
package testutil

import (
	"testing"
	"time"
)

// Must returns value, and panics if err is not nil.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// WaitUntil polls condition until it is true. After timeout it fails the test with description, which names the awaited state.
func WaitUntil(tb testing.TB, timeout time.Duration, description string, condition func() bool) {
	tb.Helper()
	deadline := time.Now().Add(timeout)
	for interval := time.Millisecond; !condition(); interval = min(2*interval, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("timeout after %v waiting for %s", timeout, description)
		}
		time.Sleep(interval)
	}
}
