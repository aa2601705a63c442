package chat

import "github.com/llamada/llamada/internal/api"

const (
	useFormatHint = "use response_format"
	omitHint      = "omit it"
)

var zeroValues = []string{"0", "0.0"}

// unsupportedFields lists the unimplemented fields, of OpenAI and of other open-model servers, that would change the
// reply.
var unsupportedFields = []struct {
	field         string
	defaultValues []string // the accepted values besides null, as compact JSON
	hint          string
}{
	{"n", []string{"1"}, "send one request for each choice"},
	{"best_of", []string{"1"}, omitHint},
	{"logprobs", []string{"false"}, omitHint},
	{"top_logprobs", []string{"0"}, omitHint},
	{"prompt_logprobs", nil, omitHint},
	{"modalities", []string{`["text"]`, "[]"}, "only text can be generated"},
	{"audio", nil, "only text can be generated"},
	{"moderation", nil, "this server has no moderation model"},
	{"web_search_options", nil, "declare a search tool of your own"},
	{"guided_json", nil, useFormatHint},
	{"guided_choice", nil, useFormatHint},
	{"guided_regex", nil, useFormatHint},
	{"guided_grammar", nil, useFormatHint},
	{"structured_outputs", nil, useFormatHint},
	{"json_schema", nil, useFormatHint},
	{"grammar", []string{`""`}, useFormatHint},
	{"regex", nil, useFormatHint},
	{"ebnf", nil, useFormatHint},
	{"chat_template", nil, "the model's own template is always used"},
	{"documents", []string{"[]"}, "put them in a message"},
	{"add_generation_prompt", []string{"true"}, omitHint},
	{"continue_final_message", []string{"false"}, omitHint},
	{"truncate_prompt_tokens", nil, "a prompt is never truncated"},
	{"echo", []string{"false"}, omitHint},
	{"min_tokens", []string{"0"}, omitHint},
	{"ignore_eos", []string{"false"}, omitHint},
	{"stop_token_ids", []string{"[]"}, "use stop"},
	{"include_stop_str_in_output", []string{"false"}, omitHint},
	{"bad_words", []string{"[]"}, "use logit_bias"},
	{"allowed_token_ids", nil, "use logit_bias"},
	{"n_predict", []string{"-1"}, "use max_tokens"},
	{"typical_p", []string{"1", "1.0"}, omitHint},
	{"mirostat", zeroValues, omitHint},
	{"dry_multiplier", zeroValues, omitHint},
	{"xtc_probability", zeroValues, omitHint},
	{"dynatemp_range", zeroValues, omitHint},
}

func rejectUnsupportedFields(body *api.Field) {
	for _, entry := range unsupportedFields {
		api.RejectUnsupported(body.Get(entry.field), entry.hint, entry.defaultValues...)
	}
}
