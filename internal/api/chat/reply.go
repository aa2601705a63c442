package chat

import (
	"crypto/rand"
	"net/http"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/billing/money"
)

// An envelope holds the fields that a completion and its chunks have in common.
type envelope struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Model   string `json:"model"`
}

func newEnvelope(object, model string) envelope {
	return envelope{ID: "chatcmpl-" + rand.Text(), Object: object, Created: time.Now().Unix(), Model: model}
}

type completion struct {
	envelope
	Choices [1]choice `json:"choices"`
	Usage   *usage    `json:"usage"`
}

type choice struct {
	Index        int          `json:"index"`
	Message      replyMessage `json:"message"`
	Logprobs     *struct{}    `json:"logprobs"`
	FinishReason string       `json:"finish_reason"`
}

type replyMessage struct {
	Role    string  `json:"role"`
	Content *string `json:"content"`
	Refusal *string `json:"refusal"`
	reasoning
	ToolCalls    []toolCall `json:"tool_calls,omitzero"`
	FunctionCall any        `json:"function_call,omitzero"` // the legacy form
}

// reasoning is sent under both field names, since each client reads only one of them.
type reasoning struct {
	ReasoningContent string `json:"reasoning_content,omitzero"`
	Reasoning        string `json:"reasoning,omitzero"`
}

func newReasoning(text string) reasoning { return reasoning{text, text} }

// A toolCall is a complete call, or a fragment of one in a chunk.
type toolCall struct {
	Index    *int   `json:"index,omitzero"`
	ID       string `json:"id,omitzero"`
	Type     string `json:"type,omitzero"`
	Function struct {
		Name      string `json:"name,omitzero"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

func newToolCall(part llamada.Part) toolCall {
	call := toolCall{ID: part.CallID, Type: "function"}
	call.Function.Name, call.Function.Arguments = part.Tool, part.Text
	return call
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
	Cost money.Amount `json:"cost,omitzero"`
}

func newUsage(counts llamada.Usage) *usage {
	u := &usage{
		PromptTokens: counts.Input + counts.CachedInput, CompletionTokens: counts.Reasoning + counts.Output,
		Cost: money.Amount(counts.Cost),
	}
	u.TotalTokens = u.PromptTokens + u.CompletionTokens
	u.PromptDetails.CachedTokens, u.CompletionDetails.ReasoningTokens = counts.CachedInput, counts.Reasoning
	return u
}

var finishReasons = map[llamada.Ending]string{
	llamada.EndTurn:   "stop",
	llamada.EndStop:   "stop",
	llamada.EndCalls:  "tool_calls",
	llamada.EndLength: "length",
	llamada.EndSteps:  "length",
}

func formatFinishReason(ending llamada.Ending, isLegacy bool) string {
	if isLegacy && ending == llamada.EndCalls {
		return "function_call"
	}
	return finishReasons[ending]
}

// A completionEncoder writes a turn as one JSON object.
type completionEncoder struct{ isLegacy bool }

// encode omits a truncated call, since clients run every call in a reply.
func (c completionEncoder) encode(w http.ResponseWriter, stream llamada.Stream) error {
	reply, err := llamada.Collect(stream)
	if err != nil {
		return err
	}
	message := replyMessage{Role: "assistant", reasoning: newReasoning(reply.Message.Text(llamada.PartReasoning))}
	for _, call := range reply.Message.Calls() {
		message.ToolCalls = append(message.ToolCalls, newToolCall(call))
	}
	if text := reply.Message.Text(llamada.PartText); text != "" || len(message.ToolCalls) == 0 {
		message.Content = &text
	}
	if c.isLegacy && len(message.ToolCalls) > 0 {
		message.FunctionCall, message.ToolCalls = message.ToolCalls[0].Function, nil
	}
	api.WriteJSON(w, http.StatusOK, completion{
		envelope: newEnvelope("chat.completion", reply.Model),
		Choices:  [1]choice{{Message: message, FinishReason: formatFinishReason(reply.Ending, c.isLegacy)}},
		Usage:    newUsage(reply.Usage),
	})
	return nil
}
