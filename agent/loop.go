package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/tools/search"
)

var errConsumerStopped = errors.New("the consumer stopped reading the stream")

// A run is the state of one execution of an agent's loop.
type run struct {
	*Agent
	request       llamada.Request // the next step's request, without the agent's tools
	tools         map[string]Tool // the current step's tools
	searchIndexes search.Cache

	yield     func(llamada.Event, error) bool
	isStarted bool
	logMutex  sync.Mutex

	usage                  llamada.Usage // as reported by the model
	budgetUsage, lastUsage llamada.Usage // reported or estimated, for the budget: the sum of all steps, and the latest step
	answer                 *Result       // the result of a final tool
	needsAnswerCall        bool          // only the call to the answer tool remains
	isResuming             bool          // the pending calls came with the request, so another run may have executed them
}

func (a *Agent) newRun(request *llamada.Request, yield func(llamada.Event, error) bool) *run {
	r := &run{Agent: a, request: *request, yield: yield}
	r.request.Messages = slices.Clip(request.Messages)
	r.needsAnswerCall = a.answerTool != nil && len(a.Tools)+len(a.Toolsets) == 0
	if a.Instructions != "" {
		r.request.Messages = slices.Insert(r.request.Messages, 0, newTextMessage(llamada.RoleSystem, a.Instructions))
	}
	return r
}

func (r *run) runLoop(ctx context.Context) error {
	ending, stop, err := r.runSteps(ctx)
	if err != nil {
		return err
	}
	return r.emitEvent(llamada.Event{Kind: llamada.EventFinish, Ending: ending, Stop: stop, Usage: r.usage})
}

func (r *run) runSteps(ctx context.Context) (ending llamada.Ending, stop string, err error) {
	if calls := findPendingCalls(r.request.Messages); len(calls) > 0 {
		request, err := r.prepareRequest(ctx, 0)
		// If the agent owns none of the calls, the model's error reports them.
		if err == nil && slices.ContainsFunc(calls, r.ownsCall) {
			r.isResuming = true
			ending, err = r.resolvePendingCalls(ctx, request)
			r.isResuming = false
		}
		if err != nil || ending != "" {
			return ending, "", err
		}
	}
	for step := range cmp.Or(r.MaxSteps, DefaultMaxSteps) {
		request, err := r.prepareRequest(ctx, step)
		if err != nil {
			return "", "", err
		}
		if isWithinBudget, err := r.Budget.limitMaxTokens(request, r.budgetUsage, r.lastUsage); !isWithinBudget {
			return llamada.EndLength, "", err
		}
		reply, err := r.generateReply(ctx, request)
		if modelErr, ok := errors.AsType[*llamada.Error](err); ok && modelErr.Kind == llamada.KindOverflow && r.isStarted {
			return llamada.EndLength, "", nil // the run's own output filled the context
		} else if err != nil {
			return "", "", err
		}
		r.lastUsage = estimateUsage(request, reply)
		r.budgetUsage.Add(r.lastUsage)
		hasTokens := r.appendReply(reply)
		ending, err := r.resolvePendingCalls(ctx, request)
		switch {
		case err != nil || ending == llamada.EndTurn:
			return ending, "", err
		case reply.Ending == llamada.EndTurn && r.answerTool != nil && !r.needsAnswerCall:
			r.needsAnswerCall = true
		case reply.Ending != llamada.EndCalls || ending == llamada.EndCalls:
			return reply.Ending, reply.Stop, nil
		case !hasTokens:
			return llamada.EndLength, "", nil
		}
	}
	return llamada.EndSteps, "", nil
}

func (r *run) prepareRequest(ctx context.Context, step int) (*llamada.Request, error) {
	request := r.request
	if err := r.declareTools(ctx, &request); err != nil {
		return nil, err
	}
	request.Messages = r.fillMissingResults(request.Messages)
	if r.BeforeStep != nil {
		if err := r.BeforeStep(ctx, step, &request); err != nil {
			return nil, err
		}
	}
	if r.needsAnswerCall {
		r.requireAnswerCall(&request)
	}
	return &request, nil
}

// fillMissingResults adds a failed result for each pending call that a later message has superseded, since
// a model requires a result for every call.
func (r *run) fillMissingResults(messages []llamada.Message) []llamada.Message {
	filled := make([]llamada.Message, 0, len(messages))
	for _, message := range messages {
		if message.Role != llamada.RoleTool {
			for _, call := range findPendingCalls(filled) {
				if r.ownsCall(call) {
					result := newResultPart(call, Result{Text: "the call was not run", Failed: true})
					filled = append(filled, llamada.Message{Role: llamada.RoleTool, Parts: []llamada.Part{result}})
				}
			}
		}
		filled = append(filled, message)
	}
	return filled
}

// generateReply runs one turn of the model, and forwards its events as they arrive.
func (r *run) generateReply(ctx context.Context, request *llamada.Request) (*llamada.Reply, error) {
	return llamada.Collect(func(collect func(llamada.Event, error) bool) {
		for event, err := range (search.Loader{Model: r.Model}).Stream(ctx, request) {
			if event.Kind == llamada.EventClose && event.Part.Kind == llamada.PartCall {
				event.Part.Nonce = rand.Text()
			}
			if err == nil && event.Kind != llamada.EventFinish {
				err = r.emitEvent(event)
			}
			if !collect(event, err) {
				return
			}
		}
	})
}

// appendReply appends reply to the next step's request, and reports whether any of its MaxTokens remain.
func (r *run) appendReply(reply *llamada.Reply) bool {
	r.usage.Add(reply.Usage)
	next, generated := &r.request, reply.Message
	if next.Prefill != "" {
		generated.Parts, next.Prefill = slices.Insert(generated.Parts, 0, llamada.Part{Kind: llamada.PartText, Text: next.Prefill}), ""
	}
	if lastIndex := len(next.Messages) - 1; r.needsAnswerCall && lastIndex >= 0 && next.Messages[lastIndex].Role == llamada.RoleAssistant {
		generated.Parts, next.Messages = slices.Concat(next.Messages[lastIndex].Parts, generated.Parts), next.Messages[:lastIndex:lastIndex]
	}
	next.Messages = append(next.Messages, Messages(generated)...)
	if next.Choice.Mode == llamada.ChoiceRequired {
		next.Choice.Mode = llamada.ChoiceAuto // otherwise the loop could never end
	}
	if next.MaxTokens == 0 {
		return true
	}
	next.MaxTokens -= reply.Usage.Reasoning + reply.Usage.Output
	return next.MaxTokens > 0
}

// resolvePendingCalls executes the last turn's pending calls, and returns an ending unless the
// loop can continue. The results of finished calls are emitted even after an error.
func (r *run) resolvePendingCalls(ctx context.Context, request *llamada.Request) (llamada.Ending, error) {
	calls := findPendingCalls(r.request.Messages)
	results, runErr := r.runCalls(ctx, request, calls)
	if len(results) > 0 {
		r.request.Messages = append(r.request.Messages, llamada.Message{Role: llamada.RoleTool, Parts: results})
	}
	for _, result := range results {
		if r.tools[result.Tool].Final && !result.Failed {
			r.answer = &Result{Text: result.Text}
		}
		if err := r.emitResult(result); err != nil {
			return "", err
		}
	}
	switch {
	case runErr != nil:
		return "", runErr
	case len(results) < len(calls):
		return llamada.EndCalls, nil
	case r.answer != nil:
		return llamada.EndTurn, nil
	}
	return "", nil
}

func (r *run) emitResult(result llamada.Part) error {
	header := llamada.Part{Kind: result.Kind, CallID: result.CallID, Tool: result.Tool}
	err := r.emitEvent(llamada.Event{Kind: llamada.EventOpen, Part: header})
	header.Text = result.Text
	if err == nil && header.Text != "" {
		err = r.emitEvent(llamada.Event{Kind: llamada.EventDelta, Part: header})
	}
	if err != nil {
		return err
	}
	return r.emitEvent(llamada.Event{Kind: llamada.EventClose, Part: result})
}

// emitEvent yields event. The stream gets exactly one start event, even if results precede the model's first turn.
func (r *run) emitEvent(event llamada.Event) error {
	switch isStart := event.Kind == llamada.EventStart; {
	case isStart && r.isStarted:
		return nil
	case !isStart && !r.isStarted:
		if err := r.emitEvent(llamada.Event{Kind: llamada.EventStart, Model: r.request.Model}); err != nil {
			return err
		}
	}
	r.isStarted = true
	if r.Watch != nil {
		r.Watch(event)
	}
	if !r.yield(event, nil) {
		return errConsumerStopped
	}
	return nil
}
