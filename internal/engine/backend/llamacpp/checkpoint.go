package llamacpp

import (
	"math"
	"slices"
)

const (
	// Recomputing fewer tokens than minCheckpointDistance costs less than saving a checkpoint.
	minCheckpointDistance = 24

	// The output is checkpointed at this interval, because closing a reasoning budget or resampling a call rewinds it.
	outputCheckpointInterval = 512

	// A checkpoint takes tens of megabytes, so a sequence keeps few.
	maxPromptCheckpoints = 3
	maxOutputCheckpoints = 2
)

// A checkpoint is the recurrent state after length tokens. Sequences with a common prefix share it.
type checkpoint struct {
	length   int
	isOutput bool
	state    []byte
}

// findRestorableLength returns the longest prefix, of at most maxLength tokens, from which another sequence could continue.
func (s *sequence) findRestorableLength(maxLength int) int {
	if !s.backend.limits.NeedsCheckpoints || !s.isOpen && maxLength == len(s.tokens) {
		return maxLength
	}
	for _, c := range slices.Backward(s.checkpoints) {
		if c.length <= maxLength {
			return c.length
		}
	}
	return 0
}

// planCheckpoints schedules checkpoints at the prompt's boundaries, and at matchLength, where it diverges from an earlier one.
func (s *sequence) planCheckpoints(boundaries []int, matchLength int) {
	s.plannedCheckpoints = nil
	if !s.backend.limits.NeedsCheckpoints {
		return
	}
	previous := len(s.tokens)
	for _, length := range slices.Sorted(slices.Values(append([]int{matchLength}, boundaries...))) {
		if length >= previous+minCheckpointDistance {
			s.plannedCheckpoints, previous = append(s.plannedCheckpoints, length), length
		}
	}
	// A sequence that continues another without a checkpoint there would otherwise have to rewind beyond its start.
	if len(s.plannedCheckpoints) == 0 && len(s.tokens) >= s.findRestorableLength(len(s.tokens))+minCheckpointDistance {
		s.saveCheckpoint(false)
	}
}

func (s *sequence) NextCheckpoint() int {
	for _, length := range s.plannedCheckpoints {
		if length > len(s.tokens) {
			return length
		}
	}
	return math.MaxInt
}

func (s *sequence) saveCheckpointIfDue() {
	length := len(s.tokens)
	switch lastLength := s.findRestorableLength(length); {
	case lastLength == length:
	case slices.Contains(s.plannedCheckpoints, length):
		s.saveCheckpoint(false)
	case length >= max(lastLength, s.promptLength)+outputCheckpointInterval:
		s.saveCheckpoint(true)
	}
}

// saveCheckpoint adds a checkpoint, and drops the oldest of its kind beyond the limit.
// The first one is never dropped, since it follows the tool declarations.
func (s *sequence) saveCheckpoint(isOutput bool) {
	s.checkpoints = append(s.checkpoints, checkpoint{len(s.tokens), isOutput, s.backend.context.saveCheckpoint(s.id)})
	var indexes []int
	for i, c := range s.checkpoints {
		if c.isOutput == isOutput {
			indexes = append(indexes, i)
		}
	}
	switch {
	case isOutput && len(indexes) > maxOutputCheckpoints:
		s.checkpoints = slices.Delete(s.checkpoints, indexes[0], indexes[0]+1)
	case !isOutput && len(indexes) > maxPromptCheckpoints:
		s.checkpoints = slices.Delete(s.checkpoints, indexes[1], indexes[1]+1)
	}
}

// restoreCheckpoint loads the last checkpoint at or below maxLength, drops the later ones, and returns its length, or 0.
func (s *sequence) restoreCheckpoint(maxLength int) int {
	s.checkpoints = slices.DeleteFunc(s.checkpoints, func(c checkpoint) bool { return c.length > maxLength })
	if len(s.checkpoints) > 0 {
		if last := s.checkpoints[len(s.checkpoints)-1]; s.backend.context.restoreCheckpoint(s.id, last.state) {
			return last.length
		}
	}
	s.checkpoints = nil
	return 0
}
