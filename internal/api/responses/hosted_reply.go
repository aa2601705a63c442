package responses

import (
	"crypto/rand"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// A hostedWriter encodes the calls of hosted tools. A call and its result form one item, which stays in progress while
// later items are added.
type hostedWriter struct {
	*responseBuilder
	send func(kind string, event object) // does nothing unless the reply is streamed
}

// hostedState tracks the hosted calls of one response.
type hostedState struct {
	listedServers map[string]bool         // the MCP servers that have an mcp_list_tools item in the input
	pendingCalls  map[string]llamada.Part // calls that have no item yet, by id
	approvalIDs   []string                // the ids of this turn's calls that need approval
	runningCalls  map[string]runningCall
}

type runningCall struct {
	llamada.Part
	outputIndex int
}

var hostedItemTypes = map[llamada.ServerTool]struct{ kind, idPrefix, progressEvent string }{
	llamada.WebSearch:     {"web_search_call", "ws_", "searching"},
	llamada.WebFetch:      {"web_search_call", "ws_", "searching"},
	llamada.CodeExecution: {"code_interpreter_call", "ci_", "interpreting"},
	llamada.RemoteMCP:     {"mcp_call", "mcp_", ""},
}

func (r *responseBuilder) isHosted(part llamada.Part) bool {
	return part.Kind == llamada.PartListing || r.tools[part.Tool].hostedKind != ""
}

// writePart encodes a complete part.
func (h hostedWriter) writePart(part llamada.Part) {
	switch {
	case part.Incomplete:
	case part.Kind == llamada.PartListing:
		h.writeListing(part)
	case part.Kind == llamada.PartResult:
		if _, isStarted := h.runningCalls[part.CallID]; !isStarted {
			h.startCall(llamada.Part{Kind: llamada.PartCall, CallID: part.CallID, Tool: part.Tool, Text: h.pendingCalls[part.CallID].Text})
			delete(h.pendingCalls, part.CallID)
		}
		h.completeCall(h.runningCalls[part.CallID], part)
	case h.tools[part.Tool].needsApproval:
		h.pendingCalls[part.CallID], h.approvalIDs = part, append(h.approvalIDs, part.CallID)
	default:
		h.startCall(part)
	}
}

// addItem appends an item to the output, and returns its index.
func (h hostedWriter) addItem(item object) int {
	h.send("response.output_item.added", object{"output_index": len(h.output), "item": item})
	h.output = append(h.output, item)
	return len(h.output) - 1
}

func (h hostedWriter) sendItemEvent(index int, suffix string, event object) {
	event["item_id"], event["output_index"] = h.output[index]["id"], index
	h.send("response."+h.output[index]["type"].(string)+suffix, event)
}

func (h hostedWriter) sendItemDone(index int) {
	h.send("response.output_item.done", object{"output_index": index, "item": h.output[index]})
}

func (h hostedWriter) writeListing(listing llamada.Part) {
	tools := []object{}
	for _, mcpTool := range api.GetValue[[]api.MCPTool](listing) {
		name := api.FormatMCPName(listing.Tool, mcpTool.Name)
		h.tools[name] = toolInfo{
			hostedKind: llamada.RemoteMCP, namespace: listing.Tool, name: mcpTool.Name, needsApproval: mcpTool.NeedsApproval,
			mcpTool: mcpTool,
		}
		tools = append(tools, object{"name": mcpTool.Name, "description": mcpTool.Description, "input_schema": mcpTool.Schema})
	}
	if !h.listedServers[listing.Tool] {
		index := h.addItem(object{"type": "mcp_list_tools", "id": "mcpl_" + rand.Text(), "server_label": listing.Tool, "tools": tools})
		h.sendItemEvent(index, ".in_progress", object{})
		h.sendItemEvent(index, ".completed", object{})
		h.sendItemDone(index)
	}
}

func (h hostedWriter) startCall(call llamada.Part) {
	info := h.tools[call.Tool]
	itemType := hostedItemTypes[info.hostedKind]
	item := object{"type": itemType.kind, "id": itemType.idPrefix + rand.Text(), "status": statusInProgress}
	field, text := "", ""
	switch info.hostedKind {
	case llamada.WebSearch:
		query := api.GetStringArgument(call.Text, "query")
		item["action"] = object{"type": "search", "query": query, "queries": []string{query}}
	case llamada.WebFetch:
		item["action"] = object{"type": "open_page", "url": api.GetStringArgument(call.Text, "url")}
	case llamada.CodeExecution:
		field, text = "code", api.GetStringArgument(call.Text, "code")
		item["container_id"], item["outputs"], item[field] = "cntr_none", nil, ""
	default:
		field, text = "arguments", call.Text
		item["server_label"], item["name"], item["output"], item["error"], item[field] = info.namespace, info.name, nil, nil, ""
		item["approval_request_id"] = nil
		if strings.HasPrefix(call.CallID, approvalIDPrefix) {
			item["approval_request_id"] = call.CallID
		}
	}
	index := h.addItem(item)
	h.runningCalls[call.CallID] = runningCall{call, index}
	h.sendItemEvent(index, ".in_progress", object{})
	if field != "" {
		item[field] = text
		h.sendItemEvent(index, "_"+field+".delta", object{"delta": text})
		h.sendItemEvent(index, "_"+field+".done", object{field: text})
	}
	if itemType.progressEvent != "" {
		h.sendItemEvent(index, "."+itemType.progressEvent, object{})
	}
}

func (h hostedWriter) completeCall(call runningCall, result llamada.Part) {
	item, kind, suffix := h.output[call.outputIndex], h.tools[call.Tool].hostedKind, ".completed"
	item["status"] = statusCompleted
	if result.Failed {
		item["status"] = "failed"
	}
	switch {
	case kind == llamada.RemoteMCP && result.Failed:
		item["error"] = object{"type": "mcp_tool_execution_error", "content": []object{{"type": "text", "text": result.Text}}}
		suffix = ".failed"
	case kind == llamada.RemoteMCP:
		item["output"] = result.Text
	case kind == llamada.CodeExecution && result.Failed:
		item["outputs"] = []object{{"type": "logs", "logs": result.Text}}
	case kind == llamada.CodeExecution:
		execution := api.GetValue[api.Execution](result)
		item["outputs"] = []object{{"type": "logs", "logs": execution.Stdout + execution.Stderr}}
	case kind == llamada.WebSearch:
		sources, results := []object{}, []object{}
		for _, searchResult := range api.GetValue[[]api.SearchResult](result) {
			sources = append(sources, object{"type": "url", "url": searchResult.URL})
			results = append(results, object{
				"type": "text_result", "title": searchResult.Title, "url": searchResult.URL, "snippet": searchResult.Snippet,
			})
		}
		item["action"].(object)["sources"], item["results"] = sources, results
	}
	if kind != llamada.RemoteMCP {
		item["encrypted_content"] = h.sealer.Seal(string(jsonvalue.Marshal(sealedCall{call.Part, result})))
	}
	h.sendItemEvent(call.outputIndex, suffix, object{})
	h.sendItemDone(call.outputIndex)
}

const approvalIDPrefix = "mcpr_"

// writeApprovalRequests appends an mcp_approval_request for each call that is still pending.
func (h hostedWriter) writeApprovalRequests() {
	for _, id := range h.approvalIDs {
		if call, ok := h.pendingCalls[id]; ok {
			info := h.tools[call.Tool]
			h.sendItemDone(h.addItem(object{
				"type": "mcp_approval_request", "id": approvalIDPrefix + rand.Text() + hashApproval(call.Tool, call.Text),
				"server_label": info.namespace, "name": info.name, "arguments": call.Text,
			}))
		}
	}
}
