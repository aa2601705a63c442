package meter

import "github.com/llamada/llamada"

// BytesPerToken is the typical length of a token in text, for estimates without a tokenizer.
const BytesPerToken = 4

// A Reservation holds funds for one turn, and extends the hold as the output grows.
type Reservation struct {
	Meter     *Meter        // nil without billing
	Base      llamada.Usage // the usage apart from the output, such as the prompt
	MaxTokens int           // the limit on the output

	reservedTokens int
}

// Reserve holds funds for Base and for tokenCount output tokens in all, up to MaxTokens.
// It does no work if they are held already, so it can be called for each token.
func (r *Reservation) Reserve(tokenCount int) error {
	for r.reservedTokens < min(tokenCount, r.MaxTokens) {
		usage := r.Base
		usage.Output += r.reservedTokens
		addedTokens, err := r.Meter.reserveTokens(usage, r.MaxTokens-r.reservedTokens)
		if err != nil {
			return err
		}
		r.reservedTokens += addedTokens
	}
	return nil
}
