package local

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"github.com/llamada/llamada/internal/engine/backend"
)

const (
	// A sequence with at most maxDecodeTokens pending tokens is decoding, and one with more is prefilling.
	maxDecodeTokens = 16

	// A sequence waits for a running one that is about to compute at least minSharedTokens of its prompt.
	minSharedTokens = 8

	// After maxFailedAdmissions sequences did not fit, only shorter ones are tried before the next pass.
	maxFailedAdmissions = 8
)

// A scheduler selects the sequences of the next pass. A growing sequence preempts only more recently admitted ones,
// so the oldest always makes progress.
type scheduler struct {
	backend     backend.Backend
	capacity    backend.Limits
	preemptions *atomic.Int64

	running      []*sequence // in order of admission
	waiting      []*sequence
	prefillRound int // round-robin counter that selects the account with prefill priority
}

// scheduleBatch returns the next batch, with each sequence's scheduledTokenCount set.
func (s *scheduler) scheduleBatch() ([]*sequence, error) {
	s.reserveCache()
	for isAdmitted := true; isAdmitted; {
		var err error
		isAdmitted, err = s.admitNext()
		if err != nil {
			return nil, err
		}
	}
	batch := slices.DeleteFunc(slices.Clone(s.running), func(seq *sequence) bool { return seq.isDecoding })
	if i := slices.IndexFunc(batch, func(seq *sequence) bool { return seq.needsIsolation }); i >= 0 {
		batch = batch[i : i+1]
	}
	s.allocateTokenBudget(batch)
	return slices.DeleteFunc(batch, func(seq *sequence) bool { return seq.scheduledTokenCount == 0 }), nil
}

// reserveCache reserves space for the tokens that running sequences have gained.
func (s *scheduler) reserveCache() {
	for i := 0; i < len(s.running); {
		if seq := s.running[i]; seq.isDecoding || seq.cache.Reserve(len(seq.tokens)) {
			i++
			continue
		}
		s.preemptSequence(s.running[len(s.running)-1])
	}
}

// preemptSequence moves a running sequence to the head of the queue. Its tokens stay cached until the space is needed.
func (s *scheduler) preemptSequence(seq *sequence) {
	seq.releaseCache()
	s.running = slices.DeleteFunc(s.running, func(other *sequence) bool { return other == seq })
	s.waiting = slices.Insert(s.waiting, 0, seq)
	s.preemptions.Add(1)
}

// admitNext admits the first waiting sequence, in fair order, that fits, and reports whether there was one.
func (s *scheduler) admitNext() (bool, error) {
	var bypassed []*sequence
	minFailedLength := math.MaxInt
	for _, seq := range s.sortWaiting() {
		if seq.isDecoding || slices.ContainsFunc(s.running, seq.sharesPendingPrefix) {
			continue
		}
		if len(bypassed) >= maxFailedAdmissions && len(seq.tokens) >= minFailedLength {
			continue
		}
		if len(bypassed) > 0 && s.exceedsFairShare(s.computeShares()[seq.account], bypassed[0]) {
			break // it would be preempted at once
		}
		err := s.openSequence(seq)
		for errors.Is(err, backend.ErrCacheFull) && len(bypassed) == 0 && s.preemptFor(seq) {
			err = s.openSequence(seq)
		}
		switch {
		case err == nil:
			seq.bypassedSequences = bypassed
			s.moveToRunning(seq)
			return true, nil
		case !errors.Is(err, backend.ErrCacheFull) || len(s.running) == 0:
			return false, err
		case len(s.running) == s.capacity.MaxSequences:
			return false, nil
		}
		bypassed, minFailedLength = append(bypassed, seq), min(minFailedLength, len(seq.tokens))
	}
	return false, nil
}

func (s *scheduler) openSequence(seq *sequence) error {
	if len(s.running) == s.capacity.MaxSequences {
		return backend.ErrCacheFull
	}
	cache, err := s.backend.OpenSequence(backend.Prompt{Scope: seq.scope, Tokens: seq.tokens, Boundaries: seq.boundaries})
	if err != nil {
		return err
	}
	seq.cache = cache
	seq.cachedTokenCount += max(0, min(cache.Length(), seq.promptLength)-seq.maxLength)
	seq.recordLength(cache.Length())
	return nil
}

// sharesPendingPrefix reports whether other is about to compute a prefix that s can reuse.
func (s *sequence) sharesPendingPrefix(other *sequence) bool {
	length := other.cache.Length() + minSharedTokens
	return length <= len(other.tokens) && length < len(s.tokens) &&
		s.scope == other.scope && slices.Equal(s.tokens[:length], other.tokens[:length])
}

// allocateTokenBudget schedules all pending tokens of the decoding sequences, and one prefill chunk for the others.
// The oldest of those gets half, so that it cannot starve, and the shortest get the rest, so that they need not wait for it.
func (s *scheduler) allocateTokenBudget(batch []*sequence) {
	var decoding, prefilling []*sequence
	budget := s.capacity.PrefillChunkTokens
	for _, seq := range batch {
		seq.scheduledTokenCount, seq.scheduledDraftCount = 0, 0
		if seq.countPending() > maxDecodeTokens {
			prefilling = append(prefilling, seq)
			continue
		}
		seq.scheduledTokenCount, decoding = seq.countSchedulable(), append(decoding, seq)
		if seq.sentLength > seq.promptLength {
			budget = s.capacity.PrefillChunkTokens * 2 / 3 // a client is waiting for its next token
		}
	}
	if s.capacity.NeedsCheckpoints {
		equalizeTokenCounts(decoding)
	}
	if len(prefilling) == 0 {
		return
	}
	countUnscheduled := func(seq *sequence) int { return seq.countSchedulable() - seq.scheduledTokenCount }
	scheduleTokens := func(seq *sequence, maxCount int) {
		count := countUnscheduled(seq)
		if count > maxCount+maxDecodeTokens { // a shorter remainder would cost more in a separate pass
			count = maxCount
		}
		seq.scheduledTokenCount += count
		budget = max(0, budget-count)
	}
	scheduleTokens(s.selectOldestPrefill(prefilling), budget/2)
	slices.SortStableFunc(prefilling, func(a, b *sequence) int { return cmp.Compare(countUnscheduled(a), countUnscheduled(b)) })
	for _, seq := range prefilling {
		scheduleTokens(seq, budget)
	}
}

// equalizeTokenCounts is for a recurrent model, which reads its weights once for each input length in a batch.
func equalizeTokenCounts(batch []*sequence) {
	minCount := math.MaxInt
	for _, seq := range batch {
		minCount = min(minCount, seq.scheduledTokenCount)
	}
	for _, seq := range batch {
		seq.scheduledTokenCount = minCount
	}
}

// countSchedulable returns the number of pending tokens before the next checkpoint.
func (s *sequence) countSchedulable() int {
	return min(len(s.tokens), s.cache.NextCheckpoint()) - s.cache.Length()
}
