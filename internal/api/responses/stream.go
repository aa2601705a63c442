package responses

import (
	"crypto/rand"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/api/chat"
)

// A streamer implements [api.Streamer].
type streamer struct {
	*responseBuilder
	sequenceNumber int
	openItem       *itemState
}

type itemState struct {
	part     llamada.Part
	idSuffix string
	id       any
	format   itemFormat
	text     strings.Builder
	argumentUnquoter
}

// An itemFormat describes the events that stream the content of an item type.
type itemFormat struct {
	eventPrefix     string // the event type without .delta or .done
	field           string // the member of the .done event that has the complete content
	hasContentParts bool
}

var itemFormats = map[any]itemFormat{
	"message":          {"response.output_text", "text", true},
	"reasoning":        {"response.reasoning_text", "text", true},
	"function_call":    {"response.function_call_arguments", "arguments", false},
	"custom_tool_call": {"response.custom_tool_call_input", "input", false},
}

func (s *streamer) writeNumberedEvent(out *api.Frames, kind string, event object) {
	event["type"], event["sequence_number"] = kind, s.sequenceNumber
	s.sequenceNumber++
	out.WriteNamedData(kind, event)
}

// An itemEvent is an event for the content of the open item. It is a struct because there is one per token, and a map
// takes twice as long to encode.
type itemEvent struct {
	Type         string `json:"type"`
	Sequence     int    `json:"sequence_number"`
	ItemID       any    `json:"item_id"`
	OutputIndex  int    `json:"output_index"`
	ContentIndex *int   `json:"content_index,omitzero"`
	Logprobs     []any  `json:"logprobs,omitzero"`
	Delta        string `json:"delta,omitzero"`
	Extra        object `json:",embed"`
}

func (s *streamer) writeItemEvent(out *api.Frames, kind string, event itemEvent) {
	event.Type, event.Sequence, event.ItemID, event.OutputIndex = kind, s.sequenceNumber, s.openItem.id, len(s.output)
	if s.openItem.format.hasContentParts {
		event.ContentIndex = new(0)
	}
	if strings.HasPrefix(kind, "response.output_text") {
		event.Logprobs = []any{}
	}
	s.sequenceNumber++
	out.WriteNamedData(kind, &event)
}

// WriteHeartbeat sends an event, since Codex's idle timer ignores SSE comments. The event contains the current output,
// since some SDKs replace their state with it.
func (s *streamer) WriteHeartbeat(out *api.Frames) {
	var openItems []object
	if s.openItem != nil {
		part := s.openItem.part
		part.Text = s.openItem.text.String()
		item := s.buildItem(s.openItem.idSuffix, part, statusInProgress)
		if s.openItem.format.hasContentParts {
			item["content"] = []object{newContentPart(part)}
		}
		openItems = append(openItems, item)
	}
	s.writeNumberedEvent(out, "response.in_progress", object{"response": s.buildSnapshot(statusInProgress, openItems...)})
}

// WriteError encodes the error's fields both flat and nested, since the SDKs differ in which they read.
func (s *streamer) WriteError(out *api.Frames, err *llamada.Error) {
	nested := chat.NewWireError(err)
	s.writeNumberedEvent(out, "error", object{"code": nested.Code, "message": nested.Message, "param": nested.Param, "error": nested})
	s.fields["error"] = object{"code": nested.Code, "message": nested.Message}
	s.writeNumberedEvent(out, "response.failed", object{"response": s.buildSnapshot("failed")})
}

func (s *streamer) WriteEvent(out *api.Frames, event llamada.Event) {
	if s.isHosted(event.Part) {
		if event.Kind == llamada.EventClose {
			s.newHostedWriter(out).writePart(event.Part)
		}
		return
	}
	switch event.Kind {
	case llamada.EventStart:
		s.fields["model"] = event.Model
		s.writeNumberedEvent(out, "response.created", object{"response": s.buildSnapshot(statusInProgress)})
		s.WriteHeartbeat(out)
	case llamada.EventOpen:
		s.startItem(out, event.Part)
	case llamada.EventDelta:
		text := event.Part.Text
		s.openItem.text.WriteString(text)
		if s.openItem.format.field == "input" {
			text = s.openItem.decodeDelta(text)
		}
		s.writeDelta(out, text)
	case llamada.EventClose:
		if !isTruncatedCall(event.Part) {
			s.finishItem(out, event.Part)
		}
		s.openItem = nil
	case llamada.EventFinish:
		s.newHostedWriter(out).writeApprovalRequests()
		response := s.finishResponse(event.Ending, event.Usage)
		s.writeNumberedEvent(out, "response."+response["status"].(string), object{"response": response})
	}
}

func (s *streamer) newHostedWriter(out *api.Frames) hostedWriter {
	return hostedWriter{s.responseBuilder, func(kind string, event object) { s.writeNumberedEvent(out, kind, event) }}
}

func (s *streamer) startItem(out *api.Frames, part llamada.Part) {
	idSuffix := rand.Text()
	item := s.buildItem(idSuffix, part, statusInProgress)
	s.openItem = &itemState{part: part, idSuffix: idSuffix, id: item["id"], format: itemFormats[item["type"]]}
	s.writeNumberedEvent(out, "response.output_item.added", object{"output_index": len(s.output), "item": item})
	if s.openItem.format.hasContentParts {
		s.writeItemEvent(out, "response.content_part.added", itemEvent{Extra: object{"part": newContentPart(part)}})
	}
}

func (s *streamer) writeDelta(out *api.Frames, text string) {
	if text != "" && s.openItem.format.eventPrefix != "" {
		s.writeItemEvent(out, s.openItem.format.eventPrefix+".delta", itemEvent{Delta: text})
	}
}

func (s *streamer) finishItem(out *api.Frames, part llamada.Part) {
	format, item := s.openItem.format, s.buildItem(s.openItem.idSuffix, part, getFinalStatus(part))
	if format.field == "input" {
		s.writeDelta(out, s.openItem.getRemainder(part.Text))
	}
	if format.hasContentParts {
		s.writeItemEvent(out, format.eventPrefix+".done", itemEvent{Extra: object{format.field: part.Text}})
		s.writeItemEvent(out, "response.content_part.done", itemEvent{Extra: object{"part": newContentPart(part)}})
	} else if format.eventPrefix != "" {
		s.writeItemEvent(out, format.eventPrefix+".done", itemEvent{Extra: object{format.field: item[format.field], "name": item["name"]}})
	}
	s.writeNumberedEvent(out, "response.output_item.done", object{"output_index": len(s.output), "item": item})
	s.output = append(s.output, item)
}
