package retry

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestDelayDoublesUpToMaxAndResets(t *testing.T) {
	backoff := Backoff{Initial: time.Second, Max: 5 * time.Second}
	for range 2 {
		for attempt, upperBound := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 5 * time.Second, 5 * time.Second} {
			if delay := backoff.NextDelay(); delay < upperBound/2 || delay > upperBound {
				t.Errorf("delay %d is %v, expected %v to %v", attempt, delay, upperBound/2, upperBound)
			}
		}
		backoff.Reset()
	}
}

func TestWaitHonoursMinDelayAndContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backoff, start := Backoff{Initial: time.Second, Max: time.Second}, time.Now()
		if err := backoff.Wait(t.Context(), time.Minute); err != nil || time.Since(start) != time.Minute {
			t.Errorf("Wait returned %v after %v, expected nil after 1m", err, time.Since(start))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := backoff.Wait(ctx, time.Minute); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Wait returned %v, expected %v", err, context.DeadlineExceeded)
		}
	})
}
