package api

import (
	"strings"

	"github.com/llamada/llamada"
)

// A PartTracker records the open part of a stream, so that the part can be
// closed when the stream is truncated. The zero value is ready to use.
type PartTracker struct {
	part llamada.Part // Kind is empty when no part is open
	text strings.Builder
}

// Observe records an event that was forwarded to the consumer.
func (t *PartTracker) Observe(event llamada.Event) {
	if event.Kind == llamada.EventDelta {
		t.text.WriteString(event.Part.Text)
		return
	}
	t.text.Reset()
	t.part = llamada.Part{}
	if event.Kind == llamada.EventOpen {
		t.part = event.Part
	}
}

// Finish yields the open part, if any, as incomplete, and then finish.
func (t *PartTracker) Finish(yield func(llamada.Event, error) bool, finish llamada.Event) {
	part := t.part
	part.Text, part.Incomplete = t.text.String(), true
	if part.Kind == "" || yield(llamada.Event{Kind: llamada.EventClose, Part: part}, nil) {
		yield(finish, nil)
	}
}
