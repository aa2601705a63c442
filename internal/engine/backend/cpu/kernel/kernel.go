// Package kernel holds the SIMD kernels of the forward pass and the sampler.
//
// Vectors are split into chunks of Width values, and a slice holds the same chunk of several tokens. A kernel's result for one
// token never depends on the other tokens, so results are batch-invariant.
package kernel

import (
	"math"
	"unsafe"
)

//go:generate go run ./generate

// Width is the number of values in a chunk.
const Width = 64

// A Vec is one chunk of one token's activations.
type Vec [Width]float32

// A kernelSet implements the package for one instruction set. reference.go has the reference implementation.
type kernelSet struct {
	name                  string
	groupSize, stripCount int             // matMul iterates over a block once for each group of tokens, in stripCount strips
	activationLimits      *overflowLimits // the limits that matMul requires of activations, or nil
	smallBatchSet         *kernelSet      // if set, its matMul is faster for small batches, with bit-identical results

	matMul           func(dst []Vec, weights []Block, x []QuantizedVec, skipBytes, prefetchStride int)
	computeScores    func(dst, queries []Vec, tile *KVTile)
	updateSoftmax    func(scores []Vec, state []SoftmaxState, factor float32)
	accumulateValues func(dst, weights []Vec, state []SoftmaxState, tile *KVTile)
	quantize         func(dst []QuantizedVec, src []Vec, signs *[4][16]float32, limits *overflowLimits)
	convertToFloat16 func(dst []Float16Vec, src []Vec)
	addSquares       func(sums []float32, src []Vec)
	scale            func(dst, src []Vec, weights *Vec, factors []float32)
	swiGLU           func(gates, values []Vec)
	applyRoPE        func(x, angles []Vec)
	findMax          func(x []Vec) float32
	expSum           func(dst, src []Vec, maximum, factor float32) float32
}

// supportedSets lists the kernel sets that this CPU supports, fastest first.
var supportedSets = append(detectSIMDSets(), &referenceSet)

var activeSet = supportedSets[0]

// InstructionSet returns the instruction set in use: amx, avx512, avxvnni, avx2, neon or plain.
func InstructionSet() string { return activeSet.name }

// Cast reinterprets s as a slice of To, and drops an incomplete last element. Neither type may contain pointers.
func Cast[To, From any](s []From) []To {
	n := len(s) * int(unsafe.Sizeof(*new(From))) / int(unsafe.Sizeof(*new(To)))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*To)(unsafe.Pointer(&s[0])), n)
}

// AddSquares adds the sum of the squares of src[t] to sums[t].
func AddSquares(sums []float32, src []Vec) {
	if len(src) > 0 {
		activeSet.addSquares(sums[:len(src)], src)
	}
}

// Scale sets dst[t] to src[t] times factors[t] times weights. dst may be src.
func Scale(dst, src []Vec, weights *Vec, factors []float32) {
	if len(src) > 0 {
		activeSet.scale(dst[:len(src)], src, weights, factors[:len(src)])
	}
}

// SwiGLU sets each element of gates to its SiLU multiplied by the corresponding element of values.
func SwiGLU(gates, values []Vec) {
	if len(gates) > 0 {
		activeSet.swiGLU(gates, values[:len(gates)])
	}
}

// ApplyRoPE rotates each pair x[t][i], x[t][i+32] by the angle whose cosine is angles[t][i] and whose sine is angles[t][i+32].
func ApplyRoPE(x, angles []Vec) {
	if len(x) > 0 {
		activeSet.applyRoPE(x, angles[:len(x)])
	}
}

// Max returns the largest number in x, or -Inf if there is none. It skips NaNs.
func Max(x []float32) float32 {
	chunks := Cast[Vec](x)
	maximum := findScalarMax(x[len(chunks)*Width:])
	if len(chunks) > 0 {
		maximum = max(maximum, activeSet.findMax(chunks))
	}
	return maximum
}

// Argmax returns the index of the first largest number in x, or 0 if there is
// none. It skips NaNs.
func Argmax(x []float32) int {
	const segmentLength = 8 * Width
	maximum, start := float32(math.Inf(-1)), 0
	for i := 0; i < len(x); i += segmentLength {
		if m := Max(x[i:min(i+segmentLength, len(x))]); m > maximum {
			maximum, start = m, i
		}
	}
	for i := start; i < len(x); i++ {
		if x[i] == maximum {
			return i
		}
	}
	return 0
}

// ExpSum sets dst[i] to exp((x[i]-maximum)*factor) and returns the sum. maximum must be at least Max(x), and factor must be
// positive. -Inf and NaN give 0. dst may alias x.
func ExpSum(dst, x []float32, maximum, factor float32) float32 {
	factor = min(factor*math.Log2E, math.MaxFloat32)
	chunks := Cast[Vec](x)
	tailStart := len(chunks) * Width
	sum := storeExp2(dst[tailStart:len(x)], x[tailStart:], maximum, factor)
	if len(chunks) > 0 {
		sum += activeSet.expSum(Cast[Vec](dst), chunks, maximum, factor)
	}
	return sum
}
