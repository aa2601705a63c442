package kernel

import (
	"unsafe"

	"github.com/x448/float16"
)

// A QuantizedVec holds the Hadamard transform of a Vec in 8 bits. The transform spreads outliers across the chunk and preserves
// dot products. The quantization error is about half that of untransformed blocks of 32, with half as many scales.
type QuantizedVec struct {
	values          [Width]int8
	scale           float32          // the magnitude that 127 represents, multiplied by dequantizeFactor
	subgroupOffsets [Width / 8]int16 // like offset, but per subgroup and subtracted; set only with overflowLimits
	offset          int32            // cancels the zero point of 128 in the weights
}

// overflowLimits bound quantized values for AVX2, which is twice as fast if it accumulates products in 16 bits. It accumulates by
// subgroup: in each 16 values, the even pairs form one subgroup and the odd pairs another.
//
// The sum of a pair's products does not saturate if the two activations sum to at most 128. A subgroup's sum does not overflow
// if the product of the two operands' L2 norms is at most 32767. Rounding adds less than 1.5 to each norm.
type overflowLimits struct {
	pairFactor, subgroupFactor float32 // 127 divided by the limit on a pair's sum and on a subgroup's L2 norm; 0 for no limit
}

var (
	weightLimits         = overflowLimits{subgroupFactor: 127.0 / 208} // rarely reached, so one packed file serves all CPUs
	avx2ActivationLimits = overflowLimits{pairFactor: 1, subgroupFactor: 127.0 / 154}
)

// dequantizeFactor cancels the int8 range and the gain of the Hadamard transform, for both operands of a product.
const dequantizeFactor = 1.0 / (127 * 127 * Width)

// A Block is a 64 by 64 submatrix of weights. Each row is quantized like a QuantizedVec.
type Block struct {
	weights   [Width / 4][Width][4]uint8 // interleaved by four columns, with a zero point of 128
	rowScales Float16Vec                 // the magnitude that 127 represents in each row
}

// BlockBytes is the size of a Block.
const BlockBytes = int(unsafe.Sizeof(Block{}))

// hadamardSigns[s][i] is the sign of lane i's own term in stage s of the transform.
var hadamardSigns = func() (table [4][16]float32) {
	for stage := range table {
		for i := range table[stage] {
			table[stage][i] = float32(1 - 2*(i>>stage&1))
		}
	}
	return table
}()

// Quantize quantizes the activations in src to dst.
func Quantize(dst []QuantizedVec, src []Vec) {
	activeSet.runQuantize(dst, src, activeSet.activationLimits)
}

// QuantizeWeights quantizes rows for a Block. The result is identical on every CPU.
func QuantizeWeights(dst []QuantizedVec, src []Vec) { activeSet.runQuantize(dst, src, &weightLimits) }

func (set *kernelSet) runQuantize(dst []QuantizedVec, src []Vec, limits *overflowLimits) {
	if len(src) > 0 {
		set.quantize(dst[:len(src)], src, &hadamardSigns, limits)
	}
}

// MatMul adds to dst[t] the product of 64 matrix rows and the activations of token t. The chunk of token t that multiplies
// weights[k] is x[k*stride+t].
func MatMul(dst []Vec, weights []Block, x []QuantizedVec, stride int) {
	if len(dst) > 0 {
		activeSet.runMatMul(dst, weights, x, stride)
	}
}

func (set *kernelSet) runMatMul(dst []Vec, weights []Block, x []QuantizedVec, stride int) {
	const maxSmallBatch = 7
	if set.smallBatchSet != nil && len(dst) <= maxSmallBatch {
		set = set.smallBatchSet
	}
	_ = x[(len(weights)-1)*stride+len(dst)-1]
	stepCount := (len(dst) + set.groupSize - 1) / set.groupSize * set.stripCount * Width / 4
	set.matMul(dst, weights, x, (stride-len(dst))*int(unsafe.Sizeof(x[0])), (BlockBytes+stepCount-1)/stepCount)
}

// SetRow stores q, from QuantizeWeights, as a row of the block. It returns false if the row's scale overflows float16.
func (b *Block) SetRow(row int, q *QuantizedVec) bool {
	words := Cast[uint32](q.values[:])
	for i, word := range words {
		*(*uint32)(unsafe.Pointer(&b.weights[i][row])) = word ^ 0x80808080
	}
	b.rowScales[row] = float16.Fromfloat32(q.scale / dequantizeFactor)
	return b.rowScales[row].IsFinite()
}

// DequantizeRow dequantizes a row of the block to dst.
func (b *Block) DequantizeRow(dst *Vec, row int) {
	step := b.rowScales[row].Float32() / (127 * Width)
	for i := range dst {
		dst[i] = (float32(b.weights[i/4][row][i%4]) - 128) * step
	}
	applyHadamard(dst)
}
