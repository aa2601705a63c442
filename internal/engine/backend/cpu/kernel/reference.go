package kernel

import (
	"math"
	"unsafe"

	"github.com/x448/float16"
)

// referenceSet runs on any CPU. The tests compare the SIMD variants with it.
var referenceSet = kernelSet{
	name: "plain", groupSize: 1, stripCount: 1,
	matMul: matMul, computeScores: computeScores, updateSoftmax: updateSoftmax, accumulateValues: accumulateValues,
	quantize: quantize, convertToFloat16: convertToFloat16, addSquares: addSquares, scale: scale,
	swiGLU: swiGLU, applyRoPE: applyRoPE, findMax: findMax, expSum: expSum,
}

// matMul skips skipBytes bytes of x after the chunks of each block.
func matMul(dst []Vec, weights []Block, x []QuantizedVec, skipBytes, _ int) {
	stride := len(dst) + skipBytes/int(unsafe.Sizeof(x[0]))
	for k := range weights {
		block := &weights[k]
		for t := range dst {
			q := &x[k*stride+t]
			var sums [Width]int32
			for i := range block.weights {
				a, b, c, d := int32(q.values[4*i]), int32(q.values[4*i+1]), int32(q.values[4*i+2]), int32(q.values[4*i+3])
				for row := range sums {
					w := &block.weights[i][row]
					sums[row] += int32(w[0])*a + int32(w[1])*b + int32(w[2])*c + int32(w[3])*d
				}
			}
			for row, sum := range sums {
				dst[t][row] += float32(sum+q.offset) * block.rowScales[row].Float32() * q.scale
			}
		}
	}
}

func computeScores(dst, queries []Vec, tile *KVTile) {
	for position := range Width {
		for i := range Width {
			key := tile[position/PageTokens].keys[i][position%PageTokens].Float32()
			for q := range dst {
				dst[q][position] += queries[q][i] * key
			}
		}
	}
}

func updateSoftmax(scores []Vec, state []SoftmaxState, factor float32) {
	for q := range scores {
		s, x := &state[q], scores[q][:]
		maximum := max(s.max, findScalarMax(x))
		s.max, s.rescaleFactor = maximum, exp2((s.max-maximum)*factor)
		s.Sum = s.Sum*s.rescaleFactor + storeExp2(x, x, maximum, factor)
	}
}

func accumulateValues(dst, weights []Vec, state []SoftmaxState, tile *KVTile) {
	for i := range Width {
		for q := range dst {
			dst[q][i] *= state[q].rescaleFactor
		}
		for position := range Width {
			value := tile[position/PageTokens].values[position%PageTokens][i].Float32()
			for q := range dst {
				dst[q][i] += weights[q][position] * value
			}
		}
	}
}

// applyHadamard applies the Walsh-Hadamard transform to x. Applying it twice multiplies x by Width.
func applyHadamard(x *Vec) {
	for distance := 1; distance < Width; distance *= 2 {
		for start := 0; start < Width; start += 2 * distance {
			for i := start; i < start+distance; i++ {
				x[i], x[i+distance] = x[i]+x[i+distance], x[i]-x[i+distance]
			}
		}
	}
}

func quantize(dst []QuantizedVec, src []Vec, _ *[4][16]float32, limits *overflowLimits) {
	for t, x := range src {
		applyHadamard(&x)
		maximum := float32(1e-30)
		for _, v := range x {
			maximum = max(maximum, v, -v)
		}
		if limits != nil {
			maximum = max(maximum, limits.computeMinRange(&x))
		}
		q := QuantizedVec{scale: maximum * dequantizeFactor}
		for i, v := range x {
			q.values[i] = int8(math.RoundToEven(float64(v * (127 / maximum))))
			q.offset -= 128 * int32(q.values[i])
			if limits != nil {
				q.subgroupOffsets[i/16*2+i/2%2] += 128 * int16(q.values[i])
			}
		}
		dst[t] = q
	}
}

// computeMinRange returns the smallest magnitude that can be quantized to 127 while x stays within the limits.
func (l *overflowLimits) computeMinRange(x *Vec) (minRange float32) {
	sumSquares := func(i int) float32 { return float32(x[i]*x[i]) + float32(x[i+8]*x[i+8]) } // the conversions prevent FMA
	for i := 0; i < Width; i += 2 {
		minRange = max(minRange, l.pairFactor*max(x[i]+x[i+1], -x[i]-x[i+1]))
		if i%16 < 4 {
			sum := (sumSquares(i) + sumSquares(i+4)) + (sumSquares(i+1) + sumSquares(i+5))
			minRange = max(minRange, l.subgroupFactor*float32(math.Sqrt(float64(sum))))
		}
	}
	return minRange
}

func convertToFloat16(dst []Float16Vec, src []Vec) {
	const limit = 65504
	for t := range src {
		for i, v := range src[t] {
			if !(v > -limit) { // or NaN
				v = -limit
			}
			dst[t][i] = float16.Fromfloat32(min(v, limit))
		}
	}
}

func addSquares(sums []float32, src []Vec) {
	for t := range src {
		for _, v := range src[t] {
			sums[t] += v * v
		}
	}
}

func scale(dst, src []Vec, weights *Vec, factors []float32) {
	for t := range src {
		for i, v := range src[t] {
			dst[t][i] = v * factors[t] * weights[i]
		}
	}
}

func swiGLU(gates, values []Vec) {
	for t := range gates {
		for i, v := range gates[t] {
			gates[t][i] = v / (1 + exp2(-v*math.Log2E)) * values[t][i]
		}
	}
}

func applyRoPE(x, angles []Vec) {
	const half = Width / 2
	for t := range x {
		for i := range half {
			first, second, cos, sin := x[t][i], x[t][i+half], angles[t][i], angles[t][i+half]
			x[t][i], x[t][i+half] = first*cos-second*sin, second*cos+first*sin
		}
	}
}

func findMax(x []Vec) float32 { return findScalarMax(Cast[float32](x)) }

func expSum(dst, src []Vec, maximum, factor float32) float32 {
	return storeExp2(Cast[float32](dst), Cast[float32](src), maximum, factor)
}

func findScalarMax(x []float32) float32 {
	maximum := float32(math.Inf(-1))
	for _, v := range x {
		if v > maximum {
			maximum = v
		}
	}
	return maximum
}

// storeExp2 sets dst[i] to 2^((src[i]-maximum)*factor) and returns the sum.
func storeExp2(dst, src []float32, maximum, factor float32) float32 {
	var sum float64
	for i, v := range src {
		dst[i] = exp2((v - maximum) * factor)
		sum += float64(dst[i])
	}
	return float32(sum)
}

func exp2(x float32) float32 {
	if x > -127 {
		return float32(math.Exp2(float64(x)))
	}
	return 0
}
