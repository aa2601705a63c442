package llamacpp

import (
	"slices"
	"time"

	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/model/token"
)

// A sequence implements [backend.Sequence] as one of libllama's sequence IDs.
type sequence struct {
	backend *Backend
	id      int
	scope   string
	tokens  []token.ID // committed
	cells   []int32    // one for each token

	isOpen         bool
	lastUsed       time.Time // while idle
	reservedCount  int       // cells beyond tokens
	computedLength int       // the positions that libllama holds, if that is known, or else a greater number

	promptLength       int
	checkpoints        []checkpoint // in ascending order of length
	plannedCheckpoints []int        // ascending lengths
}

func (s *sequence) Length() int { return len(s.tokens) }

func (s *sequence) Reserve(tokenCount int) bool {
	cells := s.backend.cells
	missingCount := tokenCount - len(s.tokens) - s.reservedCount
	if missingCount <= 0 {
		return true
	}
	if missingCount > cells.countAvailable() {
		return false
	}
	s.reservedCount += missingCount
	cells.reservedCount += missingCount
	for cells.reservedCount > len(cells.freeCells) && s.backend.evictOldest(nil) {
	}
	return true
}

func (s *sequence) Commit(tokens []token.ID) error {
	newTokens := tokens[len(s.tokens):]
	s.tokens = append(s.tokens, newTokens...)
	s.cells = append(s.cells, s.backend.cells.allocate(len(newTokens))...)
	s.reservedCount -= len(newTokens)
	s.discardUncommitted()
	s.saveCheckpointIfDue()
	return nil
}

// discardUncommitted removes from libllama the positions that were computed but not committed.
func (s *sequence) discardUncommitted() {
	b := s.backend
	canRollBack := !b.limits.NeedsCheckpoints || b.lastSoleInput == s
	if s.computedLength > len(s.tokens) && canRollBack && b.context.truncateSequence(s.id, len(s.tokens)) {
		s.computedLength = len(s.tokens)
	}
	s.rewind(len(s.tokens))
}

// rewind shortens an open sequence to length tokens, or for a recurrent model to the last checkpoint at or below that.
func (s *sequence) rewind(length int) {
	if length == s.computedLength {
		return
	}
	if s.backend.limits.NeedsCheckpoints {
		length = s.restoreCheckpoint(length)
	}
	if !s.backend.context.truncateSequence(s.id, length) {
		length, s.checkpoints = 0, nil
		s.backend.context.truncateSequence(s.id, 0)
	}
	s.backend.cells.pin(s.cells[length:], -1)
	s.backend.cells.release(s.cells[length:])
	clear(s.tokens[length:])
	s.tokens, s.cells, s.computedLength = s.tokens[:length], s.cells[:length], length
}

func (s *sequence) Release() {
	b := s.backend
	s.discardUncommitted()
	b.cells.pin(s.cells, -1)
	b.cells.reservedCount -= s.reservedCount
	s.isOpen, s.reservedCount, s.lastUsed = false, 0, time.Now()
	for _, other := range slices.Clone(b.sequences) {
		if other != s && s.canReplace(other) || other == s && len(s.tokens) == 0 {
			b.removeSequence(other)
		}
	}
}

// isSupersededAt reports whether s is idle, and a prompt that shares length tokens with it is its conversation's next step.
func (s *sequence) isSupersededAt(length int) bool {
	return !s.isOpen && length > s.promptLength-2*minCheckpointDistance
}

// canReplace reports whether other is idle, and s can restore all of it.
func (s *sequence) canReplace(other *sequence) bool {
	return !other.isOpen && other.scope == s.scope &&
		s.findRestorableLength(backend.CommonPrefixLength(s.tokens, other.tokens)) == len(other.tokens)
}
