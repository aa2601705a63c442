package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline/admission"
	"github.com/llamada/llamada/internal/pipeline/emit"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

// maxAttempts allows a turn to resample invalid output four times.
const maxAttempts = 5

// A turn generates one reply. That usually takes one generation, and more if reasoning has to be closed or a part resampled.
type turn struct {
	*Pipeline
	outputValidator
	plan *Plan

	stage             family.Stage
	sampling          engine.Sampling
	maxTokens         int
	reasoningBudget   int
	isGrammarOptional bool

	requestCount int // of requests to the engine
	isStarted    bool
	output       []token.ID // without discarded tokens
	stopString   string     // that ended the text

	counts      tokenCounts
	reservation meter.Reservation
}

func (p *Pipeline) newTurn(ctx context.Context, plan *Plan, emitter *emit.Emitter) (*turn, error) {
	promptTokens := len(plan.Tokens)
	maxTokens := p.ContextTokens - promptTokens
	if maxTokens < 1 {
		return nil, newOverflowError(promptTokens, p.ContextTokens, fmt.Sprintf("%d, which leaves no tokens for a reply", promptTokens))
	}
	// Agents send a fixed large limit, so one that exceeds the remaining context is not an error.
	if plan.request.MaxTokens > 0 {
		maxTokens = min(maxTokens, plan.request.MaxTokens)
	}
	return &turn{
		Pipeline: p,
		outputValidator: outputValidator{
			emitter:         emitter,
			validator:       toolset.Validator{Set: plan.tools, MaxAttempts: maxAttempts, InvalidCount: &p.InvalidCount},
			buffersAllCalls: !p.Family.ConstrainsCalls(plan.rules.JSON != nil),
		},
		plan:              plan,
		stage:             plan.rules.Stage,
		sampling:          resolveSampling(plan.request.Sampling, p.Sampling),
		maxTokens:         maxTokens,
		reasoningBudget:   computeReasoningBudget(plan.request, maxTokens),
		isGrammarOptional: p.isPlainChat(plan.rules),
		reservation:       meter.Reservation{Meter: meter.FromContext(ctx), Base: llamada.Usage{Input: promptTokens}, MaxTokens: maxTokens},
	}, nil
}

func (t *turn) run(ctx context.Context) (err error) {
	if err := cmp.Or(t.reservation.Reserve(1), ctx.Err()); err != nil {
		return err
	}
	defer func() {
		if t.emitter.IsBillable(ctx, err) {
			t.reservation.Meter.Add(t.computeUsage())
		}
	}()
	var ending llamada.Ending
	for ending == "" {
		if len(t.output) >= t.maxTokens {
			t.output, ending = t.output[:t.maxTokens], llamada.EndLength
			break
		}
		ending, err = t.runGeneration(ctx)
		if err != nil {
			return t.translateEngineError(err)
		}
	}
	return t.emitter.Send(llamada.Event{Kind: llamada.EventFinish, Ending: ending, Stop: t.stopString, Usage: t.computeReportedUsage()})
}

// translateEngineError converts the engines' sentinel errors to errors for the caller, and returns any other unchanged.
func (t *turn) translateEngineError(err error) error {
	field := "tools"
	if len(t.plan.rules.CallableTools) == 0 && t.plan.rules.JSON != nil {
		field = "response_format"
	}
	switch {
	case errors.Is(err, engine.ErrBusy):
		return admission.ErrQueueFull
	case errors.Is(err, backend.ErrStateLost):
		return &llamada.Error{Kind: llamada.KindEngine, Message: "The engine failed during this request, and is restarting. Send it again."}
	case errors.Is(err, mask.ErrTooComplex):
		return llamada.Invalid(field, "%v; use a simpler schema, or Lark rules with fewer ways to match the same text", err)
	case errors.Is(err, engine.ErrNoValidToken):
		return llamada.Invalid(field, "%v", err)
	default:
		return err
	}
}

// appendMarker appends a marker to the output as if the model had generated it.
func (t *turn) appendMarker(marker string) {
	for _, piece := range t.Tokenizer.Split(marker) {
		if id, _ := t.Tokenizer.LookupControl(piece.Text); piece.IsControl {
			t.output = append(t.output, id)
		} else {
			t.output = append(t.output, t.Tokenizer.EncodeContinuation(piece.Text)...)
		}
	}
}
