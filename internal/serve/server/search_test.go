package server_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	wire "github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/testutil/fakeengine"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// formatDeferredTools returns two deferred tools, using a format string that takes a name, a description and a schema.
func formatDeferredTools(format string) string {
	const schema = `{"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}`
	return fmt.Sprintf(format, "tide", "Times of high water", schema) + ", " + fmt.Sprintf(format, "bake", "Bakes bread", schema)
}

// newSearchServer serves a model whose preferred outputs skip the search or violate the schema.
func newSearchServer(t *testing.T, search string) (http.Handler, *fakeengine.Engine) {
	model, engine := fakeengine.NewModel(t, tinymodel.Write(t, tinymodel.Options{Markers: true}), "", 4096, func(prompt string) []string {
		if strings.Contains(prompt, "06:25") {
			return []string{"At dawn."}
		}
		return []string{formatCall("bake", `{"port": "Faro"}`), formatCall("tide", `{"port": 1}`), formatCall("tide", `{"port": "Faro"}`),
			search}
	})
	return newServer(t.Output(), model), engine
}

// expectAppendOnlyPrompts checks that each prompt extends the one before it, and holds only the tool that was found.
func expectAppendOnlyPrompts(t *testing.T, prompts []string, expectedCount int) {
	t.Helper()
	if len(prompts) != expectedCount {
		t.Fatalf("got %d prompts, expected %d", len(prompts), expectedCount)
	}
	for i, prompt := range prompts {
		if strings.Contains(prompt, "bread") || strings.Count(prompt, "Times of high water") != min(i, 1) ||
			i > 0 && !strings.HasPrefix(prompt, strings.TrimSuffix(prompts[i-1], "<think>\n\n</think>\n\n")) {
			t.Fatalf("prompt %d of %q: expected it to extend the previous one, with only the found tool", i, prompts)
		}
	}
}

func trimBrackets(array gjson.Result) string { return array.Raw[1 : len(array.Raw)-1] }

func TestSearchInMessages(t *testing.T) {
	for kind, arguments := range map[string]string{"bm25": `{"query": "high waters"}`, "regex": `{"pattern": "HIGH.w"}`} {
		name := "tool_search_tool_" + kind
		s, engine := newSearchServer(t, formatCall(name, arguments))
		requestPrefix := `{"max_tokens": 900, "tools": [{"type": "` + name + `_20251119", "name": "` + name + `"}, ` +
			formatDeferredTools(`{"name": %q, "description": %q, "input_schema": %s, "defer_loading": true}`) +
			`], "messages": [{"role": "user", "content": "When?"}`
		firstResponse := sendRequest(s, postMessages, requestPrefix+`], "tool_choice": {"type": "any"}}`)
		expectResponse(t, firstResponse, 200, "stop_reason", `"tool_use"`, "content.#.type",
			`["server_tool_use","tool_search_tool_result","tool_use"]`,
			"content.1.content.tool_references", `[{"tool_name":"tide","type":"tool_reference"}]`, "content.2.input", `{"port":"Faro"}`)
		content := gjson.Get(firstResponse.Body.String(), "content")
		expectResponse(t, sendRequest(s, postMessages,
			requestPrefix+`, {"role": "assistant", "content": `+content.Raw+`}, {"role": "user", "content":
			[{"type": "tool_result", "content": "06:25",
				"tool_use_id": `+content.Get("2.id").Raw+`}]}]}`), 200, "content.0.text", `"At dawn."`)
		expectAppendOnlyPrompts(t, engine.TakePrompts(), 3)
	}
}

func TestFailedSearchIsResultAndLoopIsBounded(t *testing.T) {
	s, engine := newSearchServer(t, formatCall("s", `{"pattern": "(?=x"}`))
	events := wire.ParseEvents(t, sendRequest(s, postMessages,
		`{"stream": true, "max_tokens": 900, "tools": [{"type": "tool_search_tool_regex", "name": "s"}],
		"messages": [{"role": "user", "content": "When?"}]}`).Body.String())
	wire.AssertJSON(t, events, "#.delta.stop_reason", `["pause_turn"]`, "#.content_block.content.error_code|9", `"invalid_tool_input"`)
	if stepCount := len(engine.TakePrompts()); stepCount != 10 {
		t.Errorf("the loop ran %d steps, expected 10", stepCount)
	}
}

func TestSearchInResponses(t *testing.T) {
	const format = `{"type": "function", "name": %q, "description": %q, "parameters": %s, "defer_loading": true}`
	s, engine := newSearchServer(t, formatCall("tool_search", `{"query": "water"}`))
	requestPrefix := `{"tools": [{"type": "tool_search"}, ` + formatDeferredTools(format) +
		`], "input": [{"role": "user", "content": "When?"}`
	firstResponse := gjson.Get(wire.ParseEvents(t, sendRequest(s, postResponses, requestPrefix+`], "stream": true}`).Body.String()),
		"@reverse.0.response.output")
	wire.AssertJSON(t, firstResponse.Raw, "#.type", `["tool_search_call","tool_search_output","function_call"]`,
		"1.tools.#.name", `["tide"]`)
	expectResponse(t, sendRequest(s, postResponses, requestPrefix+", "+trimBrackets(firstResponse)+`,
		{"type": "function_call_output", "output": "06:25", "call_id": `+firstResponse.Get("2.call_id").Raw+`}]}`),
		200, "output.0.content.0.text", `"At dawn."`)
	expectAppendOnlyPrompts(t, engine.TakePrompts(), 3)

	requestPrefix = `{"tools": [{"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}],
		"input": [{"role": "user", "content": "When?"}`
	search := gjson.Get(sendRequest(s, postResponses, requestPrefix+"]}").Body.String(), "output.0")
	expectResponse(t, sendRequest(s, postResponses, requestPrefix+", "+search.Raw+`,
		{"type": "tool_search_output", "call_id": `+search.Get("call_id").Raw+`, "tools": `+firstResponse.Get("1.tools").Raw+`}]}`),
		200, "output.#.name", `["tide"]`)
	expectAppendOnlyPrompts(t, engine.TakePrompts(), 2)
}

func TestPromptListsDeferredNamespaces(t *testing.T) {
	s, engine := newSearchServer(t, formatCall("tool_search", `{"query": "water"}`))
	sendRequest(s, postResponses, `{"input": "When?", "tools": [{"type": "tool_search", "description": "Ask me."},
		{"type": "namespace", "name": "sea", "description": "All at sea",
		"tools": [`+formatDeferredTools(`{"type": "function", "name": %q, "description": %q, "parameters": %s,
			"defer_loading": true}`)+"]}]}")
	if prompt := engine.TakePrompts()[0]; strings.Count(prompt, "sea: All at sea") != 1 || strings.Count(prompt, "Ask me.") != 1 ||
		strings.Contains(prompt, "high water") {
		t.Errorf("got the prompt %q, expected each description once and no deferred tool", prompt)
	}
}

func TestSearchInChat(t *testing.T) {
	s, engine := newSearchServer(t, formatCall("tool_search", `{"query": "tide"}`))
	requestPrefix := `{"tools": [` + formatDeferredTools(`{"type": "function", "defer_loading": true,
		"function": {"name": %q, "description": %q, "parameters": %s}}`) +
		`], "messages": [{"role": "user", "content": "When?"}`
	wire.AssertJSON(t, wire.ParseEvents(t, sendRequest(s, postChat, requestPrefix+`], "stream": true}`).Body.String()),
		"1.choices.0.delta.tool_calls.0.[index,function.name]", `[0,"tide"]`)
	expectAppendOnlyPrompts(t, engine.TakePrompts(), 2)

	message := gjson.Get(sendRequest(s, postChat, requestPrefix+"]}").Body.String(), "choices.0.message")
	wire.AssertJSON(t, message.Raw, "tool_calls.#.function.name", `["tide"]`)
	expectResponse(t, sendRequest(s, postChat,
		requestPrefix+", "+message.Raw+`, {"role": "tool", "content": "06:25", "tool_call_id": `+message.Get("tool_calls.0.id").Raw+`}]}`),
		200, "choices.0.message.content", `"At dawn."`)
	if prompts := engine.TakePrompts(); !strings.Contains(prompts[2], "Times of high water") ||
		!strings.HasPrefix(prompts[2], prompts[0][:strings.LastIndex(prompts[0], "assistant")]) {
		t.Errorf("got the prompts %q, expected the third to extend the first with the found tool", prompts)
	}

	expectResponse(t, sendRequest(s, postChat, requestPrefix+`], "tool_choice": {"function": {"name": "tide"}}}`),
		200, "choices.0.message.tool_calls.#.function.name", `["tide"]`)
	if stepCount := len(engine.TakePrompts()); stepCount != 1 {
		t.Errorf("got %d steps for a named tool, expected 1", stepCount)
	}
}

// If the prompt requests a text answer after a search, a small model hallucinates one.
func TestGenericPromptRequestsCallAfterSearch(t *testing.T) {
	s, engine := newFamilyServer(t, "generic",
		new(append(formatCallVariants("tide", "port", "Faro"), formatCallVariants("tool_search", "query", "tide")...)))
	expectResponse(t, sendRequest(s, postChat, `{"tool_choice": "required", "messages": [{"role": "user", "content": "When?"}], "tools": [`+
		formatDeferredTools(`{"defer_loading": true, "function": {"name": %q, "description": %q, "parameters": %s}}`)+"]}"), 200)
	if prompt := engine.TakePrompts()[1]; !strings.Contains(prompt, "my question.\n\nWhen?") || strings.Contains(prompt, "in plain words") {
		t.Errorf("got the prompt %q, expected it to repeat the question", prompt)
	}
}
