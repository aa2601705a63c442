package builtin_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/llamadatest"
)

func buildMessagesBody(toolset, extra string) string {
	return `{"max_tokens": 999, "mcp_servers": [{"type": "url", "name": "shop", "url": "WEB/mcp", "authorization_token": "${s3cret}"}],
		"tools": [{"type": "mcp_toolset", "mcp_server_name": "shop"` + toolset + `}],
			"messages": [{"role": "user", "content": "Hi"}` + extra + "}"
}

func buildResponsesBody(settings, input, extra string) string {
	return `{"tools": [{"type": "function", "name": "own"}, {"type": "mcp", "server_label": "shop", ` +
		`"server_url": "WEB/mcp", "headers": {"authorization": "Bearer ${s3cret}"}` +
		settings + `}], "input": [{"role": "user", "content": "Hi"}` + input + "]" + extra + "}"
}

func (f *fixture) getToolNames() (names []string) {
	for _, tool := range f.model.Requests()[0].Tools {
		names = append(names, tool.Name)
	}
	return names
}

func TestUsageSumsAllSteps(t *testing.T) {
	f := newFixture(t, allTools)
	turns := []llamadatest.Turn{newCall("shop__status", `{"id":1}`), newCall("shop__broken", "{}"), finalTurn}
	for i, usage := range []llamada.Usage{{Input: 400, Output: 30}, {Input: 520, Output: 25}, {Input: 610, Output: 80}} {
		turns[i].Usage = usage
	}
	for usage, request := range map[string][2]string{
		"usage":                          {"/v1/messages", buildMessagesBody("", "]")},
		`#(type=="message_delta").usage`: {"/v1/messages", buildMessagesBody("", `], "stream": true`)},
		"@this.usage":                    {"/v1/responses", buildResponsesBody(`, "require_approval": "never"`, "", "")},
		"@reverse.0.response.usage":      {"/v1/responses", buildResponsesBody(`, "require_approval": "never"`, "", `, "stream": true`)},
	} {
		f.assertJSON(f.post(request[0], request[1], turns...), usage+".[input_tokens,output_tokens]", "[1530,135]")
		if cost := f.meter.Total().Cost; cost != 1530+135+2e6 ||
			!slices.Equal(f.getResults(), []string{`status of {"id":1}`, "Error: broken of {}"}) {
			t.Errorf("%s: got the cost %d and the results %q, expected 2001665 and one result of each tool", request, cost, f.getResults())
		}
	}
	f.funds = 430 + 1e6 + 5
	f.assertJSON(f.post("/v1/messages", buildMessagesBody("", "]"), turns...), "stop_reason", `"max_tokens"`, "content.#", "2")
	if len(f.model.Requests()) != 1 {
		t.Errorf("got %d model requests, expected 1", len(f.model.Requests()))
	}
}

func TestMCPConnectorInMessages(t *testing.T) {
	f := newFixture(t, allTools)
	const toolFilter = `, "default_config": {"enabled": false}, "configs": {"status": {"enabled": true}, "broken": {"enabled": true}}`
	body := f.post("/v1/messages", buildMessagesBody(toolFilter, "]"),
		newCall("shop__status", `{"id":1}`).And(newCall("shop__broken", "{}")), finalTurn)
	f.assertJSON(body, "content.0.[type,name,server_name,input]", `["mcp_tool_use","status","shop",{"id":1}]`, "content.#.is_error",
		"[false,true]",
		"content.2.tool_use_id", gjson.Get(body, "content.0.id").Raw)
	firstResults := f.getResults()
	f.post("/v1/messages", buildMessagesBody(toolFilter,
		`, {"role": "assistant", "content": [`+getElements(body, "content")+`]}, {"role": "user", "content": "And?"}]`), finalTurn)
	if !slices.Equal(f.getResults(), firstResults) || !slices.Equal(f.getToolNames(), []string{"shop__broken", "shop__status"}) {
		t.Errorf("got the tools %q and the results %q, expected broken and status, and %q", f.getToolNames(), f.getResults(), firstResults)
	}

	const deferred = `, "default_config": {"defer_loading": true}}, {"type": "tool_search_tool_bm25_20251119", "name": "find"`
	body = f.post("/v1/messages", buildMessagesBody(deferred, "]"), newCall("find", `{"query": "status"}`),
		newCall("shop__status", "{}"), finalTurn)
	f.assertJSON(body, "content.#.type", `["server_tool_use","tool_search_tool_result","mcp_tool_use","mcp_tool_result","text"]`)
	if len(f.getToolNames()) != 1 {
		t.Errorf("tools: got %q, expected only the search tool", f.getToolNames())
	}
}

func TestDisallowedMCPURLsAreRejected(t *testing.T) {
	f := newFixture(t, allTools)
	for address, expected := range map[string]string{"OTHER/mcp": "does not allow", "WEB/tides": "does not allow",
		"WEB/mcp/away": "shop", "WEB/mcp/flood": "more than 32 MiB"} {
		actual := f.post("/v1/messages", strings.Replace(buildMessagesBody("", "]"), "WEB/mcp", address, 1))
		if message := gjson.Get(actual, "error.message").Str; !strings.HasPrefix(message, "mcp_servers[0].url") ||
			!strings.Contains(message, expected) {
			t.Errorf("%s: got %s, expected an error for mcp_servers[0].url containing %q", address, actual, expected)
		}
	}
	if actual := f.post("/v1/responses",
		strings.Replace(buildResponsesBody("", "", ""), "s3cret", "wrong", 1)); !strings.Contains(actual, "Unauthorized") ||
		f.otherRequestCount.Load() > 0 {
		t.Errorf("invalid token: got %s and %d redirected requests, expected Unauthorized and 0", actual, f.otherRequestCount.Load())
	}
}

func TestApprovalsInResponses(t *testing.T) {
	f := newFixture(t, allTools)
	const toolFilter = `, "require_approval": {"never": {"read_only": true}}, "allowed_tools": ["status", "refund"]`
	approvalTurn := newCall("own", "{}").And(newCall("shop__status", "{}")).And(newCall("shop__refund", `{"cents":900}`))
	f.assertJSON(f.post("/v1/responses", buildResponsesBody(toolFilter, "", `, "stream": true`), approvalTurn),
		`#(type=="response.output_item.done")#.item.type`, `["mcp_list_tools","function_call","mcp_call","mcp_approval_request"]`)
	body := f.post("/v1/responses", buildResponsesBody(toolFilter, "", ""), approvalTurn)
	f.assertJSON(body, "output.0.tools.#.name", `["refund","status"]`, "output.3.[server_label,name,arguments]",
		`["shop","refund","{\"cents\":900}"]`, "status", `"completed"`)
	if strings.Contains(body, "s3cret") {
		t.Errorf("got %s, expected the token to be redacted", body)
	}

	id := gjson.Get(body, "output.3.id").Raw
	buildInput := func(answer string) string {
		return ", " + getElements(body, "output") + `, {"type": "function_call_output", "output": "mine", "call_id": ` + gjson.Get(body,
			"output.1.call_id").Raw +
			`}, {"type": "mcp_approval_response", "approval_request_id": ` + id + ", " + answer + "}"
	}
	approvedInput := buildInput(`"approve": true`)
	f.post("/v1/responses", buildResponsesBody(toolFilter, buildInput(`"approve": false, "reason": "too much"`), ""), finalTurn)
	if actual := f.getResults(); len(actual) != 3 || !strings.HasSuffix(actual[2], "not run: too much") {
		t.Errorf("results: got %q, expected 3, the last with the denial's reason", actual)
	}
	f.assertJSON(f.post("/v1/responses", buildResponsesBody(toolFilter, strings.Replace(approvedInput, `:900}`, `:9000}`, 1), "")),
		"error.param", `"input[4]"`)
	f.assertJSON(f.post("/v1/responses",
		buildResponsesBody(toolFilter, `, {"type": "function_call", "call_id": "c", "name": "shop__refund", "arguments": "{}"}`, ""),
		finalTurn), "error.param", `"input[1].name"`)
	repeatedApproval := ", " + gjson.Get(body,
		"output.3").Raw + `, {"type": "mcp_approval_response", "approve": true, "approval_request_id": ` + id + "}"
	f.assertJSON(f.post("/v1/responses", buildResponsesBody(toolFilter, approvedInput+repeatedApproval, ""), finalTurn), "error.param",
		`"input[8].approval_request_id"`)
	removedToolBody := strings.Replace(buildResponsesBody(`, "allowed_tools": []`, repeatedApproval, ""),
		`{"type": "function", "name": "own"}, `, "", 1)
	f.assertJSON(f.post("/v1/responses", removedToolBody, finalTurn), "output.1.[type,name,status]", `["mcp_call","refund","failed"]`)
	if f.refundCount.Load() > 0 {
		t.Fatalf("got %d refunds without approval, expected 0", f.refundCount.Load())
	}

	// An approval covers one call, so the model's next call needs a new one.
	resumedBody := f.post("/v1/responses", buildResponsesBody(toolFilter, approvedInput, ""), newCall("shop__refund", `{"cents":900}`))
	f.assertJSON(resumedBody, "output.#.type", `["mcp_call","mcp_approval_request"]`, "output.0.[approval_request_id,output]",
		"["+id+`,"refund of {\"cents\":900}"]`, "model", `"m"`)
	f.post("/v1/responses", buildResponsesBody(toolFilter, approvedInput+", "+gjson.Get(resumedBody, "output.0").Raw, ""), finalTurn)
	f.post("/v1/responses", buildResponsesBody(toolFilter,
		approvedInput+`, {"role": "assistant", "content": "Done."}, {"role": "user", "content": "Thanks."}`, ""), finalTurn)
	if f.refundCount.Load() != 1 {
		t.Errorf("got %d refunds for one approval, expected 1", f.refundCount.Load())
	}

	// An error status would make an SDK resend the approval.
	overloadedTurn := llamadatest.Turn{Err: &llamada.Error{Kind: llamada.KindOverloaded}}
	f.assertJSON(f.post("/v1/responses", buildResponsesBody(toolFilter, approvedInput, ""),
		overloadedTurn),
		"status", `"incomplete"`, "output.#.type", `["mcp_call"]`)
	overloadedTurn.Parts = finalTurn.Parts
	f.assertJSON(f.post("/v1/responses", buildResponsesBody(toolFilter, approvedInput, ""),
		overloadedTurn),
		"status", `"incomplete"`, "output.#.type", `["mcp_call","message"]`)
}

func TestToolChoiceSelectsMCPServer(t *testing.T) {
	f := newFixture(t, allTools)
	const choice = `, "tool_choice": {"type": "mcp", "server_label": "shop"}`
	f.assertJSON(f.post("/v1/responses", buildResponsesBody(`, "require_approval": "never"`, "", choice), newCall("shop__status", "{}"),
		finalTurn), "output.#.type", `["mcp_list_tools","mcp_call","message"]`)
	if requests := f.model.Requests(); len(requests[0].Choice.Allowed) != 3 || requests[1].Choice.Mode != llamada.ChoiceAuto {
		t.Errorf("got the choices %+v and %+v, expected 3 allowed tools and then auto", requests[0].Choice, requests[1].Choice)
	}

	const deferred = `, "require_approval": "never", "defer_loading": true}, {"type": "tool_search"`
	body := f.post("/v1/responses", buildResponsesBody(deferred, "", ""), newCall("tool_search", `{"query": "status"}`),
		newCall("shop__status", "{}"), finalTurn)
	f.assertJSON(f.post("/v1/responses", buildResponsesBody(deferred, ", "+getElements(body, "output"), ""),
		newCall("shop__status", "{}"), finalTurn), "output.#.type", `["mcp_call","message"]`)
}
