// Package llamadatest provides a scripted fake model, for the tests of programs that use a [llamada.Model].
package llamadatest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/llamada/llamada"
)

// A Turn is the model's reply to one request.
type Turn struct {
	// Parts are streamed word by word. A call without an ID is assigned one.
	Parts []llamada.Part

	// Ending is by default [llamada.EndCalls] after a call, and otherwise [llamada.EndTurn].
	Ending llamada.Ending

	Usage llamada.Usage

	// Err replaces the stream's finish event. If Parts is nil, the stream has only this error.
	Err error
}

// Say returns a turn with a text reply.
func Say(text string) Turn {
	return Turn{Parts: []llamada.Part{{Kind: llamada.PartText, Text: text}}}
}

// Call returns a turn that calls a tool. The arguments are not validated, so a test can pass invalid ones.
func Call(tool, arguments string) Turn {
	return Turn{Parts: []llamada.Part{{Kind: llamada.PartCall, Tool: tool, Text: arguments}}}
}

// And returns the turn with the parts of other appended.
func (t Turn) And(other Turn) Turn {
	t.Parts = slices.Concat(t.Parts, other.Parts)
	return t
}

// A Model is a [llamada.Model] that returns scripted turns, and records its
// requests. It is safe for concurrent use.
type Model struct {
	computeTurn func(turnIndex int, request *llamada.Request) Turn

	mu       sync.Mutex
	requests []llamada.Request
}

// Script returns a model that replies with turns in order, and returns an error after the last.
func Script(turns ...Turn) *Model {
	return &Model{computeTurn: func(turnIndex int, _ *llamada.Request) Turn {
		if turnIndex >= len(turns) {
			return Turn{Err: fmt.Errorf("llamadatest: the model was asked for turn %d, but its script has %d", turnIndex+1, len(turns))}
		}
		return turns[turnIndex]
	}}
}

// Reply returns a model that computes each turn by calling reply with the request.
func Reply(reply func(*llamada.Request) Turn) *Model {
	return &Model{computeTurn: func(_ int, request *llamada.Request) Turn { return reply(request) }}
}

// Requests returns the requests so far.
func (m *Model) Requests() []llamada.Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// Results returns the tool results in the model's latest request.
func (m *Model) Results() (results []llamada.Part) {
	if requests := m.Requests(); len(requests) > 0 {
		for _, message := range requests[len(requests)-1].Messages {
			if message.Role == llamada.RoleTool {
				results = append(results, message.Parts...)
			}
		}
	}
	return results
}

// Stream implements [llamada.Model].
func (m *Model) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		m.mu.Lock()
		turnIndex := len(m.requests)
		m.requests = append(m.requests, *request)
		m.mu.Unlock()

		turn := m.computeTurn(turnIndex, request)
		for _, event := range turn.buildEvents(turnIndex) {
			if ctx.Err() != nil {
				turn.Err = ctx.Err()
				break
			} else if !yield(event, nil) {
				return
			}
		}
		if turn.Err != nil {
			yield(llamada.Event{}, turn.Err)
		}
	}
}

func (t Turn) buildEvents(turnIndex int) []llamada.Event {
	if t.Err != nil && t.Parts == nil {
		return nil
	}
	events, ending := []llamada.Event{{Kind: llamada.EventStart, Model: "llamadatest"}}, llamada.EndTurn
	for i, part := range t.Parts {
		if part.Kind == llamada.PartCall {
			part.CallID, ending = cmp.Or(part.CallID, fmt.Sprintf("call_%d_%d", turnIndex+1, i+1)), llamada.EndCalls
		}
		header := llamada.Part{Kind: part.Kind, CallID: part.CallID, Tool: part.Tool}
		events = append(events, llamada.Event{Kind: llamada.EventOpen, Part: header})
		for word := range strings.SplitAfterSeq(part.Text, " ") {
			header.Text = word
			if word != "" {
				events = append(events, llamada.Event{Kind: llamada.EventDelta, Part: header})
			}
		}
		events = append(events, llamada.Event{Kind: llamada.EventClose, Part: part})
	}
	if t.Err != nil {
		return events
	}
	return append(events, llamada.Event{Kind: llamada.EventFinish, Ending: cmp.Or(t.Ending, ending), Usage: t.Usage})
}
