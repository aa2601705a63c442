// Package responses implements OpenAI's Responses API, without server-side storage.
package responses

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// Dialect implements [api.Dialect].
type Dialect struct {
	Sealer       *api.Sealer
	EnabledTools api.EnabledTools
	IsTokenCount bool // the request is for the prompt's token count only
}

type decoder struct {
	api.Builder
	sealer           *api.Sealer
	tools            map[string]toolInfo    // by model-facing name
	namespaceMembers map[reference][]string // the model-facing names of the tools in namespaces

	enabledTools        api.EnabledTools
	unavailableTools    map[string]bool // the declared hosted tools that the server does not run, by display name
	unavailableApproval *api.Field      // an approval whose call has not run and cannot, since MCP is disabled
	maxToolCalls        int
	listedServers       map[string]bool       // the MCP servers that have an mcp_list_tools item in the input
	approvalRequests    map[string]*api.Field // by id; nil once answered
	approvedRequests    []*api.Field          // the approval requests whose calls must run
	unapprovedCalls     map[string]*api.Field // function calls to MCP tools that have no output, by id
}

var fieldNames = api.FieldNameMap{
	"messages": "input", "response_format": "text.format", "response_format.json_schema.schema": "text.format.schema",
	"max_tokens": "max_output_tokens", "reasoning_effort": "reasoning.effort",
}

// Decode implements [api.Dialect].
func (dialect Dialect) Decode(data []byte) (*llamada.Request, api.Encoder, error) {
	body, err := api.Parse(data)
	if err != nil {
		return nil, nil, err
	}
	d := &decoder{
		sealer: dialect.Sealer, tools: map[string]toolInfo{}, namespaceMembers: map[reference][]string{},
		enabledTools: dialect.EnabledTools, unavailableTools: map[string]bool{}, listedServers: map[string]bool{},
		approvalRequests: map[string]*api.Field{}, unapprovedCalls: map[string]*api.Field{},
	}
	d.maxToolCalls = api.ReadLimit(body.Get("max_tool_calls"))
	d.Model = body.Get("model").Text()
	rejectUnsupportedFields(body)
	visibleTools := d.readTools(body.Get("tools"))
	hasDeferredTools := slices.ContainsFunc(d.Tools, func(tool llamada.Tool) bool { return tool.Deferred })
	d.describeNamespaces()
	d.readInstructions(body.Get("instructions"))
	d.readInput(body.Get("input"))
	approvedCalls := d.appendApprovedCalls()
	d.readChoice(body.Get("tool_choice"))
	d.reportUnavailableTools(body.Get("tools"), body.Get("tool_choice"))
	if _, hasToolSearch := d.tools[searchToolName]; hasDeferredTools && !hasToolSearch && d.Choice.Allowed == nil {
		body.Get("tools").Fail(`deferred tools need {"type": "tool_search"} in the same list`)
	}
	if parallel := body.Get("parallel_tool_calls"); parallel.IsPresent() && !parallel.Bool() {
		d.Choice.Single = true
	}
	d.readFormat(body.Get("text").Get("format"))
	verbosity := body.Get("text").Get("verbosity")
	d.AddNotice(verbosity, api.DescribeVerbosity(verbosity))
	d.readReasoningConfig(body.Get("reasoning"))
	d.MaxTokens, d.Sampling = api.ReadLimit(body.Get("max_output_tokens")), api.ReadSampling(body)

	builder := &responseBuilder{sealer: dialect.Sealer, tools: d.tools, fields: copyRequestFields(body, visibleTools)}
	builder.hostedState = hostedState{listedServers: d.listedServers, pendingCalls: approvedCalls, runningCalls: map[string]runningCall{}}
	switch {
	case dialect.IsTokenCount:
		return d.Build(body, fieldNames, api.NewTokenCountEncoder(func(tokenCount int) api.Object {
			return api.Object{"object": "response.input_tokens", "input_tokens": tokenCount}
		}))
	case body.Get("stream").Bool():
		return d.Build(body, fieldNames,
			reportOverflowInStream(d.Model, api.NewSSEEncoder(&streamer{responseBuilder: builder}, &d.Request)))
	default:
		return d.Build(body, fieldNames, api.NewJSONEncoder(builder.buildResponse))
	}
}

const sendHistoryHint = "this server stores nothing, so send the whole conversation in input; most libraries do once store is false"

const prewarmHint = "to warm the prefix cache, set max_output_tokens to 1"

func rejectUnsupportedFields(body *api.Field) {
	api.RejectUnsupported(body.Get("previous_response_id"), sendHistoryHint, `""`)
	api.RejectUnsupported(body.Get("conversation"), sendHistoryHint)
	api.RejectUnsupported(body.Get("prompt"), "this server stores no prompts, so send instructions")
	api.RejectUnsupported(body.Get("background"), "this server stores nothing, so wait for the reply or stream it", "false")
	api.RejectUnsupported(body.Get("background_options"), "this server runs nothing in the background", "{}")
	api.RejectUnsupported(body.Get("truncation"), "a prompt is never truncated", `"disabled"`)
	api.RejectUnsupported(body.Get("context_management"), "shorten the history in the client", "[]")
	api.RejectUnsupported(body.Get("moderation"), "this server has no moderation model")
	api.RejectUnsupported(body.Get("prompt_cache_options").Get("prewarm"), prewarmHint, "false")
	api.RejectUnsupported(body.Get("generate"), prewarmHint, "true")
	api.RejectUnsupported(body.Get("top_logprobs"), "omit it", "0")
	if slices.Contains(body.Get("include").Texts(), "message.output_text.logprobs") {
		body.Get("include").Fail("logprobs are not supported")
	}
}

func (d *decoder) readReasoningConfig(config *api.Field) {
	api.RejectUnsupported(config.Get("mode"), "use reasoning.effort", `"standard"`)
	api.RejectUnsupported(config.Get("experimental"), "omit it", "{}")
	d.Effort = api.ReadEffort(config.Get("effort"))
	if config.Get("summary", "generate_summary").IsPresent() {
		d.Effort = cmp.Or(d.Effort, llamada.EffortMedium)
	}
	if config.Get("context").ReadEnum("auto", "current_turn", "all_turns") != "current_turn" {
		return
	}
	for i, message := range slices.Backward(d.Messages) {
		if message.Role == llamada.RoleUser {
			d.ClearReasoning(i)
			break
		}
	}
}

func (d *decoder) readFormat(format *api.Field) {
	switch format.Get("type").ReadEnum("text", "json_object", "json_schema") {
	case "json_object":
		d.JSON = &llamada.JSONOutput{}
	case "json_schema":
		d.JSON = &llamada.JSONOutput{Schema: format.Get("schema").Require().Raw(), Description: format.Get("description").Text()}
	}
}

// reportOverflowInStream starts the stream even for a context overflow. Codex compacts its history only when
// response.failed reports that error.
func reportOverflowInStream(model string, encode api.Encoder) api.Encoder {
	return func(w http.ResponseWriter, stream llamada.Stream) error {
		err := encode(w, stream)
		if err == nil || api.ToClientError(err).Kind != llamada.KindOverflow {
			return err
		}
		return encode(w, func(yield func(llamada.Event, error) bool) {
			if yield(llamada.Event{Kind: llamada.EventStart, Model: model}, nil) {
				yield(llamada.Event{}, err)
			}
		})
	}
}
