package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"
)

var (
	inf = float32(math.Inf(1))
	nan = float32(math.NaN())
)

// runOnEachSet runs test with each kernel set that this CPU supports.
func runOnEachSet(t *testing.T, test func(*testing.T, *rand.Rand)) {
	for _, set := range supportedSets {
		t.Run(set.name, func(t *testing.T) { withKernelSet(set, func() { test(t, rand.New(rand.NewPCG(1, 2))) }) })
	}
}

func withKernelSet(set *kernelSet, run func()) {
	defer func(previous *kernelSet) { activeSet = previous }(activeSet)
	activeSet = set
	run()
}

func newRandomVecs(random *rand.Rand, n int, stdDev float64) []Vec {
	vecs := make([]Vec, n)
	for i := range Cast[float32](vecs) {
		vecs[i/Width][i%Width] = float32(stdDev * random.NormFloat64())
	}
	return vecs
}

func quantizeVecs(src []Vec) []QuantizedVec {
	dst := make([]QuantizedVec, len(src))
	Quantize(dst, src)
	return dst
}

// packBlocks returns the blocks whose rows are rows[:64], rows[64:128] and so on.
func packBlocks(rows []Vec) []Block {
	blocks := make([]Block, len(rows)/Width)
	quantized := make([]QuantizedVec, len(rows))
	QuantizeWeights(quantized, rows)
	for i, q := range quantized {
		blocks[i/Width].SetRow(i%Width, &q)
	}
	return blocks
}

func newRandomTile(random *rand.Rand) (w *KVTile, keys, values []Vec) {
	w, keys, values = new(KVTile), newRandomVecs(random, Width, 1), newRandomVecs(random, Width, 1)
	converted := make([]Float16Vec, 2*Width)
	ConvertToFloat16(converted, slices.Concat(keys, values))
	for i := range w {
		w[i] = new(Page)
	}
	for p := range Width {
		w[p/PageTokens].SetKey(p, &converted[p])
		w[p/PageTokens].SetValue(p, &converted[Width+p])
	}
	return w, keys, values
}

func computeDot(a, b *Vec) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

// checkClose applies tolerance as an absolute error, or as a relative error where the expected magnitude exceeds 1.
func checkClose(t *testing.T, label string, actual, expected []float32, tolerance float64) {
	t.Helper()
	for i := range expected {
		if !(math.Abs(float64(actual[i]-expected[i])) <= tolerance*max(1, math.Abs(float64(expected[i])))) {
			t.Fatalf("%s: value %d is %g, expected %g", label, i, actual[i], expected[i])
		}
	}
}

// Each kernel that updates one Vec per token runs on every batch size up to 63. It must match the reference implementation, be
// bit-identical to single-token calls, and not write past the batch.
func TestSIMDKernelsMatchReference(t *testing.T) {
	const maxBatchSize = Width
	runOnEachSet(t, func(t *testing.T, random *rand.Rand) {
		operands, weights := newRandomVecs(random, 3*maxBatchSize, 1), packBlocks(newRandomVecs(random, 3*Width, 0.1))
		quantized, factors := quantizeVecs(operands), operands[0][:maxBatchSize]
		tile, _, _ := newRandomTile(random)
		newStates := func(start, end int) []SoftmaxState {
			states := make([]SoftmaxState, maxBatchSize)
			for i := range states {
				states[i] = SoftmaxState{max: 3 * float32(i), Sum: 2, rescaleFactor: float32(i) / maxBatchSize}
			}
			return states[start:end]
		}
		for name, run := range map[string]func(x []Vec, start, end int){
			"MatMul":           func(x []Vec, start, _ int) { MatMul(x, weights, quantized[start:], maxBatchSize) },
			"ComputeScores":    func(x []Vec, start, _ int) { ComputeScores(x, operands[start:], tile) },
			"AccumulateValues": func(x []Vec, start, end int) { AccumulateValues(x, operands[start:], newStates(start, end), tile) },
			"Scale":            func(x []Vec, start, _ int) { Scale(x, x, &operands[1], factors[start:]) },
			"SwiGLU":           func(x []Vec, start, _ int) { SwiGLU(x, operands[start:]) },
			"ApplyRoPE":        func(x []Vec, start, _ int) { ApplyRoPE(x, operands[start:]) },
			"UpdateSoftmax": func(x []Vec, start, end int) {
				state := newStates(start, end)
				UpdateSoftmax(x, state, 0.125)
				for i, s := range state {
					x[i][0], x[i][1], x[i][2] = s.max, s.Sum, s.rescaleFactor
				}
			},
			"AddSquares": func(x []Vec, start, end int) {
				sums := slices.Clone(factors[start:end])
				AddSquares(sums, x)
				for i, sum := range sums {
					x[i][0] = sum
				}
			},
		} {
			input := newRandomVecs(random, maxBatchSize, 10)
			unbatched, reference := slices.Clone(input), slices.Clone(input)
			withKernelSet(&referenceSet, func() { run(reference, 0, maxBatchSize) })
			for i := range unbatched {
				run(unbatched[i:i+1], i, i+1)
			}
			checkClose(t, name, Cast[float32](unbatched), Cast[float32](reference), 2e-5)
			for n := range maxBatchSize {
				actual := slices.Clone(input)
				run(actual[:n], 0, n)
				expected := slices.Concat(unbatched[:n], input[n:])
				checkClose(t, fmt.Sprintf("%s, batch size %d", name, n), Cast[float32](actual), Cast[float32](expected), 0)
			}
		}
	})
}

// Packed files must be identical on every CPU.
func TestQuantizeIsBitIdenticalToReference(t *testing.T) {
	runOnEachSet(t, func(t *testing.T, random *rand.Rand) {
		src := slices.Concat(newRandomVecs(random, 50, 1), newRandomVecs(random, 5, 1e-12),
			newRandomVecs(random, 5, 1e12), []Vec{{}, {5: -3}})
		for _, limits := range []*overflowLimits{nil, &weightLimits, &avx2ActivationLimits} {
			actual, expected := make([]QuantizedVec, len(src)), make([]QuantizedVec, len(src))
			activeSet.runQuantize(actual, src, limits)
			referenceSet.runQuantize(expected, src, limits)
			for i := range expected {
				if actual[i] != expected[i] {
					t.Fatalf("limits %v, vector %d: got %v, expected %v", limits, i, actual[i], expected[i])
				}
			}
		}
	})
}

func TestMatMulApproximatesDotProduct(t *testing.T) {
	runOnEachSet(t, func(t *testing.T, random *rand.Rand) {
		rows, x := newRandomVecs(random, Width, 0.125), newRandomVecs(random, 3, 1)
		// These quantize to all 127 or all -127, which must not saturate.
		rows[0], rows[1], x[0], x[1] = Vec{0: 1}, Vec{0: -1}, Vec{0: 2}, Vec{0: -2}
		actual, expected := make([]Vec, len(x)), make([]Vec, len(x))
		MatMul(actual, packBlocks(rows), quantizeVecs(x), len(x))
		for i := range x {
			for row := range rows {
				expected[i][row] = float32(computeDot(&rows[row], &x[i]))
			}
		}
		checkClose(t, "MatMul", Cast[float32](actual), Cast[float32](expected), 0.03)
	})
}

// Sums are largest when weights and activations are equal, and when the quantized values are all large or are concentrated in a
// few lanes.
func TestMatMulNeverOverflows(t *testing.T) {
	runOnEachSet(t, func(t *testing.T, random *rand.Rand) {
		for range 50 {
			rows := newRandomVecs(random, Width, 0.1)
			for i := range rows {
				density, sign := random.Float64(), float32(1-2*random.IntN(2))
				for j := range Width {
					if random.Float64() < density {
						rows[i][j] += sign
					}
					if random.Float64() < float64(i%4)/8 {
						sign = -sign
					}
				}
				applyHadamard(&rows[i]) // quantization inverts this transform
			}
			actual, expected, weights, x := make([]Vec, Width), make([]Vec, Width), packBlocks(rows), quantizeVecs(rows)
			activeSet.runMatMul(actual, weights, x, Width)
			referenceSet.runMatMul(expected, weights, x, Width)
			checkClose(t, "MatMul", Cast[float32](actual), Cast[float32](expected), 2e-5)
		}
	})
}

func TestRowQuantizationRoundTrips(t *testing.T) {
	rows := newRandomVecs(rand.New(rand.NewPCG(1, 2)), Width, 1)
	block, actual := packBlocks(rows)[0], Vec{}
	for i := range rows {
		block.DequantizeRow(&actual, i)
		checkClose(t, "row", actual[:], rows[i][:], 0.03)
	}
	if block.SetRow(0, &quantizeVecs([]Vec{{1e6}})[0]) {
		t.Error("SetRow: got true for a scale that overflows float16, expected false")
	}
}

func TestOnlineSoftmaxMatchesFullSoftmax(t *testing.T) {
	runOnEachSet(t, func(t *testing.T, random *rand.Rand) {
		const visibleCount, factor = 100, 0.3 // the second tile is partly masked, and the third fully
		query, actual, state := newRandomVecs(random, 1, 1), make([]Vec, 1), []SoftmaxState{NewSoftmaxState()}
		var expected Vec
		var total float32
		for start := 0; start < 3*Width; start += Width {
			tile, keys, values := newRandomTile(random)
			scores, previousOutput := make([]Vec, 1), actual[0]
			ComputeScores(scores, query, tile)
			for p := range Width {
				if start+p >= visibleCount {
					scores[0][p] = -inf
					continue
				}
				weight := float32(math.Exp(factor * computeDot(&query[0], &keys[p])))
				total += weight
				for i := range expected {
					expected[i] += weight * values[p][i]
				}
			}
			UpdateSoftmax(scores, state, factor)
			AccumulateValues(actual, scores, state, tile)
			if start >= visibleCount && actual[0] != previousOutput {
				t.Errorf("got %v after a fully masked tile, expected %v", actual[0], previousOutput)
			}
		}
		for i := range expected {
			actual[0][i], expected[i] = actual[0][i]/state[0].Sum, expected[i]/total
		}
		checkClose(t, "attention", actual[0][:], expected[:], 2e-3)
	})
}

func TestFloat16ConversionSaturates(t *testing.T) {
	runOnEachSet(t, func(t *testing.T, random *rand.Rand) {
		src, actual := newRandomVecs(random, 2, 100), make([]Float16Vec, 2)
		src[0] = Vec{inf, -inf, nan, 65520, -1e9, 1e-7}
		ConvertToFloat16(actual, src)
		src[0] = Vec{65504, -65504, -65504, 65504, -65504, 1e-7}
		for i, half := range Cast[float16.Float16](actual) {
			if expected := float16.Fromfloat32(src[i/Width][i%Width]); half != expected {
				t.Errorf("value %d is %v, expected %v", i, half, expected)
			}
		}
	})
}

func TestSwiGLUAtExtremeInputs(t *testing.T) {
	runOnEachSet(t, func(t *testing.T, _ *rand.Rand) {
		gates := []Vec{{-1e4, -100, 0, 1, 100, 1e4}}
		SwiGLU(gates, []Vec{{1, 1, 1, 2, 1, 1}})
		checkClose(t, "SwiGLU", gates[0][:], []float32{0, 0, 0, 2 / (1 + 1/math.E), 100, 1e4}, 1e-5)
	})
}

func TestSamplerKernels(t *testing.T) {
	runOnEachSet(t, func(t *testing.T, random *rand.Rand) {
		for _, n := range []int{4, 63, 64, 65, 512, 513, 3000} {
			for range 10 {
				x, indexes := Cast[float32](newRandomVecs(random, n/Width+1, 3))[:n], random.Perm(n)
				x[indexes[0]], x[indexes[1]], x[indexes[2]], x[indexes[3]] = 20, 20, nan, -inf
				if actual, expected := Argmax(x), min(indexes[0], indexes[1]); actual != expected || Max(x) != 20 {
					t.Fatalf("of %d: Argmax = %d, expected %d; Max = %g, expected 20", n, actual, expected, Max(x))
				}
				expected, total := make([]float32, n), 0.0
				for i, v := range x {
					if i != indexes[2] {
						expected[i] = float32(math.Exp(float64(v-20) / 4))
						total += float64(expected[i])
					}
				}
				sum := ExpSum(x, x, 20, 0.25)
				checkClose(t, "ExpSum", append(x, sum), append(expected, float32(total)), 1e-5)
				if x[indexes[0]] != 1 || x[indexes[2]] != 0 || x[indexes[3]] != 0 {
					t.Fatalf("maximum, NaN and -Inf: got %g, %g and %g, expected 1, 0 and 0", x[indexes[0]], x[indexes[2]], x[indexes[3]])
				}
			}
		}
		if Max(nil) != -inf || Argmax(nil) != 0 || ExpSum(nil, nil, 0, 1) != 0 {
			t.Errorf("empty input: got %g, %d and %g, expected -Inf, 0 and 0", Max(nil), Argmax(nil), ExpSum(nil, nil, 0, 1))
		}
		x := Vec{3: 1}
		if sum := ExpSum(x[:], x[:], 1, inf); sum != 1 {
			t.Errorf("temperature near 0: got the sum %g, expected 1", sum)
		}
	})
}
