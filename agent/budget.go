package agent

import (
	"errors"
	"math"

	"github.com/llamada/llamada"
)

// A Budget limits one run, by the usage that the model reports or, if it reports
// none, by an estimate of one token per three bytes. Zero means no limit.
//
// A step starts only if the budget covers the known part of its prompt, which is the previous
// step's tokens. So a run can exceed its budget by one step's new input,
// or by a step's output of more than 16,384 tokens.
type Budget struct {
	Tokens int // input and output tokens of all steps

	// Cost is computed from Price. Without a Price it is in US dollars, as reported by a llamada
	// server with billing, and is compared only with the cost of the finished steps.
	Cost  float64
	Price Price
}

// A Price is the cost of a million tokens.
type Price struct {
	Input, Output float64
	CachedInput   float64 // zero means the price of Input
}

func (p Price) computeCost(usage llamada.Usage) float64 {
	if p.CachedInput == 0 {
		p.CachedInput = p.Input
	}
	inputCost := float64(usage.Input)*p.Input + float64(usage.CachedInput)*p.CachedInput
	return (inputCost + float64(usage.Reasoning+usage.Output)*p.Output) / 1e6
}

// maxRequestedTokens is the remaining budget from which no MaxTokens is sent, since hosts reject a value above their own limit.
const maxRequestedTokens = 16384

// limitMaxTokens lowers request.MaxTokens to the remaining budget, and reports whether at least one token remains.
func (b Budget) limitMaxTokens(request *llamada.Request, totalUsage, lastUsage llamada.Usage) (bool, error) {
	totalUsage.CachedInput += sumTokens(lastUsage) // the next prompt contains the last step's tokens
	remainingTokens := math.Inf(1)
	if b.Tokens != 0 {
		remainingTokens = float64(b.Tokens - sumTokens(totalUsage))
	}
	switch remainingCost := b.Cost - b.Price.computeCost(totalUsage); {
	case b.Cost == 0:
	case remainingCost <= 0, b.Price == Price{} && float64(totalUsage.Cost)/1e9 >= b.Cost:
		remainingTokens = 0
	case b.Price == Price{} && totalUsage.Cost == 0 && sumTokens(totalUsage) > 0:
		return false, errors.New("agent: the model reports no cost, so the budget needs a Price")
	default:
		remainingTokens = min(remainingTokens, remainingCost*1e6/b.Price.Output)
	}
	if remainingTokens < float64(request.MaxTokens) || request.MaxTokens == 0 && remainingTokens < maxRequestedTokens {
		request.MaxTokens = int(remainingTokens)
	}
	return remainingTokens >= 1, nil
}

// estimateUsage returns a step's reported usage, or an overestimate if the model reports none.
func estimateUsage(request *llamada.Request, reply *llamada.Reply) llamada.Usage {
	if sumTokens(reply.Usage) > 0 {
		return reply.Usage
	}
	inputBytes := countTextBytes(request.Messages...)
	for _, tool := range request.Tools {
		if !tool.Deferred {
			inputBytes += len(tool.Name) + len(tool.Description) + len(tool.Parameters)
		}
	}
	return llamada.Usage{Input: inputBytes / 3, Output: countTextBytes(reply.Message)/3 + 1, Cost: reply.Usage.Cost}
}

func countTextBytes(messages ...llamada.Message) (byteCount int) {
	for _, message := range messages {
		for _, part := range message.Parts {
			byteCount += len(part.Text)
		}
	}
	return byteCount
}

func sumTokens(usage llamada.Usage) int {
	return usage.Input + usage.CachedInput + usage.Reasoning + usage.Output
}
