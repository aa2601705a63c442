package family

import "strings"

// DeepSeekR1 is the format of DeepSeek R1, its distillations, and V3 before V3.1.
var DeepSeekR1 = &Format{
	Name:            "deepseek-r1",
	TemplateMarkers: []string{"<｜tool▁sep｜>", "```json"},
	Reasoning:       thinkMarkers,
	Trigger:         "<｜tool▁calls▁begin｜>",
	Section:         Pair{Open: "<｜tool▁calls▁begin｜>", Close: "<｜tool▁calls▁end｜>"},
	Call:            Pair{Open: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>", Close: "\n```<｜tool▁call▁end｜>"},
	AfterName:       "\n```json\n",
	Separator:       "\n",
	Arguments:       jsonCodec{},
	EndMarkers:      []string{deepSeekEOS},
	RenderPrompt:    renderDeepSeekR1,
}

// renderDeepSeekR1 renders the same prompt as the R1-0528 template, plus the tool declarations, which all of DeepSeek's templates
// omit. The earlier templates also drop tool calls.
func renderDeepSeekR1(p *promptBuilder, c *conversation) {
	messages := relocateSystemMessages(c.Messages, systemSupport{atStart: true})
	p.writeTrusted(deepSeekBOS)
	if messages[0].Role == "system" {
		p.writeText(messages[0].Content)
		messages = messages[1:]
	}
	if len(c.tools) > 0 {
		p.writeTrusted("\n\n## Tools\n\nYou can call these functions:\n")
		for _, tool := range c.tools {
			p.writeText("\n```json\n", p.formatSchema(formatSignature(tool)), "\n```\n")
		}
		p.writeTrusted("\nWrite a call like this, after your reasoning:\n", p.Section.Open, p.Call.Open, "NAME", p.AfterName,
			`{"argument": "value"}`, p.Call.Close, p.Section.Close)
	}
	for i, message := range messages {
		switch message.Role {
		case "user":
			p.writeEnclosed("<｜User｜>", message.Content, "<｜Assistant｜>")
		case "assistant":
			p.writeText(message.Content)
			p.writeCalls(message.Calls, func(arguments string) { p.writeText(restoreArguments(arguments)) })
			p.writeTrusted(deepSeekEOS)
		case "tool":
			p.writeTrusted(selectString(getRole(messages, i-1) == "tool", "\n", "<｜tool▁outputs▁begin｜>"))
			p.writeEnclosed("<｜tool▁output▁begin｜>", message.Content, "<｜tool▁output▁end｜>")
			p.writeTrusted(selectString(getRole(messages, i+1) == "tool", "", "<｜tool▁outputs▁end｜>"))
		}
	}
	lastRole := getRole(messages, len(messages)-1)
	if lastRole != "user" && lastRole != "tool" {
		p.writeTrusted("<｜Assistant｜>")
	}
	// The models before 0528 may skip their reasoning unless the prompt opens it.
	if lastRole != "tool" && p.template != nil && strings.Contains(p.template.Source(), "<think>") {
		p.writeTrusted(p.Reasoning.Open)
	}
}
