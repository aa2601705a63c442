package money

import (
	"math/bits"

	"github.com/llamada/llamada"
)

// A Price is the cost of a million tokens of each type. Reasoning tokens are priced as output.
type Price struct {
	Input       Amount `json:"input"`
	CachedInput Amount `json:"cached_input"`
	Output      Amount `json:"output"`
}

const tokensPerPrice = 1_000_000

// ComputeCost returns the cost of usage, with the sum rounded up once. A cost above [Max] saturates at Max + 1.
func (p Price) ComputeCost(usage llamada.Usage) Amount {
	high, low := uint64(0), uint64(tokensPerPrice-1)
	addCost := func(tokenCount int, price Amount) {
		productHigh, productLow := bits.Mul64(uint64(max(0, tokenCount)), uint64(price))
		var carry uint64
		low, carry = bits.Add64(low, productLow, 0)
		high += productHigh + carry
	}
	addCost(usage.Input, p.Input)
	addCost(usage.CachedInput, p.CachedInput)
	addCost(usage.Reasoning, p.Output)
	addCost(usage.Output, p.Output)
	if high >= tokensPerPrice {
		return Max + 1
	}
	cost, _ := bits.Div64(high, low, tokensPerPrice)
	return Amount(min(cost, uint64(Max+1)))
}
