package messages_test

import (
	"crypto/rand"
	"reflect"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/api/messages"
)

var dialect = messages.Dialect{Sealer: api.NewSealer(rand.Text)}

var conversation = `{"max_tokens": 9, "system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1"},
	{"type": "text", "text": "Be brief."}], "messages": [
	{"role": "user", "content": [{"type": "document", "title": "Log", "source": {"type": "text", "data": "Rain."}},
		{"type": "text", "text": "Well?", "cache_control": {}}]},
	{"role": "assistant", "content": [{"type": "redacted_thinking", "data": "another vendor's"},
		{"type": "thinking", "thinking": "", "signature": "` + dialect.Sealer.Seal("Hm.") + `"},
		{"type": "server_tool_use", "id": "w", "name": "web_search", "input": {}}, {"type": "web_search_tool_result", "tool_use_id": "w"},
		{"type": "server_tool_use", "id": "s", "name": "tool_search_tool_bm25", "input": {}},
		{"type": "tool_search_tool_result", "tool_use_id": "s", "content": {"tool_references": [{"tool_name": "tide"}]}},
		{"type": "tool_use", "id": "a", "name": "tide", "input": {"z": 2.50, "a": 1}},
			{"type": "tool_use", "id": "b", "name": "find", "input": {}}]},
	{"role": "user", "content": [{"type": "text", "text": "Hurry."},
		{"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": [{"type": "image",
			"source": {"media_type": "image/png", "data": "AA"}}]},
		{"type": "tool_result", "tool_use_id": "b", "content": [{"type": "tool_reference", "tool_name": "wind"}]}]},
	{"role": "system", "content": "It is night."},
	{"role": "assistant", "content": "The tide is"}]}`

func TestDecodeHistory(t *testing.T) {
	request := apitest.DecodeRequest(t, dialect, conversation)
	apitest.AssertHistory(t, request,
		"system: Be brief.",
		"user: Log\nRain.\nWell?",
		"assistant: (reasoning: Hm.)(tool_search_tool_bm25 s: {})", "tool: (result s: <found [tide]>)",
		`assistant: (tide a: {"z":2.50,"a":1})(find b: {})`,
		"tool: (result a: <image data:image/png;base64,AA><failed>)", "tool: (result b: <found [wind]>)",
		"user: Hurry.",
		"system: It is night.")
	if request.Prefill != "The tide is" {
		t.Errorf("prefill: got %q, expected \"The tide is\"", request.Prefill)
	}
}

func TestDecodeSettings(t *testing.T) {
	for fields, expected := range map[string]llamada.Request{
		`"tool_choice": {"type": "any", "disable_parallel_tool_use": true}`: {
			Choice: llamada.ToolChoice{Mode: llamada.ChoiceRequired, Single: true},
		},
		`"tool_choice": {"type": "tool", "name": "f"}`:                        {Choice: llamada.OneCall("f")},
		`"tool_choice": {"type": "none"}`:                                     {Choice: llamada.ToolChoice{Mode: llamada.ChoiceNone}},
		`"thinking": {"type": "enabled", "budget_tokens": 2000}`:              {Effort: llamada.EffortMedium, ReasoningTokens: 2000},
		`"thinking": {"type": "adaptive"}, "output_config": {"effort":"low"}`: {Effort: llamada.EffortLow},
		`"output_config": {"effort": "low", "format": {"schema": {}}}`:        {JSON: &llamada.JSONOutput{Schema: []byte("{}")}},
		`"tools": [{"type": "tool_search_tool_regex_20251119", "name": "s"}]`: {
			Tools: []llamada.Tool{{Name: "s", Server: llamada.SearchByPattern}},
		},
	} {
		expected.MaxTokens = 9
		if actual := apitest.DecodeRequest(t, dialect, `{"max_tokens": 9, `+fields+`}`); !reflect.DeepEqual(*actual, expected) {
			t.Errorf("%s: got %+v, expected %+v", fields, actual, expected)
		}
	}
}

func TestInvalidFieldsAreRejected(t *testing.T) {
	apitest.AssertRejected(t, dialect, map[string]string{
		`{}`: "max_tokens", `{"max_tokens": 0}`: "max_tokens", `{"mcp_servers": [{}]}`: "mcp_servers",
		`{"tool_choice": "auto"}`:                                                "tool_choice",
		`{"tools": [{"name": "f", "parameters": {}}]}`:                           "tools[0].input_schema",
		`{"tools": [{"type": "web_search_20250305", "name": "web_search"}]}`:     "tools[0].type",
		`{"messages": [{"role": "tool", "content": ""}]}`:                        "messages[0].role",
		`{"messages": [{"role": "user", "content": [{"type": "tool_result"}]}]}`: "messages[0].content[0].tool_use_id",
	})
}

const expectedUsage = `{"cache_creation_input_tokens":0,"cache_read_input_tokens":200,"input_tokens":10,` +
	`"output_tokens":43,"output_tokens_details":{"thinking_tokens":3}}`

func TestReplyEncoding(t *testing.T) {
	apitest.AssertJSON(t, apitest.EncodeReply(t, dialect, `{"max_tokens": 9}`,
		apitest.NewTurn(llamada.EndCalls, apitest.ReasoningPart, apitest.TextPart, apitest.FirstCall)),
		"stop_reason", `"tool_use"`, "usage", expectedUsage, "content.0.thinking", `"Tides first."`, "content.1",
		`{"text":"I will <look>.","type":"text"}`,
		"content.2", `{"id":"toolu_1","input":{"port":"Faro","m":2.50},"name":"tide","type":"tool_use"}`)
	apitest.AssertJSON(t, apitest.EncodeReply(t, dialect, `{"max_tokens": 9}`, apitest.NewTurn(llamada.EndLength, apitest.TruncatedCall)),
		"stop_reason",
		`"max_tokens"`, "content", "[]")
}

func TestStreamEncoding(t *testing.T) {
	apitest.AssertJSON(t, apitest.ParseEvents(t, apitest.EncodeReply(t, dialect, `{"max_tokens": 9, "stream": true}`,
		apitest.NewTurn(llamada.EndCalls, apitest.ReasoningPart, apitest.SecondCall))),
		"0.[type,message.content,message.usage.input_tokens]", `["message_start",[],0]`, "#.index", "[0,0,0,0,0,1,1,1,1]",
		"#.content_block", `[{"signature":"","thinking":"","type":"thinking"},{"id":"toolu_2","input":{},"name":"tide","type":"tool_use"}]`,
		"#.delta.type", `["thinking_delta","thinking_delta","signature_delta","input_json_delta","input_json_delta"]`,
		"10.[delta.stop_reason,usage]", `["tool_use",`+expectedUsage+`]`, "11.type", `"message_stop"`)
	apitest.AssertJSON(t,
		apitest.ParseEvents(t, apitest.EncodeReply(t, dialect, `{"max_tokens": 9, "stream": true}`, apitest.NewTurn(""))), "#.type",
		`["message_start","error"]`)
}

func TestOmittedThinkingIsSealedInSignature(t *testing.T) {
	events := apitest.ParseEvents(t, apitest.EncodeReply(t, dialect,
		`{"max_tokens": 9, "stream": true, "thinking": {"type": "adaptive", "display": "omitted"}}`,
		apitest.NewTurn(llamada.EndTurn, apitest.ReasoningPart)))
	apitest.AssertJSON(t, events, "#.delta.type", `["signature_delta"]`)
	sealed := gjson.Get(events, "2.delta.signature").Str
	if dialect.Sealer.Open(sealed) != apitest.ReasoningPart.Text || api.NewSealer(rand.Text).Open(sealed) != "" {
		t.Errorf("got the signature %q, expected only its own key to decrypt it to %q", sealed, apitest.ReasoningPart.Text)
	}
}

func FuzzDecode(f *testing.F) {
	apitest.FuzzDialect(f, dialect, conversation, `{"max_tokens": 1, "stream": true, "tools": [{"name": "tide", "input_schema": {}}]}`)
}
