package chat

import (
	"cmp"
	"encoding/json/jsontext"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// DecodeStream decodes the chunks of a completion. EventStart is delayed until
// the first output, so that the request can be retried until then.
func DecodeStream(body io.Reader) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		d := &streamDecoder{yield: yield, finish: llamada.Event{Kind: llamada.EventFinish}}
		if err := d.readStream(body); err != nil && d.yield != nil {
			yield(llamada.Event{}, err)
		}
	}
}

// A streamDecoder orders the fragments of a turn. Hosts may interleave calls,
// so a part is buffered until all earlier parts are complete.
type streamDecoder struct {
	yield       func(llamada.Event, error) bool // nil after the consumer stopped
	chunk       hostChunk
	model       string
	isStarted   bool
	parts       []*partialPart
	closedCount int // the number of parts whose EventClose was sent
	finish      llamada.Event
}

// A partialPart accumulates the fragments of one part.
type partialPart struct {
	llamada.Part
	callIndex lenientInt // as the host numbers its calls
	text      strings.Builder
	isOpened  bool
	sentBytes int
}

func (d *streamDecoder) readStream(body io.Reader) error {
	for data, err := range api.ReadEvents(body) {
		if err != nil {
			return err
		}
		if string(data) == "[DONE]" {
			d.finish.Ending = cmp.Or(d.finish.Ending, llamada.EndTurn)
			_, _ = io.CopyN(io.Discard, body, 1) // reaching EOF lets the connection be reused
			break
		}
		if err := d.readChunk(data); err != nil {
			return err
		}
		d.flushParts(false)
		if d.yield == nil {
			return nil
		}
	}
	if d.finish.Ending == "" {
		return llamada.ErrTruncated
	}
	hasCalls := slices.ContainsFunc(d.parts, func(part *partialPart) bool { return part.Kind == llamada.PartCall })
	if hasCalls && d.finish.Ending != llamada.EndLength {
		d.finish.Ending = llamada.EndCalls
	}
	d.flushParts(true)
	d.sendEvent(d.finish)
	return nil
}

func (d *streamDecoder) readChunk(data []byte) error {
	chunk := &d.chunk
	if err := chunk.decode(data); err != nil {
		return err
	}
	if chunk.Error != nil {
		return DecodeError(cmp.Or(chunk.getErrorStatus(), http.StatusInternalServerError), data)
	}
	d.model = cmp.Or(d.model, chunk.Model)
	if chunk.Usage != nil {
		d.finish.Usage = chunk.Usage.toUsage()
	}
	if len(chunk.Choices) == 0 {
		return nil
	}
	ending, err := parseFinishReason(chunk.Choices[0].FinishReason)
	if err != nil {
		return err
	}
	d.finish.Ending = cmp.Or(ending, d.finish.Ending)
	delta := &chunk.Choices[0].Delta
	d.addText(llamada.PartReasoning, cmp.Or(delta.ReasoningContent, delta.Reasoning))
	if err := d.addContent(llamada.PartText, delta.Content); err != nil {
		return err
	}
	d.addText(llamada.PartText, delta.Refusal)
	for _, fragment := range delta.ToolCalls {
		d.addCall(fragment)
	}
	return nil
}

// addContent accepts a string, or an array of text and thinking blocks as Mistral sends it.
func (d *streamDecoder) addContent(kind llamada.PartKind, content any) error {
	switch content := content.(type) {
	case string:
		d.addText(kind, content)
	case object:
		return errInvalidChunk
	case []any:
		for _, element := range content {
			block, _ := element.(object)
			if err := cmp.Or(d.addContent(llamada.PartReasoning, block["thinking"]), d.addContent(kind, block["text"])); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *streamDecoder) addText(kind llamada.PartKind, text string) {
	if text == "" {
		return
	}
	if len(d.parts) == 0 || d.parts[len(d.parts)-1].Kind != kind {
		d.parts = append(d.parts, &partialPart{Part: llamada.Part{Kind: kind}})
	}
	d.parts[len(d.parts)-1].text.WriteString(text)
}

// addCall matches a fragment to its call by index. For a host that gives all
// calls the same index, a new id or a repeated name starts a new call.
func (d *streamDecoder) addCall(fragment hostCall) {
	id, name, arguments := fragment.ID, fragment.Function.Name, string(fragment.Function.Arguments)
	var call *partialPart
	for _, part := range slices.Backward(d.parts) {
		if part.Kind == llamada.PartCall && part.callIndex == fragment.Index {
			call = part
			break
		}
	}
	if call == nil || name != "" && call.Tool != "" && (id != "" && id != call.CallID || arguments != "" && call.isComplete()) {
		call = &partialPart{Part: llamada.Part{Kind: llamada.PartCall}, callIndex: fragment.Index}
		d.parts = append(d.parts, call)
	}
	call.CallID, call.Tool = cmp.Or(call.CallID, id), cmp.Or(call.Tool, name)
	call.text.WriteString(arguments)
}

// isComplete checks only the syntax. A duplicate key is left for the call validator to reject.
func (p *partialPart) isComplete() bool {
	text := strings.TrimSpace(p.text.String())
	return p.Kind != llamada.PartCall || p.Tool != "" && strings.HasSuffix(text, "}") && jsontext.Value(text).IsValid(hostOptions)
}

// flushParts sends the events that are ready or, with isFinal, all remaining events.
func (d *streamDecoder) flushParts(isFinal bool) {
	for ; d.closedCount < len(d.parts); d.closedCount++ {
		part, isLast := d.parts[d.closedCount], d.closedCount == len(d.parts)-1
		isCall, isTruncated := part.Kind == llamada.PartCall, isFinal && d.finish.Ending == llamada.EndLength
		if isCall && part.Tool == "" && !isFinal {
			return
		}
		if isCall && isFinal && !isTruncated && part.text.Len() == 0 {
			part.text.WriteString("{}")
		}
		event := llamada.Event{Kind: llamada.EventOpen, Part: part.Part}
		if !part.isOpened {
			part.isOpened = true
			d.sendEvent(event)
		}
		if text := part.text.String(); len(text) > part.sentBytes {
			event.Kind, event.Part.Text, part.sentBytes = llamada.EventDelta, text[part.sentBytes:], len(text)
			d.sendEvent(event)
		}
		if !isFinal && (isLast || !part.isComplete()) {
			return
		}
		event.Kind, event.Part.Text = llamada.EventClose, part.text.String()
		event.Part.Incomplete = isTruncated && (!part.isComplete() || isLast && !isCall)
		d.sendEvent(event)
	}
}

func (d *streamDecoder) sendEvent(event llamada.Event) {
	if !d.isStarted {
		d.isStarted = true
		d.sendEvent(llamada.Event{Kind: llamada.EventStart, Model: d.model})
	}
	if d.yield != nil && !d.yield(event, nil) {
		d.yield = nil
	}
}
