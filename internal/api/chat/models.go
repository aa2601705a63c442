package chat

import "github.com/llamada/llamada/internal/api"

// DescribeModel implements [api.Vendor].
func (Dialect) DescribeModel(model api.ModelInfo) any {
	return model.WithPrice(api.Object{
		"id": model.Name, "object": "model", "created": model.Created.Unix(), "owned_by": "llamada",
		"aliases": append([]string{}, model.Aliases...), "context_length": model.Context,
		"abilities": api.Object{"tools": model.Tools, "json": model.JSON, "reasoning": model.Reasoning},
	})
}

// ListModels implements [api.Vendor].
func (d Dialect) ListModels(models []api.ModelInfo) any {
	return api.Object{"object": "list", "data": api.DescribeModels(d, models)}
}
