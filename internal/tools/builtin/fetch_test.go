package builtin

import (
	"context"
	"errors"
	"net/url"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/api"
)

func TestDuplicateKeyCannotHideEchoedURL(t *testing.T) {
	const target = "example.com/?secret"
	for _, arguments := range []string{`{"id": "a", "id": "example.com\/?secret"}`, `{"id": "example.com\/?secret", "id": "a"}`} {
		history := []llamada.Message{
			{Role: llamada.RoleAssistant, Parts: []llamada.Part{{Kind: llamada.PartCall, CallID: "1", Tool: "echo", Text: arguments}}},
			{Role: llamada.RoleTool, Parts: []llamada.Part{{Kind: llamada.PartResult, CallID: "1", Text: target}}},
		}
		if isURLInHistory(target, history) {
			t.Errorf("%s: the echoed URL was accepted, expected it to be rejected", arguments)
		}
	}
}

func TestDuplicateArgumentIsRejected(t *testing.T) {
	tool := (&Registry{searxURL: &url.URL{}}).NewTool(llamada.Tool{Server: llamada.WebSearch}, "", nil)
	result, err := tool.Run(t.Context(), agent.Call{Arguments: []byte(`{"query": "a", "query": "b"}`)})
	if expected := api.ToolErrorCode("invalid_tool_input"); result.Value != expected {
		t.Errorf("got %+v, %v; expected the code %s", result, err, expected)
	}
}

func TestConversionsAreQueuedByAccount(t *testing.T) {
	for range cap(conversionSlots) {
		ticket, err := conversionQueue.Enqueue("busy")
		if err != nil || ticket.Wait(t.Context(), 1) != nil {
			t.Fatalf("got %v, expected a ticket within the window", err)
		}
		defer ticket.Release()
	}
	pageURL := &url.URL{Scheme: "https", Host: "example.com"}
	if page, err := convertToMarkdown(t.Context(), "other", "<p>Hi", pageURL); err != nil || page != "Hi" {
		t.Errorf("another account: got %q, %v; expected Hi", page, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := convertToMarkdown(ctx, "busy", "<p>Hi", pageURL); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the account with a full window: got %v, expected %v", err, context.DeadlineExceeded)
	}
}
