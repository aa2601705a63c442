package search

import (
	"context"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

const searchDescription = "Find tools. Many more tools exist than are listed here, and a tool can be called once it has been found. " +
	"Search first whenever no listed tool fits the task."

var searchTools = map[llamada.ServerTool]llamada.Tool{
	llamada.SearchByWords: {
		Description: searchDescription,
		Parameters: []byte(`{"type": "object", "properties": {"query": {"type": "string", "maxLength": 500, ` +
			`"description": "What the tool should do, in a few words"}}, "required": ["query"]}`),
	},
	llamada.SearchByPattern: {
		Description: searchDescription,
		Parameters: []byte(`{"type": "object", "properties": {"pattern": {"type": "string", "maxLength": 200, ` +
			`"description": "A regular expression for words in the tool's name or description, such as weather|forecast"}}, ` +
			`"required": ["pattern"]}`),
	},
}

// DescribeTool adds the description and the schema to a search tool. It returns any other tool unchanged.
func DescribeTool(tool llamada.Tool) llamada.Tool {
	if isKnown, ok := searchTools[tool.Server]; ok {
		tool.Description = strings.TrimSpace(isKnown.Description + "\n" + tool.Description)
		tool.Parameters, tool.Deferred = isKnown.Parameters, false
	}
	return tool
}

// Search runs a call to a search tool, and returns the names of the matching tools.
func (x *Index) Search(ctx context.Context, kind llamada.ServerTool, arguments []byte) ([]string, error) {
	if kind == llamada.SearchByPattern {
		pattern, err := api.DecodeStringArgument(string(arguments), "pattern")
		if err != nil {
			return nil, err
		}
		return x.Match(ctx, pattern)
	}
	query, err := api.DecodeStringArgument(string(arguments), "query")
	if err != nil {
		return nil, err
	}
	return x.Rank(query), nil
}
