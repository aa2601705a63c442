package chat_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/api/chat"
)

const conversation = `{"messages": [
	{"role": "developer", "content": [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}]},
	{"role": "user", "content": [{"type": "text", "text": "Here?"}, {"type": "image_url", "image_url": {"url": "data:x"}}]},
	{"role": "assistant", "content": null, "refusal": null, "audio": null, "function_call": null, "annotations": [],
		"reasoning": "Hm.", "tool_calls": [
		{"id": "a", "type": "function", "function": {"name": "tide", "arguments": "{\"m\": 2.50}"}},
		{"id": "b", "function": {"name": "tide", "arguments": {"z": 1, "a": 2}}}]},
	{"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": "low"}, {"type": "image_url", "image_url": "data:y"}]},
	{"role": "tool", "tool_call_id": "a", "content": null},
	{"role": "assistant", "reasoning_content": "Hm.", "function_call": {"name": "wind", "arguments": "{}"}},
	{"role": "function", "name": "wind", "content": "calm"}]}`

func TestDecodeHistory(t *testing.T) {
	apitest.AssertHistory(t, apitest.DecodeRequest(t, chat.Dialect{}, conversation),
		"system: Be brief.\nBe kind.",
		"user: Here?<image data:x>",
		`assistant: (reasoning: Hm.)(tide a: {"m": 2.50})(tide b: {"z":1,"a":2})`,
		"tool: (result b: low<image data:y>)",
		"tool: (result a: )",
		"assistant: (reasoning: Hm.)(wind wind: {})",
		"tool: (result wind: calm)")
}

func TestDecodeChoice(t *testing.T) {
	const toolReference = `{"type": "function", "function": {"name": "f"}}`
	for fields, expected := range map[string]llamada.ToolChoice{
		`"tool_choice": null`:   {},
		`"tool_choice": "none"`: {Mode: llamada.ChoiceNone},
		`"tool_choice": "required", "parallel_tool_calls": false`: {Mode: llamada.ChoiceRequired, Single: true},
		`"tool_choice": ` + toolReference:                         llamada.OneCall("f"),
		`"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [` + toolReference + `]}}`: {
			Allowed: []string{"f"},
		},
		`"functions": [{"name": "f"}]`:                                 {Single: true},
		`"functions": [{"name": "f"}], "function_call": {"name": "f"}`: llamada.OneCall("f"),
	} {
		if actual := apitest.DecodeRequest(t, chat.Dialect{}, "{"+fields+"}").Choice; !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s: got %+v, expected %+v", fields, actual, expected)
		}
	}
}

const settings = `{"max_tokens": 50, "max_completion_tokens": 40.0, "stop": "END", "seed": 9007199254740993, "temperature": 0,
	"repeat_penalty": 1.1,
	"logit_bias": {"7": -100}, "reasoning_effort": "xhigh", "n": 1, "logprobs": false, "user": "ignored", "stream": true,
	"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": {"z": 1, "a": 2}}},
	"tools": [{"type": "function", "function": {"name": "f", "parameters": { }}}]}`

func TestDecodeSettings(t *testing.T) {
	actual := apitest.DecodeRequest(t, chat.Dialect{}, settings)
	expected := &llamada.Request{
		MaxTokens: 40, Stop: []string{"END"}, Effort: llamada.EffortHigh, JSON: &llamada.JSONOutput{Schema: []byte(`{"z": 1, "a": 2}`)},
		Tools: []llamada.Tool{{Name: "f", Declaration: []byte(`{"type": "function", "function": {"name": "f", "parameters": { }}}`)}},
		Sampling: llamada.Sampling{
			Seed: new(int64(9007199254740993)), Temperature: new(0.0), RepetitionPenalty: new(1.1), LogitBias: map[int]float64{7: -100},
		},
	}
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v, expected %+v", actual, expected)
	}
}

func TestInvalidFieldsAreRejected(t *testing.T) {
	apitest.AssertRejected(t, chat.Dialect{}, map[string]string{
		``: "", `[]`: "", `{"model": }`: "", strings.Repeat("[", 1<<20): "",
		`{"model": 4}`:                                    "model",
		`{"messages": "Hi"}`:                              "messages",
		`{"messages": ["Hi"]}`:                            "messages[0]",
		`{"messages": [{"role": "ai"}]}`:                  "messages[0].role",
		`{"messages": [{"role": "user"}]}`:                "messages[0].content",
		`{"messages": [{"role": "user", "content": {}}]}`: "messages[0].content",
		`{"messages": [{"role": "user", "content": [{"type": "sketch"}]}]}`: "messages[0].content[0].type",
		`{"messages": [{"role": "user", "content": [{"type": "text"}]}]}`:   "messages[0].content[0].text",
		`{"messages": [{"role": "user", "content": "", "images": ["x"]}]}`:  "messages[0].images",
		`{"messages": [{"role": "user", "tool_calls": [{}]}]}`:              "messages[0].tool_calls",
		`{"messages": [{"role": "tool", "content": "x"}]}`:                  "messages[0].tool_call_id",
		`{"messages": [{"role": "assistant", "tool_calls": [{}]}]}`:         "messages[0].tool_calls[0].function.name",
		`{"tools": [{"type": "function", "name": "f"}]}`:                    "tools[0].function",
		`{"tools": [{"type": "web_search"}]}`:                               "tools[0].type",
		`{"tools": [{"function": {"name": "f", "input_schema": {}}}]}`:      "tools[0].function.parameters",
		`{"tools": [{"function": {}}], "functions": [{}]}`:                  "functions",
		`{"function_call": {"name": "f"}}`:                                  "function_call",
		`{"tool_choice": "any"}`:                                            "tool_choice",
		`{"tool_choice": {"type": "allowed_tools"}}`:                        "tool_choice.allowed_tools.mode",
		`{"response_format": {"type": "json_schema"}}`:                      "response_format.json_schema.schema",
		`{"response_format": {"type": "yaml"}}`:                             "response_format.type",
		`{"chat_template_kwargs": {"enable_thinking": "false"}}`:            "chat_template_kwargs.enable_thinking",
		`{"reasoning_effort": "much"}`:                                      "reasoning_effort",
		`{"max_tokens": 0}`:                                                 "max_tokens", `{"max_tokens": 1.5}`: "max_tokens",
		`{"temperature": "0"}`: "temperature", `{"top_p": 1e999}`: "top_p",
		`{"stop": [1]}`: "stop[0]", `{"logit_bias": {"the": 1}}`: "logit_bias", `{"stream": "true"}`: "stream",
		`{"n": 2}`: "n", `{"n_predict": 9}`: "n_predict", `{"logprobs": true}`: "logprobs", `{"guided_json": {}}`: "guided_json",
		`{"modalities": ["audio"]}`: "modalities",
	})
}

func FuzzDecode(f *testing.F) { apitest.FuzzDialect(f, chat.Dialect{}, conversation, settings) }
