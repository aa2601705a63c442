// Package gateway routes each request to the model that it names, and runs the server tools.
package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/tools/builtin"
	"github.com/llamada/llamada/internal/tools/search"
)

// A Model is a [llamada.Model] with its names and capabilities.
type Model struct {
	llamada.Model
	Name    string
	Aliases []string
	Context int

	Tools, JSON, Reasoning bool

	// Ready reports whether the model can serve requests. Nil means always.
	Ready func() bool

	// Engine is the engine's name in the config file.
	Engine string
}

// A Gateway is a [llamada.Model] that routes each request to one of Models.
type Gateway struct {
	Models []Model
	Tools  *builtin.Registry
	Log    *slog.Logger // receives panics in server tools; optional

	indexes search.Cache
}

// FindModel returns the model with that name or alias, or else the first with a matching prefix alias, which ends in *. The
// name may be empty when there is only one model.
func (g *Gateway) FindModel(name string) (*Model, error) {
	var names []string
	for i, model := range g.Models {
		if model.Name == name || slices.Contains(model.Aliases, name) || name == "" && len(g.Models) == 1 {
			return &g.Models[i], nil
		}
		names = append(names, model.Name)
	}
	for i, model := range g.Models {
		for _, alias := range model.Aliases {
			if prefix, isWildcard := strings.CutSuffix(alias, "*"); isWildcard && strings.HasPrefix(name, prefix) {
				return &g.Models[i], nil
			}
		}
	}
	nameList := strings.Join(names, ", ")
	if name == "" {
		return nil, llamada.Invalid("model", "is required; this server has: %s", nameList)
	}
	return nil, &llamada.Error{Kind: llamada.KindUnknownModel, Field: "model",
		Message: fmt.Sprintf("The model %.200q does not exist. This server has: %s", name, nameList)}
}

// Stream implements [llamada.Model].
func (g *Gateway) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	model, err := g.FindModel(request.Model)
	if err != nil {
		return llamada.Fail(err)
	}
	if !slices.ContainsFunc(request.Tools, isServerTool) {
		return search.Loader{Model: model}.Stream(ctx, request)
	}
	return g.withTools(ctx, request, func(run *toolRun) llamada.Stream {
		run.request.Model = model.Name // the tool loop may emit EventStart before it calls the model
		return run.runLoop(ctx, model)
	})
}
