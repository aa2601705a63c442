package transformer

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada/internal/base/panics"
)

// How long a waiting thread spins before it yields, and before it sleeps.
const (
	spinBeforeYield = 10 * time.Microsecond  // on a loaded machine, the awaited thread may need this core
	spinBeforeSleep = 300 * time.Microsecond // longer than the gaps within a pass, where a wakeup would cost more
)

// A threadPool runs jobs on the caller's goroutine and on its workers. A job ends when all its tasks are done, so it never waits
// for a worker that has not been scheduled.
type threadPool struct {
	threadCount int
	currentJob  atomic.Pointer[parallelJob]
	isClosed    atomic.Bool
	jobPosted   spinCondition // signals a new job, or that the pool is closed
	jobFinished spinCondition
	workers     sync.WaitGroup
}

type parallelJob struct {
	runTask      func(thread, task int)
	taskRanges   []taskRange
	pendingCount atomic.Int64
	firstPanic   atomic.Pointer[panics.Error]
}

// A taskRange holds one thread's unstarted tasks. Its owner takes them from the front, which keeps its memory access sequential.
// Other threads steal from the back.
type taskRange struct {
	bounds atomic.Uint64 // first<<32 | end
	_      [120]byte     // padding against false sharing
}

func newThreadPool(threadCount int) *threadPool {
	pool := &threadPool{threadCount: threadCount}
	pool.jobPosted.L, pool.jobFinished.L = &sync.Mutex{}, &sync.Mutex{}
	for thread := 1; thread < threadCount; thread++ {
		pool.workers.Go(func() { pool.runWorker(thread) })
	}
	return pool
}

func (pool *threadPool) close() {
	pool.isClosed.Store(true)
	pool.jobPosted.notify()
	pool.workers.Wait()
}

// run calls runTask once for each task, and panics afterwards if any call panicked. Concurrent calls have different thread
// indexes, which start at 0.
func (pool *threadPool) run(taskCount int, runTask func(thread, task int)) {
	if taskCount <= 1 || pool.threadCount == 1 {
		for task := range taskCount {
			runTask(0, task)
		}
		return
	}
	j := &parallelJob{runTask: runTask, taskRanges: make([]taskRange, pool.threadCount)}
	j.pendingCount.Store(int64(taskCount))
	for i := range j.taskRanges {
		j.taskRanges[i].bounds.Store(uint64(i*taskCount/pool.threadCount)<<32 | uint64((i+1)*taskCount/pool.threadCount))
	}
	pool.currentJob.Store(j)
	pool.jobPosted.notify()
	j.runTasks(0)
	pool.jobFinished.waitUntil(func() bool { return j.pendingCount.Load() == 0 })
	if panicErr := j.firstPanic.Load(); panicErr != nil {
		panic(panicErr)
	}
}

func (pool *threadPool) runWorker(thread int) {
	var lastJob *parallelJob
	for {
		pool.jobPosted.waitUntil(func() bool { return pool.currentJob.Load() != lastJob || pool.isClosed.Load() })
		if pool.isClosed.Load() {
			return
		}
		lastJob = pool.currentJob.Load()
		if lastJob.runTasks(thread) {
			pool.jobFinished.notify()
		}
	}
}

// runTasks runs tasks until none is left to start, and reports whether it completed the job.
func (j *parallelJob) runTasks(thread int) bool {
	var doneCount int64
	for i := range j.taskRanges {
		taskRange := &j.taskRanges[(thread+i)%len(j.taskRanges)]
		for task := taskRange.takeTask(i == 0); task >= 0; task = taskRange.takeTask(i == 0) {
			j.runAndRecover(thread, task)
			doneCount++
		}
	}
	return doneCount > 0 && j.pendingCount.Add(-doneCount) == 0
}

func (j *parallelJob) runAndRecover(thread, task int) {
	defer func() {
		if cause := recover(); cause != nil {
			j.firstPanic.CompareAndSwap(nil, panics.NewError(cause))
		}
	}()
	j.runTask(thread, task)
}

// takeTask returns the next task, or -1 if the range is empty.
func (r *taskRange) takeTask(isOwner bool) int {
	for {
		bounds := r.bounds.Load()
		firstTask, end := int(bounds>>32), int(uint32(bounds))
		switch {
		case firstTask == end:
			return -1
		case isOwner && r.bounds.CompareAndSwap(bounds, bounds+1<<32):
			return firstTask
		case !isOwner && r.bounds.CompareAndSwap(bounds, bounds-1):
			return end - 1
		}
	}
}

// A spinCondition is a condition variable whose waiters spin before they sleep.
type spinCondition struct {
	sync.Cond
	sleeperCount atomic.Int32
}

func (s *spinCondition) waitUntil(condition func() bool) {
	for start := time.Now(); !condition(); {
		if elapsed := time.Since(start); elapsed > spinBeforeSleep {
			s.sleepUntil(condition)
		} else if elapsed > spinBeforeYield {
			yieldCore()
		}
	}
}

func (s *spinCondition) sleepUntil(condition func() bool) {
	s.L.Lock()
	defer s.L.Unlock()
	s.sleeperCount.Add(1)
	for !condition() {
		s.Wait()
	}
	s.sleeperCount.Add(-1)
}

func (s *spinCondition) notify() {
	if s.sleeperCount.Load() > 0 {
		s.L.Lock()
		defer s.L.Unlock()
		s.Broadcast()
	}
}
