// Package pipeline runs one model turn on an inference engine: render, constrain, generate, parse and validate.
package pipeline

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/ttlcache"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline/admission"
	"github.com/llamada/llamada/internal/pipeline/emit"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

// A Pipeline is a [llamada.Model] on top of an engine. Only Stream needs Engine, ContextTokens and Sampling.
type Pipeline struct {
	Name      string
	Tokenizer *token.Tokenizer
	Family    *family.Family

	// NoTools removes a request's tools, so that the model answers in text.
	NoTools bool
	// NoJSON rejects requests for JSON output.
	NoJSON bool

	Engine        engine.Engine
	ContextTokens int // the context length: the limit on prompt and output tokens together

	// Sampling holds the defaults for the parameters that a request leaves unset.
	Sampling engine.Sampling

	// Now returns the date that some prompts contain. Nil means [time.Now].
	Now func() time.Time

	// InvalidCount counts the calls and JSON answers that failed validation.
	InvalidCount atomic.Int64

	limiter  admission.Limiter
	compiler toolset.Compiler
	grammars ttlcache.Cache[ttlcache.Key, grammarEntry]

	delimitersOnce    sync.Once
	messageDelimiters []token.ID
}

// Stream implements [llamada.Model].
func (p *Pipeline) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	return emit.NewStream(func(emitter *emit.Emitter) error {
		plan, release, err := p.acquirePlan(ctx, request)
		if err != nil {
			return err
		}
		defer release()
		turn, err := p.newTurn(ctx, plan, emitter)
		if err != nil {
			return err
		}
		return turn.run(ctx)
	})
}

// CountTokens returns the length of a request's prompt.
func (p *Pipeline) CountTokens(ctx context.Context, request *llamada.Request) (int, error) {
	plan, release, err := p.acquirePlan(ctx, request)
	if err != nil {
		return 0, err
	}
	release()
	return len(plan.Tokens), nil
}

// acquirePlan calls Prepare within the limits of the request's account.
func (p *Pipeline) acquirePlan(ctx context.Context, request *llamada.Request) (plan *Plan, release func(), err error) {
	release, err = p.limiter.Acquire(ctx, request.Account, func() (_ *toolset.Set, err error) {
		plan, err = p.Prepare(request)
		if err != nil {
			return nil, err
		}
		return plan.tools, nil
	})
	return plan, release, err
}
