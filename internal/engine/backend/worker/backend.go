package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/llamada/llamada/internal/base/retry"
	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/model/token"
)

// A Backend implements [backend.Backend] by calling a child process that runs [Serve].
// After the child has exited, the next OpenSequence starts another.
type Backend struct {
	ctx     context.Context
	start   func() (*process, error)
	log     *slog.Logger
	backoff retry.Backoff

	process        *process
	err            error        // not nil from the loss of the child's state until its restart
	deferredCalls  []methodCall // sent with the next call, to save round trips
	sequences      map[int]*sequence
	lastSequenceID int
}

// Start runs command, whose [Serve] gets options, and returns its backend. Canceling ctx kills the child.
func Start[Info, Options any](ctx context.Context, command []string, options Options, log *slog.Logger) (*Backend, Info, error) {
	p, info, err := startProcess[Info](ctx, command, &options)
	if err != nil {
		return nil, info, err
	}
	b := &Backend{ctx: ctx, log: log, process: p, sequences: map[int]*sequence{}}
	b.backoff = retry.Backoff{Initial: 100 * time.Millisecond, Max: 10 * time.Second}
	b.start = func() (*process, error) {
		p, _, err := startProcess[Info](ctx, command, &options)
		return p, err
	}
	return b, info, nil
}

// Limits implements [backend.Backend].
func (b *Backend) Limits() backend.Limits { return b.process.limits }

// OpenSequence implements [backend.Backend].
func (b *Backend) OpenSequence(prompt backend.Prompt) (backend.Sequence, error) {
	if len(b.sequences) == 0 && b.process.hasExited() {
		if err := b.restartProcess(); err != nil {
			return nil, fmt.Errorf("%w: cannot restart the worker process: %w", backend.ErrStateLost, err)
		}
	}
	b.lastSequenceID++
	s := &sequence{backend: b, id: b.lastSequenceID, reservedLength: len(prompt.Tokens)}
	b.sequences[s.id] = s
	if _, err := b.sendCall(methodCall{Method: methodOpenSequence, SequenceID: s.id, Prompt: prompt}); err != nil {
		delete(b.sequences, s.id)
		return nil, err
	}
	return s, nil
}

func (b *Backend) restartProcess() error {
	b.process.stop()
	b.log.Warn("restarting the worker process", "cause", cmp.Or(b.err, b.process.exitErr))
	if err := b.backoff.Wait(b.ctx, 0); err != nil {
		return err
	}
	p, err := b.start()
	if err != nil {
		b.log.Error("cannot restart the worker process", "cause", err)
		return err
	}
	if !canReplace(p.limits, b.process.limits) {
		p.stop()
		return errors.Join(errors.New("less memory is free than at the first start"), p.memory.Unmap())
	}
	p.limits = b.process.limits
	err = b.process.memory.Unmap()
	b.process, b.err, b.deferredCalls = p, nil, nil
	b.backoff.Reset()
	return err
}

// canReplace reports whether a backend with limits can serve a scheduler that was configured with original.
func canReplace(limits, originalLimits backend.Limits) bool {
	return limits.CacheTokens >= originalLimits.CacheTokens && limits.MaxSequences >= originalLimits.MaxSequences
}

// sendCall sends the deferred calls and c, and applies the sequence states in the response.
func (b *Backend) sendCall(c methodCall) (response, error) {
	if b.err != nil {
		return response{}, b.err
	}
	r, err := b.process.sendCalls(append(b.deferredCalls, c))
	b.deferredCalls = nil
	if errors.Is(err, backend.ErrStateLost) {
		b.err = err
		b.process.stop()
	}
	for _, state := range r.Sequences {
		s := b.sequences[state.ID]
		if state.Length < s.length {
			s.reservedLength = 0
		}
		s.length, s.nextCheckpoint = state.Length, state.NextCheckpoint
	}
	return r, err
}

// Forward implements [backend.Backend].
func (b *Backend) Forward(inputs []backend.Input) ([][]float32, error) {
	c, rowCount := methodCall{Method: methodForward}, 0
	for _, in := range inputs {
		c.Inputs = append(c.Inputs, wireInput{in.Sequence.(*sequence).id, in.Tokens, in.LogitIndexes})
		rowCount += len(in.LogitIndexes)
	}
	if _, err := b.sendCall(c); err != nil {
		return nil, err
	}
	return b.process.rows[:rowCount], nil
}

// ExpireCache implements [backend.Backend].
func (b *Backend) ExpireCache(now time.Time) time.Time {
	r, _ := b.sendCall(methodCall{Method: methodExpireCache, Now: now}) // a child that has exited has no cache
	return r.NextExpiry
}

// Reset implements [backend.Backend].
func (b *Backend) Reset() {
	clear(b.sequences)
	b.deferredCalls = nil
	_, _ = b.sendCall(methodCall{Method: methodReset}) // after an error, the next OpenSequence restarts the child
}

// Close kills the child.
func (b *Backend) Close() error {
	b.process.stop()
	return b.process.memory.Unmap()
}

// A sequence caches the state of the child's sequence.
type sequence struct {
	backend                *Backend
	id                     int
	length, nextCheckpoint int
	reservedLength         int
}

func (s *sequence) Length() int { return s.length }

func (s *sequence) NextCheckpoint() int { return s.nextCheckpoint }

// Reserve first tries to reserve marginTokens more, so that most calls need no round trip.
func (s *sequence) Reserve(tokenCount int) bool {
	const marginTokens = 128
	if tokenCount <= s.reservedLength {
		return true
	}
	for _, count := range []int{tokenCount + marginTokens, tokenCount} {
		r, err := s.backend.sendCall(methodCall{Method: methodReserve, SequenceID: s.id, TokenCount: count})
		if r.IsReserved || err != nil { // Forward reports the error
			s.reservedLength = count
			return true
		}
	}
	return false
}

func (s *sequence) Commit(tokens []token.ID) error {
	b := s.backend
	c := methodCall{Method: methodCommit, SequenceID: s.id, Tokens: slices.Clone(tokens[s.length:])}
	s.length = len(tokens)
	if b.process.limits.NeedsCheckpoints {
		_, err := b.sendCall(c)
		return err
	}
	b.deferredCalls = append(b.deferredCalls, c)
	return nil
}

func (s *sequence) Release() {
	_, _ = s.backend.sendCall(methodCall{Method: methodRelease, SequenceID: s.id}) // a child that has exited has no sequences
	delete(s.backend.sequences, s.id)
}
