package remote

import (
	"cmp"
	"encoding/json/jsontext"
	"maps"
	"math"
	"time"

	"github.com/llamada/llamada/internal/constraint/bnf"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/remote/replica"
	"github.com/llamada/llamada/internal/model/token"
)

// A Kind describes the HTTP API of one inference engine.
type Kind struct {
	Name string

	// HealthCheckTimeout is the engine's [replica.Options.HealthCheckTimeout].
	HealthCheckTimeout time.Duration

	ownerNames []string // the values of owned_by in its model list

	// completeInfo, if set, adds what the model list lacks. getJSON leaves target unchanged if the route fails.
	completeInfo func(getJSON func(route string, target any), info *Info)

	route               string
	promptKey           string // the key of the prompt's token IDs, which newRequest omits
	grammarTarget       bnf.Target
	maxLogitBiasEntries int // 0 for no limit
	newRequest          func(request engine.Request, endTokens []token.ID) object
	setGrammar          func(fields object, exportedGrammar jsontext.Value)

	paths           eventPaths
	lengthReason    string // the finish reason at the token limit
	endOfTurnReason string // the only other finish reason that is not a failure

	isCumulative       bool // an event may repeat all earlier tokens
	closesConnection   bool // after a stream, with no Connection: close header
	reportsCachedAtEnd bool // the cached token count follows the last token
}

// eventPaths holds gjson paths into one event of a stream. A path is empty if the engine lacks the field.
type eventPaths struct {
	tokenIDs       string
	text           string // set if tokenIDs may omit tokens, which are then recovered from the text
	generatedCount string // cumulative
	cachedCounts   []string
	prefillEvent   string // exists in the events that report prefill progress
	computedCount  string // prompt tokens so far, including the cached ones
	finishReason   string
	abort          string // an error object, when finishReason is a failure
}

type object = map[string]any

// Kinds lists the engines that accept token IDs and a grammar.
var Kinds = []*Kind{LlamaServer, VLLM, SGLang}

// LlamaServer is llama.cpp's server.
var LlamaServer = &Kind{
	Name:       "llama-server",
	ownerNames: []string{"llamacpp"},
	completeInfo: func(getJSON func(string, any), info *Info) {
		var properties llamaServerProperties
		getJSON("/props", &properties)
		info.Source, info.ContextLength = properties.ModelPath, properties.Settings.ContextLength
	},

	route: "/completion", promptKey: "prompt", grammarTarget: bnf.GBNF,
	newRequest: func(request engine.Request, _ []token.ID) object {
		fields := newSamplingFields(request.Sampling)
		delete(fields, "repetition_penalty")
		maps.Copy(fields, object{
			"n_predict": request.MaxTokens, "repeat_penalty": request.Sampling.RepetitionPenalty,
			"seed":     request.Sampling.Seed % math.MaxUint32, // MaxUint32 requests a random seed
			"samplers": []string{"penalties", "top_k", "temperature", "top_p", "min_p"},
			"stream":   true, "return_tokens": true, "return_progress": true,

			// A request that is paused for cache space sends only pings. The default interval of 30 s may exceed the stall timeout.
			"sse_ping_interval": 1,

			// Its prefix cache has no scopes, so a hit would reveal another caller's prompt.
			"cache_prompt": request.CacheScope == "",
		})
		return fields
	},
	setGrammar: func(fields object, gbnf jsontext.Value) { fields["grammar"] = gbnf },

	paths: eventPaths{
		tokenIDs: "tokens", text: "content", generatedCount: "tokens_predicted",
		cachedCounts: []string{"prompt_progress.cache", "timings.cache_n"},
		prefillEvent: "prompt_progress", computedCount: "prompt_progress.processed", finishReason: "stop_type",
	},
	lengthReason: "limit", endOfTurnReason: "eos", closesConnection: true,
}

// llamaServerProperties is the response of llama-server's /props.
type llamaServerProperties struct {
	ModelPath    string `json:"model_path"`
	ChatTemplate string `json:"chat_template"`
	BOSToken     string `json:"bos_token"`
	EOSToken     string `json:"eos_token"`
	Settings     struct {
		ContextLength int `json:"n_ctx"`
	} `json:"default_generation_settings"`
}

// VLLM is vLLM's server, with its Python or Rust front end.
var VLLM = &Kind{
	Name:       "vllm",
	ownerNames: []string{"vllm", "vllm-frontend-rs"},

	route: "/v1/completions", promptKey: "prompt", grammarTarget: bnf.StructuralTag, maxLogitBiasEntries: replica.MaxLogitBiasEntries,
	newRequest: func(request engine.Request, endTokens []token.ID) object {
		fields := newSamplingFields(request.Sampling)
		maps.Copy(fields, object{
			"max_tokens": request.MaxTokens, "stop_token_ids": endTokens, "skip_special_tokens": false,
			"stream": true, "stream_options": object{"include_usage": true}, "return_token_ids": true,
		})
		if request.Sampling.HasSeed { // a seed disables the fused sampler
			fields["seed"] = request.Sampling.Seed % math.MaxInt64
		}
		setCacheSalt(fields, request.CacheScope)
		return fields
	},
	setGrammar: func(fields object, tag jsontext.Value) { fields["structured_outputs"] = object{"structural_tag": tag} },

	paths: eventPaths{
		tokenIDs: "choices.0.token_ids", generatedCount: "usage.completion_tokens",
		cachedCounts: []string{"usage.prompt_tokens_details.cached_tokens"}, finishReason: "choices.0.finish_reason",
	},
	lengthReason: "length", endOfTurnReason: "stop", reportsCachedAtEnd: true,
}

// SGLang is SGLang's server.
var SGLang = &Kind{
	Name:               "sglang",
	HealthCheckTimeout: 30 * time.Second, // its /health waits up to 20 s for a generated token
	ownerNames:         []string{"sglang"},
	completeInfo: func(getJSON func(string, any), info *Info) {
		var server struct {
			MaxInputLength int    `json:"max_req_input_len"`
			TokenizerPath  string `json:"tokenizer_path"`
			ModelPath      string `json:"model_path"`
		}
		getJSON("/server_info", &server)
		if server.MaxInputLength > 0 {
			info.ContextLength = min(info.ContextLength, server.MaxInputLength)
		}
		// It rejects a request whose token limit overlaps the tokens that it reserves for speculative decoding.
		const reservedTokens = 64
		info.Source, info.ContextLength = cmp.Or(server.TokenizerPath, server.ModelPath), max(0, info.ContextLength-reservedTokens)
	},

	route: "/generate", promptKey: "input_ids", grammarTarget: bnf.StructuralTag,
	newRequest: func(request engine.Request, endTokens []token.ID) object {
		parameters := newSamplingFields(request.Sampling)
		maps.Copy(parameters, object{
			"max_new_tokens": request.MaxTokens, "top_k": cmp.Or(request.Sampling.TopK, -1),
			"stop_token_ids": endTokens, "skip_special_tokens": false, "no_stop_trim": true,
		})
		if request.Sampling.HasSeed { // a seed selects a slower sampler
			parameters["sampling_seed"] = request.Sampling.Seed % math.MaxInt32
		}
		fields := object{"sampling_params": parameters, "stream": true}
		setCacheSalt(fields, request.CacheScope)
		return fields
	},
	setGrammar: func(fields object, tag jsontext.Value) { fields["sampling_params"].(object)["structural_tag"] = tag },

	paths: eventPaths{
		tokenIDs: "output_ids", generatedCount: "meta_info.completion_tokens", cachedCounts: []string{"meta_info.cached_tokens"},
		finishReason: "meta_info.finish_reason.type", abort: "meta_info.finish_reason",
	},
	lengthReason: "length", endOfTurnReason: "stop", isCumulative: true,
}
