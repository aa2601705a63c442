package builtin_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/tools/builtin"
	"github.com/llamada/llamada/llamadatest"
)

func newSearchAndFetchTurns() []llamadatest.Turn {
	return []llamadatest.Turn{
		newCall("web_search", `{"query": "!!g tides :fr"}`),
		newCall("web_fetch", `{"url": "WEB/tides"}`).And(newCall("web_fetch", `{"url": "WEB/unseen"}`)), finalTurn,
	}
}

const expectedPage = `"# Tides\n\nThe tide at Faro turns twice a day, ` +
	`and the **spring** tide follows the full moon by about two days. See the [table](WEB/table)."`

func TestWebToolsInMessages(t *testing.T) {
	f := newFixture(t, allTools)
	const start = `"max_tokens": 999, "tools": [{"type": "web_search_20260318", "name": "web_search", "blocked_domains": ["spam.example"]},
		{"type": "web_fetch_20250910", "name": "web_fetch"}], "messages": [{"role": "user", "content": "Tides?"}`
	body := f.post("/v1/messages", `{"tool_choice": {"type": "any"}, `+start+"]}", newSearchAndFetchTurns()...)
	const kinds = `["server_tool_use","web_search_tool_result","server_tool_use","server_tool_use",` +
		`"web_fetch_tool_result","web_fetch_tool_result","text"]`
	f.assertJSON(body, "content.#.type", kinds, "content.1.content.#.url", `["WEB/tides"]`, "content.1.tool_use_id",
		gjson.Get(body, "content.0.id").Raw,
		"content.4.content.url", `"WEB/tides"`, "content.4.content.content.source.data", expectedPage, "content.5.content.error_code",
		`"url_not_allowed"`,
		"usage.server_tool_use", `{"web_fetch_requests":1,"web_search_requests":1}`, "stop_reason", `"end_turn"`)
	if f.lastQuery.Load() != "g tides fr" {
		t.Errorf("query: got %q, expected \"g tides fr\"", f.lastQuery.Load())
	}

	firstResults := f.getResults()
	f.post("/v1/messages", "{"+start+`, {"role": "assistant", "content": [`+getElements(body,
		"content")+`]}, {"role": "user", "content": "And?"}]}`, finalTurn)
	if !slices.Equal(f.getResults(), firstResults) || len(firstResults) != 3 {
		t.Errorf("results from the history: got %q, expected %q", f.getResults(), firstResults)
	}
	f.assertJSON(f.post("/v1/messages", `{"stream": true, `+start+"]}", newSearchAndFetchTurns()...),
		`#(type=="content_block_start")#.content_block.type`, kinds,
		`#(type=="message_delta").usage.server_tool_use.web_search_requests`, "1")
}

func TestWebToolsInResponses(t *testing.T) {
	f := newFixture(t, allTools)
	const start = `"tools": [{"type": "web_search"}, {"type": "code_interpreter"}], "input": [{"role": "user", "content": "Tides?"}`
	body := f.post("/v1/responses", "{"+start+"]}", newSearchAndFetchTurns()...)
	f.assertJSON(body, "output.#.[type,status,action.type]",
		`[["web_search_call","completed","search"],["web_search_call","completed","open_page"],["web_search_call",`+
			`"failed","open_page"],["message","completed"]]`,
		"output.0.action.sources.#.url", `["WEB/tides","https://spam.example/"]`, "tools", `[{"type":"web_search"}]`)

	firstResults := f.getResults()
	f.post("/v1/responses", "{"+start+", "+getElements(body, "output")+`, {"role": "user", "content": "And?"}]}`, finalTurn)
	if !slices.Equal(f.getResults(), firstResults) {
		t.Errorf("results from the history: got %q, expected %q", f.getResults(), firstResults)
	}
	f.assertJSON(f.post("/v1/responses", `{"stream": true, `+start+"]}", newSearchAndFetchTurns()...),
		"#(output_index==0)#.type", `["response.output_item.added","response.web_search_call.in_progress",`+
			`"response.web_search_call.searching",`+
			`"response.web_search_call.completed","response.output_item.done"]`, `#(type=="response.output_item.done")#.output_index`,
		"[0,1,2,3]")
	f.assertJSON(f.post("/v1/responses", `{"tool_choice": {"type": "web_search"}, `+start+"]}", newSearchAndFetchTurns()[0], finalTurn),
		"output.#.type", `["web_search_call","message"]`)
	f.assertJSON(f.post("/v1/responses", `{"input": "Hi", "tools": [{"type": "web_search", "external_web_access": false}]}`, finalTurn),
		"tools", "[]")
}

func TestWebToolsInGemini(t *testing.T) {
	f := newFixture(t, allTools)
	const request = `{"contents": [{"parts": [{"text": "Tides?"}]}], "tools": [{"googleSearch": {}}, {"url_context": {}}]}`
	for _, body := range []string{
		f.post("/v1beta/models/m:generateContent", request, newSearchAndFetchTurns()...),
		gjson.Get(f.post("/v1beta/models/m:streamGenerateContent?alt=sse", request, newSearchAndFetchTurns()...), "0").Raw,
	} {
		f.assertJSON(gjson.Get(body, "candidates.0").Raw, "content.parts", `[{"text":"Done."}]`,
			"groundingMetadata.groundingChunks.0.web.uri", `"WEB/tides"`,
			"urlContextMetadata.urlMetadata.#.urlRetrievalStatus", `["URL_RETRIEVAL_STATUS_SUCCESS","URL_RETRIEVAL_STATUS_ERROR"]`)
	}
}

func TestCodeExecution(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the sandbox needs Linux")
	}
	f := newFixture(t, allTools+"[code_execution]\nseconds = 60")
	code := newCall("code_execution", `{"code": "6 * 7"}`)
	f.assertJSON(f.post("/v1/responses", `{"input": "Hi", "tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}`,
		code, finalTurn),
		"output.0.[type,code,outputs.0.logs]", `["code_interpreter_call","6 * 7","42\n"]`)
	f.assertJSON(f.post("/v1beta/models/m:generateContent",
		`{"contents": [{"parts": [{"text": "Hi"}]}], "tools": [{"codeExecution": {}}]}`, code, finalTurn),
		"candidates.0.content.parts.[0.executableCode.code,1.codeExecutionResult]", `["6 * 7",{"outcome":"OUTCOME_OK","output":"42\n"}]`)

	// A program's output does not authorize a URL that the model generated.
	f.assertJSON(f.post("/v1/messages", `{"max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}],
		"tools": [{"type": "code_execution_20260521", "name": "code_execution"}, {"type": "web_fetch_20250910", "name": "web_fetch"}]}`,
		newCall("code_execution", `{"code": "'WEB/tides'"}`), newCall("web_fetch", `{"url": "WEB/tides"}`),
		newCall("web_fetch", `{"url": "WEB/tides"}`), finalTurn),
		"content.1.content.[stdout,return_code]", `["WEB/tides\n",0]`, "content.#.content.error_code",
		`["url_not_allowed","url_not_allowed"]`)
}

func TestSearchQueryIsEscaped(t *testing.T) {
	const request = `{"input": "Hi", "tools": [{"type": "web_search", "filters": {"allowed_domains": ["a.example !!"]}}]}`
	search := newCall("web_search", `{"query": "tides\u001f!!g"}`)
	f := newFixture(t, allTools)
	f.post("/v1/responses", request, search, finalTurn)
	if strings.Contains(f.lastQuery.Load().(string), "!") {
		t.Errorf("query: got %q, expected no !", f.lastQuery.Load())
	}
	f = newFixture(t, "[web_search]\nurl = 'WEB/away'")
	f.post("/v1/responses", request, search, finalTurn)
	if f.otherRequestCount.Load() > 0 || !strings.Contains(f.getResults()[0], "status 307") {
		t.Errorf("got %d redirected requests and the results %q, expected 0 and status 307", f.otherRequestCount.Load(), f.getResults())
	}
}

func TestEchoedURLIsNotFetched(t *testing.T) {
	f := newFixture(t, allTools)
	request := buildMessagesBody(`}, {"type": "web_fetch_20250910", "name": "web_fetch"`, "]")
	f.post("/v1/messages", request, newCall("shop__status", `{"id": "WEB/tides"}`), newCall("web_fetch", `{"url": "WEB/tides"}`), finalTurn)
	if actual := f.getResults(); !strings.Contains(actual[0], "/tides") || !strings.Contains(actual[1], "url_not_allowed") {
		t.Errorf("results: got %q, expected the echoed URL and then url_not_allowed", actual)
	}
	f.assertJSON(f.post("/v1/responses", `{"input": "Hi", "tools": [{"type": "web_search"}]}`,
		newCall("web_search", `{"query": "WEB/tides"}`), newCall("web_fetch", `{"url": "WEB/tides"}`), finalTurn), "output.1.status",
		`"completed"`)
}

func TestFetchDecodesAndLimitsPages(t *testing.T) {
	f := newFixture(t, allTools)
	for address, expected := range map[string]string{
		"WEB/latin": "maré", "WEB/late": "a maré", "WEB/long": "é\n[The rest of the page is left out.]", "WEB/pdf": `not "application/pdf"`,
		"WEB/missing": "404 Not Found", "WEB/away": "not a public one on port 80 or 443", "OTHER": "not a public one on port 80 or 443",
		"file:///etc/hostname": "contain no password", "http://a:b@HOST/tides": "contain no password",
		"WEB/tides/blocked": "does not allow this domain",
	} {
		f.post("/v1/messages", `{"max_tokens": 99, "messages": [{"role": "user", "content": "Read `+address+`"}],
			"tools": [{"type": "web_fetch_20250910", "name": "web_fetch", "blocked_domains": ["127.0.0.1/tides/blocked"]}]}`,
			newCall("web_fetch", `{"url": "`+address+`"}`), finalTurn)
		if actual := f.getResults()[0]; !strings.HasSuffix(actual, expected) || len(actual) > 17<<10 {
			t.Errorf("%s: got %.200q, expected the suffix %q", address, actual, expected)
		}
	}
	if f.otherRequestCount.Load() > 0 {
		t.Errorf("got %d requests to the non-exempt host, expected 0", f.otherRequestCount.Load())
	}
}

func TestToolUsesAreLimitedAndCharged(t *testing.T) {
	f := newFixture(t, allTools)
	buildBody := func(extra string) string {
		return `{"max_tokens": 999, "messages": [{"role": "user", "content": "Hi"}], ` +
			`"tools": [{"type": "web_search_20250305", "name": "web_search"` + extra + "}]}"
	}
	search := newCall("web_search", `{"query": "tides"}`)
	getCents := func() int64 { return f.meter.Total().Cost / 1e7 }

	body := f.post("/v1/messages", buildBody(`, "max_uses": 2`), search, newCall("web_search", `{"query": "fail"}`), search, finalTurn)
	f.assertJSON(body, "content.#.content.error_code", `["unavailable","max_uses_exceeded"]`)
	if getCents() != 1 || strings.Contains(f.getResults()[1], "127.0.0.1") {
		t.Errorf("got %d cents and the results %q, expected 1 cent and no internal address", getCents(), f.getResults())
	}
	f.assertJSON(f.post("/v1/messages", buildBody(""), slices.Repeat([]llamadatest.Turn{search}, 11)...), "stop_reason", `"pause_turn"`,
		"content.#", "20")
	f.funds = 15e6
	f.post("/v1/messages", buildBody(""), search, search, finalTurn)
	if getCents() != 1 || f.getResults()[1] != "Error: no funds" {
		t.Errorf("got the results %q for %d cents, expected one search for 1 cent and then no funds", f.getResults(), getCents())
	}
}

func TestToolsRunOnlyIfEnabledAndDeclared(t *testing.T) {
	f := newFixture(t, "")
	const messages = `{"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}], `
	for path, body := range map[string]string{
		"/v1/messages":                     messages + `"tools": [{"type": "web_search_20250305", "name": "web_search"}]}`,
		"/api/v1/messages":                 messages + `"mcp_servers": [{"name": "a", "url": "WEB/mcp"}]}`,
		"/v1beta/models/m:generateContent": `{"contents": [{"parts": [{"text": "Hi"}]}], "tools": [{"codeExecution": {}}]}`,
	} {
		if actual := f.post(path, body); !strings.Contains(actual, "its operator can turn it on") {
			t.Errorf("%s: got %s, expected an error for the disabled tool", path, actual)
		}
	}
	f.assertJSON(f.post("/v1/responses",
		`{"input": "Hi", "tools": [{"type": "web_search"}, {"type": "mcp", "server_label": "a", "server_url": "OTHER"}]}`, finalTurn),
		"tools", "[]")

	f = newFixture(t, allTools)
	f.assertJSON(f.post("/v1/messages", messages+`"tools": [{"name": "web_search", "input_schema": {"type": "object"}}]}`,
		newCall("web_search", "{}")), "content.#.type", `["tool_use"]`)
	if f.lastQuery.Load() != nil || len(f.model.Requests()[0].Tools) != 1 {
		t.Errorf("got the query %v and the tools %q, expected no query and one tool", f.lastQuery.Load(), f.getToolNames())
	}
}

func TestInvalidConfigsAreRejected(t *testing.T) {
	for text, expected := range map[string]string{
		"[web_search]": "url must be", "[mcp]": "allow must list",
		"[mcp]\nallow = ['https://*.example.com']": "must be \"*\" or an address",
		"[web_fetch]\nprivate_hosts = ['wiki']":    "a host and a port", "[web_fetch]\nprice = '-1'": "-1",
		"[code_execution]": "could not be started",
	} {
		var config builtin.Config
		err := toml.Unmarshal([]byte(text), &config)
		if err == nil {
			_, err = builtin.New(t.Context(), config, []string{"no-such-program"})
		}
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected an error containing %q", text, err, expected)
		}
	}
}
