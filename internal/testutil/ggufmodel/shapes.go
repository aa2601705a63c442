package ggufmodel

// A Shape is an architecture and its dimensions.
type Shape struct {
	Architecture string // "qwen3", "gpt-oss", "gemma4" or "qwen35"

	// VocabularySize is the minimum number of tokens. The vocabulary is padded to it with random words.
	VocabularySize int

	// SlidingWindow is the number of tokens to which every second layer attends, in "gpt-oss" and "gemma4".
	SlidingWindow int

	layerCount, hiddenSize, feedForwardSize int
	headCount, kvHeadCount, headDim         int
	expertCount, activeExpertCount          int

	// The dimensions of the recurrent layers of "qwen35", which are three of every four.
	stateSize, stateKeyHeadCount, stateValueHeadCount int

	// matrixType is the type of most matrices, preciseType that of the output matrix and of half of the value and down projections.
	matrixType, preciseType, expertType tensorType

	// residualGain is the approximate magnitude of each block's output, relative to the token embedding. At 1, the logits
	// depend clearly on the whole history. A small gain lets each token select its own experts in every layer.
	residualGain float64
}

// Tiny shapes in float32, for tests. TinyGPTOSS activates all its experts, because a rounding error could change a top-k selection.
var (
	TinyQwen3  = newTinyShape("qwen3", 2)
	TinyGPTOSS = newTinyShape("gpt-oss", 2)
	TinyGemma4 = newTinyShape("gemma4", 4)
	TinyQwen35 = newTinyShape("qwen35", 4)
)

func newTinyShape(architecture string, layerCount int) Shape {
	return Shape{
		Architecture: architecture, SlidingWindow: 16, layerCount: layerCount, hiddenSize: 64, feedForwardSize: 128,
		headCount: 2, kvHeadCount: 1, headDim: 64, expertCount: 4, activeExpertCount: 4,
		stateSize: 32, stateKeyHeadCount: 2, stateValueHeadCount: 4, residualGain: 1,
	}
}

// Full-size shapes, for benchmarks.
var (
	// Dense8B has the shape of Qwen3-8B in Q4_K_M: 5 GB.
	Dense8B = Shape{
		Architecture: "qwen3", VocabularySize: 151936, layerCount: 36, hiddenSize: 4096, feedForwardSize: 12288,
		headCount: 32, kvHeadCount: 8, headDim: 128, matrixType: typeQ4K, preciseType: typeQ6K, residualGain: 0.1,
	}

	// GPTOSS20B has the shape of gpt-oss-20b in MXFP4: 12 GB.
	GPTOSS20B = Shape{
		Architecture: "gpt-oss", VocabularySize: 201088, SlidingWindow: 128, layerCount: 24, hiddenSize: 2880, feedForwardSize: 2880,
		headCount: 64, kvHeadCount: 8, headDim: 64, expertCount: 32, activeExpertCount: 4,
		matrixType: typeQ8, preciseType: typeQ8, expertType: typeMXFP4, residualGain: 0.2,
	}

	// Hybrid9B has the shape of Qwen3.5-9B in Q4_K_M: 5.6 GB.
	Hybrid9B = Shape{
		Architecture: "qwen35", VocabularySize: 248320, layerCount: 32, hiddenSize: 4096, feedForwardSize: 12288,
		headCount: 16, kvHeadCount: 4, headDim: 256, stateSize: 128, stateKeyHeadCount: 16, stateValueHeadCount: 32,
		matrixType: typeQ4K, preciseType: typeQ6K, residualGain: 0.1,
	}
)
