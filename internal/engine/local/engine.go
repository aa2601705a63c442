// Package local is our decode loop. It does continuous batching over a [backend.Backend], appends the tokens that a
// grammar forces (jump-forward decoding), and verifies drafts of the others in the same forward pass (speculative decoding).
//
// On a batch-invariant backend, the output depends on the request alone: not on drafts, other requests or the cache.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada/internal/base/fairqueue"
	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/engine/local/draft"
)

// Options configures an Engine. The zero value selects the defaults.
type Options struct {
	MaxSequences  int  // concurrent sequences, at most the backend's limit
	MaxQueued     int  // further requests that one account may have waiting
	DisableDrafts bool // for measuring the speedup of speculative decoding
}

// Counters holds the totals of an Engine's work since it started.
type Counters struct {
	Passes             atomic.Int64
	BackendNanoseconds atomic.Int64 // spent in forward passes
	ComputedTokens     atomic.Int64 // in all passes, drafts included
	DraftSteps         atomic.Int64 // drafted choices that were in a pass
	AcceptedDraftSteps atomic.Int64 // those that the model confirmed, each saving a pass
	Preemptions        atomic.Int64
}

// ErrClosed ends the requests of an Engine that has been closed.
var ErrClosed = errors.New("the engine is closed")

// An Engine runs requests on a backend. It is safe for concurrent use.
type Engine struct {
	Counters Counters

	vocab           *mask.Vocab
	limits          backend.Limits
	maxDraftTokens  int
	acceptanceModel *draft.AcceptanceModel
	queue           *fairqueue.Queue // of all unfinished requests
	arrivals        chan *sequence
	runningCount    atomic.Int64
	cancel          context.CancelFunc
	stopped         chan struct{}
}

// New starts an Engine, which takes ownership of b.
func New(b backend.Backend, vocab *mask.Vocab, options Options) *Engine {
	limits := b.Limits()
	limits.MaxSequences = min(limits.MaxSequences, cmp.Or(options.MaxSequences, limits.MaxSequences))
	capacity := limits.MaxSequences + cmp.Or(options.MaxQueued, 512)
	ctx, cancel := context.WithCancel(context.Background())
	e := &Engine{
		vocab:           vocab,
		limits:          limits,
		acceptanceModel: new(draft.AcceptanceModel),
		queue:           &fairqueue.Queue{Capacity: capacity},
		arrivals:        make(chan *sequence, 2*capacity),
		cancel:          cancel,
		stopped:         make(chan struct{}),
	}
	if !options.DisableDrafts {
		e.maxDraftTokens = min(maxDraftTokens, limits.MaxRollbackTokens)
	}
	go newLoop(e, b).run(ctx)
	return e
}

// Close ends all requests, and closes the backend.
func (e *Engine) Close() {
	e.cancel()
	<-e.stopped
}

// Load implements [engine.LoadReporter].
func (e *Engine) Load() engine.Load {
	runningCount := int(e.runningCount.Load())
	return engine.Load{
		Running:             runningCount,
		Waiting:             max(0, e.queue.Len()-runningCount),
		DraftTokens:         e.Counters.DraftSteps.Load(),
		AcceptedDraftTokens: e.Counters.AcceptedDraftSteps.Load(),
		ForwardPasses:       e.Counters.Passes.Load(),
		ForwardTime:         time.Duration(e.Counters.BackendNanoseconds.Load()),
	}
}

// Generate implements [engine.Engine].
func (e *Engine) Generate(ctx context.Context, request engine.Request) iter.Seq2[engine.Chunk, error] {
	return func(yield func(engine.Chunk, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()

		s, err := e.submitRequest(ctx, request)
		chunk := engine.Chunk{UncomputedPromptTokens: len(request.Prompt)}
		for ; err == nil; chunk, err = e.receiveChunk(s) {
			if !yield(chunk, nil) || chunk.FinishReason != engine.FinishNone {
				return
			}
		}
		yield(engine.Chunk{CachedTokens: chunk.CachedTokens, UncomputedPromptTokens: chunk.UncomputedPromptTokens}, err)
	}
}

// submitRequest builds the request's sequence on the caller's goroutine, so that it delays no other request.
func (e *Engine) submitRequest(ctx context.Context, request engine.Request) (*sequence, error) {
	promptLength := len(request.Prompt)
	if promptLength == 0 || request.MaxTokens < 1 {
		return nil, fmt.Errorf("the prompt has %d tokens and MaxTokens is %d, and both must be at least 1", promptLength, request.MaxTokens)
	}
	if request.MaxTokens > e.limits.CacheTokens-promptLength {
		return nil, fmt.Errorf("%d prompt tokens and MaxTokens of %d exceed the KV cache of %d tokens",
			promptLength, request.MaxTokens, e.limits.CacheTokens)
	}
	ticket, err := e.queue.Enqueue(request.Account)
	if err != nil {
		return nil, err
	}
	var s *sequence
	err = panics.Catch(func() (err error) {
		s, err = e.newSequence(ctx, request)
		return err
	})
	if err != nil {
		ticket.Release()
		return nil, err
	}
	s.ticket = ticket
	e.arrivals <- s
	return s, nil
}

func (e *Engine) receiveChunk(s *sequence) (engine.Chunk, error) {
	select {
	case output := <-s.outputs:
		return output.chunk, output.err
	case <-s.ctx.Done():
		return *s.prefillProgress.Load(), s.ctx.Err()
	case <-e.stopped:
		return *s.prefillProgress.Load(), ErrClosed
	}
}
