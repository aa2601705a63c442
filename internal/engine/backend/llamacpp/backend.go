// Package llamacpp is a backend on libllama, the library of llama.cpp. It runs any GGUF model, on any device that the
// library supports. A failed assertion in the library aborts the process, so the server runs it through package worker.
package llamacpp

import (
	"math"
	"slices"
	"time"

	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/model/token"
)

// A modelContext is a llama_context with a unified KV cache, in which each cell belongs to a set of sequence IDs.
type modelContext interface {
	// decode computes a batch and returns its rows of logits. After an error, part of the batch may be in the cache.
	decode(batch []batchEntry) ([][]float32, error)

	// truncateSequence removes the positions from length on. If a recurrent state cannot go back that far, it returns
	// false and changes nothing.
	truncateSequence(id, length int) bool

	// copySequence makes the empty sequence targetID share all cells of sourceID.
	copySequence(sourceID, targetID int)

	// saveCheckpoint and restoreCheckpoint copy the part of a sequence's state that cannot be truncated.
	saveCheckpoint(id int) []byte
	restoreCheckpoint(id int, state []byte) bool

	// eraseCache removes all sequences and zeroes the memory.
	eraseCache()
	close()
}

// A batchEntry is one sequence's part of a batch.
type batchEntry struct {
	id, position int
	tokens       []token.ID
	logitIndexes []int
}

// A Backend implements [backend.Backend]. A released sequence keeps its ID and its cells, as the prefix cache,
// until they are needed or its TTL passes.
type Backend struct {
	context  modelContext
	limits   backend.Limits
	idCount  int
	cacheTTL time.Duration

	cells     *cellTable
	sequences []*sequence // open and idle
	isErased  bool

	// When a batch has several sequences, libllama may move a recurrent state without its rollback snapshots.
	// A rollback then reports success, and loads another sequence's snapshot. So only lastSoleInput may roll back.
	lastSoleInput *sequence
}

func newBackend(context modelContext, limits backend.Limits, idCount int, cacheTTL time.Duration) *Backend {
	return &Backend{context: context, limits: limits, idCount: idCount, cacheTTL: cacheTTL, cells: newCellTable(limits.CacheTokens)}
}

// Limits implements [backend.Backend].
func (b *Backend) Limits() backend.Limits { return b.limits }

// OpenSequence implements [backend.Backend].
func (b *Backend) OpenSequence(prompt backend.Prompt) (backend.Sequence, error) {
	source, length, matchLength := b.findPrefix(prompt.Scope, prompt.Tokens[:len(prompt.Tokens)-1])
	requiredCellCount := len(prompt.Tokens)
	if source != nil {
		requiredCellCount -= b.cells.countPinned(source.cells[:length])
	}
	hasAvailableID := len(b.sequences) < b.idCount || slices.ContainsFunc(b.sequences, func(s *sequence) bool { return !s.isOpen })
	if requiredCellCount > b.cells.countAvailable() || !hasAvailableID {
		return nil, backend.ErrCacheFull
	}
	s := b.forkSequence(source, length)
	s.scope, s.isOpen, s.promptLength = prompt.Scope, true, len(prompt.Tokens)
	b.cells.pin(s.cells, 1)
	s.rewind(length)
	s.planCheckpoints(prompt.Boundaries, matchLength)
	if !s.Reserve(len(prompt.Tokens)) { // a checkpoint failed to load, so fewer cells are shared
		s.Release()
		return nil, backend.ErrCacheFull
	}
	return s, nil
}

// findPrefix returns the sequence from which the longest prefix of tokens can be restored, and that prefix's length.
// matchLength is the longest prefix that any sequence shares, which is longer if there is no checkpoint at its end.
func (b *Backend) findPrefix(scope string, tokens []token.ID) (source *sequence, length, matchLength int) {
	for _, s := range b.sequences {
		if s.scope != scope {
			continue
		}
		commonLength := backend.CommonPrefixLength(s.tokens, tokens)
		matchLength = max(matchLength, commonLength)
		if restorableLength := s.findRestorableLength(commonLength); restorableLength > length {
			source, length = s, restorableLength
		}
	}
	return source, length, matchLength
}

// forkSequence returns an idle sequence that holds all of source, or nothing if source is nil.
// That is source itself if nothing of it is lost beyond length, or if that loses less than an eviction.
func (b *Backend) forkSequence(source *sequence, length int) *sequence {
	if source != nil && !source.isOpen && length == len(source.tokens) {
		return source
	}
	if len(b.sequences) == b.idCount && (source != nil && source.isSupersededAt(length) || !b.evictOldest(source)) {
		return source
	}
	s := &sequence{backend: b}
	for slices.ContainsFunc(b.sequences, func(other *sequence) bool { return other.id == s.id }) {
		s.id++
	}
	b.sequences = append(b.sequences, s)
	if source != nil {
		b.context.copySequence(source.id, s.id)
		s.tokens, s.cells, s.checkpoints = slices.Clone(source.tokens), slices.Clone(source.cells), slices.Clone(source.checkpoints)
		s.computedLength = math.MaxInt // forces a rewind, since a recurrent state must not stay shared
		b.cells.retain(s.cells)
	}
	return s
}

// evictOldest removes the least recently used idle sequence other than excluded, and reports whether there was one.
func (b *Backend) evictOldest(excluded *sequence) bool {
	idleSequences := slices.DeleteFunc(slices.Clone(b.sequences), func(s *sequence) bool { return s.isOpen || s == excluded })
	if len(idleSequences) > 0 {
		b.removeSequence(slices.MinFunc(idleSequences, func(a, b *sequence) int { return a.lastUsed.Compare(b.lastUsed) }))
	}
	return len(idleSequences) > 0
}

func (b *Backend) removeSequence(s *sequence) {
	b.context.truncateSequence(s.id, 0)
	b.cells.release(s.cells)
	clear(s.tokens)
	b.sequences = slices.DeleteFunc(b.sequences, func(other *sequence) bool { return other == s })
}

// Forward implements [backend.Backend].
func (b *Backend) Forward(inputs []backend.Input) ([][]float32, error) {
	batch := make([]batchEntry, len(inputs))
	for i, input := range inputs {
		s := input.Sequence.(*sequence)
		batch[i] = batchEntry{id: s.id, position: len(s.tokens), tokens: input.Tokens, logitIndexes: input.LogitIndexes}
		s.computedLength = len(s.tokens) + len(input.Tokens)
	}
	b.isErased, b.lastSoleInput = false, nil
	rows, err := b.context.decode(batch)
	if err != nil {
		for _, input := range inputs {
			input.Sequence.(*sequence).discardUncommitted()
		}
	} else if len(inputs) == 1 {
		b.lastSoleInput = inputs[0].Sequence.(*sequence)
	}
	return rows, err
}

// ExpireCache implements [backend.Backend]. libllama can zero only its whole cache, which is done once that is empty.
func (b *Backend) ExpireCache(now time.Time) (next time.Time) {
	for _, s := range slices.Clone(b.sequences) {
		switch expiry := s.lastUsed.Add(b.cacheTTL); {
		case s.isOpen:
		case !expiry.After(now):
			b.removeSequence(s)
		case next.IsZero() || expiry.Before(next):
			next = expiry
		}
	}
	if len(b.sequences) == 0 && !b.isErased {
		b.Reset()
	}
	return next
}

// Reset implements [backend.Backend].
func (b *Backend) Reset() {
	b.sequences, b.cells, b.isErased = nil, newCellTable(b.limits.CacheTokens), true
	b.context.eraseCache()
}

// Close frees the context and the model.
func (b *Backend) Close() error {
	b.context.close()
	return nil
}
