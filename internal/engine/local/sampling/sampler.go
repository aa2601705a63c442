// Package sampling draws a token from logits, under a grammar's mask.
package sampling

import (
	"encoding/binary"
	"math"
	"math/bits"
	"math/rand/v2"

	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
	"github.com/llamada/llamada/internal/model/token"
)

// Below minTemperature, sampling is greedy.
const minTemperature = 1e-6

var negativeInfinity = float32(math.Inf(-1))

// A Sampler holds one request's sampling parameters, and the token counts that its penalties need.
type Sampler struct {
	params       engine.Sampling
	outputCounts map[token.ID]int // 0 for a token that occurs only in the prompt; nil without penalties
	candidates   []candidate      // scratch buffer
}

// New returns a Sampler for the output that follows prompt.
func New(params engine.Sampling, prompt []token.ID) *Sampler {
	s := &Sampler{params: params}
	if s.hasRepetitionPenalty() || params.PresencePenalty != 0 || params.FrequencyPenalty != 0 {
		s.outputCounts = map[token.ID]int{}
	}
	if s.hasRepetitionPenalty() {
		for _, id := range prompt {
			s.outputCounts[id] = 0
		}
	}
	return s
}

// IsGreedy reports whether the Sampler takes the most probable token. It then seldom needs a mask.
func (s *Sampler) IsGreedy() bool { return s.params.Temperature < minTemperature || s.params.TopK == 1 }

// Sample draws the token at position from those that constraint allows. It overwrites logits.
func (s *Sampler) Sample(logits []float32, constraint *Constraint, position int) (token.ID, error) {
	logits = logits[:min(len(logits), constraint.Vocab.Size())]
	s.applyPenalties(logits)
	if s.IsGreedy() {
		if best := kernel.Argmax(logits); logits[best] > negativeInfinity && constraint.Matcher.Allows(token.ID(best)) {
			return token.ID(best), nil
		}
	}
	allowed, err := constraint.ComputeMask()
	if err != nil {
		return 0, err
	}
	applyMask(logits, allowed)
	best := kernel.Argmax(logits)
	maxLogit := logits[best]
	switch {
	case maxLogit == negativeInfinity || math.IsNaN(float64(maxLogit)):
		return findFirstAllowed(allowed, len(logits))
	case s.IsGreedy() || maxLogit > math.MaxFloat32:
		return token.ID(best), nil
	}
	totalWeight := kernel.ExpSum(logits, logits, maxLogit, float32(1/s.params.Temperature))
	return s.drawToken(logits, float64(totalWeight), drawUniform(s.params.Seed, position)), nil
}

// A Constraint is a grammar state, with its mask once that has been computed.
type Constraint struct {
	Vocab   *mask.Vocab
	Matcher *mask.Matcher

	allowed mask.Bits
	err     error
}

// ComputeMask returns the set of allowed tokens. Only the first call computes it.
func (c *Constraint) ComputeMask() (mask.Bits, error) {
	if c.allowed == nil {
		c.allowed = c.Vocab.NewBits()
		c.err = c.Matcher.ComputeMask(c.allowed)
	}
	return c.allowed, c.err
}

func applyMask(logits []float32, allowed mask.Bits) {
	for start := 0; start < len(logits); start += 64 {
		for masked := ^allowed[start/64]; masked != 0; masked &= masked - 1 {
			if id := start + bits.TrailingZeros64(masked); id < len(logits) {
				logits[id] = negativeInfinity
			}
		}
	}
}

// findFirstAllowed is the fallback for logits that give every allowed token a probability of 0.
func findFirstAllowed(allowed mask.Bits, logitCount int) (token.ID, error) {
	for i, word := range allowed {
		if id := i*64 + bits.TrailingZeros64(word); word != 0 && id < logitCount {
			return token.ID(id), nil
		}
	}
	return 0, engine.ErrNoValidToken // some vocabularies lack some bytes
}

// drawUniform returns the random number in [0, 1) for one seed and position.
// It is stateless, so the result does not depend on how many drafts were rejected before.
func drawUniform(seed uint64, position int) float64 {
	// A new PCG's first outputs are correlated for similar seeds, and ChaCha8's are not.
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	binary.LittleEndian.PutUint64(key[8:], uint64(position))
	return rand.New(rand.NewChaCha8(key)).Float64()
}

// drawToken applies top-k, top-p and min-p, in that order, to weights whose maximum is 1,
// and returns the token at the given quantile of the remaining distribution.
func (s *Sampler) drawToken(weights []float32, totalWeight, quantile float64) token.ID {
	params := &s.params
	hasTopP := params.TopP > 0 && params.TopP < 1
	var candidates []candidate
	if params.TopK > 0 {
		candidates = s.collectCandidates(weights, 0, params.TopK)
		totalWeight = sumWeights(candidates)
	} else {
		minWeight := params.MinP
		if hasTopP {
			// All tokens below this weight together have less than the mass that top-p excludes.
			minWeight = max(minWeight, (1-params.TopP)*totalWeight/float64(len(weights)))
		}
		candidates = s.collectCandidates(weights, float32(min(minWeight, 1)), len(weights))
	}
	if hasTopP {
		candidates = selectTop(candidates, params.TopP*totalWeight, measureWeight)
	}
	candidates = removeBelow(candidates, float32(min(params.MinP, 1)))

	remainingWeight := quantile * sumWeights(candidates)
	for _, c := range candidates {
		remainingWeight -= float64(c.weight)
		if remainingWeight < 0 {
			return c.id
		}
	}
	return candidates[len(candidates)-1].id
}

// collectCandidates returns the top k tokens among those whose weight is at least minWeight.
func (s *Sampler) collectCandidates(weights []float32, minWeight float32, k int) []candidate {
	minWeight = max(minWeight, math.SmallestNonzeroFloat32)
	k = min(k, len(weights))
	candidates := s.candidates[:0]
	for id, weight := range weights {
		if weight < minWeight {
			continue
		}
		candidates = append(candidates, candidate{token.ID(id), weight})
		if len(candidates) == 2*k+64 {
			candidates = selectTop(candidates, float64(k), measureCount)
			minWeight = math.Nextafter32(candidates[k-1].weight, 2)
		}
	}
	s.candidates = candidates
	if len(candidates) > k {
		return selectTop(candidates, float64(k), measureCount)
	}
	return candidates
}
