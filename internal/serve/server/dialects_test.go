package server_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	wire "github.com/llamada/llamada/internal/api/apitest"
)

func TestModelListMatchesVendorFormat(t *testing.T) {
	s := newServer(t.Output(), newFixedModel(nil))
	expectResponse(t, sendRequest(s, "GET /v1/models", "", "Anthropic-Version", "2023-06-01", "X-Api-Key", "k"),
		200, "data.0.[type,id]", `["model","org/m"]`, "has_more", "false")
	expectResponse(t, sendRequest(s, "GET /v1/models", "", "X-Goog-Api-Key", "k"),
		200, "models.0.[name,inputTokenLimit]", `["models/org/m",99]`)
	expectResponse(t, sendRequest(s, "GET /v1/models?key=k", ""), 200, "models.#", "1")
	expectResponse(t, sendRequest(s, "GET /v1beta/models/org/m", ""), 200, "name", `"models/org/m"`)
}

func TestErrorsMatchVendorFormat(t *testing.T) {
	s := newServer(t.Output(), newFixedModel(llamada.Fail(&llamada.Error{Kind: llamada.KindOverloaded})))
	expectResponse(t, sendRequest(s, postMessages, `{"max_tokens": 1}`), 529, "[type,error.type]", `["error","overloaded_error"]`)
	expectResponse(t, sendRequest(s, postMessages, `{"max_tokens": 1, "model": "x"}`), 404, "error.type", `"not_found_error"`)
	expectResponse(t, sendRequest(s, postMessages, "{}", "Origin", "null"), 403, "error.type", `"permission_error"`)
	expectResponse(t, sendRequest(s, "POST /api/v1/models/org/m:generateContent", "{}"), 503, "error.[code,status]", `[503,"UNAVAILABLE"]`)
	expectResponse(t, sendRequest(s, "POST /v1/models/org/m:embedContent", "{}"), 404, "error.status", `"NOT_FOUND"`)
	expectResponse(t, sendRequest(s, "POST /v1/models/org/m:countTokens", "{}"), 400, "error.status", `"INVALID_ARGUMENT"`)
	expectResponse(t, sendRequest(s, postResponses, `{"previous_response_id": "r"}`),
		400, "error.[code,param]", `["previous_response_not_found","previous_response_id"]`)
	expectResponse(t, sendRequest(s, "GET /v1/responses/r", ""), 404, "error.type", `"invalid_request_error"`)
}

func TestPipelineErrorsNameAPIField(t *testing.T) {
	const invalidSchema = `{"type": "sketch"}`
	s, _ := newScriptedServer(t, "No.")
	for _, test := range [][3]string{
		{postResponses, `{"input": []}`, "input"},
		{postResponses, `{"instructions": "Hi", "input": [{"type": "function_call_output", "call_id": "a", "output": ""}]}`, "input[0]"},
		{postResponses, `{"input": "Hi", "tools": [{"type": "web_search"}, {"type": "namespace", "name": "n",
			"tools": [{"type": "function", "name": "f", "parameters": ` + invalidSchema + `}]}]}`, "tools[1].tools[0].parameters"},
		{postMessages, `{"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}], "tools": [{"name": "d", "input_schema": {},
			"defer_loading": true}, {"name": "f", "input_schema": ` + invalidSchema + `}]}`, "tools[1].input_schema"},
		{postMessages, `{"max_tokens": 9, "system": "Hi",
			"messages": [{"role": "user", "content": [{"type": "image", "source": {"url": "x"}}]}]}`, "messages[0].content"},
		{postGemini, `{"contents": {"parts": {"text": "Hi"}}, "generationConfig": {"topP": 7}}`, "generationConfig.topP"},
		{postGemini, `{"contents": {"parts": {"text": "Hi"}}, "tools": {"functionDeclarations": [{"name": "a b"}]}}`,
			"tools.functionDeclarations[0].name"},
		{postChat, `{"messages": [{"role": "user", "content": "Hi"}], "functions": [{"name": "f", "parameters": ` + invalidSchema + `}]}`,
			"functions[0].parameters"},
	} {
		if w := sendRequest(s, test[0], test[1]); w.Code != 400 ||
			!strings.HasPrefix(gjson.Get(w.Body.String(), "error.message").Str, test[2]+": ") {
			t.Errorf("got %d %s, expected status 400 for the field %s", w.Code, w.Body, test[2])
		}
	}
}

func TestOverflowAndTokenCountsInEachAPI(t *testing.T) {
	s, _ := newScriptedServer(t, "No.")
	text := strconv.Quote(strings.Repeat("~", 5000))
	input, messages := `"input": `+text, `"messages": [{"role": "user", "content": `+text+`}]`
	contents := `"contents": [{"parts": [{"text": ` + text + `}]}]`
	tokens := gjson.Get(sendRequest(s, "POST /v1/responses/input_tokens", "{"+input+"}").Body.String(), "input_tokens").Raw
	expectResponse(t, sendRequest(s, "POST /v1/messages/count_tokens", "{"+messages+"}"), 200, "input_tokens", tokens)
	expectResponse(t, sendRequest(s, "POST /v1/models/scripted:countTokens", `{"generateContentRequest": {`+contents+"}}"),
		200, "totalTokens", tokens)

	expectResponse(t, sendRequest(s, postResponses, "{"+input+"}"), 400, "error.[code,param]", `["context_length_exceeded","input"]`)
	wire.AssertJSON(t, wire.ParseEvents(t, sendRequest(s, postResponses, `{"stream": true, `+input+"}").Body.String()),
		"3.[type,response.error.code]", `["response.failed","context_length_exceeded"]`)
	expectResponse(t, sendRequest(s, postMessages, `{"stream": true, "max_tokens": 9, `+messages+"}"),
		400, "error.message", `"prompt is too long: `+tokens+` tokens > 4095 maximum"`)
	expectResponse(t, sendRequest(s, postGemini, "{"+contents+"}"),
		400, "error.message", `"The input token count (`+tokens+`) exceeds the maximum number of tokens allowed (4095)."`)
}

func TestFaultGeminiParameters(t *testing.T) {
	const schema = `{"type": "OBJECT", "properties": {"kiln": {"type": "INTEGER"}, "minutes": {"type": "INTEGER"},
		"glaze": {"type": "STRING", "nullable": true}}, "required": ["kiln", "minutes"]}`
	s, engine := newScriptedServer(t, "Done.", formatCall("book_kiln", `{"kiln": "2", "minutes": 90}`),
		formatCall("book_kiln", `{"kiln": 2}`), formatCall("book_kiln", `{"kiln": 2, "minutes": 90, "glaze": null}`))
	for _, field := range []string{`"parameters": ` + schema, `"parametersJsonSchema": ` + strings.ToLower(schema)} {
		expectResponse(t, sendRequest(s, postGemini, `{"contents": [{"role": "user", "parts": [{"text": "Book kiln 2 for 90 minutes."}]}],
			"tools": [{"functionDeclarations": [{"name": "book_kiln", `+field+`}]}],
				"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}`),
			200, "candidates.0.content.parts.#.functionCall.args", `[{"kiln":2,"minutes":90,"glaze":null}]`)
	}
	if prompts := engine.TakePrompts(); prompts[0] != prompts[1] {
		t.Errorf("got the prompts %q, expected them to be equal", prompts)
	}
}

func TestFaultVolatileSystemLine(t *testing.T) {
	s, engine := newScriptedServer(t, "No.")
	postWithHeader := func(checksum, firstSuffix, secondSuffix string) string {
		return sendRequest(s, postMessages,
			`{"max_tokens": 9, "system": [{"type": "text",
				"text": "x-anthropic-billing-header: cch=`+checksum+`;"}, {"type": "text", "text": "Be brief."}],
			"messages": [{"role": "user", "content": [{"type": "text", "text": "One"`+firstSuffix+`}]},
				{"role": "user", "content": [{"type": "text", "text": "Two"`+secondSuffix+`}]}]}`).Body.String()
	}
	const cacheControl = `, "cache_control": {"type": "ephemeral"}`
	postWithHeader("1a", cacheControl, "")
	reply := postWithHeader("2b", "", cacheControl)
	// The changed header costs no more uncached tokens than an exact repeat does.
	wire.AssertJSON(t, reply, "usage.input_tokens", gjson.Get(postWithHeader("2b", "", cacheControl), "usage.input_tokens").Raw)
	if prompts := engine.TakePrompts(); prompts[0] != prompts[1] || !strings.Contains(prompts[0], "Be brief.") {
		t.Errorf("got the prompts %q, expected two equal ones with the system text", prompts)
	}
}

func TestFailedResultIsMarkedInPrompt(t *testing.T) {
	s, engine := newScriptedServer(t, "No.")
	expectResponse(t, sendRequest(s, postMessages, `{"max_tokens": 9,
		"messages": [{"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
		{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": "42"}]}]}`), 200)
	if prompt := engine.TakePrompts()[0]; !strings.Contains(prompt, "Error: 42") {
		t.Errorf("got the prompt %q, expected it to contain Error: 42", prompt)
	}
}
