package console

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/fairqueue"
)

// A lintQueue runs one lint job at a time, because compiling schemas may use hundreds of megabytes.
// An account waits for at most one job of each other account.
type lintQueue struct {
	queue     fairqueue.Queue
	semaphore *semaphore.Weighted
}

const lintQueueCapacity = 16

func newLintQueue() *lintQueue {
	return &lintQueue{queue: fairqueue.Queue{Capacity: lintQueueCapacity, Window: 1}, semaphore: semaphore.NewWeighted(1)}
}

var errLintQueueFull = &llamada.Error{Kind: llamada.KindOverloaded, Message: "The queue of tools to check is full. Try again shortly."}

// acquire blocks until the account's job may run. The release function is idempotent.
func (q *lintQueue) acquire(ctx context.Context, accountID string) (release func(), err error) {
	ticket, err := q.queue.Enqueue(accountID)
	if err != nil {
		return nil, errLintQueueFull
	}
	if ticket.Wait(ctx, 1) != nil || q.semaphore.Acquire(ctx, 1) != nil {
		ticket.Release()
		return nil, errLintQueueFull
	}
	return sync.OnceFunc(func() {
		q.semaphore.Release(1)
		ticket.Release()
	}), nil
}
