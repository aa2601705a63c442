package sampling

import "github.com/llamada/llamada/internal/model/token"

func (s *Sampler) hasRepetitionPenalty() bool {
	return s.params.RepetitionPenalty > 0 && s.params.RepetitionPenalty != 1
}

// RecordOutput counts output tokens, sampled or forced, toward the penalties.
func (s *Sampler) RecordOutput(tokens []token.ID) {
	if s.outputCounts != nil {
		for _, id := range tokens {
			s.outputCounts[id]++
		}
	}
}

// applyPenalties applies the logit bias and then the penalties.
func (s *Sampler) applyPenalties(logits []float32) {
	for id, bias := range s.params.LogitBias {
		if id >= 0 && int(id) < len(logits) {
			logits[id] += float32(bias)
		}
	}
	hasRepetitionPenalty := s.hasRepetitionPenalty()
	for id, count := range s.outputCounts {
		if int(id) >= len(logits) {
			continue
		}
		logit := float64(logits[id])
		if hasRepetitionPenalty && logit > 0 {
			logit /= s.params.RepetitionPenalty
		} else if hasRepetitionPenalty {
			logit *= s.params.RepetitionPenalty
		}
		if count > 0 {
			logit -= s.params.PresencePenalty + s.params.FrequencyPenalty*float64(count)
		}
		logits[id] = float32(logit)
	}
}
