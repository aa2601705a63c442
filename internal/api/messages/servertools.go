package messages

import (
	"cmp"
	"encoding/json/jsontext"
	"strings"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// parseBuiltinKind maps a tool type such as web_search_20250305 to its kind, ignoring the date.
func parseBuiltinKind(toolType string) llamada.ServerTool {
	for _, kind := range []llamada.ServerTool{llamada.WebSearch, llamada.WebFetch, llamada.CodeExecution} {
		if strings.HasPrefix(toolType, string(kind)) {
			return kind
		}
	}
	return ""
}

func (d *decoder) readBuiltin(declaration *api.Field, kind llamada.ServerTool) llamada.Tool {
	d.enabledTools.Require(declaration.Get("type"), kind)
	rejectCitations(declaration.Get("citations"))
	for _, source := range declaration.Get("url_sources").Members() {
		api.RejectUnsupported(source, "restrict URLs with allowed_domains or blocked_domains", `{"type":"all"}`)
	}
	if limit := declaration.Get("max_content_tokens"); limit.IsPresent() && limit.Int() < maxPageTokens {
		limit.Fail("must be at least %d, the approximate size at which a page is always truncated, not %d", maxPageTokens, limit.Int())
	}
	return llamada.Tool{
		Name:        declaration.Get("name").Require().ReadEnum(string(kind)),
		Description: api.DescribeLocation(declaration.Get("user_location")),
		Deferred:    declaration.Get("defer_loading").Bool(),
		Server:      kind,
		Options: &llamada.ServerOptions{
			MaxUses:        api.ReadLimit(declaration.Get("max_uses")),
			Domains:        api.ReadDomains(declaration.Get("allowed_domains")),
			BlockedDomains: api.ReadDomains(declaration.Get("blocked_domains")),
		},
	}
}

// maxPageTokens approximates the 16 KiB limit on a fetched page.
const maxPageTokens = 4000

// readServers declares each MCP server, with the settings of the toolset that names it.
func (d *decoder) readServers(servers *api.Field, toolsets map[string]*api.Field) {
	for server := range servers.Items() {
		d.enabledTools.Require(servers, llamada.RemoteMCP)
		label := server.Get("name").Require().Text()
		options := &llamada.ServerOptions{
			Label: label, URL: server.Get("url").Require().Text(), Headers: api.ReadBearerHeaders(server.Get("authorization_token")),
		}
		if toolset := toolsets[label]; toolset != nil {
			options.Access = readAccess(toolset)
		} else {
			options.Access = readLegacyAccess(server.Get("tool_configuration"))
		}
		delete(toolsets, label)
		d.AddTool(server, llamada.Tool{Name: api.FormatMCPName(label, ""), Server: llamada.RemoteMCP, Options: options})
	}
	for label, toolset := range toolsets {
		toolset.Get("mcp_server_name").Fail("mcp_servers has no server named %.100q", label)
	}
}

func readAccess(toolset *api.Field) func(string, bool) llamada.Access {
	readConfig := func(config *api.Field, access llamada.Access) llamada.Access {
		if enabled := config.Get("enabled"); enabled.IsPresent() {
			access.Disabled = !enabled.Bool()
		}
		if deferred := config.Get("defer_loading"); deferred.IsPresent() {
			access.Deferred = deferred.Bool()
		}
		return access
	}
	defaultAccess, accessByTool := readConfig(toolset.Get("default_config"), llamada.Access{}), map[string]llamada.Access{}
	for name, config := range toolset.Get("configs").Members() {
		accessByTool[name] = readConfig(config, defaultAccess)
	}
	return func(tool string, _ bool) llamada.Access {
		if access, ok := accessByTool[tool]; ok {
			return access
		}
		return defaultAccess
	}
}

// readLegacyAccess reads tool_configuration from the first version of the MCP connector, which had no toolsets.
func readLegacyAccess(config *api.Field) func(string, bool) llamada.Access {
	isDisabled, hasAllowlist := config.Get("enabled").IsPresent() && !config.Get("enabled").Bool(), config.Get("allowed_tools").IsPresent()
	allowed := api.ReadSet(config.Get("allowed_tools"))
	return func(tool string, _ bool) llamada.Access {
		return llamada.Access{Disabled: isDisabled || hasAllowlist && !allowed[tool]}
	}
}

// readServerCall skips a call that another vendor ran, unless the same tool is enabled here. The assistant's following
// text already reflects its result.
func (d *decoder) readServerCall(message, block *api.Field) {
	name := block.Get("name").Text()
	kind := llamada.ServerTool(name)
	if block.Get("type").Text() == "mcp_tool_use" {
		kind, name = llamada.RemoteMCP, api.FormatMCPName(block.Get("server_name").Text(), name)
	}
	if d.enabledTools.IsEnabled(kind) {
		call := llamada.Part{
			Kind: llamada.PartCall, CallID: block.Get("id").Require().Text(), Tool: name, Text: api.ReadArguments(block.Get("input")),
		}
		d.serverCalls[call.CallID] = call
		d.AppendParts(message, llamada.RoleAssistant, call)
	}
}

// readServerResult reproduces the text that the model originally received, so that the prompt's prefix stays cached.
func (d *decoder) readServerResult(block *api.Field) {
	call, isKnown := d.serverCalls[block.Get("tool_use_id").Text()]
	if !isKnown {
		return
	}
	content, result := block.Get("content"), llamada.Part{Kind: llamada.PartResult, CallID: call.CallID}
	switch kind := llamada.ServerTool(call.Tool); {
	case block.Get("type").Text() == "mcp_tool_result":
		result = api.NewResultPart(call.CallID, readContent(content))
		result.Failed = block.Get("is_error").Bool()
	case content.IsObject() && content.Get("error_code").IsPresent():
		result.Text, result.Failed = content.Get("error_message", "error_code").Text(), true
	case kind == llamada.WebSearch:
		results := []api.SearchResult{}
		for item := range content.Items() {
			results = append(results, api.SearchResult{
				Title: item.Get("title").Text(), URL: item.Get("url").Text(),
				Snippet: d.sealer.OpenOr(item.Get("encrypted_content").Text(), api.UnavailableResultText),
			})
		}
		result.Text = string(jsonvalue.Marshal(results))
	case kind == llamada.WebFetch:
		if source := content.Get("content").Get("source"); source.Get("type").Text() == "text" {
			result.Text = source.Get("data").Text()
		}
	default:
		result.Text = string(jsonvalue.Marshal(api.Execution{
			Stdout: content.Get("stdout").Text(), Stderr: content.Get("stderr").Text(), ReturnCode: content.Get("return_code").Int(),
		}))
	}
	d.AddMessage(block, llamada.RoleTool, result)
}

// An mcpToolName identifies a tool of an MCP server.
type mcpToolName struct{ server, name string }

// registerMCPTools records the tools of a PartListing, which has no block in this API.
func (r *replyBuilder) registerMCPTools(listing llamada.Part) {
	for _, tool := range api.GetValue[[]api.MCPTool](listing) {
		name := api.FormatMCPName(listing.Tool, tool.Name)
		r.serverTools[name], r.mcpTools[name] = llamada.RemoteMCP, mcpToolName{listing.Tool, tool.Name}
	}
}

func (r *replyBuilder) buildResultBlock(part llamada.Part) object {
	kind := r.serverTools[part.Tool]
	block := object{"type": string(kind) + "_tool_result", "tool_use_id": r.formatCallID(part)}
	switch {
	case kind == "" || kind.SearchesTools():
		block["type"], block["content"] = "tool_search_tool_result", buildToolSearchResult(part)
	case kind == llamada.RemoteMCP:
		block["is_error"], block["content"] = part.Failed, []object{{"type": "text", "text": part.Text}}
	case part.Failed:
		code := api.GetToolErrorCode(part)
		if kind == llamada.CodeExecution && code == "max_uses_exceeded" { // not a valid code for this tool
			code = "too_many_requests"
		}
		block["content"] = object{"type": string(kind) + "_tool_result_error", "error_code": code, "error_message": part.Text}
	default:
		block["content"] = r.buildResultContent(kind, part)
		r.useCounts[kind]++
	}
	return block
}

func (r *replyBuilder) buildResultContent(kind llamada.ServerTool, result llamada.Part) any {
	switch kind {
	case llamada.WebSearch:
		blocks := []object{}
		for _, item := range api.GetValue[[]api.SearchResult](result) {
			blocks = append(blocks, object{
				"type": "web_search_result", "title": item.Title, "url": item.URL, "encrypted_content": r.sealer.Seal(item.Snippet),
				"page_age": nil,
			})
		}
		return blocks
	case llamada.WebFetch:
		return object{
			"type": "web_fetch_result", "url": api.GetStringArgument(r.serverCalls[result.CallID].Text, "url"),
			"retrieved_at": time.Now().UTC().Format(time.RFC3339),
			"content":      object{"type": "document", "source": object{"type": "text", "media_type": "text/plain", "data": result.Text}},
		}
	default:
		execution := api.GetValue[api.Execution](result)
		return object{
			"type": "code_execution_result", "stdout": execution.Stdout, "stderr": execution.Stderr,
			"return_code": execution.ReturnCode, "content": []any{},
		}
	}
}

func (r *replyBuilder) buildCallBlock(part llamada.Part) object {
	block := object{"type": "tool_use", "id": r.formatCallID(part), "name": part.Tool, "input": jsontext.Value(cmp.Or(part.Text, "{}"))}
	if remote, ok := r.mcpTools[part.Tool]; ok {
		block["type"], block["name"], block["server_name"] = "mcp_tool_use", remote.name, remote.server
	} else if r.serverTools[part.Tool] != "" {
		block["type"] = "server_tool_use"
	}
	return block
}

func (r *replyBuilder) buildUsage(usage llamada.Usage) object {
	counts := newUsage(usage)
	if len(r.useCounts) > 0 {
		counts["server_tool_use"] = object{
			"web_search_requests": r.useCounts[llamada.WebSearch], "web_fetch_requests": r.useCounts[llamada.WebFetch],
		}
	}
	return counts
}

// recordPart stores what later blocks need from a complete part, and reports whether the part has a block.
func (r *replyBuilder) recordPart(part llamada.Part) bool {
	switch part.Kind {
	case llamada.PartListing:
		r.registerMCPTools(part)
	case llamada.PartCall:
		r.serverCalls[part.CallID] = part
	}
	return part.Kind != llamada.PartListing
}
