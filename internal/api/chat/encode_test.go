package chat_test

import (
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/api/chat"
)

const expectedUsage = `{"prompt_tokens":210,"completion_tokens":43,"total_tokens":253,` +
	`"prompt_tokens_details":{"cached_tokens":200},"completion_tokens_details":{"reasoning_tokens":3}}`

func TestCompletion(t *testing.T) {
	apitest.AssertJSON(t,
		apitest.EncodeReply(t, chat.Dialect{}, `{}`, apitest.NewTurn(llamada.EndCalls, apitest.ReasoningPart, apitest.SecondCall)),
		"object", `"chat.completion"`, "model", `"m"`, "usage", expectedUsage, "choices.0.finish_reason", `"tool_calls"`,
		"choices.0.message", `{"role":"assistant","content":null,"refusal":null,"reasoning_content":"Tides first.",`+
			`"reasoning":"Tides first.",`+
			`"tool_calls":[{"id":"call_2","type":"function","function":{"name":"tide","arguments":"{\"port\": \"Sines\"}"}}]}`)
}

func TestTruncatedCallIsOmitted(t *testing.T) {
	apitest.AssertJSON(t, apitest.EncodeReply(t, chat.Dialect{}, `{}`, apitest.NewTurn(llamada.EndLength, apitest.TruncatedCall)),
		"choices.0.finish_reason", `"length"`, "choices.0.message", `{"role":"assistant","content":"","refusal":null}`)
}

func TestFaultStreamCallIdentity(t *testing.T) {
	stream := apitest.EncodeReply(t, chat.Dialect{}, `{"stream": true, "stream_options": {"include_usage": true}}`,
		apitest.NewTurn(llamada.EndCalls, apitest.TextPart, apitest.FirstCall, apitest.SecondCall))
	apitest.AssertJSON(t, apitest.ParseEvents(t, stream),
		"0.choices.0.delta", `{"role":"assistant"}`,
		"#.choices.0.delta.content", `["I will ","<look>."]`,
		"#.choices.0.delta.tool_calls.0", `[{"index":0,"id":"call_1","type":"function","function":{"name":"tide","arguments":""}},`+
			`{"index":0,"function":{"arguments":"{\"port\": \"Far"}},{"index":0,"function":{"arguments":"o\", \"m\": 2.50}"}},`+
			`{"index":1,"id":"call_2","type":"function","function":{"name":"tide","arguments":""}},`+
			`{"index":1,"function":{"arguments":"{\"port\":"}},{"index":1,"function":{"arguments":" \"Sines\"}"}}]`,
		"#.choices.0.finish_reason", `[`+strings.Repeat("null,", 9)+`"tool_calls"]`,
		"10.choices", "[]", "#.usage", "["+expectedUsage+"]")
	if !strings.HasSuffix(stream, "data: [DONE]\n\n") {
		t.Errorf("got %s, expected a final [DONE]", stream)
	}
}

func TestErrorEndsStream(t *testing.T) {
	stream := apitest.EncodeReply(t, chat.Dialect{}, `{"stream": true}`, apitest.NewTurn("", apitest.TextPart))
	apitest.AssertJSON(t, apitest.ParseEvents(t, stream), "#", "4", "3.error.code", `"internal_error"`)
	if strings.Contains(stream, "[DONE]") || strings.Contains(stream, "secret") {
		t.Errorf("got %s, expected neither [DONE] nor the internal cause", stream)
	}
}

func TestLegacyFunctions(t *testing.T) {
	turn := apitest.NewTurn(llamada.EndCalls, apitest.SecondCall)
	apitest.AssertJSON(t, apitest.EncodeReply(t, chat.Dialect{}, `{"functions": [{"name": "tide"}]}`, turn),
		"choices.0.finish_reason", `"function_call"`, "choices.0.message.tool_calls", "",
		"choices.0.message.function_call", `{"name":"tide","arguments":"{\"port\": \"Sines\"}"}`)
	apitest.AssertJSON(t,
		apitest.ParseEvents(t, apitest.EncodeReply(t, chat.Dialect{}, `{"functions": [{"name": "tide"}], "stream": true}`, turn)),
		"4.choices.0.finish_reason", `"function_call"`,
		"#.choices.0.delta.function_call", `[{"name":"tide","arguments":""},{"arguments":"{\"port\":"},{"arguments":" \"Sines\"}"}]`)
}
