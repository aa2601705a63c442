package messages

import (
	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// A streamer implements [api.Streamer].
type streamer struct {
	*replyBuilder
	blockIndex int // of the open block
}

func writeEvent(out *api.Frames, kind string, event object) {
	event["type"] = kind
	out.WriteNamedData(kind, event)
}

func (s *streamer) WriteHeartbeat(out *api.Frames) { writeEvent(out, "ping", object{}) }

func (s *streamer) WriteError(out *api.Frames, err *llamada.Error) {
	out.WriteNamedData("error", newErrorBody(err))
}

func (s *streamer) WriteEvent(out *api.Frames, event llamada.Event) {
	switch part := event.Part; {
	case event.Kind == llamada.EventStart:
		writeEvent(out, "message_start", object{"message": newMessage(event.Model)})
	case event.Kind == llamada.EventFinish:
		writeEvent(out, "message_delta", object{"delta": setEnding(object{}, event.Ending, event.Stop), "usage": s.buildUsage(event.Usage)})
		writeEvent(out, "message_stop", object{})
	case event.Kind == llamada.EventClose:
		if s.recordPart(part) {
			s.stopBlock(out, part)
		}
	case part.Kind == llamada.PartResult, part.Kind == llamada.PartListing: // sent in one block at EventClose
	case event.Kind == llamada.EventOpen:
		s.startBlock(out, part)
	case part.Kind == llamada.PartCall:
		s.writeDelta(out, object{"type": "input_json_delta", "partial_json": part.Text})
	case part.Kind == llamada.PartText:
		s.writeDelta(out, object{"type": "text_delta", "text": part.Text})
	case !s.hideThinking:
		s.writeDelta(out, object{"type": "thinking_delta", "thinking": part.Text})
	}
}

func (s *streamer) startBlock(out *api.Frames, part llamada.Part) {
	writeEvent(out, "content_block_start", object{"index": s.blockIndex, "content_block": s.buildBlock(part)})
}

func (s *streamer) writeDelta(out *api.Frames, delta object) {
	writeEvent(out, "content_block_delta", object{"index": s.blockIndex, "delta": delta})
}

func (s *streamer) stopBlock(out *api.Frames, part llamada.Part) {
	switch part.Kind {
	case llamada.PartResult:
		s.startBlock(out, part)
	case llamada.PartReasoning:
		s.writeDelta(out, object{"type": "signature_delta", "signature": s.sealer.Seal(part.Text)})
	}
	writeEvent(out, "content_block_stop", object{"index": s.blockIndex})
	s.blockIndex++
}
