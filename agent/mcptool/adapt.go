package mcptool

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/constraint/schema"
)

// convertTool converts an MCP tool to an agent tool. It rejects an invalid schema, for which a model would reject the whole request.
func (c *connection) convertTool(listed *mcp.Tool) (agent.Tool, error) {
	tool := agent.Tool{
		Tool: llamada.Tool{Name: api.FormatMCPName(c.Name, listed.Name), Description: cmp.Or(listed.Description, listed.Title)},
		Run: func(ctx context.Context, call agent.Call) (agent.Result, error) {
			return c.callTool(ctx, listed.Name, call)
		},
	}
	if !matchesAny(c.options.Allow, tool.Name) {
		tool = tool.WithApproval()
	}
	if listed.InputSchema == nil {
		return tool, nil
	}
	tool.Parameters = appendOrderedJSON(nil, listed.InputSchema, keywordOrder)
	parsed, err := schema.Parse(tool.Parameters)
	if err == nil {
		err = parsed.Check()
	}
	if err != nil {
		return tool, fmt.Errorf("the tool %.200q is left out, since its schema is invalid: %w", listed.Name, err)
	}
	return tool, nil
}

var keywordOrder = []any{"type", "description", "properties", "required"}

// appendOrderedJSON appends the JSON of a schema whose key order the SDK has lost, with firstKeys before the other keys.
// A model generates arguments in the order of the properties, so the required ones come
// first, in the server's order: for example a file's path before its content.
func appendOrderedJSON(text []byte, value any, firstKeys []any) []byte {
	object, ok := value.(map[string]any)
	if !ok {
		return append(text, jsonvalue.Marshal(value)...)
	}
	keys, ranks := slices.Sorted(maps.Keys(object)), map[string]int{}
	for i, key := range firstKeys {
		if key, ok := key.(string); ok {
			ranks[key] = i - len(firstKeys)
		}
	}
	slices.SortStableFunc(keys, func(a, b string) int { return ranks[a] - ranks[b] })
	text = append(text, '{')
	for i, key := range keys {
		if i > 0 {
			text = append(text, ',')
		}
		order := keywordOrder
		if key == "properties" {
			order, _ = object["required"].([]any)
		}
		text = appendOrderedJSON(append(append(text, jsonvalue.Marshal(key)...), ':'), object[key], order)
	}
	return append(text, '}')
}

func convertResult(response *mcp.CallToolResult) agent.Result {
	result := agent.Result{Failed: response.IsError}
	var lines []string
	attachMedia := func(kind llamada.MediaKind, mimeType, name string, data []byte) {
		url := api.FormatDataURL(mimeType, base64.StdEncoding.EncodeToString(data))
		result.Media = append(result.Media, llamada.Media{Kind: kind, URL: url, Name: name})
	}
	for _, content := range response.Content {
		switch content := content.(type) {
		case *mcp.TextContent:
			lines = append(lines, content.Text)
		case *mcp.ImageContent:
			attachMedia(llamada.MediaImage, content.MIMEType, "", content.Data)
		case *mcp.AudioContent:
			attachMedia(llamada.MediaAudio, content.MIMEType, "", content.Data)
		case *mcp.ResourceLink:
			lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s <%s> %s", content.Name, content.URI, content.Description)))
		case *mcp.EmbeddedResource:
			if resource := content.Resource; resource != nil && resource.Blob != nil {
				attachMedia(llamada.MediaFile, resource.MIMEType, resource.URI, resource.Blob)
			} else if resource != nil {
				lines = append(lines, resource.Text)
			}
		}
	}
	result.Text = strings.Join(lines, "\n")
	if result.Text == "" && response.StructuredContent != nil {
		result.Text = string(jsonvalue.Marshal(response.StructuredContent))
	}
	return result
}
