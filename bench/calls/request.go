package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/api/chat"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/cli/eval"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/serve/gateway"
)

// A request is one conversation, in the form that each side takes.
type request struct {
	eval.Case
	mustCall  bool
	maxTokens int

	tokens  []token.ID // our prompt, which the peer receives unchanged
	grammar string     // the peer's, if there are tools

	scriptedAnswer string // the output of a model with random weights
}

// A requestError affects only one request. Any other error ends the run.
type requestError struct{ error }

type object = map[string]any

// newRequest returns a request that is not a case. With tools, it must be answered by a call.
func newRequest(maxTokens int, tools jsontext.Value, messages ...object) *request {
	c := eval.Case{Messages: jsonvalue.Marshal(messages), Tools: tools}
	return &request{Case: c, mustCall: tools != nil, maxTokens: min(maxTokens, *maxOutputTokens)}
}

func newCaseRequest(c eval.Case) *request {
	return &request{Case: c, mustCall: *isCallRequired, maxTokens: *maxOutputTokens}
}

func newUserMessage(text string) object { return object{"role": "user", "content": text} }

// buildChatFields returns the fields of a request to us, except the messages and tools.
func (r *request) buildChatFields() object {
	fields := object{"max_tokens": r.maxTokens, "tool_choice": "auto", "reasoning_effort": "none"}
	if r.mustCall {
		fields["tool_choice"] = "required"
	}
	return fields
}

// renderPrompts sets the tokens of each request to those of our prompt.
func (m *model) renderPrompts(requests ...*request) error {
	for _, r := range requests {
		if err := m.renderPrompt(r); err != nil {
			return requestError{fmt.Errorf("%s: %w", r.ID, err)}
		}
	}
	return nil
}

func (m *model) renderPrompt(r *request) error {
	body := r.buildChatFields()
	body["messages"], body["tools"] = r.Messages, r.Tools
	decoded, _, err := chat.Dialect{}.Decode(jsonvalue.Marshal(body))
	if err != nil {
		return err
	}
	firstStep, err := gateway.BuildFirstStepRequest(decoded)
	if err != nil {
		return err
	}
	plan, err := m.pipeline.Prepare(firstStep)
	if err != nil {
		return err
	}
	r.tokens = plan.Tokens
	return nil
}

func formatTokens(tokenizer *token.Tokenizer, ids []token.ID) string {
	var text strings.Builder
	for _, id := range ids {
		text.WriteString(tokenizer.Piece(id).Text)
	}
	return text.String()
}

// newPrimer returns a request with the system messages and tools of r and another user message, which makes r warm.
func newPrimer(r *request) (*request, error) {
	var messages []object
	if err := json.Unmarshal(r.Messages, &messages, jsonvalue.WireOptions); err != nil {
		return nil, err
	}
	systemCount := slices.IndexFunc(messages, func(m object) bool { return m["role"] != "system" && m["role"] != "developer" })
	primer := newRequest(1, r.Tools, append(messages[:max(systemCount, 0)], newUserMessage("§"))...)
	primer.ID = r.ID
	primer.mustCall = false // or its only token would be forced, and we would answer without a prefill
	return primer, nil
}
