package responses

import (
	"cmp"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// getEnabledKinds returns the enabled server tools that implement one of OpenAI's hosted tool types.
func (d *decoder) getEnabledKinds(kind string) []llamada.ServerTool {
	var kinds []llamada.ServerTool
	switch {
	case strings.HasPrefix(kind, "web_search"):
		kinds = append(kinds, llamada.WebSearch, llamada.WebFetch)
	case kind == "code_interpreter":
		kinds = append(kinds, llamada.CodeExecution)
	case kind == "mcp":
		kinds = append(kinds, llamada.RemoteMCP)
	}
	return slices.DeleteFunc(kinds, func(kind llamada.ServerTool) bool { return !d.enabledTools.IsEnabled(kind) })
}

func (d *decoder) declareHostedTool(declaration *api.Field) {
	toolType := declaration.Get("type").Text()
	if !isHosted(toolType) {
		return
	}
	kinds := d.getEnabledKinds(toolType)
	// With external_web_access false, Codex requests a search of cached pages only, which SearXNG cannot do.
	if webAccess := declaration.Get("external_web_access"); webAccess.IsPresent() && !webAccess.Bool() {
		kinds = nil
	}
	if len(kinds) == 0 || kinds[0] == llamada.WebFetch { // web_fetch alone cannot search
		d.markUnavailable(declaration)
	}
	for _, kind := range kinds {
		rejectUnsupportedToolOptions(declaration)
		filters := declaration.Get("filters")
		decoded := llamada.Tool{Name: string(kind), Server: kind, Options: &llamada.ServerOptions{
			MaxUses:        d.maxToolCalls,
			Domains:        api.ReadDomains(filters.Get("allowed_domains")),
			BlockedDomains: api.ReadDomains(filters.Get("blocked_domains")),
		}}
		switch kind {
		case llamada.WebSearch:
			decoded.Description = api.DescribeLocation(declaration.Get("user_location"))
		case llamada.RemoteMCP:
			readMCPServer(declaration, decoded.Options)
			decoded.Name, decoded.Deferred = api.FormatMCPName(decoded.Options.Label, ""), declaration.Get("defer_loading").Bool()
			if description := declaration.Get("server_description"); description.Text() != "" {
				d.AddNotice(description, "The tools named "+decoded.Name+"*: "+description.Text())
			}
		}
		d.declareTool(toolInfo{hostedKind: kind, declaration: declaration}, decoded)
	}
}

func rejectUnsupportedToolOptions(declaration *api.Field) {
	api.RequireDirectCaller(declaration)
	api.RejectUnsupported(declaration.Get("connector_id", "tunnel_id"), "set server_url instead")
	api.RejectUnsupported(declaration.Get("search_content_types"), "only web pages can be searched",
		"[]", `["text"]`, `["text","image"]`, `["image","text"]`)
	container := declaration.Get("container")
	if container.IsString() {
		api.RejectUnsupported(container, `this server keeps no containers, so use {"type": "auto"}`, `"auto"`)
		return
	}
	api.RejectUnsupported(container.Get("file_ids"), "the sandbox has no files", "[]")
	api.RejectUnsupported(container.Get("network_policy").Get("type"), "the sandbox has no network", `"disabled"`)
}

func readMCPServer(declaration *api.Field, options *llamada.ServerOptions) {
	options.Label, options.URL = declaration.Get("server_label").Require().Text(), declaration.Get("server_url").Require().Text()
	options.Headers = api.ReadBearerHeaders(declaration.Get("authorization"))
	for name, value := range declaration.Get("headers").Members() {
		options.Headers[http.CanonicalHeaderKey(name)] = value.Text()
	}

	hasAllowlist, isAllowed := declaration.Get("allowed_tools").IsPresent(), readFilter(declaration.Get("allowed_tools"))
	deferred := declaration.Get("defer_loading").Bool()
	needsApproval := func(string, bool) bool { return true }
	if approval := declaration.Get("require_approval"); approval.IsObject() {
		always, never := readFilter(approval.Get("always")), readFilter(approval.Get("never"))
		needsApproval = func(tool string, readOnly bool) bool { return always(tool, readOnly) || !never(tool, readOnly) }
	} else if approval.ReadEnum("always", "never") == "never" {
		needsApproval = func(string, bool) bool { return false }
	}
	options.Access = func(tool string, readOnly bool) llamada.Access {
		return llamada.Access{
			Disabled: hasAllowlist && !isAllowed(tool, readOnly), Deferred: deferred, NeedsApproval: needsApproval(tool, readOnly),
		}
	}
}

// readFilter reads an array of tool names, or an object whose conditions must all hold. An empty filter matches no tool.
func readFilter(filter *api.Field) func(tool string, readOnly bool) bool {
	list, expectedReadOnly := filter, (*bool)(nil)
	if !filter.IsArray() {
		list, expectedReadOnly = filter.Get("tool_names"), api.ReadOptional(filter.Get("read_only"), (*api.Field).Bool)
	}
	names, hasNames := api.ReadSet(list), list.IsPresent()
	return func(tool string, readOnly bool) bool {
		return (names[tool] || !hasNames && expectedReadOnly != nil) && (expectedReadOnly == nil || *expectedReadOnly == readOnly)
	}
}

// redactSecrets returns a declaration without its credentials, for the response's tools field.
func redactSecrets(declaration *api.Field) jsontext.Value {
	if declaration.Get("type").Text() != "mcp" {
		return declaration.Raw()
	}
	redacted := object{}
	for name, value := range declaration.Members() {
		redacted[name] = value.Raw()
		if name == "authorization" || name == "headers" {
			redacted[name] = nil
		}
	}
	return jsonvalue.Marshal(redacted)
}

// isMCPTool reports whether name belongs to one of the request's MCP servers.
func (d *decoder) isMCPTool(name string) bool {
	server, _, ok := strings.Cut(name, "__")
	return ok && d.tools[server+"__"].hostedKind == llamada.RemoteMCP
}

// resolveHostedTool returns the names of the declared server tools that a reference selects. A reference to a whole MCP
// server gives the server's name prefix.
func (d *decoder) resolveHostedTool(toolReference *api.Field) (names []string) {
	for _, kind := range d.getEnabledKinds(toolReference.Get("type").Text()) {
		name := string(kind)
		if kind == llamada.RemoteMCP {
			name = api.FormatMCPName(toolReference.Get("server_label").Require().Text(), toolReference.Get("name").Text())
		}
		if d.tools[name].hostedKind != "" || d.isMCPTool(name) {
			names = append(names, name)
		}
	}
	return names
}

// A sealedCall is a call with its result. It is stored in encrypted_content, since the item's own fields are lossy.
type sealedCall struct{ Call, Result llamada.Part }

// readSealedCall returns no call for an item without encrypted_content: another vendor ran it, and the assistant's following text
// already reflects its result. If the content does not decrypt, the result says so.
func (d *decoder) readSealedCall(item *api.Field) (exchange sealedCall) {
	sealed := item.Get("encrypted_content").Text()
	if sealed == "" {
		return sealedCall{}
	}
	// A client that knows the server's key can seal any value, and a call without its result would run.
	err := json.Unmarshal([]byte(d.sealer.Open(sealed)), &exchange)
	if err == nil && exchange.Result.Kind == llamada.PartResult && exchange.Result.CallID == exchange.Call.CallID {
		return exchange
	}
	id, tool := item.Get("id").Text(), strings.TrimSuffix(item.Get("type").Text(), "_call")
	return sealedCall{
		llamada.Part{Kind: llamada.PartCall, CallID: id, Tool: tool, Text: "{}"},
		llamada.Part{Kind: llamada.PartResult, CallID: id, Text: api.UnavailableResultText, Failed: true},
	}
}

func (d *decoder) readHostedItem(item *api.Field) {
	var exchange sealedCall
	switch kind, id := item.Get("type").Text(), item.Get("id").Text(); {
	case !strings.HasPrefix(kind, "mcp_"):
		exchange = d.readSealedCall(item)
	case !d.enabledTools.IsEnabled(llamada.RemoteMCP):
		if kind == "mcp_approval_response" && item.Get("approve").Bool() {
			d.unavailableApproval = item
		} else if kind == "mcp_call" {
			d.unavailableApproval = nil
		}
	case kind == "mcp_list_tools":
		d.listedServers[item.Get("server_label").Text()] = true
	case kind == "mcp_approval_request":
		if _, isDuplicate := d.approvalRequests[id]; !isDuplicate {
			d.approvalRequests[id] = item
		}
	case kind == "mcp_approval_response":
		exchange = d.readApproval(item)
	case kind == "mcp_call":
		approvalID := item.Get("approval_request_id").Text()
		d.approvalRequests[approvalID] = nil
		d.approvedRequests = slices.DeleteFunc(d.approvedRequests, func(request *api.Field) bool {
			return request.Get("id").Text() == approvalID
		})
		exchange = sealedCall{readMCPCall(item), llamada.Part{
			Kind: llamada.PartResult, CallID: id, Text: cmp.Or(item.Get("output").Text(), readMCPError(item.Get("error"))),
			Failed: item.Get("error").IsPresent() || item.Get("status").Text() == "failed",
		}}
	}
	if exchange.Call.Kind == llamada.PartCall {
		d.AppendParts(item, llamada.RoleAssistant, exchange.Call)
		d.AddMessage(item, llamada.RoleTool, exchange.Result)
	}
}

// readMCPError returns the text of an mcp_call's error, which is a string or a typed object.
func readMCPError(callError *api.Field) string {
	if callError.IsString() {
		return callError.Text()
	}
	content := callError.Get("content")
	if content.IsString() {
		return content.Text()
	}
	if content.IsArray() {
		for block := range content.Items() {
			return block.Get("text").Text()
		}
	}
	return callError.Get("message").Text()
}

func readMCPCall(item *api.Field) llamada.Part {
	return llamada.Part{
		Kind: llamada.PartCall, CallID: item.Get("id").Text(), Text: api.ReadArguments(item.Get("arguments")),
		Tool: api.FormatMCPName(item.Get("server_label").Require().Text(), item.Get("name").Require().Text()),
	}
}

// maxApprovals is the maximum call count of a turn.
const maxApprovals = 128

// readApproval returns a denied call with its result. An approved call is queued for appendApprovedCalls.
func (d *decoder) readApproval(response *api.Field) sealedCall {
	id := response.Get("approval_request_id").Require()
	request := d.approvalRequests[id.Text()]
	d.approvalRequests[id.Text()] = nil
	switch {
	case request == nil:
		id.Fail("matches no earlier, unanswered mcp_approval_request: %s", sendHistoryHint)
	case len(d.approvedRequests) == maxApprovals:
		id.Fail("exceeds the limit of %d pending approved calls", maxApprovals)
	case response.Get("approve").Require().Bool():
		d.approvedRequests = append(d.approvedRequests, request)
	default:
		text := strings.TrimSuffix("the call was refused, and was not run: "+response.Get("reason").Text(), ": ")
		return sealedCall{readMCPCall(request), llamada.Part{Kind: llamada.PartResult, CallID: id.Text(), Text: text, Failed: true}}
	}
	return sealedCall{}
}

// appendApprovedCalls ends the conversation with the approved calls, which the gateway then runs first.
func (d *decoder) appendApprovedCalls() map[string]llamada.Part {
	if d.unavailableApproval != nil {
		d.enabledTools.Require(d.unavailableApproval, llamada.RemoteMCP)
	}
	for _, call := range d.unapprovedCalls {
		call.Get("name").Fail("is a tool of an MCP server, and the call has no output: only an mcp_approval_response can make it run")
	}
	calls := map[string]llamada.Part{}
	for _, request := range d.approvedRequests {
		call := readMCPCall(request)
		if !strings.HasSuffix(call.CallID, hashApproval(call.Tool, request.Get("arguments").Text())) {
			request.Fail("differs from the call that its id was issued for: send the item back unchanged")
		}
		calls[call.CallID] = call
		if d.isMCPTool(call.Tool) { // restored here, since its server may no longer list it
			d.tools[call.Tool] = toolInfo{
				hostedKind: llamada.RemoteMCP, namespace: request.Get("server_label").Text(), name: request.Get("name").Text(),
			}
		}
		d.AppendParts(request, llamada.RoleAssistant, call)
	}
	return calls
}

// hashApproval returns the suffix of an approval request's id, which binds the approval to one call. It needs no secret
// key, since a caller can run any call with require_approval set to "never".
func hashApproval(tool, arguments string) string {
	return fmt.Sprintf("_%.12x", sha256.Sum256(fmt.Appendf(nil, "%q%q", tool, arguments)))
}
