package responses

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/api/apitest"
)

var dialect = Dialect{Sealer: api.NewSealer(func() string { return "secret" })}

const tools = `"tools": [{"type": "function", "name": "tide"}, {"type": "custom", "name": "patch"}, {"type": "web_search"},
	{"type": "tool_search", "execution": "client"},
	{"type": "namespace", "name": "depot", "tools": [{"type": "function", "name": "list"},
		{"type": "function", "name": "move", "defer_loading": true}]}]`

var conversation = `{` + tools + `, "instructions": "Be brief.", "input": [
	{"role": "developer", "content": [{"type": "input_text", "text": "Be kind."}]},
	{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Here?"},
		{"type": "input_image", "image_url": "data:x"}]},
	{"type": "reasoning", "summary": [], "encrypted_content": "another vendor's"},
	{"type": "reasoning", "summary": [], "encrypted_content": "` + dialect.Sealer.Seal("Hm.") + `"},
	{"type": "web_search_call", "id": "ws_1"},
	{"type": "message", "role": "assistant", "phase": "commentary", "content": [{"type": "output_text", "text": "Looking."}]},
	{"type": "function_call", "call_id": "a", "namespace": "depot", "name": "list", "arguments": "{}"},
	{"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "<a>\n"},
	{"type": "tool_search_call", "call_id": "c", "arguments": {"query": "q"}},
	{"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image", "image_url": "data:y"}]},
	{"type": "custom_tool_call_output", "call_id": "b", "output": "done"},
	{"type": "tool_search_output", "call_id": "c", "tools": [{"type": "namespace", "name": "mcp__x__",
		"tools": [{"type": "function", "name": "new"}]}]},
	{"type": "additional_tools", "tools": [{"type": "function", "name": "late"}]}]}`

func TestDecodeHistory(t *testing.T) {
	request := apitest.DecodeRequest(t, dialect, conversation)
	apitest.AssertHistory(t, request,
		"system: Be brief.\n\nBe kind.\n\n"+
			"These built-in tools are unavailable: web_search. Never claim to have used them. If a task needs one, say so.",
		"user: Here?<image data:x>",
		`assistant: (reasoning: Hm.)Looking.(depot__list a: {})(patch b: {"input":"<a>\n"})(tool_search c: {"query":"q"})`,
		"tool: (result a: <image data:y>)", "tool: (result b: done)", "tool: (result c: <found [mcp__x__new]>)",
		"system: <found [late]>")
	deferred := map[string]bool{}
	for _, tool := range request.Tools {
		deferred[tool.Name] = tool.Deferred
	}
	expected := map[string]bool{
		"tide": false, "patch": false, "tool_search": false, "depot__list": false, "depot__move": true, "mcp__x__new": true, "late": true,
	}
	if !reflect.DeepEqual(deferred, expected) {
		t.Errorf("deferred tools: got %v, expected %v", deferred, expected)
	}
}

func TestDecodeChoice(t *testing.T) {
	for choice, expected := range map[string]llamada.ToolChoice{
		`"required"`:                           {Mode: llamada.ChoiceRequired},
		`{"type": "custom", "name": "patch"}`:  llamada.OneCall("patch"),
		`{"type": "function", "name": "list"}`: llamada.OneCall("depot__list"),
		`{"type": "allowed_tools", "mode": "auto", "tools": [{"type": "web_search"}, {"type": "namespace", "name": "depot"}]}`: {
			Allowed: []string{"depot__list", "depot__move"},
		},
	} {
		if actual := apitest.DecodeRequest(t, dialect, `{`+tools+`, "tool_choice": `+choice+`}`).Choice; !reflect.DeepEqual(actual,
			expected) {
			t.Errorf("%s: got %+v, expected %+v", choice, actual, expected)
		}
	}
}

func TestInvalidFieldsAreRejected(t *testing.T) {
	apitest.AssertRejected(t, dialect, map[string]string{
		`{"previous_response_id": "resp_1"}`: "previous_response_id", `{"conversation": "c"}`: "conversation",
		`{"background": true}`: "background", `{"truncation": "auto"}`: "truncation", `{"prompt": {"id": "p"}}`: "prompt",
		`{"input": [{"type": "item_reference", "id": "x"}]}`: "input[0]", `{"input": [{"id": "x"}]}`: "input[0]",
		`{"input": [{"type": "compaction"}]}`: "input[0].type",
		`{"tools": [{"type": "custom", "name": "f", "format":
			{"type": "grammar", "syntax": "regex", "definition": "a)|(b"}}]}`: "tools[0].format.definition",

		`{"tools": [{"type": "local_shell"}]}`:                                  "tools[0].type",
		`{"tools": [{"type": "function", "function": {}}]}`:                     "tools[0].function",
		`{"tools": [{"type": "function", "name": "f", "defer_loading": true}]}`: "tools",
		`{"tool_choice": {"type": "web_search"}}`:                               "tool_choice",
		`{"tool_choice": {"type": "function", "name": "f"}}`:                    "tool_choice.name",
		`{"text": {"format": {"type": "json_schema"}}}`:                         "text.format.schema",
	})
}

func TestFaultStreamResponsesLifecycle(t *testing.T) {
	events := apitest.ParseEvents(t, apitest.EncodeReply(t, dialect, `{"stream": true}`,
		apitest.NewTurn(llamada.EndCalls, apitest.ReasoningPart, apitest.TextPart, apitest.FirstCall)))
	expected := strings.Fields(`created in_progress
		output_item.added content_part.added reasoning_text.delta reasoning_text.delta
		reasoning_text.done content_part.done output_item.done
		output_item.added content_part.added output_text.delta output_text.delta output_text.done content_part.done output_item.done
		output_item.added function_call_arguments.delta function_call_arguments.delta
		function_call_arguments.done output_item.done completed`)
	apitest.AssertJSON(t, events, "#.type", `["response.`+strings.Join(expected, `","response.`)+`"]`,
		"21.response.output", gjson.Get(events, `#(type=="response.output_item.done")#.item`).Raw,
		"21.response.usage", `{"input_tokens":210,"input_tokens_details":{"cache_write_tokens":0,"cached_tokens":200},`+
			`"output_tokens":43,"output_tokens_details":{"reasoning_tokens":3},"total_tokens":253}`)
	for i, event := range gjson.Parse(events).Array() {
		id := gjson.Get(events, "21.response.output."+event.Get("output_index").Raw+".id").Str
		if event.Get("sequence_number").Int() != int64(i) || event.Get("item_id").Str+event.Get("item.id").Str != id {
			t.Errorf("got %s, expected the sequence number %d and the item id %q", event.Raw, i, id)
		}
	}
	sealed := gjson.Get(events, "21.response.output.0.encrypted_content").Str
	if dialect.Sealer.Open(sealed) != apitest.ReasoningPart.Text {
		t.Errorf("got encrypted_content %q, expected it to decrypt to %q", sealed, apitest.ReasoningPart.Text)
	}
}

func TestCallItemTypes(t *testing.T) {
	newCall := func(tool, arguments string) llamada.Part {
		return llamada.Part{Kind: llamada.PartCall, CallID: "c", Tool: tool, Text: arguments}
	}
	turn := apitest.NewTurn(llamada.EndCalls, newCall("patch", `{"input": "one\ntwo \"three\""}`), newCall("depot__list", "{}"),
		newCall("tool_search", `{"query": "q"}`))
	apitest.AssertJSON(t, apitest.EncodeReply(t, dialect, `{`+tools+`}`, turn),
		"status", `"completed"`, "store", "false", "tools.#.type", `["function","custom","tool_search","namespace"]`,
		"output.#.[type,namespace,name,execution,input,arguments]",
		`[["custom_tool_call","patch","one\ntwo \"three\""],["function_call","depot","list","{}"],["tool_search_call",`+
			`"client",{"query":"q"}]]`)
	apitest.AssertJSON(t, apitest.ParseEvents(t, apitest.EncodeReply(t, dialect, `{"stream": true, `+tools+`}`, turn)),
		`#(type=="response.custom_tool_call_input.delta")#.delta`, `["one","\ntwo \"three\""]`)
}

func TestTruncatedCallIsOmitted(t *testing.T) {
	apitest.AssertJSON(t, apitest.EncodeReply(t, dialect, `{}`, apitest.NewTurn(llamada.EndLength, apitest.TruncatedCall)), "output", "[]",
		"incomplete_details.reason", `"max_output_tokens"`)
	apitest.AssertJSON(t, apitest.ParseEvents(t,
		apitest.EncodeReply(t, dialect, `{"stream": true}`, apitest.NewTurn(llamada.EndLength, apitest.TruncatedCall))),
		`#(type%"*.done")#`, "[]", "5.type", `"response.incomplete"`, "5.response.output", "[]")
}

func TestErrorEndsStream(t *testing.T) {
	apitest.AssertJSON(t, apitest.ParseEvents(t, apitest.EncodeReply(t, dialect, `{"stream": true}`, apitest.NewTurn(""))),
		"2.[type,code,error.code]", `["error","internal_error","internal_error"]`, "3.[type,response.error.code]",
		`["response.failed","internal_error"]`)
}

func TestUnquoterAcceptsAnySplit(t *testing.T) {
	const arguments = `{ "input" :"a\\\"\ud83d\ude00\u00e9\ud7ff\n\\u0041"}`
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var unquoter argumentUnquoter
		actual := ""
		for remaining := arguments; remaining != ""; {
			length := 1 + random.IntN(min(len(remaining), 7))
			actual, remaining = actual+unquoter.decodeDelta(remaining[:length]), remaining[length:]
		}
		if expected := "a\\\"😀é\ud7ff\n\\u0041"; actual != expected || unquoter.getRemainder(arguments) != "" {
			t.Fatalf("got %q, expected %q", actual, expected)
		}
	}
}

func FuzzDecode(f *testing.F) {
	apitest.FuzzDialect(f, dialect, conversation, `{"stream": true, "input": "Hi", "tools": [{"type": "custom", "name": "tide"}]}`)
}
