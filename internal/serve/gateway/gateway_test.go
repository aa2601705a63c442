package gateway_test

import (
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/serve/gateway"
)

func TestFindResolvesNamesAndAliases(t *testing.T) {
	g := &gateway.Gateway{Models: []gateway.Model{
		{Name: "big", Aliases: []string{"gpt-4o", "claude-*"}},
		{Name: "small", Aliases: []string{"claude-haiku"}},
	}}
	for name, expected := range map[string]string{"big": "big", "gpt-4o": "big", "claude-opus": "big", "claude-haiku": "small"} {
		if model, err := g.FindModel(name); err != nil || model.Name != expected {
			t.Errorf("%s: got %+v, %v; expected the model %s", name, model, err, expected)
		}
	}
	for name, expected := range map[string]llamada.ErrorKind{"": llamada.KindInvalid, "gpt-4o-mini": llamada.KindUnknownModel} {
		_, err := llamada.Collect(g.Stream(t.Context(), &llamada.Request{Model: name}))
		if actual := api.ToClientError(err); actual.Kind != expected || actual.Field != "model" ||
			!strings.Contains(actual.Message, "big, small") {
			t.Errorf("%q: got %+v, expected a %s error that lists the models", name, actual, expected)
		}
	}
	g.Models = g.Models[1:]
	if model, err := g.FindModel(""); err != nil || model.Name != "small" {
		t.Errorf("empty name: got %+v, %v; expected the only model", model, err)
	}
}
