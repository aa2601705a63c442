package gemini

import (
	"crypto/rand"
	"encoding/json/jsontext"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

type object = api.Object

// A replyBuilder encodes the parts of one turn.
type replyBuilder struct {
	sealer       *api.Sealer
	showThoughts bool
	serverTools  map[string]bool
	groundingMetadata

	id, model string
	signature string // the sealed last thought, until it is attached to a part
}

func newReplyBuilder(sealer *api.Sealer, serverTools map[string]bool, showThoughts bool) *replyBuilder {
	return &replyBuilder{
		sealer: sealer, serverTools: serverTools, showThoughts: showThoughts, id: rand.Text(),
		groundingMetadata: groundingMetadata{urlsByCallID: map[string]string{}},
	}
}

// buildPart encodes a complete part or a delta. It returns nil for a part that is omitted, such as a truncated call,
// whose arguments are not valid JSON.
func (r *replyBuilder) buildPart(part llamada.Part) object {
	var wirePart object
	switch {
	case part.Kind == llamada.PartReasoning && r.showThoughts:
		return object{"text": part.Text, "thought": true}
	case part.Kind == llamada.PartText:
		wirePart = object{"text": part.Text}
	case r.serverTools[part.Tool]:
		wirePart = r.buildServerPart(part)
	case part.Kind == llamada.PartCall && !part.Incomplete:
		wirePart = object{"functionCall": object{"id": part.CallID, "name": part.Tool, "args": jsontext.Value(part.Text)}}
	}
	if wirePart != nil && r.signature != "" {
		wirePart["thoughtSignature"], r.signature = r.signature, ""
	}
	return wirePart
}

// sealThought encrypts a complete thought as the next part's signature, since clients drop thoughts from a history.
func (r *replyBuilder) sealThought(part llamada.Part) {
	if part.Kind == llamada.PartReasoning {
		r.signature = r.sealer.Seal(part.Text)
	}
}

func (r *replyBuilder) buildReply(reply *llamada.Reply) any {
	r.model = reply.Model
	var parts []object
	for _, part := range reply.Message.Parts {
		if wirePart := r.buildPart(part); wirePart != nil {
			parts = append(parts, wirePart)
		}
		r.sealThought(part)
	}
	return r.buildFinalChunk(parts, reply.Ending, reply.Usage)
}

func (r *replyBuilder) buildChunk(candidate object, parts []object) object {
	candidate["index"], candidate["content"] = 0, object{"role": "model", "parts": parts}
	return object{"candidates": []object{candidate}, "modelVersion": r.model, "responseId": r.id}
}

func (r *replyBuilder) buildFinalChunk(parts []object, ending llamada.Ending, usage llamada.Usage) object {
	if len(parts) == 0 {
		parts = []object{{"text": ""}}
	}
	reason := "STOP"
	if ending == llamada.EndLength || ending == llamada.EndSteps {
		reason = "MAX_TOKENS"
	}
	response, promptTokenCount := r.buildChunk(r.addToCandidate(object{"finishReason": reason}), parts), usage.Input+usage.CachedInput
	response["usageMetadata"] = api.WithCost(usage, object{
		"promptTokenCount": promptTokenCount, "cachedContentTokenCount": usage.CachedInput,
		"candidatesTokenCount": usage.Output, "thoughtsTokenCount": usage.Reasoning,
		"totalTokenCount": promptTokenCount + usage.Output + usage.Reasoning,
	})
	return response
}
