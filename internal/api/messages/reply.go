package messages

import (
	"crypto/rand"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

type object = api.Object

// A replyBuilder encodes a reply according to the request's settings.
type replyBuilder struct {
	sealer       *api.Sealer
	hideThinking bool

	// The server tools by name, and their calls and use counts.
	serverTools map[string]llamada.ServerTool
	mcpTools    map[string]mcpToolName
	serverCalls map[string]llamada.Part // by id
	useCounts   map[llamada.ServerTool]int
}

var stopReasons = map[llamada.Ending]string{
	llamada.EndTurn:   "end_turn",
	llamada.EndStop:   "stop_sequence",
	llamada.EndCalls:  "tool_use",
	llamada.EndLength: "max_tokens",
	llamada.EndSteps:  "pause_turn",
}

func newMessage(model string) object {
	return object{
		"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": model,
		"content": []object{}, "stop_reason": nil, "stop_sequence": nil, "usage": newUsage(llamada.Usage{}),
	}
}

// setEnding sets stop_reason and stop_sequence in a message or in its final delta.
func setEnding(message object, ending llamada.Ending, stop string) object {
	message["stop_reason"], message["stop_sequence"] = stopReasons[ending], nil
	if stop != "" {
		message["stop_sequence"] = stop
	}
	return message
}

func newUsage(usage llamada.Usage) object {
	return api.WithCost(usage, object{
		"input_tokens": usage.Input, "cache_read_input_tokens": usage.CachedInput, "cache_creation_input_tokens": 0,
		"output_tokens": usage.Reasoning + usage.Output, "output_tokens_details": object{"thinking_tokens": usage.Reasoning},
	})
}

// buildMessage omits a truncated call, since clients run every call in a reply.
func (r *replyBuilder) buildMessage(reply *llamada.Reply) any {
	content := []object{}
	for _, part := range reply.Message.Parts {
		if r.recordPart(part) && (part.Kind != llamada.PartCall || !part.Incomplete) {
			content = append(content, r.buildBlock(part))
		}
	}
	message := newMessage(reply.Model)
	message["content"], message["usage"] = content, r.buildUsage(reply.Usage)
	return setEnding(message, reply.Ending, reply.Stop)
}

// buildBlock encodes a complete part or, for a part without text, the content_block_start value.
func (r *replyBuilder) buildBlock(part llamada.Part) object {
	switch part.Kind {
	case llamada.PartReasoning:
		block := object{"type": "thinking", "thinking": part.Text, "signature": ""}
		if part.Text != "" {
			block["signature"] = r.sealer.Seal(part.Text)
		}
		if r.hideThinking {
			block["thinking"] = ""
		}
		return block
	case llamada.PartCall:
		return r.buildCallBlock(part)
	case llamada.PartResult:
		return r.buildResultBlock(part)
	default:
		return object{"type": "text", "text": part.Text}
	}
}

func (r *replyBuilder) formatCallID(part llamada.Part) string {
	id := "toolu_" + strings.TrimPrefix(part.CallID, "call_")
	switch kind := r.serverTools[part.Tool]; {
	case kind == "":
		return id
	case strings.Contains(part.CallID, "toolu_"): // the id comes from the request's history
		return part.CallID
	case kind == llamada.RemoteMCP:
		return "mcp" + id
	default:
		return "srv" + id
	}
}

func buildToolSearchResult(result llamada.Part) object {
	if result.Failed {
		return object{"type": "tool_search_tool_result_error", "error_code": "invalid_tool_input", "error_message": result.Text}
	}
	references := make([]object, len(result.Found))
	for i, name := range result.Found {
		references[i] = object{"type": "tool_reference", "tool_name": name}
	}
	return object{"type": "tool_search_tool_search_result", "tool_references": references}
}
