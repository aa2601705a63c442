package responses

import (
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/apitest"
)

var serverToolDialect = Dialect{Sealer: dialect.Sealer, EnabledTools: func(llamada.ServerTool) bool { return true }}

func TestUnsupportedFieldsAreRejected(t *testing.T) {
	const container = `{"tools": [{"type": "code_interpreter", "container": `
	for _, test := range [][2]string{
		{`{"moderation": {"model": "omni"}}`, "moderation"},
		{`{"prompt_cache_options": {"prewarm": true}}`, "prompt_cache_options.prewarm"},
		{`{"generate": false}`, "generate"},
		{`{"context_management": [{"type": "compaction"}]}`, "context_management"},
		{`{"background_options": {"continuation_id": "c"}}`, "background_options"},
		{`{"reasoning": {"mode": "pro"}}`, "reasoning.mode"},
		{`{"reasoning": {"experimental": {"persistent": {}}}}`, "reasoning.experimental"},
		{`{"tools": [{"type": "function", "name": "f", "allowed_callers": ["programmatic"]}]}`, "tools[0].allowed_callers"},
		{`{"tools": [{"type": "web_search", "search_content_types": ["image"]}]}`, "tools[0].search_content_types"},
		{`{"tools": [{"type": "mcp", "server_label": "a", "server_url": "u", "tunnel_id": "t"}]}`, "tools[0].tunnel_id"},
		{container + `"cntr_1"}]}`, "tools[0].container"},
		{container + `{"file_ids": ["f"]}}]}`, "tools[0].container.file_ids"},
		{container + `{"network_policy": {"type": "allowlist"}}}]}`, "tools[0].container.network_policy.type"},
	} {
		apitest.AssertRejected(t, serverToolDialect, map[string]string{test[0]: test[1]})
	}
}

func TestPromptFieldsAreHonored(t *testing.T) {
	const reasoning = `{"type": "reasoning", "content": [{"text": "T"}]}`
	request := apitest.DecodeRequest(t, serverToolDialect, `{"instructions": "Be kind.", "text": {"verbosity": "high"},
		"reasoning": {"context": "current_turn", "generate_summary": "auto", "mode": "standard"},
		"tools": [{"type": "function", "name": "f", "output_schema": {"title": "Tide"}},
			{"type": "web_search", "user_location": {"city": "Faro"}, "search_content_types": ["text", "image"]},
			{"type": "mcp", "server_label": "shop", "server_url": "u", "server_description": "Orders."}],
		"input": [{"role": "user", "content": "One"}, `+reasoning+`, {"role": "assistant", "content": "A"},
			{"role": "user", "content": "Two"}, `+reasoning+`,
			{"type": "mcp_call", "id": "c", "server_label": "shop", "name": "buy", "status": "failed"}]}`)
	apitest.AssertHistory(t, request, "system: Be kind.\n\nThe tools named shop__*: Orders.\n\nGive detailed answers.",
		"user: One", "assistant: A", "user: Two", "assistant: (reasoning: T)(shop__buy c: )", "tool: (result c: <failed>)")
	if request.Effort != llamada.EffortMedium {
		t.Errorf("effort: got %q, expected medium", request.Effort)
	}
	for i, expected := range []string{"Tide", "Faro"} {
		if actual := request.Tools[i].Description; !strings.Contains(actual, expected) {
			t.Errorf("description of tool %d: got %q, expected it to contain %q", i, actual, expected)
		}
	}
}

func TestModelIsToldOfUnavailableTools(t *testing.T) {
	onlyFetch := Dialect{Sealer: dialect.Sealer, EnabledTools: func(kind llamada.ServerTool) bool { return kind == llamada.WebFetch }}
	const user = `{"role": "user", "content": "Hi"}`
	for _, test := range []struct {
		dialect                Dialect
		tools, input, expected string
	}{
		{
			dialect, `{"type": "web_search"}, {"type": "web_search_preview"}, {"type": "code_interpreter"}`, user,
			"code_interpreter, web_search",
		},
		{dialect, `{"type": "mcp", "server_label": "shop"}`, user, `MCP server "shop"`},
		{dialect, "", `{"type": "additional_tools", "tools": [{"type": "web_search"}]}, ` + user, "web_search"},
		{
			dialect, `{"type": "function", "name": "f"}`, user + `, {"type": "additional_tools", "tools": [{"type": "web_search"}]}`,
			"web_search",
		},
		{onlyFetch, `{"type": "web_search"}`, user, "web_search"},
		{serverToolDialect, `{"type": "web_search", "external_web_access": false}`, user, "web_search"},
		{serverToolDialect, `{"type": "file_search"}, {"type": "image_generation"}`, user, "file_search, image_generation"},
	} {
		firstMessage := apitest.DecodeRequest(t, test.dialect, `{"tools": [`+test.tools+`], "input": [`+test.input+`]}`).Messages[0]
		if expected := "unavailable: " + test.expected + "."; !strings.Contains(firstMessage.Text(llamada.PartText), expected) {
			t.Errorf("%s %s: the first message is %+v, expected it to contain %q", test.tools, test.input, firstMessage, expected)
		}
	}
	apitest.AssertHistory(t, apitest.DecodeRequest(t, serverToolDialect, `{"tools": [{"type": "web_search"}], "input": "Hi"}`), "user: Hi")
}

func TestForcingUnavailableToolIsRejected(t *testing.T) {
	const (
		search   = `{"type": "web_search"}`
		approval = `{"type": "mcp_approval_response", "approval_request_id": "a", "approve": true}`
	)
	for _, test := range [][2]string{
		{`{"tools": [` + search + `], "tool_choice": ` + search + `}`, "tool_choice"},
		{`{"tools": [` + search + `], "tool_choice": "required"}`, "tool_choice"},
		{`{"tools": [{"type": "function", "name": "f"}, ` + search + `],
			"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [` + search + `]}}`, "tool_choice"},
		{`{"input": [` + approval + `]}`, "input[0]"},
	} {
		apitest.AssertRejected(t, dialect, map[string]string{test[0]: test[1]})
	}
	apitest.DecodeRequest(t, dialect, `{"tools": [{"type": "function", "name": "f"}, `+search+`], "tool_choice": "required"}`)
	apitest.DecodeRequest(t, dialect, `{"input": [`+approval+`, {"type": "mcp_call", "approval_request_id": "a"}]}`)
}

func TestCustomToolDoesNotHideDuplicateKey(t *testing.T) {
	call := llamada.Part{Kind: llamada.PartCall, CallID: "c", Tool: "patch", Text: `{"input": "one", "input": "two"}`}
	apitest.AssertJSON(t, apitest.EncodeReply(t, dialect, `{`+tools+`}`, apitest.NewTurn(llamada.EndCalls, call)),
		"output.0.input", `"{\"input\": \"one\", \"input\": \"two\"}"`)
}

func TestUndecryptableResultIsMarkedUnavailable(t *testing.T) {
	// A client that knows the server's key can seal a call without a result, which must not run.
	forged := dialect.Sealer.Seal(`{"Call": {"kind": "call"}, "Result": {"kind": "call"}}`)
	for _, sealed := range []string{"b3RoZXIga2V5", forged} {
		request := apitest.DecodeRequest(t, serverToolDialect, `{"input": [{"role": "user", "content": "Tides?"},
			{"type": "web_search_call", "id": "ws_1", "encrypted_content": "`+sealed+`"}]}`)
		result := request.Messages[len(request.Messages)-1].Parts[0]
		if result.CallID != "ws_1" || !result.Failed || !strings.Contains(result.Text, "no longer available") {
			t.Errorf("got the last part %+v, expected a failed result of ws_1 that is marked unavailable", result)
		}
	}
}
