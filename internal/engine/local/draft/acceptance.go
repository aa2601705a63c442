// Package draft predicts a model's next token from the grammar and the text so far, for speculative decoding.
// Simple rules each make proposals, and an [AcceptanceModel] learns how reliable each rule is.
// A wrong proposal costs a little time and never changes the output.
package draft

import (
	"math"
	"sync"

	"github.com/llamada/llamada/internal/model/token"
)

// A Proposal is a token that may come next, with the features that predict it.
type Proposal struct {
	id       token.ID
	features []feature
}

// A feature multiplies the odds of a proposal against a token that no rule proposed.
type feature struct {
	name      string
	priorOdds float64
}

// An AcceptanceModel is an online logistic model of which proposal the language model chooses.
// It holds one weight for each feature, and no text. It is safe for concurrent use, and its zero value is ready.
type AcceptanceModel struct {
	mu      sync.RWMutex
	weights map[feature]featureWeight
}

type featureWeight struct {
	logOddsOffset float64 // from the prior
	gradientSum   float64 // lowers the learning rate
}

// SelectBest returns the most probable token and its probability, which is 0 without proposals.
func (m *AcceptanceModel) SelectBest(proposals []Proposal) (best token.ID, probability float64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	odds, total := m.computeOdds(proposals)
	for _, proposal := range proposals {
		if tokenProbability := sumOdds(proposals, odds, proposal.id) / total; tokenProbability > probability {
			best, probability = proposal.id, tokenProbability
		}
	}
	return best, probability
}

// Update takes one gradient step toward the sampled token.
func (m *AcceptanceModel) Update(proposals []Proposal, sampled token.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.weights == nil {
		m.weights = map[feature]featureWeight{}
	}
	odds, total := m.computeOdds(proposals)
	sampledOdds := sumOdds(proposals, odds, sampled)
	for i, proposal := range proposals {
		gradient := -odds[i] / total
		if proposal.id == sampled {
			gradient += odds[i] / sampledOdds
		}
		for _, f := range proposal.features {
			weight := m.weights[f]
			weight.gradientSum += math.Abs(gradient)
			// The bounds let a weight recover quickly when the workload changes.
			weight.logOddsOffset = max(-4, min(weight.logOddsOffset+gradient*max(0.1, 1/(2+weight.gradientSum)), 4))
			m.weights[f] = weight
		}
	}
}

func (m *AcceptanceModel) computeOdds(proposals []Proposal) (odds []float64, total float64) {
	odds, total = make([]float64, len(proposals)), 1
	for i, proposal := range proposals {
		odds[i] = 1
		for _, f := range proposal.features {
			odds[i] *= f.priorOdds * math.Exp(m.weights[f].logOddsOffset)
		}
		total += odds[i]
	}
	return odds, total
}

func sumOdds(proposals []Proposal, odds []float64, id token.ID) (sum float64) {
	for i, proposal := range proposals {
		if proposal.id == id {
			sum += odds[i]
		}
	}
	return sum
}
