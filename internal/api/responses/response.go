package responses

import (
	"cmp"
	"crypto/rand"
	"encoding/json/jsontext"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

type object = api.Object

// The states of a response and of its items.
const (
	statusInProgress = "in_progress"
	statusCompleted  = "completed"
	statusIncomplete = "incomplete"
)

// A responseBuilder accumulates the response object for one request.
type responseBuilder struct {
	sealer *api.Sealer
	tools  map[string]toolInfo
	fields object
	output []object
	hostedState
}

// copyRequestFields returns the response's initial fields, including those that echo the request. Strict clients require
// each of them, even as null.
func copyRequestFields(body *api.Field, tools []jsontext.Value) object {
	fields := object{
		"id": "resp_" + rand.Text(), "object": "response", "created_at": time.Now().Unix(), "tools": tools,
		"store": false, "background": false, "truncation": "disabled", "service_tier": "default", "top_logprobs": 0,
		"previous_response_id": nil, "completed_at": nil, "error": nil, "incomplete_details": nil, "usage": nil,
	}
	for name, defaultValue := range map[string]any{
		"instructions": nil, "max_output_tokens": nil, "max_tool_calls": nil, "prompt_cache_key": nil, "safety_identifier": nil,
		"reasoning": nil, "temperature": nil, "top_p": nil, "presence_penalty": 0, "frequency_penalty": 0,
		"tool_choice": "auto", "parallel_tool_calls": true, "metadata": object{}, "text": object{"format": object{"type": "text"}},
	} {
		fields[name] = defaultValue
		if body.Get(name).IsPresent() {
			fields[name] = body.Get(name).Raw()
		}
	}
	return fields
}

func (r *responseBuilder) buildResponse(reply *llamada.Reply) any {
	r.fields["model"] = reply.Model
	writer := hostedWriter{r, func(string, object) {}}
	for _, part := range reply.Message.Parts {
		if r.isHosted(part) {
			writer.writePart(part)
		} else if !isTruncatedCall(part) {
			r.output = append(r.output, r.buildItem(rand.Text(), part, getFinalStatus(part)))
		}
	}
	writer.writeApprovalRequests()
	return r.finishResponse(reply.Ending, reply.Usage)
}

// isTruncatedCall reports whether a part must be omitted from the output. Clients run every call in the output, whatever
// its status.
func isTruncatedCall(part llamada.Part) bool { return part.Kind == llamada.PartCall && part.Incomplete }

func getFinalStatus(part llamada.Part) string {
	if part.Incomplete {
		return statusIncomplete
	}
	return statusCompleted
}

func (r *responseBuilder) buildSnapshot(status string, openItems ...object) object {
	r.fields["status"], r.fields["output"] = status, append(append([]object{}, r.output...), openItems...)
	return r.fields
}

func (r *responseBuilder) finishResponse(ending llamada.Ending, usage llamada.Usage) object {
	input, output := usage.Input+usage.CachedInput, usage.Reasoning+usage.Output
	r.fields["usage"] = api.WithCost(usage, object{
		"input_tokens": input, "input_tokens_details": object{"cached_tokens": usage.CachedInput, "cache_write_tokens": 0},
		"output_tokens": output, "output_tokens_details": object{"reasoning_tokens": usage.Reasoning}, "total_tokens": input + output,
	})
	if ending == llamada.EndLength || ending == llamada.EndSteps {
		r.fields["incomplete_details"] = object{"reason": "max_output_tokens"}
		return r.buildSnapshot(statusIncomplete)
	}
	r.fields["completed_at"] = time.Now().Unix()
	return r.buildSnapshot(statusCompleted)
}

// buildItem encodes a complete or partial part as an output item.
func (r *responseBuilder) buildItem(idSuffix string, part llamada.Part, status string) object {
	content := []object{}
	if part.Text != "" || status != statusInProgress {
		content = append(content, newContentPart(part))
	}
	var item object
	switch part.Kind {
	case llamada.PartReasoning:
		item = object{"type": "reasoning", "id": "rs_" + idSuffix, "summary": []any{}, "content": content}
		if status != statusInProgress {
			item["encrypted_content"] = r.sealer.Seal(part.Text)
		}
	case llamada.PartCall:
		item = r.buildCallItem(idSuffix, part, status)
	case llamada.PartResult:
		item = object{
			"type": "tool_search_output", "id": "tso_" + idSuffix, "call_id": part.CallID, "execution": "server",
			"tools": r.getDeclarations(part.Found),
		}
	default:
		item = object{"type": "message", "id": "msg_" + idSuffix, "role": "assistant", "content": content}
	}
	item["status"] = status
	return item
}

func newContentPart(part llamada.Part) object {
	if part.Kind == llamada.PartReasoning {
		return object{"type": "reasoning_text", "text": part.Text}
	}
	return object{"type": "output_text", "text": part.Text, "annotations": []any{}, "logprobs": []any{}}
}

func (r *responseBuilder) buildCallItem(idSuffix string, part llamada.Part, status string) object {
	info := r.tools[part.Tool]
	if info.kind == "tool_search" {
		item := object{
			"type": "tool_search_call", "id": "tsc_" + idSuffix, "call_id": part.CallID, "execution": "client", "arguments": object{},
		}
		if status == statusCompleted {
			item["arguments"] = jsontext.Value(part.Text)
		}
		if info.isServerSide {
			item["execution"] = "server"
		}
		return item
	}
	item := object{"call_id": part.CallID, "name": cmp.Or(info.name, part.Tool)}
	if info.kind == "custom" {
		item["type"], item["id"], item["input"] = "custom_tool_call", "ctc_"+idSuffix, new(argumentUnquoter).decodeDelta(part.Text)
		if status == statusCompleted {
			item["input"] = decodeTextArgument(part.Text)
		}
	} else {
		item["type"], item["id"], item["arguments"] = "function_call", "fc_"+idSuffix, part.Text
	}
	if info.namespaceField != nil {
		item["namespace"] = info.namespace
	}
	return item
}

// getDeclarations returns found tools as the client declared them.
func (r *responseBuilder) getDeclarations(names []string) []any {
	found := make([]any, len(names))
	for i, name := range names {
		info := r.tools[name]
		if info.hostedKind != "" {
			found[i] = object{"type": "function", "name": name, "description": info.mcpTool.Description, "parameters": info.mcpTool.Schema}
			continue
		}
		found[i] = info.declaration.Raw()
		if info.namespaceField != nil {
			found[i] = object{
				"type": "namespace", "name": info.namespace, "description": info.namespaceField.Get("description").Text(),
				"tools": []any{found[i]},
			}
		}
	}
	return found
}
