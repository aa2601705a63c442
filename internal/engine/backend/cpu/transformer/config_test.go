package transformer

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/testutil"
)

// buildConfigJSON returns a config.json in which members override the defaults.
func buildConfigJSON(members string) []byte {
	return []byte(`{"model_type": "llama", "vocab_size": 100, "num_hidden_layers": 30, "hidden_size": 256,
		"intermediate_size": 100, "num_attention_heads": 4, "max_position_embeddings": 131072, ` + members + `}`)
}

const llama3Rope = `"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192`

func TestEquivalentConfigsParseEqually(t *testing.T) {
	for _, pair := range [][2]string{
		{`"head_dim": 64, "num_key_value_heads": 4`, `"head_dim": null, "num_key_value_heads": null`},
		{`"rope_theta": 10000, "rms_norm_eps": 1e-6, "hidden_act": "silu"`, `"rope_scaling": null, "quantization_config": null`},
		{`"rope_theta": 1e6`, `"rope_parameters": {"rope_type": "default", "rope_theta": 1000000}`},
		{
			`"rope_theta": 5e5, "rope_scaling": {"type": "llama3", ` + llama3Rope + `}`,
			`"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, ` + llama3Rope + `}`,
		},
		{`"model_type": "qwen3"`, `"model_type": "qwen3", "head_dim": null, "rms_norm_eps": null, "hidden_act": null`},
		{`"model_type": "qwen3"`, `"model_type": "qwen3", "head_dim": 128, "architectures": ["Qwen3ForCausalLM"]`},
		{`"model_type": "qwen2"`, `"model_type": "qwen2", "sliding_window": 32768, "use_sliding_window": false, "max_window_layers": 21`},
		{`"model_type": "qwen2"`, `"model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 30`},
		{`"model_type": "qwen2"`, `"model_type": "qwen2", "use_sliding_window": true, "sliding_window": null`},
	} {
		expected, actual := testutil.Must(ParseConfig(buildConfigJSON(pair[0]))), testutil.Must(ParseConfig(buildConfigJSON(pair[1])))
		if !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s: got %+v, expected %+v, as for %s", pair[1], actual, expected, pair[0])
		}
	}
}

func TestInvalidConfigsAreRejected(t *testing.T) {
	const hint = ": run this model on llama-server, vLLM or SGLang"
	for members, expected := range map[string]string{
		`"model_type": "qwen3_moe"`:                              `model_type "qwen3_moe"` + hint,
		`"model_type": "gemma4", "hidden_size": [1, 2]`:          `model_type "gemma4"` + hint,
		`"architectures": ["LlamaForSequenceClassification"]`:    `"LlamaForSequenceClassification"` + hint,
		`"quantization_config": {"quant_method": "awq"}`:         "already quantized" + hint,
		`"quantization": {"bits": 4}`:                            "already quantized" + hint,
		`"hidden_act": "gelu"`:                                   `hidden_act "gelu"` + hint,
		`"model_type": "qwen2", "use_sliding_window": true`:      "sliding-window attention" + hint,
		`"layer_types": ["full_attention", "sliding_attention"]`: "sliding-window attention" + hint,
		`"rope_scaling": {"type": "yarn", "factor": 4}`:          `rope_type "yarn"` + hint,
		`"rope_parameters": {"rope_type": "linear"}`:             `rope_type "linear"` + hint,
		`"rope_parameters": {"full_attention": {}}`:              "by layer type" + hint,
		`"rope_parameters": {"partial_rotary_factor": 0.5}`:      "partial_rotary_factor" + hint,
		`"rope_interleaved": true`:                               "rope_interleaved" + hint,
		`"rope_scaling": {"rope_type": "llama3"}`:                "needs factor",
		`"rope_theta": -1`:                                       "rope_theta",
		`"num_attention_heads": 0`:                               "num_attention_heads is 0",
		`"num_key_value_heads": 3`:                               "must divide",
		`"head_dim": 63`:                                         "must be even",
		`"hidden_size": 1000000000000`:                           "hidden_size is 1000000000000",
		`"rms_norm_eps": 0`:                                      "rms_norm_eps is 0",
		`"vocab_size": "many"`:                                   "vocab_size",
		`"vocab_size"`:                                           "invalid character",
	} {
		if _, err := ParseConfig(buildConfigJSON(members)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", members, err, expected)
		}
	}
}

func TestLlama3RoPEScalesOnlyLowFrequencies(t *testing.T) {
	unscaled := testutil.Must(ParseConfig(buildConfigJSON(`"rope_theta": 5e5`))).frequencies
	scaledJSON := buildConfigJSON(`"rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3", ` + llama3Rope + `}`)
	scaled := testutil.Must(ParseConfig(scaledJSON)).frequencies
	// Pair 16 makes 1.84 rotations in 8,192 positions, which is 28% of the way from 1 to 4.
	for pair, expected := range map[int]float64{0: 1, 14: 1, 16: 0.3711, 18: 0.125, 31: 0.125} {
		if actual := float64(scaled[pair] / unscaled[pair]); math.Abs(actual-expected) > 1e-4 {
			t.Errorf("pair %d: got the frequency ratio %g, expected %g", pair, actual, expected)
		}
	}
}

func FuzzParseConfig(f *testing.F) {
	f.Add(buildConfigJSON(`"rope_scaling": {"rope_type": "llama3", ` + llama3Rope + `}`))
	f.Add(buildConfigJSON(`"model_type": "qwen3", "head_dim": 80, "num_key_value_heads": 2`))
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := ParseConfig(text)
		if err != nil {
			return
		}
		if c.PackedBytes() <= 0 || c.PageBytes() <= 0 {
			t.Errorf("got the sizes %d and %d, expected positive values", c.PackedBytes(), c.PageBytes())
		}
		for _, frequency := range c.frequencies {
			if !(frequency >= 0 && frequency <= 1) {
				t.Errorf("got the frequency %g, expected a value from 0 to 1", frequency)
			}
		}
	})
}
