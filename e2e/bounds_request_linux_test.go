//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A largeRequest describes a request that is large in some dimension. Its strings are JSON, in which # is replaced by an index.
type largeRequest struct {
	userMessageCount, partCount int // user messages, and content parts in each
	systemMessageCount          int // system messages after the user messages; Chat only

	callCount  int
	isParallel bool // all calls are in one turn; Chat only
	arguments  string

	toolCount        int
	toolName, schema string

	stopStrings  string
	unknownField string // the value of an unknown field, which the server ignores
}

// A requestFormat holds one API's format strings for a request body and its items.
type requestFormat struct {
	name, route                       string
	envelope, tool, userMessage, part string
	call, result                      string // call takes the arguments as JSON and as a quoted string
}

var requestFormats = []requestFormat{
	{
		name: "Chat", route: "/v1/chat/completions",
		envelope:    `{"x":%s,"tools":[%s],"messages":[%s],"stop":[%s]}`,
		tool:        `{"type":"function","function":{"name":%s,"parameters":%s}}`,
		userMessage: `{"role":"user","content":[%s]}`, part: `{"type":"text","text":"a"}`,
		call:   `{"role":"assistant","tool_calls":[{"id":"c","function":{"name":"f0","arguments":%[2]s}}]}`,
		result: `{"role":"tool","tool_call_id":"c","content":"a"}`,
	},
	{
		name: "Responses", route: "/v1/responses",
		envelope:    `{"x":%s,"tools":[%s],"input":[%s]%s}`,
		tool:        `{"type":"function","name":%s,"parameters":%s}`,
		userMessage: `{"role":"user","content":[%s]}`, part: `{"type":"input_text","text":"a"}`,
		call:   `{"type":"function_call","call_id":"c","name":"f0","arguments":%[2]s}`,
		result: `{"type":"function_call_output","call_id":"c","output":"a"}`,
	},
	{
		name: "Messages", route: "/v1/messages",
		envelope:    `{"x":%s,"tools":[%s],"messages":[%s],"stop_sequences":[%s],"max_tokens":9}`,
		tool:        `{"name":%s,"input_schema":%s}`,
		userMessage: `{"role":"user","content":[%s]}`, part: `{"type":"text","text":"a"}`,
		call:   `{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"f0","input":%[1]s}]}`,
		result: `{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":"a"}]}`,
	},
	{
		name: "Gemini", route: "/v1/models/m:generateContent",
		envelope:    `{"x":%s,"tools":[{"functionDeclarations":[%s]}],"contents":[%s],"generationConfig":{"stopSequences":[%s]}}`,
		tool:        `{"name":%s,"parametersJsonSchema":%s}`,
		userMessage: `{"role":"user","parts":[%s]}`, part: `{"text":"a"}`,
		call:   `{"role":"model","parts":[{"functionCall":{"name":"f0","args":%[1]s}}]}`,
		result: `{"role":"user","parts":[{"functionResponse":{"name":"f0","response":{"output":"a"}}}]}`,
	},
}

func (f requestFormat) formatBody(request largeRequest) string {
	call := fmt.Sprintf(f.call, request.arguments, strconv.Quote(request.arguments))
	steps := repeatWithIndex(request.callCount, call+","+f.result)
	if request.isParallel {
		prefix, callItem, _ := strings.Cut(strings.TrimSuffix(call, "]}"), "[")
		steps = prefix + "[" + repeatWithIndex(request.callCount, callItem) + "]}," + repeatWithIndex(request.callCount, f.result)
	}
	messages := slices.DeleteFunc([]string{
		repeatWithIndex(max(1, request.userMessageCount), fmt.Sprintf(f.userMessage, repeatWithIndex(max(1, request.partCount), f.part))),
		repeatWithIndex(request.systemMessageCount, `{"role":"system","content":"`+strings.Repeat("Be brief. ", 10)+`"}`),
		steps,
	}, func(items string) bool { return items == "" })
	tools := repeatWithIndex(request.toolCount, fmt.Sprintf(f.tool, cmp.Or(request.toolName, `"f#"`), cmp.Or(request.schema, "{}")))
	return fmt.Sprintf(f.envelope, cmp.Or(request.unknownField, "0"), tools, strings.Join(messages, ","), request.stopStrings)
}
