package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Each run replaces a salt with its run number, so that the surrounding text misses the caches.
const (
	toolSalt    = "@tools@@"
	historySalt = "@history"
	turnSalt    = "@turn@@@"
)

// A corpus is a cyclic source of prose and code.
type corpus struct {
	content string
	offset  int
}

func readCorpus(directory string) *corpus {
	var content strings.Builder
	for _, pattern := range []string{"*.go", "*/*.go"} {
		for _, file := range must(filepath.Glob(filepath.Join(directory, pattern))) {
			content.Write(must(os.ReadFile(file)))
		}
	}
	return &corpus{content: content.String()}
}

func (t *corpus) readBytes(byteCount int) string {
	t.offset += byteCount
	if t.offset > len(t.content) {
		t.offset = byteCount
	}
	return strings.ToValidUTF8(t.content[t.offset-byteCount:t.offset], "")
}

func quoteJSON(text string) string {
	return string(must(json.Marshal(text, jsontext.EscapeForHTML(true))))
}

// A conversation is a question, and the tool calls made so far.
type conversation struct {
	tools []tool
	steps []step
}

// The fields of these types hold JSON.
type (
	tool struct{ name, description, schema string }
	step struct{ id, arguments, result string }
)

const (
	toolName = "save"
	question = `"Find the fault in this package."`
)

// newConversation returns a conversation of stepCount steps, each with argumentBytes of arguments and resultBytes of result.
func newConversation(source *corpus, toolCount, stepCount, argumentBytes, resultBytes int) conversation {
	var c conversation
	for i := range toolCount {
		c.tools = append(c.tools, tool{quoteJSON(strings.TrimSuffix(fmt.Sprint(toolName, "_", i), "_0")),
			quoteJSON(source.readBytes(150)), fmt.Sprintf(
				`{"type":"object","properties":{"text":{"type":"string","description":%s},`+
					`"mode_%d":{"type":"string","enum":["add","replace"]},`+
					`"line":{"type":"integer","minimum":1,"maximum":%d},`+
					`"tags":{"type":"array","items":{"type":"string"}}},"required":["text"]}`,
				quoteJSON(toolSalt+source.readBytes(60)), i, 100+i)})
	}
	for i := range stepCount {
		arguments := `{"text":` + quoteJSON(historySalt+source.readBytes(argumentBytes)) + `}`
		c.steps = append(c.steps, step{quoteJSON(fmt.Sprint("call_", i)), arguments,
			quoteJSON(historySalt + source.readBytes(resultBytes))})
	}
	c.steps = append(c.steps, step{`"call_last"`, `{"text":"Done."}`, quoteJSON(turnSalt)})
	return c
}

func joinFormatted[T any](items []T, formatItem func(T) string) string {
	formatted := make([]string, len(items))
	for i, item := range items {
		formatted[i] = formatItem(item)
	}
	return strings.Join(formatted, ",")
}

// formatTools formats the tools. The operands of format are a tool's name, description and schema.
func (c conversation) formatTools(format string) string {
	return joinFormatted(c.tools, func(t tool) string { return fmt.Sprintf(format, t.name, t.description, t.schema) })
}

// formatHistory formats the steps. The operands of format are a step's ID, arguments, arguments as a JSON string, and result.
func (c conversation) formatHistory(format string) string {
	return joinFormatted(c.steps, func(s step) string { return fmt.Sprintf(format, s.id, s.arguments, quoteJSON(s.arguments), s.result) })
}

// An api holds an HTTP API's routes and request format.
type api struct {
	name                                string
	unaryRoute, streamRoute, countRoute string
	callMarker                          string // a substring of a response that ends with a call
	buildBody                           func(c conversation, stream bool) string
}

var apis = []api{
	{
		name: "Chat", unaryRoute: "/v1/chat/completions", streamRoute: "/v1/chat/completions",
		callMarker: `"finish_reason":"tool_calls"`,
		buildBody: func(c conversation, stream bool) string {
			return fmt.Sprintf(`{"stream":%t,"tools":[%s],"messages":[{"role":"user","content":%s},%s]}`, stream,
				c.formatTools(`{"type":"function","function":{"name":%s,"description":%s,"parameters":%s}}`), question,
				c.formatHistory(`{"role":"assistant","tool_calls":[{"id":%[1]s,"type":"function",`+
					`"function":{"name":"save","arguments":%[3]s}}]},`+
					`{"role":"tool","tool_call_id":%[1]s,"content":%[4]s}`))
		},
	},
	{
		name: "Responses", unaryRoute: "/v1/responses", streamRoute: "/v1/responses", countRoute: "/v1/responses/input_tokens",
		callMarker: `"function_call"`,
		buildBody: func(c conversation, stream bool) string {
			return fmt.Sprintf(`{"stream":%t,"tools":[%s],"input":[{"role":"user","content":%s},%s]}`, stream,
				c.formatTools(`{"type":"function","name":%s,"description":%s,"parameters":%s}`), question,
				c.formatHistory(`{"type":"function_call","call_id":%[1]s,"name":"save","arguments":%[3]s},`+
					`{"type":"function_call_output","call_id":%[1]s,"output":%[4]s}`))
		},
	},
	{
		name: "Messages", unaryRoute: "/v1/messages", streamRoute: "/v1/messages", countRoute: "/v1/messages/count_tokens",
		callMarker: `"stop_reason":"tool_use"`,
		buildBody: func(c conversation, stream bool) string {
			return fmt.Sprintf(`{"stream":%t,"max_tokens":1000000,"tools":[%s],"messages":[{"role":"user","content":%s},%s]}`, stream,
				c.formatTools(`{"name":%s,"description":%s,"input_schema":%s}`), question,
				c.formatHistory(`{"role":"assistant","content":[{"type":"tool_use","id":%[1]s,"name":"save","input":%[2]s}]},`+
					`{"role":"user","content":[{"type":"tool_result","tool_use_id":%[1]s,"content":%[4]s}]}`))
		},
	},
	{
		name: "Gemini", unaryRoute: "/v1beta/models/m:generateContent", streamRoute: "/v1beta/models/m:streamGenerateContent?alt=sse",
		countRoute: "/v1beta/models/m:countTokens",
		callMarker: `"functionCall"`,
		buildBody: func(c conversation, _ bool) string {
			return fmt.Sprintf(`{"tools":[{"functionDeclarations":[%s]}],"contents":[{"role":"user","parts":[{"text":%s}]},%s]}`,
				c.formatTools(`{"name":%s,"description":%s,"parameters":%s}`), question,
				c.formatHistory(`{"role":"model","parts":[{"functionCall":{"id":%[1]s,"name":"save","args":%[2]s}}]},`+
					`{"role":"user","parts":[{"functionResponse":{"id":%[1]s,"name":"save","response":{"output":%[4]s}}}]}`))
		},
	},
}
