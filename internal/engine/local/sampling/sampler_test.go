package sampling

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

var vocab = mask.NewVocab(testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Markers: true}))), nil)

func sampleCopy(logits []float32, sampler *Sampler, m *mask.Matcher, position int) token.ID {
	return testutil.Must(sampler.Sample(slices.Clone(logits), &Constraint{Vocab: vocab, Matcher: m}, position))
}

// computeDistribution is the reference implementation, which sorts.
func computeDistribution(logits []float32, s engine.Sampling, m *mask.Matcher) map[token.ID]float64 {
	var ids []token.ID
	for id := range token.ID(vocab.Size()) {
		if m.Allows(id) {
			ids = append(ids, id)
		}
	}
	slices.SortStableFunc(ids, func(a, b token.ID) int { return cmp.Compare(logits[b], logits[a]) })
	computeWeight := func(id token.ID) float64 { return math.Exp(float64(logits[id]-logits[ids[0]]) / s.Temperature) }
	sumMass := func(ids []token.ID) (total float64) {
		for _, id := range ids {
			total += computeWeight(id)
		}
		return total
	}
	ids = ids[:min(len(ids), cmp.Or(s.TopK, len(ids)))]
	n := 1
	for minMass := cmp.Or(s.TopP, 1) * sumMass(ids); n < len(ids) && sumMass(ids[:n]) < minMass && computeWeight(ids[n]) >= s.MinP; {
		n++
	}
	probabilities, total := map[token.ID]float64{}, sumMass(ids[:n])
	for _, id := range ids[:n] {
		probabilities[id] = computeWeight(id) / total
	}
	return probabilities
}

func TestSamplingIsExactUnderTheMask(t *testing.T) {
	m := vocab.NewMatcher(testutil.Must(grammar.Regex(`[a-z ]+`)))
	random := rand.New(rand.NewPCG(1, 1))
	logits := make([]float32, vocab.Size())
	for id := range logits {
		logits[id] = float32(random.NormFloat64() * 2)
	}
	for id := range logits[:512] {
		logits[id] = float32(math.Round(float64(logits[id]))) // for ties
	}
	logits['!'] = 200 // not allowed, and so high that the others would underflow

	for _, s := range []engine.Sampling{
		{Temperature: 1}, {Temperature: 0.3}, {Temperature: 2, TopK: 7}, {Temperature: 1, TopP: 0.6}, {Temperature: 1, TopP: 1e-9},
		{Temperature: 1, MinP: 0.2}, {Temperature: 2, TopK: 40, TopP: 0.7},
		{Temperature: 1.5, TopK: 9999, TopP: 0.9, MinP: 0.1}, {Temperature: 1, MinP: 1},
	} {
		const sampleCount = 4000
		counts := map[token.ID]float64{}
		for i := range sampleCount {
			s.Seed = uint64(i % 50)
			counts[sampleCopy(logits, New(s, nil), m, i/50)]++
		}
		for id, probability := range computeDistribution(logits, s, m) {
			if mean := probability * sampleCount; math.Abs(counts[id]-mean) > 4.5*math.Sqrt(mean)+2 {
				t.Errorf("%+v: token %d was sampled %v times, expected about %.0f", s, id, counts[id], mean)
			}
			delete(counts, id)
		}
		if len(counts) > 0 {
			t.Errorf("%+v: sampled the excluded tokens %v, expected none", s, counts)
		}
	}
}

func TestPenaltiesAndBiasAdjustLogits(t *testing.T) {
	sampler := New(engine.Sampling{
		RepetitionPenalty: 2, PresencePenalty: 1, FrequencyPenalty: 0.25, LogitBias: map[token.ID]float64{4: -3, 99: 1, -1: 1},
	}, []token.ID{0, 1, 2, 99})
	sampler.RecordOutput([]token.ID{2, 3, 3})
	logits := []float32{8, -8, 8, 8, 8, 8}
	sampler.applyPenalties(logits)
	if expected := []float32{4, -16, 2.75, 2.5, 5, 8}; !slices.Equal(logits, expected) {
		t.Errorf("got %v, expected %v", logits, expected)
	}
}

func TestExtremeLogitsGiveAnAllowedToken(t *testing.T) {
	m := vocab.NewMatcher(grammar.Alt(grammar.Literal("x"), grammar.Literal("y")))
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	for _, s := range []engine.Sampling{
		{}, {Temperature: 1}, {Temperature: 1e-30, TopP: 0.5}, {Temperature: 1e30, TopK: 3}, {Temperature: 1, RepetitionPenalty: 1e300},
		{Temperature: 1, LogitBias: map[token.ID]float64{'x': -100, 'y': -100}},
	} {
		for _, logitCount := range []int{130, vocab.Size(), vocab.Size() + 200} {
			for _, values := range [][3]float32{
				{nan, nan, nan}, {5, nan, nan}, {nan, nan, -1}, {inf, -inf, -inf}, {0, inf, inf}, {9, 0, 0}, {0, -3e38, 3e38},
			} {
				logits := slices.Repeat(values[:1], logitCount)
				logits['x'], logits['y'] = values[1], values[2]
				id := sampleCopy(logits, New(s, []token.ID{'x'}), m, 0)
				if !m.Allows(id) || values[2] == -1 && id != 'y' {
					t.Errorf("%+v, %d logits, %v: sampled %d, expected the best allowed token", s, logitCount, values, id)
				}
			}
		}
	}
}

func BenchmarkDrawToken(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 1))
	logits, weights := make([]float32, 151936), make([]float32, 151936)
	for id := range logits {
		logits[id] = float32(random.NormFloat64() * 3)
	}
	for name, settings := range map[string]engine.Sampling{
		"plain": {}, "top-k": {TopK: 20, TopP: 0.8}, "top-p": {TopP: 0.95}, "min-p": {MinP: 0.05},
	} {
		b.Run(name, func(b *testing.B) {
			s := New(settings, nil)
			for b.Loop() {
				total := kernel.ExpSum(weights, logits, kernel.Max(logits), 1)
				s.drawToken(weights, float64(total), 0.5)
			}
		})
	}
}
