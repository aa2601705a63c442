package chat

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/money"
)

var errInvalidChunk = errors.New("the endpoint sent an event that is not a Chat completion chunk")

// A hostChunk is a chunk of a completion as a host sends it.
type hostChunk struct {
	Model   string       `json:"model"`
	Choices []hostChoice `json:"choices"`
	Usage   *hostUsage   `json:"usage"`
	Error   any          `json:"error"`
}

type hostChoice struct {
	Delta struct {
		Content   any        `json:"content"`
		Refusal   string     `json:"refusal"`
		ToolCalls []hostCall `json:"tool_calls"`
		reasoning
	} `json:"delta"`
	FinishReason string `json:"finish_reason"`
}

type hostCall struct {
	Index    lenientInt `json:"index"`
	ID       string     `json:"id"`
	Function struct {
		Name      string        `json:"name"`
		Arguments argumentsText `json:"arguments"`
	} `json:"function"`
}

type hostUsage struct {
	PromptTokens     lenientInt `json:"prompt_tokens"`
	CompletionTokens lenientInt `json:"completion_tokens"`
	PromptDetails    struct {
		CachedTokens lenientInt `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		ReasoningTokens lenientInt `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
	Cost string `json:"cost"` // only llamada sends a string
}

// With legacy error semantics, a member of an unexpected type is skipped and decoding continues.
var hostOptions = json.JoinOptions(
	jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsonv1.ReportErrorsWithLegacySemantics(true))

// decode replaces c with the chunk in data, reusing the memory of c.Choices.
func (c *hostChunk) decode(data []byte) error {
	*c = hostChunk{Choices: c.Choices[:0]}
	err := json.Unmarshal(data, c, hostOptions)
	if _, isTypeMismatch := errors.AsType[*jsonv1.UnmarshalTypeError](err); err != nil && !isTypeMismatch {
		return errInvalidChunk
	}
	return nil
}

// getErrorStatus returns the HTTP status in error.code, or 0.
func (c *hostChunk) getErrorStatus() int {
	details, _ := c.Error.(object)
	status, _ := strconv.Atoi(fmt.Sprint(details["code"]))
	return status
}

func (u *hostUsage) toUsage() llamada.Usage {
	input, output := int(u.PromptTokens), int(u.CompletionTokens)
	cached, reasoning := min(input, int(u.PromptDetails.CachedTokens)), min(output, int(u.CompletionDetails.ReasoningTokens))
	cost, _ := money.Parse(u.Cost)
	return llamada.Usage{Input: input - cached, CachedInput: cached, Reasoning: reasoning, Output: output - reasoning, Cost: int64(cost)}
}

// A lenientInt is a non-negative integer that may be written as 12, 12.0 or "12". Any other value is 0.
type lenientInt int

func (n *lenientInt) UnmarshalJSON(data []byte) error {
	if number, _ := strconv.ParseFloat(string(bytes.Trim(data, `"`)), 64); number > 0 {
		*n = lenientInt(min(number, 1<<53))
	}
	return nil
}

// An argumentsText is a string's content, or the unchanged JSON of a host that sends the arguments as an object.
type argumentsText string

func (a *argumentsText) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		data, _ = jsontext.AppendUnquote(make([]byte, 0, len(data)), data) // invalid UTF-8 becomes U+FFFD
	case 'n':
		return nil
	}
	*a = argumentsText(data)
	return nil
}

// parseFinishReason maps a host's finish_reason to an ending, or to "" if the turn continues. An unknown
// reason, such as "abort" or "insufficient_system_resource", is an error, since the output may be incomplete.
func parseFinishReason(reason string) (llamada.Ending, error) {
	switch strings.ToLower(reason) {
	case "", "null":
		return "", nil
	case "stop", "stop_sequence", "eos", "eos_token", "end_turn", "complete", "completed",
		"tool_calls", "tool_call", "tool_use", "function_call":
		return llamada.EndTurn, nil
	case "length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "repetition":
		return llamada.EndLength, nil
	case "content_filter", "content_filtered", "sensitive", "safety", "recitation", "refusal", "prohibited_content", "guardrail_intervened":
		return llamada.EndLength, nil // not an error, since a caller can trigger a filter after receiving output
	default:
		message := fmt.Sprintf("The endpoint aborted the reply with the finish_reason %.64q. Try again.", reason)
		return "", &llamada.Error{Kind: llamada.KindEngine, Message: message}
	}
}
