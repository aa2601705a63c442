// Package emit sends the events of one turn to the consumer of a [llamada.Stream].
package emit

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/llamada/llamada"
)

var errConsumerStopped = errors.New("the consumer stopped reading the stream")

// ErrEngineTruncated reports an engine or a host whose output ended with neither a finish reason nor an error.
var ErrEngineTruncated = &llamada.Error{
	Kind:    llamada.KindEngine,
	Message: "The model's engine failed: " + llamada.ErrTruncated.Error() + ".",
}

// An Emitter sends events. Its methods return an error once the consumer has stopped reading.
type Emitter struct {
	yield       func(llamada.Event, error) bool
	hasSentPart bool
}

// NewStream returns a stream that calls run, and ends with its error, if any.
func NewStream(run func(*Emitter) error) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		if err := run(&Emitter{yield: yield}); err != nil && !errors.Is(err, errConsumerStopped) {
			yield(llamada.Event{}, err)
		}
	}
}

// Send sends one event.
func (e *Emitter) Send(event llamada.Event) error {
	e.hasSentPart = e.hasSentPart || event.Kind == llamada.EventOpen
	if !e.yield(event, nil) {
		return errConsumerStopped
	}
	return nil
}

// OpenPart sends the EventOpen of part, and then text, unless it is empty, as the first delta.
func (e *Emitter) OpenPart(part llamada.Part, text string) error {
	part.Text, part.Incomplete = "", false
	if err := e.Send(llamada.Event{Kind: llamada.EventOpen, Part: part}); err != nil || text == "" {
		return err
	}
	part.Text = text
	return e.Send(llamada.Event{Kind: llamada.EventDelta, Part: part})
}

// HasSentPart reports whether any part was opened.
func (e *Emitter) HasSentPart() bool { return e.hasSentPart }

// IsBillable reports whether a turn that ended with err succeeded, delivered output, or was canceled by the caller.
func (e *Emitter) IsBillable(ctx context.Context, err error) bool {
	return err == nil || e.hasSentPart || errors.Is(err, errConsumerStopped) || ctx.Err() != nil
}

// NewCallID returns a random ID for a tool call.
func NewCallID() string { return "call_" + rand.Text()[:24] }
