package pipeline

import (
	"cmp"
	"math/rand/v2"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/token"
)

// resolveSampling returns the requested parameters, with defaults for those that are unset.
func resolveSampling(requested llamada.Sampling, defaults engine.Sampling) engine.Sampling {
	sampling := engine.Sampling{
		Temperature:       *cmp.Or(requested.Temperature, &defaults.Temperature),
		TopK:              max(0, *cmp.Or(requested.TopK, &defaults.TopK)),
		TopP:              *cmp.Or(requested.TopP, &defaults.TopP),
		MinP:              *cmp.Or(requested.MinP, &defaults.MinP),
		RepetitionPenalty: *cmp.Or(requested.RepetitionPenalty, &defaults.RepetitionPenalty),
		PresencePenalty:   requested.PresencePenalty,
		FrequencyPenalty:  requested.FrequencyPenalty,
		LogitBias:         make(map[token.ID]float64, len(requested.LogitBias)),
		Seed:              uint64(*cmp.Or(requested.Seed, new(rand.Int64()))),
		HasSeed:           requested.Seed != nil,
	}
	if requested.TopP != nil && *requested.TopP == 0 {
		sampling.Temperature = 0 // the smallest nucleus is the most probable token alone
	}
	for id, bias := range requested.LogitBias {
		sampling.LogitBias[token.ID(id)] = bias
	}
	return sampling
}

// deriveRetrySampling returns the parameters for resampling invalid output, which the same parameters would be likely, or certain,
// to reproduce. HasSeed is unchanged: a seeded request stays reproducible, and an unseeded one keeps an engine's fast sampler.
func deriveRetrySampling(sampling engine.Sampling) engine.Sampling {
	sampling.Seed++
	sampling.Temperature = max(sampling.Temperature, 1)
	sampling.TopK, sampling.TopP, sampling.MinP = 0, 0, 0
	return sampling
}

// computeReasoningBudget returns how many of maxTokens reasoning may use. The rest is reserved for the answer.
func computeReasoningBudget(request *llamada.Request, maxTokens int) int {
	budget := maxTokens - max(min(maxTokens/2, 1024), maxTokens/4)
	if request.ReasoningTokens > 0 {
		return min(budget, request.ReasoningTokens)
	}
	switch request.Effort {
	case llamada.EffortMinimal:
		return min(budget, 256)
	case llamada.EffortLow:
		return min(budget, 1024)
	case llamada.EffortMedium:
		return min(budget, 8192)
	default:
		return budget
	}
}
