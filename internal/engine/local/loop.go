package local

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/engine/backend"
)

// errStepSkipped is the result of a decode step whose pass failed or whose request was canceled.
var errStepSkipped = errors.New("the decode step was skipped")

// An engineLoop holds the state that belongs to the engine's goroutine.
type engineLoop struct {
	*Engine
	scheduler
	planner

	results      chan *decodeStep
	slowSlots    map[string]chan struct{} // by account; see runThrottled
	accountCount atomic.Int64             // of the running sequences
	expiry       <-chan time.Time         // nil while no cached prefix is known to expire
}

func newLoop(e *Engine, b backend.Backend) *engineLoop {
	return &engineLoop{
		Engine:    e,
		scheduler: scheduler{backend: b, capacity: e.limits, preemptions: &e.Counters.Preemptions},
		planner:   planner{costModel: newCostModel(e.limits.TokenCost)},
		results:   make(chan *decodeStep, cap(e.arrivals)),
		slowSlots: map[string]chan struct{}{},
	}
}

func (l *engineLoop) run(ctx context.Context) {
	defer close(l.stopped)
	defer l.backend.Close()
	for ctx.Err() == nil {
		err := panics.Catch(func() error {
			for ctx.Err() == nil {
				if err := l.runIteration(ctx); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			l.resetCache(err)
		}
	}
}

// runIteration runs one forward pass, or waits for an event if no sequence is ready. An error invalidates the KV cache.
func (l *engineLoop) runIteration(ctx context.Context) error {
	for range len(l.arrivals) {
		l.waiting = append(l.waiting, <-l.arrivals)
	}
	for range len(l.results) {
		if err := l.applyStep(<-l.results); err != nil {
			return err
		}
	}
	l.removeFinished()
	batch, err := l.scheduleBatch()
	if err != nil {
		return err
	}
	l.removeFinished()
	batch = slices.DeleteFunc(batch, func(s *sequence) bool { return s.cache == nil })
	select {
	case now := <-l.expiry:
		l.expireCache(now)
	default:
	}
	if len(batch) > 0 {
		l.scheduleDrafts(batch, l.limits)
		return l.runPass(batch)
	}
	if len(l.running) == 0 && slices.ContainsFunc(l.waiting, func(s *sequence) bool { return !s.isDecoding }) {
		return nil
	}
	select {
	case <-ctx.Done():
	case s := <-l.arrivals:
		l.waiting = append(l.waiting, s)
	case step := <-l.results:
		return l.applyStep(step)
	case now := <-l.expiry:
		l.expireCache(now)
	}
	return nil
}

// runPass computes a batch, and waits briefly for its decode steps, so that its sequences share the next pass too.
func (l *engineLoop) runPass(batch []*sequence) error {
	inputs, steps := make([]backend.Input, len(batch)), make([]*decodeStep, len(batch))
	var shape batchShape
	for i, s := range batch {
		inputs[i] = s.buildInput()
		shape.tokenCount += len(inputs[i].Tokens)
		shape.rowCount += len(inputs[i].LogitIndexes)
		if s.needsLogits() {
			steps[i] = l.startStep(s, len(inputs[i].LogitIndexes))
		}
	}
	start := time.Now()
	var rows [][]float32
	err := panics.Catch(func() (err error) {
		rows, err = l.backend.Forward(inputs)
		return err
	})
	passDuration := time.Since(start)
	for _, step := range steps {
		if step != nil && err == nil {
			step.rows.rows, rows = slices.Clone(rows[:step.rows.count]), rows[step.rows.count:]
		}
		if step != nil {
			step.passDone <- err == nil
		}
	}
	if err != nil {
		return l.isolateFailure(batch, err)
	}
	l.Counters.Passes.Add(1)
	l.Counters.BackendNanoseconds.Add(int64(passDuration))
	l.Counters.ComputedTokens.Add(int64(shape.tokenCount))

	for i, s := range batch {
		if steps[i] == nil {
			s.needsIsolation = false
			err = cmp.Or(err, s.commitTokens(s.cache.Length()+s.scheduledTokenCount))
		}
	}
	steps = slices.DeleteFunc(steps, func(step *decodeStep) bool { return step == nil })
	err = cmp.Or(err, l.waitForSteps(steps, min(max(passDuration, 4*time.Millisecond), slowStepThreshold)))
	l.costModel.recordPass(shape, time.Since(start))
	return err
}

func (l *engineLoop) startStep(s *sequence, rowCount int) *decodeStep {
	step := &decodeStep{sequence: s, rows: logitRows{count: rowCount}, passDone: make(chan bool, 1)}
	s.isDecoding = true
	if !s.isSlow {
		go step.run(l.results)
		return step
	}
	if l.slowSlots[s.account] == nil {
		l.slowSlots[s.account] = make(chan struct{}, 1)
	}
	go step.runThrottled(l.results, l.slowSlots[s.account], &l.accountCount)
	return step
}

// waitForSteps applies results until all steps but the slow ones are done, or timeout passes.
func (l *engineLoop) waitForSteps(steps []*decodeStep, timeout time.Duration) error {
	defer func() {
		for _, step := range steps {
			step.rows.detach()
		}
	}()
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	for slices.ContainsFunc(steps, func(step *decodeStep) bool { return !step.sequence.isSlow }) {
		select {
		case done := <-l.results:
			steps = slices.DeleteFunc(steps, func(step *decodeStep) bool { return step == done })
			if err := l.applyStep(done); err != nil {
				return err
			}
		case <-timer.C:
			return nil
		}
	}
	return nil
}

// applyStep appends a step's tokens to its sequence, commits what the pass computed of them, and sends them.
func (l *engineLoop) applyStep(step *decodeStep) error {
	s, result := step.sequence, step.result
	s.isDecoding = false
	if s.err != nil || errors.Is(result.err, errStepSkipped) {
		return nil
	}
	l.Counters.DraftSteps.Add(int64(step.rows.count - 1))
	l.Counters.AcceptedDraftSteps.Add(int64(result.acceptedStepCount))
	s.isSlow, s.needsIsolation = step.duration > slowStepThreshold, false
	s.meanAcceptedLength += (float64(result.acceptedStepCount+1) - s.meanAcceptedLength) / 8

	computedLength := len(s.tokens) + result.acceptedTokenCount
	s.tokens, s.draft = append(s.tokens, result.tokens...), result.draft
	s.finishReason, s.err = result.finishReason, result.err
	if !s.isFinished() {
		s.sendOutput()
	}
	return s.commitTokens(computedLength)
}

// isolateFailure handles a failed pass. To find the sequence that caused it, each one's next pass runs alone and without a draft.
func (l *engineLoop) isolateFailure(batch []*sequence, err error) error {
	if errors.Is(err, backend.ErrStateLost) {
		return err
	}
	for _, s := range batch {
		if s.needsIsolation {
			s.err = err
		}
		s.needsIsolation = true
	}
	return nil
}

// resetCache fails the sequences that used the KV cache with err, and erases it.
func (l *engineLoop) resetCache(err error) {
	failedSequences := l.running
	if len(failedSequences) == 0 {
		failedSequences = l.waiting // the error came from admitting one of them
	}
	for _, s := range failedSequences {
		s.cache = nil
		if !s.isFinished() {
			s.err = err
		}
	}
	l.running, l.waiting = nil, append(l.running, l.waiting...) // one that is decoding stays until its step ends
	l.backend.Reset()
	l.removeFinished()
}

// removeFinished releases the sequences that are finished or canceled.
func (l *engineLoop) removeFinished() {
	var finishedSequences []*sequence
	isRemovable := func(s *sequence) bool {
		if s.isDecoding || !s.isFinished() && s.ctx.Err() == nil {
			return false
		}
		finishedSequences = append(finishedSequences, s)
		return true
	}
	l.running = slices.DeleteFunc(l.running, isRemovable)
	l.waiting = slices.DeleteFunc(l.waiting, isRemovable)
	l.runningCount.Store(int64(len(l.running)))
	shares := l.computeShares()
	l.accountCount.Store(int64(len(shares)))
	for _, s := range finishedSequences {
		if shares[s.account] == 0 {
			delete(l.slowSlots, s.account)
		}
		s.ticket.Release()
		if s.isFinished() {
			s.sendOutput()
		}
	}
	for _, s := range finishedSequences {
		s.releaseCache()
		s.tokens, s.decoder = nil, nil // another sequence's bypassed list may still refer to s
	}
	if len(finishedSequences) > 0 && l.expiry == nil {
		l.expireCache(time.Now())
	}
}

func (l *engineLoop) expireCache(now time.Time) {
	l.expiry = nil
	if next := l.backend.ExpireCache(now); !next.IsZero() {
		l.expiry = time.After(next.Sub(now))
	}
}
