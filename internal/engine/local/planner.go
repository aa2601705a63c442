package local

import (
	"cmp"
	"slices"

	"github.com/llamada/llamada/internal/engine/backend"
)

// A planner selects how many steps of each draft the next pass computes.
type planner struct {
	costModel *costModel
}

// A draftCandidate is a step that the next pass may include.
type draftCandidate struct {
	draftStep
	sequence *sequence
	length   int // of the sequence, with the draft up to this step
}

// scheduleDrafts sets each sequence's scheduledDraftCount. It takes the most probable steps of all sequences,
// as many as are expected to save the most time.
func (p *planner) scheduleDrafts(batch []*sequence, limits backend.Limits) {
	if limits.NeedsCheckpoints && len(batch) > 1 {
		return // a rejected draft could not be rolled back
	}
	var shape batchShape
	var candidates []draftCandidate
	for _, s := range batch {
		shape.tokenCount += s.scheduledTokenCount
		if s.needsLogits() {
			shape.rowCount++
			candidates = append(candidates, s.listDraftCandidates(limits)...)
		}
	}
	if len(candidates) == 0 {
		return
	}
	slices.SortStableFunc(candidates, func(a, b draftCandidate) int {
		return cmp.Compare(b.acceptanceProbability, a.acceptanceProbability)
	})

	// An accepted step computes tokens that a later pass would, and saves its share of that pass's fixed cost.
	tokenCost := p.costModel.estimateMinTokenCost()
	fixedCost := p.costModel.estimateCost(shape.rowCount)/float64(shape.rowCount) - tokenCost
	bestCount, costSaving, bestGain := 0, 0.0, p.costModel.estimateRepeatSaving(shape)-p.costModel.estimateCost(shape.tokenCount)
	for i, candidate := range candidates {
		shape.tokenCount += len(candidate.tokens)
		shape.rowCount++
		if shape.tokenCount > limits.MaxBatchTokens || shape.rowCount > limits.MaxLogitRows {
			break
		}
		stepSaving := tokenCost*float64(len(candidate.tokens)) + fixedCost/candidate.sequence.meanAcceptedLength
		costSaving += candidate.acceptanceProbability * stepSaving
		if gain := costSaving - p.costModel.estimateCost(shape.tokenCount); gain > bestGain {
			bestCount, bestGain = i+1, gain
		}
	}
	for _, candidate := range candidates[:bestCount] {
		if !candidate.sequence.cache.Reserve(candidate.length) {
			return
		}
		candidate.sequence.scheduledDraftCount++
	}
}

// listDraftCandidates returns the steps of the draft that the backend could roll back.
func (s *sequence) listDraftCandidates(limits backend.Limits) (candidates []draftCandidate) {
	if s.needsIsolation {
		return nil
	}
	length, maxLength := len(s.tokens), s.cache.Length()+1+limits.MaxRollbackTokens
	for _, step := range s.draft {
		length += len(step.tokens)
		if length > maxLength {
			break
		}
		candidates = append(candidates, draftCandidate{step, s, length})
	}
	return candidates
}
