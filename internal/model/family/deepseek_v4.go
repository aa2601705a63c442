package family

import (
	"cmp"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

const deepSeekBOS, deepSeekEOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"

// The formats of DeepSeek V4 and V4.1. DeepSeek publishes a prompt encoder instead of a chat template, so these have RenderPrompt.
var (
	DeepSeekV4  = dsml{name: "deepseek-v4", callsTag: "tool_calls", invokeTag: "invoke", parameterTag: "parameter"}.newFormat()
	DeepSeekV41 = dsml{
		name: "deepseek-v4.1", callsTag: " calls", invokeTag: " invoke", parameterTag: " parameter", systemMarker: "<｜System｜>",
	}.newFormat()
)

// A dsml is a version of DeepSeek's markup language: its tag names, and its system message marker if it has one.
type dsml struct{ name, callsTag, invokeTag, parameterTag, systemMarker string }

const dsmlOpen, dsmlClose = "<｜DSML｜", "</｜DSML｜"

func (d dsml) newFormat() *Format {
	format := &Format{
		Name:            d.name,
		TemplateMarkers: []string{"｜DSML｜", d.callsTag + ">", "<tool_result>"},
		VocabMarkers:    []string{"｜DSML｜", "<｜latest_reminder｜>"},
		Reasoning:       Pair{Open: "<think>", Close: "</think>"},
		Trigger:         dsmlOpen,
		TriggerPadding:  "\n\n",
		Section:         Pair{Open: dsmlOpen + d.callsTag + ">\n", Close: "\n" + dsmlClose + d.callsTag + ">"},
		Call:            Pair{Open: dsmlOpen + d.invokeTag + ` name="`, Close: dsmlClose + d.invokeTag + ">"},
		AfterName:       "\">\n",
		Separator:       "\n",
		Arguments:       d.newCodec(),
		EndMarkers:      []string{deepSeekEOS},
		RenderPrompt:    d.renderPrompt,
	}
	if d.systemMarker != "" {
		format.VocabMarkers = append(format.VocabMarkers, d.systemMarker)
	}
	return format
}

func (d dsml) newCodec() taggedCodec {
	return taggedCodec{
		Key:            Pair{Open: dsmlOpen + d.parameterTag + ` name="`, Close: `" string="`},
		Value:          Pair{Open: `false">`, Close: dsmlClose + d.parameterTag + ">"},
		StringOpen:     `true">`,
		Suffix:         "\n",
		EmptyArguments: "\n",
	}
}

func (d dsml) renderPrompt(p *promptBuilder, c *conversation) {
	messages := c.Messages
	if d.systemMarker == "" {
		messages = relocateSystemMessages(messages, systemSupport{atStart: true})
	}
	p.writeTrusted(deepSeekBOS)
	if c.isReasoningEnabled() || len(c.tools) > 0 || messages[0].Role == "system" {
		p.writeTrusted(d.systemMarker, d.formatEffort(c.effort))
	}
	if messages[0].Role == "system" {
		p.writeText(messages[0].Content)
		messages = messages[1:]
	}
	d.writeTools(p, c.tools)
	for i, message := range messages {
		switch message.Role {
		case "system":
			p.writeEnclosed(d.systemMarker, message.Content, "")
		case "assistant":
			p.writeTrusted("<｜Assistant｜>")
			if c.isReasoningEnabled() && len(c.tools) > 0 {
				p.writeEnclosed(p.Reasoning.Open, message.Reasoning, "")
			}
			p.writeEnclosed(p.Reasoning.Close, message.Content, selectString(len(message.Calls) > 0, p.TriggerPadding, ""))
			p.writeCalls(message.Calls, func(arguments string) { d.writeArguments(p, arguments) })
			p.writeTrusted(deepSeekEOS)
		default:
			previousRole := getRole(messages, i-1)
			p.writeTrusted(selectString(previousRole == "user" || previousRole == "tool", "\n\n", "<｜User｜>"))
			p.writeText(selectString(message.Role == "tool", "<tool_result>"+message.Content+"</tool_result>", message.Content))
		}
	}
	p.writeTrusted("<｜Assistant｜>", selectString(c.isReasoningEnabled(), p.Reasoning.Open, p.Reasoning.Close))
}

func (d dsml) writeArguments(p *promptBuilder, arguments string) {
	members, err := jsonvalue.Parse([]byte(wrapAsObject(arguments)))
	p.err = cmp.Or(p.err, err)
	codec := d.newCodec()
	placeholder := selectString(d.systemMarker == "", "", codec.EmptyArguments)
	for key, value := range members.All() {
		p.writeEnclosed(codec.Key.Open, key, codec.Key.Close)
		if text, ok := asString(value); ok {
			p.writeEnclosed(codec.StringOpen, text, codec.Value.Close+codec.Suffix)
		} else {
			p.writeEnclosed(codec.Value.Open, p.formatArguments(value.Raw()), codec.Value.Close+codec.Suffix)
		}
		placeholder = ""
	}
	p.writeTrusted(placeholder)
}

// The following prompt text must match the models' training data.

func (d dsml) formatEffort(effort llamada.Effort) string {
	isLow := effort == llamada.EffortMinimal || effort == llamada.EffortLow
	switch {
	case effort == "" || effort == llamada.EffortNone, isLow && d.systemMarker == "":
		return ""
	case d.systemMarker != "":
		return "Reasoning Effort: " + selectString(isLow, "50", "75") +
			" (range 1-100, the higher the value, the more thorough the reasoning)\n\n"
	default:
		return "Reasoning Effort: Absolute maximum with no shortcuts permitted.\n" +
			"You MUST be very thorough in your thinking and comprehensively decompose the problem to resolve the root cause, " +
			"rigorously stress-testing your logic against all potential paths, edge cases, and adversarial scenarios.\n" +
			"Explicitly write out your entire deliberation process, documenting every intermediate step, considered alternative, " +
			"and rejected hypothesis to ensure absolutely no assumption is left unchecked.\n\n"
	}
}

func (d dsml) writeTools(p *promptBuilder, tools []llamada.Tool) {
	if len(tools) == 0 {
		return
	}
	formatInvoke := func(name, body string) string {
		return p.Call.Open + name + p.AfterName + body + "...\n" + p.Call.Close
	}
	codec := d.newCodec()
	parameter := codec.Key.Open + "$PARAMETER_NAME" + codec.Key.Close + `true|false">$PARAMETER_VALUE` + codec.Value.Close + codec.Suffix
	p.writeTrusted("\n\n## Tools\n\nYou have access to a set of tools to help answer the user's question. ",
		`You can invoke tools by writing a "`, strings.TrimSpace(p.Section.Open), "\" block like the following:\n\n",
		p.Section.Open, formatInvoke("$TOOL_NAME", parameter), p.Separator, formatInvoke("$TOOL_NAME2", ""), p.Section.Close,
		"\n\nString parameters should be specified as is and set `string=\"true\"`. ",
		"For all other types (numbers, booleans, arrays, objects), pass the value in JSON format and set `string=\"false\"`.\n\n",
		"If thinking_mode is enabled (triggered by <think>), you MUST output your complete reasoning inside <think>...</think> ",
		"BEFORE any tool calls or final response.\n\nOtherwise, output directly after </think> with tool calls or final response.\n\n",
		"### Available Tool Schemas\n\n")
	for _, tool := range tools {
		p.writeText(p.formatSchema(formatSignature(tool)), "\n")
	}
	p.writeTrusted("\nYou MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.\n")
}
