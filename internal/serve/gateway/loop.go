package gateway

import (
	"context"
	"slices"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/api"
)

// runLoop runs the tool loop, and starts the reply with the MCP servers' tool lists.
func (r *toolRun) runLoop(ctx context.Context, model llamada.Model) llamada.Stream {
	loop := &agent.Agent{
		Model: resultPreservingModel{model, r}, Tools: r.tools, MaxSteps: maxSteps, MaxResultBytes: maxResultBytes,
		BeforeStep: r.beforeStep,
		// The API is stateless, and the agent's default claims would keep a hash of the request without a TTL.
		Claim: func(context.Context, string) (bool, error) { return true, nil },
		// Only a call at the end of the request's history is allowed: a dialect puts one there only if the caller
		// approved it.
		Approve: func(context.Context, agent.Call) (decision agent.Decision, _ error) {
			if !r.isModelCalled {
				decision = agent.Allow()
			}
			return decision, nil
		},
	}
	return func(yield func(llamada.Event, error) bool) {
		for event, err := range loop.Stream(ctx, &r.request) {
			if !yield(event, err) || err == nil && event.Kind == llamada.EventStart && !r.yieldListings(yield) {
				return
			}
		}
	}
}

func (r *toolRun) yieldListings(yield func(llamada.Event, error) bool) bool {
	for _, session := range r.sessions {
		if session == nil {
			continue
		}
		opening := llamada.Part{Kind: session.Listing.Kind, Tool: session.Listing.Tool}
		if !yield(llamada.Event{Kind: llamada.EventOpen, Part: opening}, nil) ||
			!yield(llamada.Event{Kind: llamada.EventClose, Part: session.Listing}, nil) {
			return false
		}
	}
	return true
}

// beforeStep sets the tool choice of the later steps, when the request's choice requires a call.
func (r *toolRun) beforeStep(_ context.Context, step int, request *llamada.Request) error {
	r.history = request.Messages
	choice := r.request.Choice
	if step == 0 || choice.Mode != llamada.ChoiceRequired {
		return nil
	}
	classifyTool := func(name string) (isServerSide, isSearch bool) {
		i := slices.IndexFunc(r.tools, func(tool agent.Tool) bool { return tool.Name == name })
		return i >= 0, i >= 0 && r.tools[i].Server.SearchesTools()
	}
	hasOnlySearched := !slices.ContainsFunc(request.Messages[len(r.request.Messages):], func(message llamada.Message) bool {
		return slices.ContainsFunc(message.Calls(), func(call llamada.Part) bool {
			_, isSearch := classifyTool(call.Tool)
			return !isSearch
		})
	})
	var isServerToolChosen, isSearchChosen bool
	if len(choice.Allowed) > 0 {
		isServerToolChosen, isSearchChosen = classifyTool(choice.Allowed[0])
	}
	switch {
	case isServerToolChosen && choice.Single || isSearchChosen && len(choice.Allowed) == 1: // the required call was made
		request.Choice = llamada.ToolChoice{Single: true}
	case hasOnlySearched: // a tool search does not count as the required call
		request.Choice = choice
	}
	return nil
}

// A resultPreservingModel turns an error into a truncated finish once a call may have had side effects. After an error a
// client would retry, and lose the call's result or run it twice.
type resultPreservingModel struct {
	llamada.Model
	run *toolRun
}

func (m resultPreservingModel) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	m.run.isModelCalled = true
	if !m.run.hasSideEffects.Load() {
		return m.Model.Stream(ctx, request)
	}
	return func(yield func(llamada.Event, error) bool) {
		var tracker api.PartTracker
		for event, err := range m.Model.Stream(ctx, request) {
			if err != nil && ctx.Err() == nil {
				tracker.Finish(yield, llamada.Event{Kind: llamada.EventFinish, Ending: getEndingForError(err)})
				return
			}
			tracker.Observe(event)
			if !yield(event, err) {
				return
			}
		}
	}
}

// getEndingForError returns EndSteps, which makes a client continue, unless err would recur.
func getEndingForError(err error) llamada.Ending {
	if kind := api.ToClientError(err).Kind; kind == llamada.KindOverflow || kind == llamada.KindNoFunds {
		return llamada.EndLength
	}
	return llamada.EndSteps
}
