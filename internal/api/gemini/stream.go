package gemini

import (
	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// A streamer implements [api.Streamer]. It buffers the latest part for the final chunk, since the SDKs omit a turn from
// their history if one of its chunks has no part.
type streamer struct {
	*replyBuilder
	buffered []object
}

// WriteHeartbeat sends a blank line. An SSE comment would break the SDK version that Gemini CLI bundles.
func (s *streamer) WriteHeartbeat(out *api.Frames) { out.WriteString("\n") }

// WriteError sends the error as an event and again as unframed JSON, since each SDK version detects only one of them.
func (s *streamer) WriteError(out *api.Frames, err *llamada.Error) {
	s.flush(out)
	out.WriteData(newErrorBody(err))
	out.WriteJSON(newErrorBody(err))
}

func (s *streamer) WriteEvent(out *api.Frames, event llamada.Event) {
	switch isAtomic := event.Part.Kind == llamada.PartCall || event.Part.Kind == llamada.PartResult; {
	case event.Kind == llamada.EventStart:
		s.model = event.Model
		s.WriteHeartbeat(out) // flushes the HTTP status
	case event.Kind == llamada.EventFinish:
		out.WriteData(s.buildFinalChunk(s.buffered, event.Ending, event.Usage))
	case event.Kind == llamada.EventDelta && !isAtomic, event.Kind == llamada.EventClose && isAtomic:
		if wirePart := s.buildPart(event.Part); wirePart != nil {
			s.flush(out)
			s.buffered = []object{wirePart}
		}
	case event.Kind == llamada.EventClose:
		s.sealThought(event.Part)
	}
}

func (s *streamer) flush(out *api.Frames) {
	if s.buffered != nil {
		out.WriteData(s.buildChunk(object{}, s.buffered))
		s.buffered = nil
	}
}
