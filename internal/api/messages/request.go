// Package messages implements Anthropic's Messages API.
package messages

import (
	"cmp"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// Dialect implements [api.Dialect] and [api.Vendor].
type Dialect struct {
	Sealer       *api.Sealer
	EnabledTools api.EnabledTools
	IsTokenCount bool // the request is for the prompt's token count only
}

type decoder struct {
	api.Builder
	sealer       *api.Sealer
	enabledTools api.EnabledTools

	serverCalls map[string]llamada.Part // by id
	effort      llamada.Effort          // of output_config; a system message may override it
}

// hiddenThinkingModes are the values of thinking.display that omit the reasoning text from the reply.
var hiddenThinkingModes = []string{"omitted", "updates", "titles"}

var fieldNames = api.FieldNameMap{
	"response_format": "output_config.format", "response_format.json_schema.schema": "output_config.format.schema",
	"stop": "stop_sequences", "reasoning_effort": "thinking",
}

// Decode implements [api.Dialect].
func (dialect Dialect) Decode(data []byte) (*llamada.Request, api.Encoder, error) {
	body, err := api.Parse(data)
	if err != nil {
		return nil, nil, err
	}
	d := &decoder{sealer: dialect.Sealer, enabledTools: dialect.EnabledTools, serverCalls: map[string]llamada.Part{}}
	d.Model = body.Get("model").Text()
	rejectUnsupportedFields(body, dialect.IsTokenCount)
	d.readSystem(body.Get("system"))
	d.effort = api.ReadEffort(body.Get("output_config").Get("effort"))
	d.readMessages(body.Get("messages"))
	d.readContextEdits(body.Get("context_management").Get("edits"))
	builder := &replyBuilder{
		sealer: dialect.Sealer, serverTools: d.readTools(body.Get("tools"), body.Get("mcp_servers")),
		serverCalls: d.serverCalls, mcpTools: map[string]mcpToolName{}, useCounts: map[llamada.ServerTool]int{},
	}
	d.readChoice(body.Get("tool_choice"))
	d.readFormat(body.Get("output_format"))
	d.readFormat(body.Get("output_config").Get("format"))
	d.readThinking(body.Get("thinking"))
	builder.hideThinking = slices.Contains(hiddenThinkingModes, body.Get("thinking").Get("display").Text())
	d.Stop, d.Sampling = api.ReadStopSequences(body.Get("stop_sequences")), api.ReadSampling(body)

	if dialect.IsTokenCount {
		return d.Build(body, fieldNames, api.NewTokenCountEncoder(func(tokenCount int) object {
			return object{"input_tokens": tokenCount}
		}))
	}
	d.MaxTokens = body.Get("max_tokens").Require().Int()
	if d.MaxTokens < 1 {
		body.Get("max_tokens").Fail("must be at least 1, not %d", d.MaxTokens)
	}
	if body.Get("stream").Bool() {
		return d.Build(body, fieldNames, api.NewSSEEncoder(api.WithDeltaTemplate(&streamer{replyBuilder: builder}), &d.Request))
	}
	return d.Build(body, fieldNames, api.NewJSONEncoder(builder.buildMessage))
}

// rejectUnsupportedFields checks the top level for fields that would change the reply.
func rejectUnsupportedFields(body *api.Field, isTokenCount bool) {
	// Creating a thread does not change the reply, so only the continuation is rejected.
	if thread := body.Get("thread"); thread.IsPresent() && thread.Get("type").Text() != "create" {
		thread.Fail("is not supported: this server stores nothing, so send the whole conversation in messages, without thread")
	}
	if !isTokenCount {
		api.RejectUnsupported(body.Get("compaction"), "ask for a summary in a user message")
	}
	api.RejectUnsupported(body.Get("container"), "this server keeps no containers")
	api.RejectUnsupported(body.Get("resumption").Get("type"), "send the partial reply as the last message", `"disabled"`)
	api.RejectUnsupported(body.Get("billing_policy").Get("bill_to"), "the API key's account is always billed", `"self"`)
	api.RejectUnsupported(body.Get("output_config").Get("task_budget"), "use max_tokens")
}

// readTools adds all tools to the request, and returns the kinds of the server tools by name.
func (d *decoder) readTools(tools, servers *api.Field) map[string]llamada.ServerTool {
	serverTools, toolsets := map[string]llamada.ServerTool{}, map[string]*api.Field{}
	for declaration := range tools.Items() {
		if declaration.Get("type").Text() == "mcp_toolset" {
			api.RejectUnsupported(declaration.Get("tools"), "the MCP server is always asked for its tools, so select them with configs")
			name := declaration.Get("mcp_server_name").Require()
			if toolsets[name.Text()] != nil {
				name.Fail("another toolset names this server")
			}
			toolsets[name.Text()] = declaration
			continue
		}
		tool := d.readTool(declaration)
		d.AddTool(declaration, tool)
		if tool.Server != "" {
			serverTools[tool.Name] = tool.Server
		}
	}
	d.readServers(servers, toolsets)
	return serverTools
}

func (d *decoder) readTool(declaration *api.Field) llamada.Tool {
	api.RequireDirectCaller(declaration)
	tool := llamada.Tool{
		Name:        declaration.Get("name").Require().Text(),
		Description: declaration.Get("description").Text(),
		Deferred:    declaration.Get("defer_loading").Bool(),
	}
	switch kind := declaration.Get("type").Text(); {
	case kind == "", kind == "custom":
		tool.Parameters = api.ReadParameters(declaration.Get("input_schema").Require())
	case strings.HasPrefix(kind, "tool_search_tool_bm25"):
		tool.Server = llamada.SearchByWords
	case strings.HasPrefix(kind, "tool_search_tool_regex"):
		tool.Server = llamada.SearchByPattern
	case parseBuiltinKind(kind) != "":
		return d.readBuiltin(declaration, parseBuiltinKind(kind))
	default:
		declaration.Get("type").Fail("this server has no built-in tool %.100q: declare a tool of your own, with an input_schema", kind)
	}
	if examples := declaration.Get("input_examples"); examples.IsPresent() {
		tool.Description += "\nExamples of input: " + api.CompactJSON(examples.Raw())
	}
	return tool
}

func (d *decoder) readChoice(choice *api.Field) {
	if !choice.IsPresent() {
		return
	}
	d.Choice.Single = choice.Get("disable_parallel_tool_use").Bool()
	switch choice.Get("type").Require().ReadEnum("auto", "any", "tool", "none") {
	case "any":
		d.Choice.Mode = llamada.ChoiceRequired
	case "none":
		d.Choice.Mode = llamada.ChoiceNone
	case "tool":
		d.Choice = llamada.OneCall(choice.Get("name").Require().Text())
	}
}

func (d *decoder) readFormat(format *api.Field) {
	if format.IsPresent() {
		format.Get("type").ReadEnum("json_schema")
		d.JSON = &llamada.JSONOutput{Schema: format.Get("schema").Require().Raw()}
	}
}

func (d *decoder) readThinking(thinking *api.Field) {
	switch thinking.Get("type").ReadEnum("enabled", "adaptive", "between_tools", "disabled") {
	case "enabled", "adaptive", "between_tools":
		d.Effort, d.ReasoningTokens = cmp.Or(d.effort, llamada.EffortMedium), api.ReadLimit(thinking.Get("budget_tokens"))
	case "disabled":
		d.Effort = llamada.EffortNone
	}
}
