package family

import (
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/model/template"
)

// Generic adds tool calling to a model whose template has no tool support. It requests a JSON array in tags, a format that is in
// the training data of many small models.
var Generic = &Format{
	Name:             "generic",
	Reasoning:        thinkMarkers,
	Trigger:          "<tool_call>",
	Section:          Pair{Open: "<tool_call>[", Close: "]</tool_call>"},
	Call:             Pair{Open: `{"name": "`, Close: "}"},
	AfterName:        `", "arguments": `,
	Separator:        ", ",
	Arguments:        jsonCodec{},
	PlainTextMarkers: []string{"<tool_call>", "</tool_call>"}, // the prompt contains them as message text
	PrepareMessages:  inlineToolMessages,
}

// Small models are sensitive to the wording of these prompts. They copy any tag that wraps a result and any example reply, and they
// repeat a call if a reminder mentions calls. Evaluate a change with "llamada eval" and the end-to-end tool loop.
const (
	toolListPrefix = "You have these tools:\n<tools>["
	toolListSuffix = "]</tools>\n\nMany questions need no tool: answer those yourself, in plain text. " +
		"If the question lacks a required parameter, ask for it. " +
		"When a tool does fit, reply with only a list of one or more calls, in this format:\n" +
		`<tool_call>[{"name": "function_name", "arguments": {"argument_name": "value"}}]</tool_call>`
	resultReminder = "If that is enough, tell me the answer in plain words."
	searchReminder = "Now use the right one of these tools for my question."
)

// maxRestatedBytes is the length limit of a user message that is repeated after a tool search. Small models otherwise ignore a
// question that precedes several tool definitions.
const maxRestatedBytes = 1000

// inlineToolMessages converts tools, calls and results to the text of system, assistant and user messages.
func inlineToolMessages(f *Format, c *conversation) error {
	var builder messageBuilder
	followsResult, question := false, ""
	for i, message := range c.Messages {
		isResult := message.Role == "tool"
		if message.Role == "user" {
			question = selectString(len(message.Content) > maxRestatedBytes, "", "\n\n"+message.Content)
		}
		if isResult {
			text := "The call to " + message.Name + " returned:\n" + wrapInCodeFence(message.Content)
			if i+1 == len(c.Messages) || c.Messages[i+1].Role != "tool" {
				text += "\n\n" + selectString(c.isSearchResult[i], searchReminder+question, resultReminder)
			}
			message = template.Message{Role: "user", Content: text}
		}
		if len(message.Calls) > 0 {
			calls, err := formatCalls(f, message.Calls)
			if err != nil {
				return err
			}
			message.Content, message.Calls = appendSeparated(message.Content, "\n", calls), nil
		}
		// Many templates require alternating user and assistant messages.
		if followsResult && message.Role == "user" {
			builder.merge(message)
		} else {
			builder.add(message)
		}
		followsResult = isResult
	}
	c.Messages = builder.messages
	if len(c.tools) == 0 {
		return nil
	}
	toolList, err := formatToolList(c.tools)
	if err != nil {
		return err
	}
	c.appendSystemText(toolListPrefix + toolList + toolListSuffix)
	return nil
}

// wrapInCodeFence encloses text in a fence that is longer than its longest run of backticks, so that a tool result cannot close
// the block and impersonate the user.
func wrapInCodeFence(text string) string {
	maxRunLength, runLength := 2, 0
	for _, c := range []byte(text) {
		if c == '`' {
			runLength++
		} else {
			runLength = 0
		}
		maxRunLength = max(maxRunLength, runLength)
	}
	fence := strings.Repeat("`", maxRunLength+1)
	return fence + "\n" + text + "\n" + fence
}

func formatToolList(tools []llamada.Tool) (string, error) {
	lines := make([]string, len(tools))
	for i, tool := range tools {
		declaration, err := marshalDeclaration(tool)
		if err != nil {
			return "", err
		}
		lines[i], err = template.FormatPythonJSON(declaration)
		if err != nil {
			return "", err
		}
	}
	return strings.Join(lines, ", "), nil
}

// formatCalls formats calls in the model's output syntax.
func formatCalls(f *Format, calls []template.Call) (string, error) {
	formatted := make([]string, len(calls))
	for i, call := range calls {
		arguments, err := template.FormatPythonJSON(call.Arguments)
		if err != nil {
			return "", err
		}
		formatted[i] = f.Call.Open + call.Name + f.AfterName + arguments + f.Call.Close
	}
	return f.Section.Open + strings.Join(formatted, f.Separator) + f.Section.Close, nil
}
