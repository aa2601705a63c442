package family

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// lenientOptions accept duplicate names and invalid UTF-8, which clients' tools and past calls may contain.
var lenientOptions = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// passToolsToTemplate is the PrepareMessages of families whose templates support tools.
func passToolsToTemplate(f *Format, c *conversation) error {
	c.Tools = make([]jsontext.Value, 0, len(c.tools))
	for _, tool := range c.tools {
		declaration := tool.Declaration
		if len(declaration) == 0 {
			var err error
			declaration, err = marshalDeclaration(tool)
			if err != nil {
				return err
			}
		}
		c.Tools = append(c.Tools, declaration)
	}
	if f.Arguments == (jsonCodec{}) {
		return nil
	}
	for _, message := range c.Messages {
		for i, call := range message.Calls {
			message.Calls[i].Arguments = jsontext.Value(wrapAsObject(string(call.Arguments)))
		}
	}
	return nil
}

// wrapAsObject wraps malformed arguments in an object with one member, for a codec that can only write key-value pairs.
func wrapAsObject(arguments string) string {
	return selectString(arguments[0] == '{', arguments, `{"arguments": `+arguments+`}`)
}

// restoreArguments returns a past call's arguments as the client sent them, even if they are malformed.
func restoreArguments(arguments string) string {
	if arguments[0] != '"' {
		return arguments
	}
	text, _ := jsontext.AppendUnquote(nil, arguments) // normalizeArguments quoted it
	return string(text)
}

// asString returns the content of value, and whether value is a JSON string.
func asString(value jsonvalue.Value) (string, bool) {
	if !strings.HasPrefix(value.Raw(), `"`) {
		return "", false
	}
	return value.Text(), true
}

// marshalDeclaration returns the Chat Completions declaration of tool.
func marshalDeclaration(tool llamada.Tool) (jsontext.Value, error) {
	type function struct {
		Name        string         `json:"name"`
		Description string         `json:"description,omitempty"`
		Parameters  jsontext.Value `json:"parameters,omitzero"`
	}
	declared := function{Name: tool.Name, Description: tool.Description}
	if len(tool.Parameters) > 0 {
		declared.Parameters = tool.Parameters
	}
	return json.Marshal(struct {
		Type     string   `json:"type"`
		Function function `json:"function"`
	}{"function", declared}, lenientOptions)
}

// formatSignature returns a JSON object with the name, description and parameters of tool, including those that are empty.
func formatSignature(tool llamada.Tool) string {
	return `{"name": "` + escapeJSON(tool.Name) + `", "description": "` + escapeJSON(tool.Description) +
		`", "parameters": ` + cmp.Or(string(tool.Parameters), "{}") + `}`
}
