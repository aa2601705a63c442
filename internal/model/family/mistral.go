package family

import (
	"encoding/json/jsontext"
	"strings"
)

// Mistral is the format of Mistral's models since Small 3.2, including Devstral and Ministral.
var Mistral = &Format{
	Name:            "mistral",
	TemplateMarkers: []string{"[TOOL_CALLS]", "[ARGS]"},
	VocabMarkers:    []string{"[TOOL_CALLS]", "[ARGS]", "[THINK]"},
	Reasoning:       Pair{Open: "[THINK]", Close: "[/THINK]"},
	Trigger:         "[TOOL_CALLS]",
	Call:            Pair{Open: "[TOOL_CALLS]"},
	AfterName:       "[ARGS]",
	Arguments:       jsonCodec{},
	EndMarkers:      []string{"</s>"},
	PrepareMessages: func(_ *Format, c *conversation) error {
		// Mistral's encoder renders only these fields of a tool.
		for _, tool := range c.tools {
			c.Tools = append(c.Tools, jsontext.Value(`{"type": "function", "function": `+formatSignature(tool)+`}`))
		}
		if c.isReasoningEnabled() {
			c.addDefaultVariables(`{"reasoning_effort": "high"}`) // the only level that all templates accept
		}
		return nil
	},
	RenderPrompt:    renderMistral,
	PrefersTemplate: true, // the template contains the model's default system prompt
}

// renderMistral renders the prompt of a model in Mistral's native file format, which has no template.
func renderMistral(p *promptBuilder, c *conversation) {
	p.writeTrusted("<s>")
	hasUserMessage := false
	for _, message := range relocateSystemMessages(c.Messages, systemSupport{atStart: true}) {
		switch message.Role {
		case "system":
			p.writeEnclosed("[SYSTEM_PROMPT]", message.Content, "[/SYSTEM_PROMPT]")
		case "user":
			if !hasUserMessage {
				writeMistralSettings(p, c)
			}
			p.writeEnclosed("[INST]", message.Content, "[/INST]")
			hasUserMessage = true
		case "tool":
			p.writeEnclosed("[TOOL_RESULTS]", message.Content, "[/TOOL_RESULTS]")
		default:
			if message.Reasoning != "" && p.SupportsReasoning {
				p.writeEnclosed(p.Reasoning.Open, message.Reasoning, p.Reasoning.Close)
			}
			p.writeText(message.Content)
			p.writeCalls(message.Calls, func(arguments string) { p.writeText(p.formatArguments(arguments)) })
			p.writeTrusted("</s>")
		}
	}
	if !hasUserMessage {
		writeMistralSettings(p, c)
		p.writeTrusted("[INST][/INST]")
	}
}

func writeMistralSettings(p *promptBuilder, c *conversation) {
	if len(c.Tools) > 0 {
		tools := make([]string, len(c.Tools))
		for i, tool := range c.Tools {
			tools[i] = p.formatSchema(string(tool))
		}
		p.writeEnclosed("[AVAILABLE_TOOLS]", "["+strings.Join(tools, ", ")+"]", "[/AVAILABLE_TOOLS]")
	}
	if p.hasControlToken("[MODEL_SETTINGS]") {
		effort := selectString(c.isReasoningEnabled(), "high", "none")
		p.writeTrusted(`[MODEL_SETTINGS]{"reasoning_effort": "`, effort, `"}[/MODEL_SETTINGS]`)
	}
}
