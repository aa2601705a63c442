package chat

import (
	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

type chunk struct {
	envelope
	Choices []chunkChoice `json:"choices"`
	Usage   *usage        `json:"usage,omitzero"`
}

type chunkChoice struct {
	Index        int     `json:"index"`
	Delta        delta   `json:"delta"`
	FinishReason *string `json:"finish_reason"`
}

type delta struct {
	Role    string `json:"role,omitzero"`
	Content string `json:"content,omitzero"`
	reasoning
	ToolCalls    []toolCall `json:"tool_calls,omitzero"`
	FunctionCall any        `json:"function_call,omitzero"` // the legacy form
}

// A streamer implements [api.Streamer].
type streamer struct {
	isLegacy, includeUsage bool

	envelope  envelope
	callCount int // the number of calls opened so far
}

func (s *streamer) WriteHeartbeat(out *api.Frames) { out.WriteString(": keep-alive\n\n") }

func (s *streamer) WriteError(out *api.Frames, err *llamada.Error) { out.WriteData(newErrorBody(err)) }

func (s *streamer) WriteEvent(out *api.Frames, event llamada.Event) {
	switch part := event.Part; {
	case event.Kind == llamada.EventStart:
		s.envelope = newEnvelope("chat.completion.chunk", event.Model)
		out.WriteData(s.newChunk(delta{Role: "assistant"}, nil))
	case event.Kind == llamada.EventFinish:
		last := s.newChunk(delta{}, new(formatFinishReason(event.Ending, s.isLegacy)))
		if !s.includeUsage && event.Usage.Cost != 0 {
			last.Usage = newUsage(event.Usage) // a chunk without choices breaks clients that did not set include_usage
		}
		out.WriteData(last)
		if s.includeUsage {
			out.WriteData(chunk{envelope: s.envelope, Choices: []chunkChoice{}, Usage: newUsage(event.Usage)})
		}
		out.WriteString("data: [DONE]\n\n")
	case event.Kind == llamada.EventOpen && part.Kind == llamada.PartCall:
		s.callCount++
		out.WriteData(s.newCallChunk(newToolCall(part)))
	case event.Kind != llamada.EventDelta:
	case part.Kind == llamada.PartCall:
		var fragment toolCall
		fragment.Function.Arguments = part.Text
		out.WriteData(s.newCallChunk(fragment))
	case part.Kind == llamada.PartReasoning:
		out.WriteData(s.newChunk(delta{reasoning: newReasoning(part.Text)}, nil))
	case part.Kind == llamada.PartText:
		out.WriteData(s.newChunk(delta{Content: part.Text}, nil))
	}
}

func (s *streamer) newCallChunk(call toolCall) chunk {
	if s.isLegacy {
		return s.newChunk(delta{FunctionCall: call.Function}, nil)
	}
	call.Index = new(s.callCount - 1)
	return s.newChunk(delta{ToolCalls: []toolCall{call}}, nil)
}

func (s *streamer) newChunk(d delta, finishReason *string) chunk {
	return chunk{envelope: s.envelope, Choices: []chunkChoice{{Delta: d, FinishReason: finishReason}}}
}
