// Package retry computes the delays between the attempts of an operation.
package retry

import (
	"context"
	"math/rand/v2"
	"time"
)

// A Backoff is an exponential backoff with jitter. Its delay starts at Initial and doubles up to Max.
type Backoff struct {
	Initial, Max time.Duration

	delay time.Duration
}

// NextDelay returns a random duration between half of the next delay and all of it.
func (b *Backoff) NextDelay() time.Duration {
	b.delay = min(max(2*b.delay, b.Initial), b.Max)
	return b.delay - rand.N(b.delay/2+1)
}

// Reset makes the next delay Initial again.
func (b *Backoff) Reset() { b.delay = 0 }

// Wait sleeps for the next delay, or for minDelay (such as a Retry-After value) if that is longer.
// It returns ctx's error if ctx ends first.
func (b *Backoff) Wait(ctx context.Context, minDelay time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(max(b.NextDelay(), minDelay)):
		return nil
	}
}
