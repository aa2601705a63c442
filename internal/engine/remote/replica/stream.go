package replica

import (
	"context"
	"iter"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada/internal/base/fairqueue"
)

const (
	// waitTimeoutFactor times the stall timeout is the limit for a request that waits in an engine:
	// for its first output, which follows queueing and prefill, or while it is paused.
	waitTimeoutFactor = 10

	// tokensPerBacklogUnit is the prompt length that counts as one more request in a backlog.
	tokensPerBacklogUnit = 2048

	// maxSuspectedCrashes is the number of replicas that one request may crash before it is no longer retried.
	maxSuspectedCrashes = 2
)

// A Request holds what a pool needs to queue and route a request.
type Request struct {
	Account      string // empty if the server has no accounts
	PromptTokens int

	// AffinityKey returns the cache scope followed by the prompt. It is called only if there are several replicas.
	AffinityKey func() []byte
}

// A SendFunc sends a request to the replica of attempt. A [llamada.Error] that it yields may quote the request, and is
// not logged. Any other error is logged, and must not quote it.
type SendFunc[T any] func(ctx context.Context, attempt *Attempt) iter.Seq2[T, error]

// An Attempt is one request on one replica.
type Attempt struct {
	replica *replica
	ticket  *fairqueue.Ticket
	cancel  context.CancelCauseFunc

	stallTimeout   time.Duration
	stallTimer     *time.Timer
	lastOutputTime time.Time // zero before the first output

	hasConnected atomic.Bool // the replica may have received the request
}

// URL returns the replica's URL.
func (a *Attempt) URL() string { return a.replica.url }

// ExtendTimeout restarts the stall timeout after a keep-alive message. An engine whose decode loop hangs
// still sends those, so they extend the time between two outputs only up to waitTimeoutFactor stall timeouts.
// It must be called from the attempt's iterator.
func (a *Attempt) ExtendTimeout() {
	if a.hasOutput() {
		a.stallTimer.Reset(min(a.stallTimeout, waitTimeoutFactor*a.stallTimeout-time.Since(a.lastOutputTime)))
	}
}

func (a *Attempt) hasOutput() bool { return !a.lastOutputTime.IsZero() }

// Stream yields the output of the best replica for request. If that replica fails before its
// first output, the request fails over to the others.
func Stream[T any](ctx context.Context, p *Pool, request Request, send SendFunc[T]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err := runWithFailover(ctx, p, request, send, yield); err != nil {
			yield(*new(T), err)
		}
	}
}

func runWithFailover[T any](ctx context.Context, p *Pool, request Request, send SendFunc[T], yield func(T, error) bool) error {
	ticket, err := p.queue.Enqueue(request.Account)
	if err != nil {
		return errUnavailable
	}
	defer ticket.Release()
	if request.Account != "" {
		if err := ticket.Wait(ctx, 1+request.PromptTokens/tokensPerBacklogUnit); err != nil {
			return err
		}
	}
	var prefixes prefixHashes
	if len(p.replicas) > 1 {
		prefixes = p.affinity.hashPrefixes(request.AffinityKey())
	}
	var triedReplicas []*replica
	suspectedCrashCount := 0
	for {
		attempt := &Attempt{replica: p.acquireReplica(prefixes, triedReplicas), ticket: ticket, stallTimeout: p.StallTimeout}
		triedReplicas = append(triedReplicas, attempt.replica)
		err := runAttempt(ctx, p, attempt, send, yield)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case isClientError(err):
			return err
		}
		p.reportFailure(attempt.replica, err)
		if attempt.hasConnected.Load() && !isRejection(err) {
			suspectedCrashCount++
		}
		if attempt.hasOutput() || len(triedReplicas) == len(p.replicas) {
			return newAPIError(err, attempt.hasOutput())
		}
		if suspectedCrashCount == maxSuspectedCrashes {
			return errRepeatedFailure
		}
	}
}

func runAttempt[T any](ctx context.Context, p *Pool, a *Attempt, send SendFunc[T], yield func(T, error) bool) error {
	// The final error does not show whether the request arrived: after a crash, net/http may resend it and get a dial error.
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { a.hasConnected.Store(true) }})
	ctx, a.cancel = context.WithCancelCause(ctx)
	defer a.cancel(nil)
	p.runLocked(func() { a.replica.waitingAttempts[a] = true })
	defer p.runLocked(func() {
		a.replica.requestCount--
		delete(a.replica.waitingAttempts, a)
	})
	a.stallTimer = time.AfterFunc(waitTimeoutFactor*a.stallTimeout, func() { a.cancel(errStalled) })
	defer a.stallTimer.Stop()

	for output, err := range send(ctx, a) {
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
		if !a.hasOutput() {
			a.ticket.Release()
			p.runLocked(func() { delete(a.replica.waitingAttempts, a) })
		}
		a.stallTimer.Stop() // time in a slow consumer is not a stall of the replica
		if !yield(output, nil) {
			break
		}
		a.lastOutputTime = time.Now()
		a.stallTimer.Reset(a.stallTimeout)
	}
	return nil
}
