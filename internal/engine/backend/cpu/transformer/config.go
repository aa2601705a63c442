package transformer

import (
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
)

// A Config holds the settings in a model's config.json that the forward pass uses.
type Config struct {
	MaxPositions int // max_position_embeddings
	VocabSize    int // vocab_size, which is the length of a row of logits
	modelShape
	epsilon     float32
	frequencies []float32 // the RoPE frequency of each pair of a head's dimensions
}

// modelShape determines the layout of the packed file.
type modelShape struct {
	layerCount, hiddenSize, intermediateSize int
	headCount, kvHeadCount, headDim          int
	hasTiedEmbeddings, hasHeadNorms          bool
	hasQKVBias, hasOutputBias                bool
	hasMLPBias                               bool
}

// configFile is config.json in the format of transformers.
type configFile struct {
	Architectures    []string `json:"architectures"`
	VocabSize        int      `json:"vocab_size"`
	MaxPositions     int      `json:"max_position_embeddings"`
	LayerCount       int      `json:"num_hidden_layers"`
	HiddenSize       int      `json:"hidden_size"`
	IntermediateSize int      `json:"intermediate_size"`
	HeadCount        int      `json:"num_attention_heads"`
	KVHeadCount      int      `json:"num_key_value_heads"`
	HeadDim          int      `json:"head_dim"`
	Epsilon          float32  `json:"rms_norm_eps"`
	Activation       string   `json:"hidden_act"`
	TieEmbeddings    bool     `json:"tie_word_embeddings"`
	AttentionBias    bool     `json:"attention_bias"`
	MLPBias          bool     `json:"mlp_bias"`

	Quantization     map[string]any `json:"quantization_config"`
	MLXQuantization  map[string]any `json:"quantization"`
	LayerTypes       []string       `json:"layer_types"`
	UseSlidingWindow bool           `json:"use_sliding_window"`
	SlidingWindow    *int           `json:"sliding_window"`
	MaxWindowLayers  int            `json:"max_window_layers"`
	ropeConfig
}

// newDefaultConfig returns the defaults of transformers for modelType, or false if modelType is unsupported.
func newDefaultConfig(modelType string) (file configFile, ok bool) {
	file = configFile{MaxPositions: 32768, Epsilon: 1e-6, Activation: "silu", SlidingWindow: new(4096), MaxWindowLayers: 28}
	switch modelType {
	case "llama":
		file.MaxPositions = 2048
	case "qwen2":
	case "qwen3":
		file.HeadDim = 128
	default:
		return file, false
	}
	return file, true
}

// ParseConfig parses a config.json. It rejects any model for which Forward would differ from transformers.
func ParseConfig(configJSON []byte) (*Config, error) {
	var model struct {
		Type string `json:"model_type"`
	}
	if err := json.Unmarshal(configJSON, &model, lenientOptions); err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	file, ok := newDefaultConfig(model.Type)
	if !ok {
		return nil, newUnsupportedError("model_type %q", model.Type)
	}
	if err := json.Unmarshal(configJSON, &file, lenientOptions); err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	file.KVHeadCount = cmp.Or(file.KVHeadCount, file.HeadCount)
	file.HeadDim = cmp.Or(file.HeadDim, file.HiddenSize/max(file.HeadCount, 1))
	if err := cmp.Or(file.validateFeatures(model.Type), file.validateSizes()); err != nil {
		return nil, err
	}
	frequencies, err := file.computeFrequencies(file.HeadDim, file.MaxPositions)
	if err != nil {
		return nil, err
	}
	isQwen2 := model.Type == "qwen2"
	return &Config{
		MaxPositions: file.MaxPositions, VocabSize: file.VocabSize, epsilon: file.Epsilon, frequencies: frequencies,
		modelShape: modelShape{
			layerCount: file.LayerCount, hiddenSize: file.HiddenSize, intermediateSize: file.IntermediateSize,
			headCount: file.HeadCount, kvHeadCount: file.KVHeadCount, headDim: file.HeadDim,
			hasTiedEmbeddings: file.TieEmbeddings, hasHeadNorms: model.Type == "qwen3",
			hasQKVBias: isQwen2 || file.AttentionBias, hasOutputBias: !isQwen2 && file.AttentionBias,
			hasMLPBias: model.Type == "llama" && file.MLPBias,
		},
	}, nil
}

// lenientOptions accept duplicate names and unpaired surrogates, as Python's json module does. A null leaves a number or string
// at its default.
var lenientOptions = json.JoinOptions(
	jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsonv1.MergeWithLegacySemantics(true))

func newUnsupportedError(format string, args ...any) error {
	return fmt.Errorf("the embedded engine runs dense Qwen3, Qwen2 and Llama models and does not support %s: "+
		"run this model on llama-server, vLLM or SGLang", fmt.Sprintf(format, args...))
}

func (file *configFile) validateFeatures(modelType string) error {
	for _, name := range file.Architectures {
		if !strings.EqualFold(name, modelType+"ForCausalLM") {
			return newUnsupportedError("the architecture %q", name)
		}
	}
	usesSlidingWindow := file.UseSlidingWindow && file.SlidingWindow != nil && file.MaxWindowLayers < file.LayerCount
	if file.LayerTypes != nil {
		usesSlidingWindow = slices.ContainsFunc(file.LayerTypes, func(kind string) bool { return kind != "full_attention" })
	}
	switch {
	case len(file.Quantization)+len(file.MLXQuantization) > 0:
		return newUnsupportedError("checkpoints that are already quantized")
	case file.Activation != "silu" && file.Activation != "swish":
		return newUnsupportedError("hidden_act %q", file.Activation)
	case usesSlidingWindow:
		return newUnsupportedError("sliding-window attention")
	}
	return nil
}

// validateSizes applies limits that exceed every real model, and that prevent products of sizes from overflowing.
func (file *configFile) validateSizes() error {
	for _, size := range []struct {
		name         string
		value, limit int
	}{
		{"vocab_size", file.VocabSize, 1 << 22},
		{"max_position_embeddings", file.MaxPositions, 1 << 30},
		{"num_hidden_layers", file.LayerCount, 1 << 10},
		{"hidden_size", file.HiddenSize, 1 << 16},
		{"intermediate_size", file.IntermediateSize, 1 << 18},
		{"num_attention_heads", file.HeadCount, 1 << 9},
		{"num_key_value_heads", file.KVHeadCount, file.HeadCount},
		{"head_dim", file.HeadDim, 1 << 10},
	} {
		if size.value < 1 || size.value > size.limit {
			return fmt.Errorf("config.json: %s is %d, and must be from 1 to %d", size.name, size.value, size.limit)
		}
	}
	switch {
	case file.HeadCount%file.KVHeadCount != 0:
		return fmt.Errorf("config.json: num_key_value_heads (%d) must divide num_attention_heads (%d)", file.KVHeadCount, file.HeadCount)
	case file.HeadDim%2 != 0:
		return fmt.Errorf("config.json: head_dim is %d, and must be even", file.HeadDim)
	case file.Epsilon <= 0:
		return fmt.Errorf("config.json: rms_norm_eps is %g, and must be positive", file.Epsilon)
	}
	return nil
}
