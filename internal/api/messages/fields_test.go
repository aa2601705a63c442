package messages_test

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/api/messages"
)

var serverToolDialect = messages.Dialect{Sealer: dialect.Sealer, EnabledTools: func(llamada.ServerTool) bool { return true }}

func formatError(err error) string {
	recorder := httptest.NewRecorder()
	dialect.WriteError(recorder, api.ToClientError(err))
	return recorder.Body.String()
}

func TestThreadContinuationIsRejected(t *testing.T) {
	apitest.DecodeRequest(t, dialect, `{"max_tokens": 9, "thread": {"type": "create"}}`)
	_, _, err := dialect.Decode([]byte(`{"max_tokens": 9, "thread": {"type": "continue", "previous_message_id": "msg_1"}}`))
	apitest.AssertJSON(t, formatError(err), "error.type", `"invalid_request_error"`, "error.details.error_code",
		`"thread_unsupported_request"`)
}

func TestEngineErrorHasOwnCode(t *testing.T) {
	apitest.AssertJSON(t, formatError(&llamada.Error{Kind: llamada.KindEngine}), "error.details.error_code", `"engine_error"`)
	apitest.AssertJSON(t, formatError(&llamada.Error{Kind: llamada.KindGeneration}), "error.details.error_code", `"no_valid_output"`)
	apitest.AssertJSON(t, formatError(llamada.Invalid("model", "is required")), "error.details", "")
}

func TestUnsupportedFieldsAreRejected(t *testing.T) {
	const (
		content = `{"messages": [{"role": "user", "content": [`
		fetch   = `{"tools": [{"type": "web_fetch_20260318", "name": "web_fetch", `
		edits   = `{"context_management": {"edits": [`
	)
	for _, test := range [][2]string{
		{`{"compaction": {"type": "summarize"}}`, "compaction"},
		{`{"resumption": {"type": "enabled", "token": "t"}}`, "resumption.type"},
		{`{"billing_policy": {"bill_to": "user_profile"}}`, "billing_policy.bill_to"},
		{`{"output_config": {"task_budget": {"total": 9}}}`, "output_config.task_budget"},
		{edits + `{"type": "compact_20260112"}]}}`, "context_management.edits[0].type"},
		{edits + `{"type": "clear_tool_uses_20250919"}]}}`, "context_management.edits[0].type"},
		{content + `{"type": "tool_result", "tool_use_id": "a", "status": "running"}]}]}`, "messages[0].content[0].status"},
		{content + `{"type": "document", "citations": {"enabled": true}}]}]}`, "messages[0].content[0].citations.enabled"},
		{`{"tools": [{"name": "f", "input_schema": {}, "allowed_callers": ["code_execution_20260521"]}]}`, "tools[0].allowed_callers"},
		{`{"tools": [{"type": "mcp_toolset", "mcp_server_name": "a", "tools": []}]}`, "tools[0].tools"},
		{fetch + `"url_sources": {"user_input": {"type": "none"}}}]}`, "tools[0].url_sources.user_input"},
		{fetch + `"max_content_tokens": 100}]}`, "tools[0].max_content_tokens"},
		{fetch + `"citations": {"enabled": true}}]}`, "tools[0].citations.enabled"},
	} {
		apitest.AssertRejected(t, serverToolDialect, map[string]string{test[0]: test[1]})
	}
}

func TestToolResultStatusIsHonored(t *testing.T) {
	apitest.AssertHistory(t, apitest.DecodeRequest(t, dialect, `{"max_tokens": 9, "messages": [{"role": "user", "content": [
		{"type": "tool_result", "tool_use_id": "a", "status": "failed", "content": "no"},
		{"type": "tool_result", "tool_use_id": "b", "status": "completed", "content": "yes"}]}]}`),
		"tool: (result a: no<failed>)", "tool: (result b: yes)")
}

func TestSystemMessageFieldsAreHonored(t *testing.T) {
	request := apitest.DecodeRequest(t, dialect,
		`{"max_tokens": 9, "thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}, "messages": [
		{"role": "user", "content": "One"}, {"role": "system", "content": "Expired", "clear_at": "next_user_message"},
		{"role": "assistant", "content": "Yes"}, {"role": "system", "content": "Permanent", "clear_at": "never"},
		{"role": "user", "content": "Two"}, {"role": "system", "content": "Current", "clear_at": "next_user_message"},
		{"role": "system", "output_config": {"effort": "low"}}]}`)
	apitest.AssertHistory(t, request, "user: One", "assistant: Yes", "system: Permanent", "user: Two", "system: Current")
	if request.Effort != llamada.EffortLow {
		t.Errorf("effort: got %q, expected low", request.Effort)
	}
}

func TestClearThinkingKeepsLatestTurns(t *testing.T) {
	const turn = `{"role": "user", "content": "Q"}, {"role": "assistant", "content": [{"type": "thinking", "thinking": "T"}, ` +
		`{"type": "text", "text": "A"}]}, `
	for keep, expected := range map[string]string{
		`"all"`: "(reasoning: T)A", `{"type": "all"}`: "(reasoning: T)A", `{"type": "thinking_turns", "value": 1}`: "A", "null": "A",
	} {
		apitest.AssertHistory(t,
			apitest.DecodeRequest(t, dialect, `{"max_tokens": 9, "messages": [`+turn+turn+`{"role": "user", "content": "Q"}],
			"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": `+keep+`}]}}`),
			"user: Q", "assistant: "+expected, "user: Q", "assistant: (reasoning: T)A", "user: Q")
	}
}

func TestDocumentContextReachesModel(t *testing.T) {
	apitest.AssertHistory(t, apitest.DecodeRequest(t, dialect, `{"max_tokens": 9, "messages": [{"role": "user", "content": [
		{"type": "document", "context": "From 1990.", "title": "Log", "source": {"type": "text", "data": "Rain."}},
		{"type": "document", "context": "A scan.", "source": {"type": "url", "url": "https://example.com/a.pdf"}}]}]}`),
		"user: From 1990.\nLog\nRain.\nA scan.<file https://example.com/a.pdf>")
}

func TestServerToolSettingsAreHonored(t *testing.T) {
	tool := apitest.DecodeRequest(t, serverToolDialect, `{"max_tokens": 9, "tools": [{"type": "web_search_20260318", "name": "web_search",
		"defer_loading": true, "allowed_callers": ["direct"], "user_location": {"city": "Faro"}}]}`).Tools[0]
	if !tool.Deferred || !strings.Contains(tool.Description, "Faro") {
		t.Errorf("got %+v, expected a deferred tool whose description names Faro", tool)
	}
}

func TestDuplicateKeysArePreserved(t *testing.T) {
	const arguments = `{"cents":999999,"cents":5}`
	call := llamada.Part{Kind: llamada.PartCall, CallID: "a", Tool: "pay", Text: arguments}
	apitest.AssertJSON(t, apitest.EncodeReply(t, dialect, `{"max_tokens": 9}`, apitest.NewTurn(llamada.EndCalls, call)), "content.0.input",
		arguments)
	apitest.AssertHistory(t, apitest.DecodeRequest(t, dialect, `{"max_tokens": 9, "messages": [{"role": "assistant", "content": [
		{"type": "tool_use", "id": "a", "name": "pay", "input": `+arguments+`}]}]}`), "assistant: (pay a: "+arguments+")")
}

func TestUndecryptableSearchExcerptIsMarkedUnavailable(t *testing.T) {
	for sealed, expected := range map[string]bool{
		"b3RoZXIgdmVuZG9y": true, dialect.Sealer.Seal("High."): false, dialect.Sealer.Seal(""): false,
	} {
		request := apitest.DecodeRequest(t, serverToolDialect, `{"max_tokens": 9, "messages": [{"role": "user", "content": "Tides?"},
			{"role": "assistant", "content": [{"type": "server_tool_use", "id": "a", "name": "web_search", "input": {"query": "tides"}},
				{"type": "web_search_tool_result", "tool_use_id": "a", "content": [
					{"type": "web_search_result", "title": "Tides", "url": "https://example.com", "encrypted_content": "`+sealed+`"}]}]}]}`)
		result := request.Messages[len(request.Messages)-1].Parts[0].Text
		if actual := strings.Contains(result, "no longer available"); actual != expected {
			t.Errorf("got the result %s: it is marked unavailable: %t, expected %t", result, actual, expected)
		}
	}
}
