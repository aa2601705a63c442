package agent

import (
	"context"
	"errors"
	"slices"

	"github.com/llamada/llamada"
)

// The errors of a run that ended before the model's final answer.
var (
	ErrPaused   = errors.New("the run waits for approval of a call")
	ErrSteps    = errors.New("the run reached its step limit")
	ErrCutShort = errors.New("the run reached its budget, the token limit or the end of the model's context")
)

// An Outcome is the result of a run.
type Outcome struct {
	// Text is the model's answer, or a final tool's result.
	Text string

	// Messages is the whole conversation, without the agent's instructions. Save it
	// as JSON, and pass it to Run or Resume to continue.
	Messages []llamada.Message

	// Waiting holds the pending calls, which have no result yet.
	Waiting []Call

	Usage llamada.Usage
}

// Run continues a conversation until the model's final answer. It returns an
// outcome even with an error, since calls may already have run.
func (a *Agent) Run(ctx context.Context, messages ...llamada.Message) (*Outcome, error) {
	outcome, _, err := a.collectOutcome(ctx, messages)
	return outcome, err
}

// Resume is Run with decisions for the pending calls, indexed by [Call.Key].
func (a *Agent) Resume(ctx context.Context, messages []llamada.Message, decisions map[string]Decision) (*Outcome, error) {
	resumingAgent := *a
	resumingAgent.Approve = func(ctx context.Context, call Call) (Decision, error) {
		if decision := decisions[call.Key]; decision.isDecided || a.Approve == nil {
			return decision, nil
		}
		return a.Approve(ctx, call)
	}
	return resumingAgent.Run(ctx, messages...)
}

// collectOutcome implements Run, and also reports whether the answer is a final tool's result.
func (a *Agent) collectOutcome(ctx context.Context, messages []llamada.Message) (outcome *Outcome, isFinal bool, err error) {
	var generated llamada.Message
	var ending llamada.Ending
	r := a.newRun(&llamada.Request{Messages: messages}, func(event llamada.Event, _ error) bool {
		ending = event.Ending
		if event.Kind == llamada.EventClose {
			generated.Parts = append(generated.Parts, event.Part)
		}
		return true
	})
	err = r.runLoop(ctx)
	if err == nil {
		err = map[llamada.Ending]error{llamada.EndCalls: ErrPaused, llamada.EndSteps: ErrSteps, llamada.EndLength: ErrCutShort}[ending]
	}
	turns := Messages(generated)
	outcome = &Outcome{Messages: slices.Concat(messages, turns), Usage: r.usage}
	for _, call := range findPendingCalls(outcome.Messages) {
		outcome.Waiting = append(outcome.Waiting, newCall(call))
	}
	if r.answer != nil {
		outcome.Text = r.answer.Text
	} else if len(turns) > 0 {
		outcome.Text = turns[len(turns)-1].Text(llamada.PartText)
	}
	return outcome, r.answer != nil, err
}
