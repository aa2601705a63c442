package ggufmodel

import (
	"fmt"
	"math"
	"strings"
)

// addArchitecture adds the hyperparameters and tensors that llama.cpp requires of b.Architecture.
func (b *builder) addArchitecture() error {
	b.addKey("general.architecture", b.Architecture)
	b.addHyperparameters(map[string]any{
		"context_length": 32768, "block_count": b.layerCount, "embedding_length": b.hiddenSize, "feed_forward_length": b.feedForwardSize,
		"attention.head_count": b.headCount, "attention.head_count_kv": b.kvHeadCount,
		"attention.key_length": b.headDim, "attention.value_length": b.headDim,
		"attention.layer_norm_rms_epsilon": float32(1e-6), "rope.freq_base": float32(10000),
	})
	embeddingDeviation := 1.0
	switch b.Architecture {
	case "qwen3":
		b.addQwen3()
	case "gpt-oss":
		b.addGPTOSS()
	case "gemma4":
		b.addGemma4()
		embeddingDeviation /= math.Sqrt(float64(b.hiddenSize)) // the model multiplies it back
	case "qwen35":
		b.addQwen35()
	default:
		return fmt.Errorf(`the architecture is %q, and must be "qwen3", "gpt-oss", "gemma4" or "qwen35"`, b.Architecture)
	}
	b.tensors = append(b.tensors, tensor{
		name: "token_embd.weight", dims: []int{b.hiddenSize, b.VocabularySize}, dataType: b.matrixType, deviation: embeddingDeviation,
	})
	b.addConstant("output_norm.weight", 1, b.hiddenSize)
	b.addMatrix("output", b.preciseType, 1, b.hiddenSize, b.VocabularySize)
	return nil
}

func (b *builder) addQwen3() {
	for layer := range b.layerCount {
		b.addNorms(layer, 1, b.hiddenSize, "attn_norm", "ffn_norm")
		b.addNorms(layer, 1, b.headDim, "attn_q_norm", "attn_k_norm")
		b.addAttention(layer, b.headCount)
		b.addFeedForward(layer)
	}
}

func (b *builder) addGPTOSS() {
	b.addHyperparameters(map[string]any{
		"attention.sliding_window": b.SlidingWindow, "expert_feed_forward_length": b.feedForwardSize,
		"expert_count": b.expertCount, "expert_used_count": b.activeExpertCount,
	})
	for layer := range b.layerCount {
		b.addNorms(layer, 1, b.hiddenSize, "attn_norm", "post_attention_norm")
		b.addConstant(formatName(layer, "attn_sinks.weight"), 1, b.headCount)
		for _, matrix := range b.addAttention(layer, b.headCount) {
			b.addBias(matrix)
		}
		b.addBias(b.addMatrix(formatName(layer, "ffn_gate_inp"), typeF32, 1, b.hiddenSize, b.expertCount))
		b.addBias(b.addMatrix(formatName(layer, "ffn_gate_exps"), b.expertType, 1, b.hiddenSize, b.feedForwardSize, b.expertCount))
		b.addBias(b.addMatrix(formatName(layer, "ffn_up_exps"), b.expertType, 1, b.hiddenSize, b.feedForwardSize, b.expertCount))
		b.addBias(b.addMatrix(formatName(layer, "ffn_down_exps"), b.expertType, b.residualGain,
			b.feedForwardSize, b.hiddenSize, b.expertCount))
	}
}

func (b *builder) addGemma4() {
	isSliding := make([]bool, b.layerCount)
	for layer := range b.layerCount {
		isSliding[layer] = layer%2 == 0
		b.addNorms(layer, 1, b.hiddenSize, "attn_norm", "ffn_norm")
		b.addNorms(layer, b.residualGain/2, b.hiddenSize, "post_attention_norm", "post_ffw_norm")
		b.addNorms(layer, math.Pow(float64(b.headDim), -0.25), b.headDim, "attn_q_norm", "attn_k_norm") // the scores are not scaled
		b.addAttention(layer, b.headCount)
		b.addFeedForward(layer)
	}
	b.addConstant("rope_freqs.weight", 1, b.headDim/2)
	b.addHyperparameters(map[string]any{
		"attention.sliding_window": b.SlidingWindow, "attention.sliding_window_pattern": isSliding,
		"attention.key_length_swa": b.headDim, "attention.value_length_swa": b.headDim, "embedding_length_per_layer_input": 0,
	})
}

func (b *builder) addQwen35() {
	const kernelSize, attentionInterval = 4, 4
	valueSize := b.stateSize * b.stateValueHeadCount
	convolutionSize := 2*b.stateSize*b.stateKeyHeadCount + valueSize
	b.addHyperparameters(map[string]any{
		"rope.dimension_count": 64, "rope.dimension_sections": []int32{11, 11, 10, 0}, "full_attention_interval": attentionInterval,
		"ssm.conv_kernel": kernelSize, "ssm.inner_size": valueSize, "ssm.state_size": b.stateSize,
		"ssm.time_step_rank": b.stateValueHeadCount, "ssm.group_count": b.stateKeyHeadCount,
	})
	for layer := range b.layerCount {
		b.addNorms(layer, 1, b.hiddenSize, "attn_norm", "post_attention_norm")
		b.addFeedForward(layer)
		if (layer+1)%attentionInterval == 0 {
			b.addNorms(layer, 1, b.headDim, "attn_q_norm", "attn_k_norm")
			b.addAttention(layer, 2*b.headCount) // a query and a gate for each head
			continue
		}
		b.addMatrix(formatName(layer, "attn_qkv"), b.selectType(layer), 1, b.hiddenSize, convolutionSize)
		b.addMatrix(formatName(layer, "attn_gate"), b.matrixType, 1, b.hiddenSize, valueSize)
		b.addMatrix(formatName(layer, "ssm_conv1d"), typeF32, 1, kernelSize, convolutionSize)
		b.addMatrix(formatName(layer, "ssm_alpha"), b.matrixType, 1, b.hiddenSize, b.stateValueHeadCount)
		b.addMatrix(formatName(layer, "ssm_beta"), b.matrixType, 1, b.hiddenSize, b.stateValueHeadCount)
		b.addMatrix(formatName(layer, "ssm_out"), b.matrixType, b.residualGain, valueSize, b.hiddenSize)
		b.addConstant(formatName(layer, "ssm_dt.bias"), 0, b.stateValueHeadCount)
		b.addConstant(formatName(layer, "ssm_a"), -0.005, b.stateValueHeadCount) // a slow decay, so that the state retains distant tokens
		b.addNorms(layer, 1, b.stateSize, "ssm_norm")
	}
}

// addAttention returns the four projections.
func (b *builder) addAttention(layer, queryHeadCount int) []tensor {
	return []tensor{
		b.addMatrix(formatName(layer, "attn_q"), b.matrixType, 1, b.hiddenSize, queryHeadCount*b.headDim),
		b.addMatrix(formatName(layer, "attn_k"), b.matrixType, 1, b.hiddenSize, b.kvHeadCount*b.headDim),
		b.addMatrix(formatName(layer, "attn_v"), b.selectType(layer), 1, b.hiddenSize, b.kvHeadCount*b.headDim),
		b.addMatrix(formatName(layer, "attn_output"), b.matrixType, b.residualGain, b.headCount*b.headDim, b.hiddenSize),
	}
}

func (b *builder) addFeedForward(layer int) {
	b.addMatrix(formatName(layer, "ffn_gate"), b.matrixType, 1, b.hiddenSize, b.feedForwardSize)
	b.addMatrix(formatName(layer, "ffn_up"), b.matrixType, 1, b.hiddenSize, b.feedForwardSize)
	b.addMatrix(formatName(layer, "ffn_down"), b.selectType(layer), b.residualGain, b.feedForwardSize, b.hiddenSize)
}

// selectType gives half of the layers the precise type, as Q4_K_M does.
func (b *builder) selectType(layer int) tensorType {
	if layer%2 == 0 {
		return b.preciseType
	}
	return b.matrixType
}

func formatName(layer int, name string) string { return fmt.Sprintf("blk.%d.%s", layer, name) }

// addMatrix adds name.weight, which multiplies the magnitude of its input by gain. The input size is dims[0].
func (b *builder) addMatrix(name string, dataType tensorType, gain float64, dims ...int) tensor {
	matrix := tensor{name: name + ".weight", dims: dims, dataType: dataType, deviation: gain / math.Sqrt(float64(dims[0]))}
	b.tensors = append(b.tensors, matrix)
	return matrix
}

func (b *builder) addBias(matrix tensor) {
	b.addConstant(strings.TrimSuffix(matrix.name, "weight")+"bias", 0, matrix.dims[1:]...)
}

func (b *builder) addNorms(layer int, value float64, size int, names ...string) {
	for _, name := range names {
		b.addConstant(formatName(layer, name+".weight"), value, size)
	}
}

func (b *builder) addConstant(name string, value float64, dims ...int) {
	b.tensors = append(b.tensors, tensor{name: name, dims: dims, mean: value})
}
