package console

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestBusyAccountDelaysOthersByOneJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue, startTime := newLintQueue(), time.Now()
		delays := make(chan time.Duration, 101)
		var otherDelay time.Duration
		for _, accountID := range append(slices.Repeat([]string{"busy"}, 100), "other") {
			go func() {
				if release, err := queue.acquire(t.Context(), accountID); err == nil {
					delays <- time.Since(startTime)
					if accountID == "other" {
						otherDelay = time.Since(startTime)
					}
					time.Sleep(time.Second)
					release()
				}
			}()
			synctest.Wait()
		}
		for i := range lintQueueCapacity + 1 {
			if actual, expected := <-delays, time.Duration(i)*time.Second; actual != expected {
				t.Errorf("job %d started after %v, expected %v", i, actual, expected)
			}
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		if otherDelay != time.Second || len(delays) > 0 {
			t.Errorf("the other account waited %v and %d jobs ran past the capacity, expected 1s and 0", otherDelay, len(delays))
		}
	})
}
