package family

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
)

// A conversation is the intermediate form of a request during prompt rendering.
type conversation struct {
	template.Input
	tools  []llamada.Tool // the tools that the prompt declares
	effort llamada.Effort

	isSearchResult map[int]bool // the message indexes of the tool search results that load tools
}

func (c *conversation) isReasoningEnabled() bool {
	return c.effort != "" && c.effort != llamada.EffortNone
}

// addDefaultVariables adds the template variables in the JSON object, which the request's variables override.
func (c *conversation) addDefaultVariables(object string) {
	c.Vars = slices.Insert(c.Vars, 0, jsontext.Value(object))
}

// Render returns the prompt of request and the stage in which generation starts. Results must be in the order of their calls,
// since most prompts contain no call IDs.
func (f *Family) Render(request *llamada.Request, now time.Time) ([]token.Piece, Stage, error) {
	c := newConversation(request, now)
	prepareMessages := f.PrepareMessages
	if prepareMessages == nil {
		prepareMessages = passToolsToTemplate
	}
	if err := prepareMessages(f.Format, c); err != nil {
		return nil, 0, llamada.Invalid("messages", "%v", err)
	}
	if err := c.addOutputSchema(request.JSON); err != nil {
		return nil, 0, llamada.Invalid("response_format", "%v", err)
	}

	prompt, err := f.renderConversation(c)
	if raised, ok := errors.AsType[*template.RaisedError](err); ok {
		return nil, 0, llamada.Invalid("messages", "the model's chat template rejects this conversation: %s", raised.Message)
	}
	if err != nil {
		return nil, 0, llamada.Invalid("messages", "the model's chat template cannot render this request: %v", err)
	}
	return prompt, f.detectInitialStage(prompt), nil
}

func (f *Family) renderConversation(c *conversation) ([]token.Piece, error) {
	if f.usesRenderPrompt {
		p := &promptBuilder{Family: f}
		f.RenderPrompt(p, c)
		return p.flush(), p.err
	}
	c.Messages = relocateSystemMessages(c.Messages, f.systemSupport)
	pieces, err := f.template.Render(c.Input)
	if _, isRejected := errors.AsType[*template.RaisedError](err); isRejected {
		c.Messages = alternateRoles(c.Messages)
		return f.template.Render(c.Input)
	}
	return pieces, err
}

func newConversation(request *llamada.Request, now time.Time) *conversation {
	c := &conversation{
		Input:  template.Input{Now: now, CacheScope: request.CacheScope, Vars: []jsontext.Value{request.TemplateVars}},
		effort: resolveEffort(request),
	}
	c.addDefaultVariables(selectString(c.isReasoningEnabled(), `{"enable_thinking": true}`, `{"enable_thinking": false}`))
	// If the prompt declares tools that the grammar forbids, the model writes call-like text instead.
	if request.Choice.Mode != llamada.ChoiceNone {
		c.tools = request.Tools
	}
	c.isSearchResult, c.Messages = map[int]bool{}, make([]template.Message, 0, len(request.Messages))
	for _, message := range request.Messages {
		for i, part := range message.Parts {
			if part.Kind == llamada.PartResult && len(part.Found) > 0 {
				c.isSearchResult[len(c.Messages)+i] = true
			}
		}
		c.Messages = appendMessage(c.Messages, message)
	}
	callCount, resultCount := 0, 0
	for i, message := range c.Messages {
		for j := range message.Calls {
			message.Calls[j].ID = formatCallID(callCount)
			callCount++
		}
		if message.Role == "tool" {
			c.Messages[i].CallID = formatCallID(resultCount)
			resultCount++
		}
	}
	return c
}

// formatCallID returns the ID that replaces a client's call ID, which may not be unique. Some templates require exactly nine
// alphanumeric characters.
func formatCallID(index int) string { return fmt.Sprintf("c%08d", index+1) }

// resolveEffort returns the reasoning effort of request. Its template variables override Effort, as they do inside a template.
func resolveEffort(request *llamada.Request) llamada.Effort {
	vars, _ := jsonvalue.Parse(request.TemplateVars) // Template.Render reports invalid variables
	levelName, _ := asString(vars.Get("reasoning_effort"))
	effort := request.Effort
	switch level := llamada.Effort(levelName); level {
	case "":
	case llamada.EffortNone, llamada.EffortMinimal, llamada.EffortLow, llamada.EffortMedium:
		effort = level
	default:
		effort = llamada.EffortHigh
	}
	switch enabled := vars.Get("enable_thinking").Raw(); {
	case enabled == "false":
		return llamada.EffortNone
	case enabled == "true" && (effort == "" || effort == llamada.EffortNone):
		return llamada.EffortMedium
	default:
		return effort
	}
}

// appendMessage converts message and appends it to messages. Each tool result becomes a separate message.
func appendMessage(messages []template.Message, message llamada.Message) []template.Message {
	if message.Role == llamada.RoleTool {
		for _, part := range message.Parts {
			messages = append(messages, template.Message{Role: "tool", Name: part.Tool, Content: part.Text})
		}
		return messages
	}
	converted := template.Message{
		Role:      string(message.Role),
		Name:      message.Name,
		Content:   message.Text(llamada.PartText),
		Reasoning: message.Text(llamada.PartReasoning),
	}
	for _, call := range message.Calls() {
		converted.Calls = append(converted.Calls, template.Call{Name: call.Tool, Arguments: normalizeArguments(call.Text)})
	}
	return append(messages, converted)
}

// normalizeArguments converts a past call's arguments to JSON. Malformed arguments, which other servers return, become a string.
func normalizeArguments(text string) jsontext.Value {
	trimmed := strings.TrimSpace(text)
	if trimmed == "" {
		return jsontext.Value("{}")
	}
	if object := jsontext.Value(trimmed); object[0] == '{' && object.IsValid(lenientOptions) {
		return object
	}
	return jsontext.Value(`"` + escapeJSON(text) + `"`)
}

// addOutputSchema adds the structured output schema to the system message. The grammar makes the answer valid without it, but
// the model needs the schema for the meaning of the fields.
func (c *conversation) addOutputSchema(output *llamada.JSONOutput) error {
	if output == nil {
		return nil
	}
	text := output.Description
	if len(output.Schema) > 0 {
		schema, err := template.FormatPythonJSON(output.Schema)
		if err != nil {
			return err
		}
		text = appendSeparated(text, "\n", "Give your final answer as JSON that fits this schema:\n"+schema)
	}
	if text != "" {
		c.appendSystemText(text)
	}
	return nil
}

// appendSystemText appends text to the leading system message, which it creates if necessary.
func (c *conversation) appendSystemText(text string) {
	if c.Messages[0].Role != "system" {
		c.Messages = slices.Insert(c.Messages, 0, template.Message{Role: "system"})
	}
	c.Messages[0].Content = appendSeparated(c.Messages[0].Content, "\n\n", text)
}

// appendSeparated returns first, separator and second, or only second if first is empty.
func appendSeparated(first, separator, second string) string {
	if first == "" {
		return second
	}
	return first + separator + second
}
