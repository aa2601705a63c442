package transformer

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/testutil"
)

func TestEveryTaskRunsOnce(t *testing.T) {
	for _, threadCount := range []int{1, 2, 7} {
		pool := newThreadPool(threadCount)
		busy := make([]atomic.Bool, threadCount)
		for round := range 300 {
			runCounts := make([]int, round%40)
			pool.run(len(runCounts), func(thread, task int) {
				if busy[thread].Swap(true) {
					t.Errorf("got two concurrent tasks on thread %d, expected one", thread)
				}
				runCounts[task]++
				busy[thread].Store(false)
			})
			if slices.ContainsFunc(runCounts, func(n int) bool { return n != 1 }) {
				t.Fatalf("%d threads: got the run counts %v, expected all 1", threadCount, runCounts)
			}
		}
		pool.close()
	}
}

const waitTimeout = 30 * time.Second

func TestTasksAreStolenFromStalledThread(t *testing.T) {
	pool := newThreadPool(2)
	defer pool.close()
	var started, done atomic.Int32
	pool.run(10, func(_, _ int) {
		if started.Add(1) == 1 {
			testutil.WaitUntil(t, waitTimeout, "the other nine tasks to finish", func() bool { return done.Load() == 9 })
		}
		done.Add(1)
	})
}

func TestIdleWorkersSleepAndPanicsPropagate(t *testing.T) {
	pool := newThreadPool(3)
	defer pool.close()
	for range 2 {
		testutil.WaitUntil(t, waitTimeout, "the workers to sleep", func() bool { return pool.jobPosted.sleeperCount.Load() == 2 })
		var workerRan atomic.Bool
		cause := capturePanic(func() {
			pool.run(3, func(thread, _ int) {
				if thread != 0 {
					workerRan.Store(true)
					panic("from a worker")
				}
				testutil.WaitUntil(t, waitTimeout, "a worker to wake", workerRan.Load)
			})
		})
		if text := fmt.Sprint(cause); !strings.Contains(text, "(*threadPool).runWorker") || strings.Contains(text, "from a worker") {
			t.Errorf("got %v, expected the worker's stack without the panic value", cause)
		}
	}
}
