package gateway

import (
	"context"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/tools/search"
)

// A TokenCounter is a model that can count a prompt's tokens without generating.
type TokenCounter interface {
	CountTokens(context.Context, *llamada.Request) (int, error)
}

// CountTokens returns a turn without parts whose Usage.Input is the prompt's token count, even if that exceeds the context
// length.
func (g *Gateway) CountTokens(ctx context.Context, request *llamada.Request) llamada.Stream {
	model, err := g.FindModel(request.Model)
	if err != nil {
		return llamada.Fail(err)
	}
	counter, ok := model.Model.(TokenCounter)
	if !ok {
		return llamada.Fail(llamada.Invalid("model", "tokens cannot be counted for %q, since another server renders its prompts",
			model.Name))
	}
	return g.withTools(ctx, request, func(run *toolRun) llamada.Stream {
		return search.Loader{Model: countingModel{counter}}.Stream(ctx, &run.request)
	})
}

type countingModel struct{ TokenCounter }

func (c countingModel) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		if tokenCount, err := c.CountTokens(ctx, request); err != nil {
			yield(llamada.Event{}, err)
		} else if yield(llamada.Event{Kind: llamada.EventStart}, nil) {
			yield(llamada.Event{Kind: llamada.EventFinish, Ending: llamada.EndTurn, Usage: llamada.Usage{Input: tokenCount}}, nil)
		}
	}
}
