package transformer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil/golden"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// The golden file holds a sample of the logits that transformers computes in float32. referenceModel must match them up to their
// rounding, and Forward up to the quantization error, which TestLogitsApproximateReference bounds more tightly.
func TestLogitsMatchGoldenFile(t *testing.T) {
	type testInput struct {
		Directory  string     `json:"directory"`
		Tokens     []token.ID `json:"tokens"`
		Positions  []int      `json:"positions"`
		LogitCount int        `json:"logit_count"`
	}
	const logitCount, maxRoundingError = 96, 0.001
	positions := []int{0, 1, 16, 63, 64, 99} // on both sides of a KV tile boundary, and in two passes
	random, tokens := rand.New(rand.NewPCG(1, 2)), make([]token.ID, 100)
	for i := range tokens {
		tokens[i] = token.ID(random.IntN(800))
	}
	var inputs []testInput
	for _, variant := range modelVariants {
		inputs = append(inputs, testInput{tinymodel.Write(t, variant), tokens, positions, logitCount})
	}

	for i, expected := range golden.Load[[][]float32](t, "logits", inputs) {
		label, files := fmt.Sprintf("%+v", modelVariants[i]), packModel(t, inputs[i].Directory)
		reference := newReferenceModel(files)
		for position, id := range tokens {
			logits := reference.forwardToken(id)
			if row := slices.Index(positions, position); row >= 0 {
				if actual := computeRelativeError(logits, expected[row]); !(actual < maxRoundingError) {
					t.Errorf("%s, position %d: got a reference error of %g, expected less than %g",
						label, position, actual, maxRoundingError)
				}
			}
		}
		logits := files.open(t, 2).Forward([]Span{{Tokens: tokens, Pages: makeRange(testPages), LogitIndexes: positions}})
		for row := range logits {
			logits[row] = logits[row][:logitCount]
		}
		if actual := computeRelativeError(slices.Concat(logits...), slices.Concat(expected...)); !(actual < maxQuantizationError) {
			t.Errorf("%s: got a Forward error of %g, expected less than %g", label, actual, maxQuantizationError)
		}
	}
}
