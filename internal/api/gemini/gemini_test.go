package gemini_test

import (
	"crypto/rand"
	"reflect"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/api/gemini"
)

var (
	dialect          = gemini.Dialect{Sealer: api.NewSealer(rand.Text)}
	streamingDialect = gemini.Dialect{Sealer: dialect.Sealer, Method: gemini.Stream}
)

var conversation = `{"system_instruction": {"parts": {"text": "Be brief."}}, "contents": [
	{"parts": [{"text": "Well?"}, {"inlineData": {"mimeType": "image/png", "data": "A-_A"}}]},
	{"role": "model", "parts": [{"text": "Lo", "thoughtSignature": "` + strings.NewReplacer("+", "-", "/",
	"_").Replace(dialect.Sealer.Seal("Hm.")) + `"}]},
	{"role": "model", "parts": [{"text": "ok."}, {"functionCall": {"id": "a", "name": "tide", "args": {"z": 1, "a": 2}},
		"thoughtSignature": "skip_thought_signature_validator"},
		{"function_call": {"name": "wind"}}, {"functionCall": {"id": "b", "name": "tide"}}, {"functionCall": {"id": "c", "name": "tide"}}]},
	{"role": "user", "parts": [{"functionResponse": {"name": "tide", "id": "b", "response": {"output": "low"}}},
		{"functionResponse": {"name": "tide", "response": {"error": "no"}}},
		{"function_response": {"name": "wind", "id": "made up", "response": {"output": "\u6771", "knots": 3}}},
			{"functionResponse": {"name": "tide", "response": {}}}]},
	{"role": "model", "parts": [{"text": "Hm.", "thought": true},
		{"text": "Low.", "thoughtSignature": "` + dialect.Sealer.Seal("Hm.") + `"}]}]}`

func TestDecodeHistory(t *testing.T) {
	apitest.AssertHistory(t, apitest.DecodeRequest(t, dialect, conversation),
		"system: Be brief.",
		"user: Well?<image data:image/png;base64,A+/A>",
		`assistant: (reasoning: Hm.)Look.(tide a: {"z":1,"a":2})(wind wind: )(tide b: )(tide c: )`,
		"tool: (result b: low)", "tool: (result a: no<failed>)", `tool: (result wind: {"output":"東","knots":3})`, "tool: (result c: {})",
		"assistant: (reasoning: Hm.)Low.")
}

const openAPI = `{"tools": [{"functionDeclarations": [{"name": "f", "parameters": {"type": "OBJECT", "property_ordering": ["type",
	"b"], "properties": {
	"b": {"type": "ARRAY", "min_items": "1", "items": {"any_of": [{"type": "INTEGER", "enum": ["1", "2"]}, {"ref": "#/defs/s"}]}},
	"type": {"type": "STRING", "enum": ["1"], "nullable": true, "default": {"type": "KEPT"}}},
		"defs": {"s": {"type": "TYPE_UNSPECIFIED"}}}}]}]}`

func TestOpenAPISchemaConversion(t *testing.T) {
	const expected = `{"type":"object","properties":{"type":{"type":"string","enum":["1"],"nullable":true,"default":{"type": "KEPT"}},` +
		`"b":{"type":"array","minItems":1,"items":{"anyOf":[{"type":"integer","enum":[1,2]},{"$ref":"#/$defs/s"}]}}},"$defs":{"s":{}}}`
	if actual := string(apitest.DecodeRequest(t, dialect, openAPI).Tools[0].Parameters); actual != expected {
		t.Errorf("got  %s\nexpected %s", actual, expected)
	}
}

func TestDecodeSettings(t *testing.T) {
	for body, expected := range map[string]llamada.Request{
		`{"toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["f", "f"]}}}`: {
			Choice: llamada.ToolChoice{Mode: llamada.ChoiceRequired, Allowed: []string{"f"}},
		},
		`{"tool_config": {"function_calling_config": {"mode": "VALIDATED", "allowed_function_names": ["f"]}}}`: {
			Choice: llamada.ToolChoice{Allowed: []string{"f"}},
		},
		`{"toolConfig": {"functionCallingConfig": {"mode": "none"}}}`: {
			Choice: llamada.ToolChoice{Mode: llamada.ChoiceNone},
		},
		`{"generationConfig": {"thinkingConfig": {"thinkingBudget": 0, "includeThoughts": true}}}`: {
			Effort: llamada.EffortNone,
		},
		`{"generationConfig": {"thinkingConfig": {"thinkingBudget": -1, "thinkingLevel": "LOW"}}}`: {Effort: llamada.EffortLow},
		`{"generationConfig": {"responseMimeType": "application/json", "topK": 64.0}}`: {
			JSON: &llamada.JSONOutput{}, Sampling: llamada.Sampling{TopK: new(64)},
		},
	} {
		if actual := apitest.DecodeRequest(t, dialect, body); !reflect.DeepEqual(*actual, expected) {
			t.Errorf("%s: got %+v, expected %+v", body, actual, expected)
		}
	}
}

func TestInvalidFieldsAreRejected(t *testing.T) {
	apitest.AssertRejected(t, dialect, map[string]string{
		`{"cachedContent": "c"}`: "cachedContent", `{"tools": [{"googleSearch": {}}]}`: "tools[0].googleSearch",
		`{"generationConfig": {"candidateCount": 2}}`:                            "generationConfig.candidateCount",
		`{"generationConfig": {"responseSchema": {}, "responseJsonSchema": {}}}`: "generationConfig.responseJsonSchema",
		`{"toolConfig": {"functionCallingConfig": {"mode": "ALL"}}}`:             "toolConfig.functionCallingConfig.mode",
		`{"contents": [{"role": ""}, {"role": "assistant"}]}`:                    "contents[1].role",
		`{"contents": [{"parts": [{"functionCall": {}}]}]}`:                      "contents[0].parts[0]",
		`{"generationConfig": {"responseSchema": ` + strings.Repeat(`{"items": `, 99) + "{}" + strings.Repeat("}",
			101): "generationConfig.responseSchema" + strings.Repeat(".items", 65),
	})
}

func TestReplyEncoding(t *testing.T) {
	reply := apitest.EncodeReply(t, dialect, `{}`,
		apitest.NewTurn(llamada.EndLength, apitest.ReasoningPart, apitest.FirstCall, apitest.TruncatedCall))
	apitest.AssertJSON(t, reply, "candidates.0.finishReason", `"MAX_TOKENS"`, "candidates.0.content.parts.#", "1",
		"candidates.0.content.parts.0.functionCall", `{"args":{"port":"Faro","m":2.50},"id":"call_1","name":"tide"}`,
		"usageMetadata", `{"cachedContentTokenCount":200,"candidatesTokenCount":40,"promptTokenCount":210,`+
			`"thoughtsTokenCount":3,"totalTokenCount":253}`)
	sealed := gjson.Get(reply, "candidates.0.content.parts.0.thoughtSignature").Str
	if dialect.Sealer.Open(sealed) != apitest.ReasoningPart.Text {
		t.Errorf("got the signature %q, expected it to decrypt to %q", sealed, apitest.ReasoningPart.Text)
	}
}

func TestStreamEncoding(t *testing.T) {
	stream := apitest.EncodeReply(t, streamingDialect, `{"generationConfig": {"thinkingConfig": {"includeThoughts": true}}}`,
		apitest.NewTurn(llamada.EndCalls, apitest.ReasoningPart, apitest.TextPart, apitest.FirstCall))
	apitest.AssertJSON(t, apitest.ParseEvents(t, stream),
		"#.candidates.0.content.parts.0.[thought,text,functionCall.name]",
		`[[true,"Tides "],[true,"first."],["I will "],["<look>."],["tide"]]`,
		"#.candidates.0.finishReason", `["STOP"]`, "4.usageMetadata.totalTokenCount", "253")

	failed := apitest.EncodeReply(t, streamingDialect, `{}`, apitest.NewTurn("", apitest.TextPart))
	if events := apitest.ParseEvents(t, failed); !strings.HasSuffix(failed, "\n\n"+gjson.Get(events, "2").Raw) ||
		gjson.Get(events, "2.error.code").Int() != 500 {
		t.Errorf("got %s, expected the error as an event and then as unframed JSON", failed)
	}
}

func FuzzDecode(f *testing.F) { apitest.FuzzDialect(f, streamingDialect, conversation, openAPI) }
