package main

// The memory layout of package kernel's types. The first three are element counts, and the others are in bytes.
const (
	width                    = 64
	pageTokens               = 16
	subgroupLength           = 8
	vecSize                  = 4 * width
	quantizedScaleOffset     = width
	quantizedSubgroupsOffset = width + 4
	quantizedSumOffset       = quantizedSubgroupsOffset + 2*width/subgroupLength
	quantizedSize            = quantizedSumOffset + 4
	blockScaleOffset         = width * width
	blockSize                = blockScaleOffset + 2*width
	pageValuesOffset         = 2 * width * pageTokens
)

// A kernelSpec defines the SIMD variant of the function with that name in package kernel's reference.go. No kernel is called with
// an empty slice.
type kernelSpec struct {
	name, params, result string
	emit                 func(*builder)
}

var kernelSpecs = []kernelSpec{
	{"matMul", "dst []Vec, weights []Block, x []QuantizedVec, skipBytes int, prefetchStride int", "", emitMatMul},
	{"computeScores", "dst []Vec, queries []Vec, tile *KVTile", "", emitComputeScores},
	{"updateSoftmax", "scores []Vec, state []SoftmaxState, factor float32", "", emitUpdateSoftmax},
	{"accumulateValues", "dst []Vec, weights []Vec, state []SoftmaxState, tile *KVTile", "", emitAccumulateValues},
	{"quantize", "dst []QuantizedVec, src []Vec, signs *[4][16]float32, limits *overflowLimits", "", emitQuantize},
	{"convertToFloat16", "dst []Float16Vec, src []Vec", "", emitConvertToFloat16},
	{"addSquares", "sums []float32, src []Vec", "", emitAddSquares},
	{"scale", "dst []Vec, src []Vec, weights *Vec, factors []float32", "", emitScale},
	{"swiGLU", "gates []Vec, values []Vec", "", emitSwiGLU},
	{"applyRoPE", "x []Vec, angles []Vec", "", emitApplyRoPE},
	{"findMax", "x []Vec", "float32", emitFindMax},
	{"expSum", "dst []Vec, src []Vec, maximum float32, factor float32", "float32", emitExpSum},
}
