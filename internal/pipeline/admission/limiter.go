package admission

import (
	"context"
	"fmt"
	"runtime"
	"sync"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/fairqueue"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

// A small request can take seconds to prepare, and retain toolset.MaxCompiledBytes. These limits apply to each account.
const (
	maxPreparationsPerCPU = 2
	maxAccountBytes       = 2 * toolset.MaxCompiledBytes
)

const queueCapacity = 4096

// ErrQueueFull rejects a request for which a queue has no capacity.
var ErrQueueFull = &llamada.Error{Kind: llamada.KindOverloaded, Message: "The server has too many requests waiting. Try again shortly."}

// A Limiter prevents one account from using all CPUs or all memory to prepare requests. It does not limit requests
// without an account. The zero value is ready to use.
type Limiter struct {
	initOnce sync.Once
	queue    *fairqueue.Queue

	mu             sync.Mutex
	refCounts      map[schemaKey]int // the number of requests in flight that use a schema
	bytesByAccount map[string]int    // the total size of those schemas
}

type schemaKey struct {
	account string
	schema  *toolset.Schema
}

// Acquire calls prepare once the fair queue admits the account. The resulting schemas count toward the account's memory
// limit until release is called.
func (l *Limiter) Acquire(ctx context.Context, account string, prepare func() (*toolset.Set, error)) (release func(), err error) {
	if account == "" {
		_, err := prepare()
		return func() {}, err
	}
	l.initOnce.Do(func() {
		l.queue = &fairqueue.Queue{Capacity: queueCapacity, Window: maxPreparationsPerCPU * runtime.GOMAXPROCS(0)}
		l.refCounts, l.bytesByAccount = map[schemaKey]int{}, map[string]int{}
	})
	ticket, err := l.queue.Enqueue(account)
	if err != nil {
		return nil, ErrQueueFull
	}
	defer ticket.Release()
	if err := ticket.Wait(ctx, 1); err != nil {
		return nil, err
	}
	set, err := prepare()
	if err != nil {
		return nil, err
	}
	release = func() { l.addReferences(account, set, -1) }
	if totalBytes := l.addReferences(account, set, 1); totalBytes > maxAccountBytes {
		release()
		return nil, &llamada.Error{Kind: llamada.KindRateLimited, Message: fmt.Sprintf(
			"The compiled schemas of this account's requests in flight take %d MB, and the limit is %d MB.",
			totalBytes>>20, maxAccountBytes>>20)}
	}
	return release, nil
}

// addReferences adds delta to the reference count of each schema in set, and returns the account's total size in bytes.
func (l *Limiter) addReferences(account string, set *toolset.Set, delta int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	totalBytes := l.bytesByAccount[account]
	for schema := range set.Schemas {
		key := schemaKey{account, schema}
		previousCount := l.refCounts[key]
		l.refCounts[key] += delta
		if previousCount == 0 {
			totalBytes += schema.SizeBytes
		} else if previousCount+delta == 0 {
			totalBytes -= schema.SizeBytes
			delete(l.refCounts, key)
		}
	}
	l.bytesByAccount[account] = totalBytes
	if totalBytes == 0 {
		delete(l.bytesByAccount, account)
	}
	return totalBytes
}
