// Package fairqueue is a bounded request queue with a share for each account, so that
// no account can exhaust the capacity of the others.
package fairqueue

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"
)

// ErrFull rejects a request of an account that has used its share of the queue.
var ErrFull = errors.New("the queue is full")

// A Queue counts each account's requests. It is safe for concurrent use.
type Queue struct {
	// Capacity is the maximum request count of a single account. The queue has 2*Capacity slots,
	// and an account gets a slot only while its request count is below the number of free slots.
	Capacity int

	// Window is the maximum total weight of one account's requests that have passed [Ticket.Wait] and are not released.
	Window int

	mu           sync.Mutex
	accounts     map[string]*account
	requestCount int
}

type account struct {
	requestCount int
	window       *semaphore.Weighted
}

// A Ticket is one request's slot in the queue. It is not safe for concurrent use.
type Ticket struct {
	queue     *Queue
	accountID string
	account   *account // nil after Release
	weight    int64
}

// Enqueue returns a ticket for a request of accountID, or [ErrFull].
func (q *Queue) Enqueue(accountID string) (*Ticket, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	state := q.accounts[accountID]
	if state == nil {
		state = &account{window: semaphore.NewWeighted(int64(q.Window))}
	}
	if state.requestCount >= 2*q.Capacity-q.requestCount {
		return nil, ErrFull
	}
	if q.accounts == nil {
		q.accounts = map[string]*account{}
	}
	q.accounts[accountID] = state
	state.requestCount++
	q.requestCount++
	return &Ticket{queue: q, accountID: accountID, account: state}, nil
}

// Len returns the request count of all accounts.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.requestCount
}

// Wait blocks until weight fits in the account's window. The weight is capped at half of the
// window, so that two requests always fit and the engine has the next one queued.
func (t *Ticket) Wait(ctx context.Context, weight int) error {
	weight = max(1, min(weight, t.queue.Window/2))
	err := t.account.window.Acquire(ctx, int64(weight))
	if err == nil {
		t.weight = int64(weight)
	}
	return err
}

// Release frees the slot. It is idempotent.
func (t *Ticket) Release() {
	state, queue := t.account, t.queue
	if state == nil {
		return
	}
	t.account = nil
	state.window.Release(t.weight)
	queue.mu.Lock()
	defer queue.mu.Unlock()
	queue.requestCount--
	state.requestCount--
	if state.requestCount == 0 {
		delete(queue.accounts, t.accountID)
	}
}
