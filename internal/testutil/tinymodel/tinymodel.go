// Package tinymodel generates a model that is small enough for unit tests. Its files have the real formats. Its weights are
// random, so its output is meaningless.
package tinymodel

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/llamada/llamada/internal/testutil"
)

// Options configure a model. Equal options always produce identical files.
type Options struct {
	// Architecture is "qwen3" (the default), "qwen2" or "llama".
	Architecture string

	// Markers adds control tokens for tool calls, tool results and reasoning, and a chat template that uses them in Qwen3's format.
	Markers bool

	// Family adds the control tokens of the named family instead. The chat template writes none of them.
	Family string

	// Biases sets attention_bias and, for "llama", mlp_bias. "qwen2" has neither setting.
	Biases bool

	// Llama3RoPE enables Llama 3's RoPE scaling, with an original context of 32 tokens.
	Llama3RoPE bool
}

// The model's dimensions. As in real checkpoints, embeddingRowCount exceeds the tokenizer's vocabulary size.
const (
	layerCount        = 2
	hiddenSize        = 64
	intermediateSize  = 128
	headCount         = 2
	kvHeadCount       = 1
	embeddingRowCount = 896
	contextLength     = 4096
)

// headDim differs from hiddenSize/headCount for Qwen3, as it does in Qwen3-0.6B.
func (options Options) headDim() int {
	if options.Architecture == "qwen3" {
		return 64
	}
	return hiddenSize / headCount
}

// hasTiedEmbeddings reports whether the embedding matrix is also the output projection.
func (options Options) hasTiedEmbeddings() bool { return options.Architecture == "qwen2" }

// Write writes a model to a temporary directory, which is removed when the test ends.
func Write(tb testing.TB, options Options) (dir string) {
	tb.Helper()
	if options.Architecture == "" {
		options.Architecture = "qwen3"
	}
	className, ok := map[string]string{"qwen3": "Qwen3", "qwen2": "Qwen2", "llama": "Llama"}[options.Architecture]
	if !ok {
		tb.Fatalf(`tinymodel: Architecture is %q, and must be "qwen3", "qwen2" or "llama"`, options.Architecture)
	}
	endOfText, endOfTurn := len(trainVocabulary().tokenStrings), len(trainVocabulary().tokenStrings)+2
	config := object{
		"architectures": []string{className + "ForCausalLM"}, "model_type": options.Architecture,
		"num_hidden_layers": layerCount, "hidden_size": hiddenSize, "intermediate_size": intermediateSize,
		"num_attention_heads": headCount, "num_key_value_heads": kvHeadCount, "head_dim": options.headDim(),
		"vocab_size": embeddingRowCount, "max_position_embeddings": contextLength, "tie_word_embeddings": options.hasTiedEmbeddings(),
		"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 10000, "torch_dtype": "bfloat16",
		"bos_token_id": endOfText, "eos_token_id": endOfTurn,
	}
	if options.Biases {
		config["attention_bias"], config["mlp_bias"] = true, options.Architecture == "llama"
	}
	if options.Llama3RoPE {
		config["rope_scaling"] = object{
			"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32,
		}
	}
	files := map[string][]byte{
		"config.json":            mustMarshal(config),
		"generation_config.json": mustMarshal(object{"eos_token_id": []int{endOfTurn, endOfText}}),
		"model.safetensors":      buildSafetensors(options),
		"tokenizer.json":         TokenizerJSON(options),
		"tokenizer_config.json": mustMarshal(object{
			"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": selectChatTemplate(options),
			"bos_token": nil, "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>",
		}),
	}
	dir = tb.TempDir()
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

type object = map[string]any

func mustMarshal(value any) []byte {
	return testutil.Must(json.Marshal(value, json.Deterministic(true)))
}
