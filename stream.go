// Package llamada defines the types that all of llamada's packages share: a [Request],
// the [Model] that answers it, and the [Stream] of events in the response.
package llamada

import (
	"context"
	"errors"
	"iter"
)

// A Model answers requests.
type Model interface {
	Stream(context.Context, *Request) Stream
}

// A Stream is one assistant turn. Nothing runs until it is ranged over, and
// breaking out of the loop cancels the work.
//
// It yields EventStart; then, for each part in turn, EventOpen, any number of
// EventDelta and EventClose; and last EventFinish. An error may replace
// any event, and ends the stream.
//
// A model that runs tools itself yields their results among the parts, each
// after its call.
type Stream = iter.Seq2[Event, error]

// An EventKind is the type of an Event.
type EventKind int

// The kinds of Event.
const (
	EventStart  EventKind = iota // the request was accepted; Model is set
	EventOpen                    // Part has its kind, and a call its id and tool
	EventDelta                   // the same, and Part.Text is the next text fragment
	EventClose                   // Part is complete
	EventFinish                  // Ending and Usage are set
)

// An Event is one step of a Stream.
type Event struct {
	Kind   EventKind
	Model  string // the name of the model that answers
	Part   Part
	Ending Ending
	Stop   string // with EndStop, the matched stop sequence, if known
	Usage  Usage
}

// An Ending is the finish reason of a turn.
type Ending string

// The finish reasons.
const (
	EndTurn   Ending = "turn"   // the model generated an end-of-turn token
	EndStop   Ending = "stop"   // the output matched one of Request.Stop
	EndCalls  Ending = "calls"  // the model awaits the results of its calls
	EndLength Ending = "length" // the output was truncated by a limit
	EndSteps  Ending = "steps"  // the tool loop reached its step limit
)

// Usage counts the tokens of a turn. No token is in two counters.
type Usage struct {
	Input       int // prompt tokens that had to be computed
	CachedInput int // prompt tokens that were found in the cache
	Reasoning   int
	Output      int // generated tokens outside reasoning

	// Cost is the charge in billionths of a US dollar, from a server that bills.
	Cost int64
}

// Add adds the counters of other to u.
func (u *Usage) Add(other Usage) {
	u.Input += other.Input
	u.CachedInput += other.CachedInput
	u.Reasoning += other.Reasoning
	u.Output += other.Output
	u.Cost += other.Cost
}

// A Reply is a complete turn.
type Reply struct {
	Model   string
	Message Message
	Ending  Ending
	Stop    string
	Usage   Usage
}

// ErrTruncated reports a stream that ended with neither EventFinish nor an error.
var ErrTruncated = errors.New("the stream ended without a finish event")

// Collect reads a stream to its end.
func Collect(stream Stream) (*Reply, error) {
	reply := &Reply{Message: Message{Role: RoleAssistant}}
	for event, err := range stream {
		switch {
		case err != nil:
			return nil, err
		case event.Kind == EventStart:
			reply.Model = event.Model
		case event.Kind == EventClose:
			reply.Message.Parts = append(reply.Message.Parts, event.Part)
		case event.Kind == EventFinish:
			reply.Ending, reply.Stop, reply.Usage = event.Ending, event.Stop, event.Usage
			return reply, nil
		}
	}
	return nil, ErrTruncated
}

// Fail returns a stream that yields only err.
func Fail(err error) Stream {
	return func(yield func(Event, error) bool) { yield(Event{}, err) }
}
