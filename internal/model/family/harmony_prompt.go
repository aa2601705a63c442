package family

import (
	"strings"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/model/template"
)

// renderHarmony renders the same prompt as OpenAI's harmony library. The model's template drops all but the first call of a
// message, and renders the text before a call as reasoning.
func renderHarmony(p *promptBuilder, c *conversation) {
	writeMessage := func(header, text string) { p.writeEnclosed("<|start|>"+header+messageMarker, text, endMarker) }
	writeMessage("system", formatHarmonySystem(c))
	messages := serializeCalls(c.Messages)
	var developerText string
	if messages[0].Role == "system" {
		developerText, messages = "# Instructions\n\n"+messages[0].Content, messages[1:]
	}
	if len(c.tools) > 0 {
		developerText = appendSeparated(developerText, "\n\n", "# Tools\n\n## functions\n\n"+p.recordError(formatTypeScriptTools(c.tools)))
	}
	if developerText != "" {
		writeMessage("developer", developerText)
	}

	// Reasoning is rendered only after the last final answer, for the current tool loop.
	lastAnswerIndex := -1
	for i, message := range messages {
		if message.Role == "assistant" && len(message.Calls) == 0 {
			lastAnswerIndex = i
		}
	}
	for i, message := range messages {
		switch message.Role {
		case "system":
			writeMessage("developer", "# Instructions\n\n"+message.Content)
		case "user":
			writeMessage("user", message.Content)
		case "tool":
			p.writeEnclosed("<|start|>functions.", message.Name, " to=assistant"+channelMarker+"commentary"+messageMarker)
			p.writeEnclosed("", message.Content, endMarker)
		default:
			if i > lastAnswerIndex && message.Reasoning != "" {
				writeMessage("assistant"+channelMarker+"analysis", message.Reasoning)
			}
			if len(message.Calls) == 0 || message.Content != "" {
				writeMessage("assistant"+channelMarker+selectString(len(message.Calls) == 0, "final", "commentary"), message.Content)
			}
			writeHarmonyCalls(p, message.Calls)
		}
	}
	p.writeTrusted(nextHeader)
}

func writeHarmonyCalls(p *promptBuilder, calls []template.Call) {
	for _, call := range calls {
		p.writeEnclosed(nextHeader+recipientPrefix, call.Name, channelMarker+"commentary"+jsonConstraint+messageMarker)
		p.writeEnclosed("", restoreArguments(string(call.Arguments)), "<|call|>")
	}
}

func formatHarmonySystem(c *conversation) string {
	effort := c.effort
	switch effort {
	case "":
		effort = llamada.EffortMedium
	case llamada.EffortNone, llamada.EffortMinimal:
		effort = llamada.EffortLow
	}
	lines := []string{
		"You are ChatGPT, a large language model trained by OpenAI.", "Knowledge cutoff: 2024-06",
		"Current date: " + c.Now.Format(time.DateOnly),
		"", "Reasoning: " + string(effort),
		"", "# Valid channels: analysis, commentary, final. Channel must be included for every message.",
	}
	if len(c.tools) > 0 {
		lines = append(lines, "Calls to these tools must go to the commentary channel: 'functions'.")
	}
	return strings.Join(lines, "\n")
}
