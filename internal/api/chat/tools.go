package chat

import (
	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

func (d *decoder) readTools() {
	var conflict *api.Field
	for tool := range d.body.Get("tools").Items() {
		function := getFunction(tool)
		decoded := readFunction(function)
		decoded.Deferred = tool.Get("defer_loading").Bool() || function.Get("defer_loading").Bool()
		if decoded.Deferred {
			d.hasDeferredTools = true
		} else {
			decoded.Declaration = tool.Raw()
		}
		d.AddTool(function, decoded)
		if decoded.Name == searchToolName {
			conflict = function
		}
	}
	if d.hasDeferredTools && conflict != nil {
		conflict.Get("name").Fail("%q is reserved for tool search when tools are deferred: choose another name", searchToolName)
	}
	if d.hasDeferredTools {
		d.Tools = append(d.Tools, llamada.Tool{Name: searchToolName, Server: llamada.SearchByWords})
	}
	d.readChoice(d.body.Get("tool_choice"))
	if parallel := d.body.Get("parallel_tool_calls"); parallel.IsPresent() && !parallel.Bool() {
		d.Choice.Single = true
	}
	d.readLegacyFunctions()
}

// getFunction returns the member "function" of a declaration, or of a reference in tool_choice.
func getFunction(tool *api.Field) *api.Field {
	tool.Get("type").ReadEnum("function")
	function := tool.Get("function")
	if !function.IsPresent() {
		function.Fail(`is required, as in {"type": "function", "function": {"name": ...}}`)
	}
	return function
}

// readFunction ignores strict, since every call is validated against its schema.
func readFunction(function *api.Field) llamada.Tool {
	parameters := function.Get("parameters")
	tool := llamada.Tool{
		Name: function.Get("name").Text(), Description: function.Get("description").Text(), Parameters: api.ReadParameters(parameters),
	}
	// Clients sometimes use the schema's field name from Anthropic's API or from MCP.
	if tool.Parameters == nil && function.Get("input_schema", "inputSchema").IsPresent() {
		parameters.Fail("must contain the schema: this API does not read input_schema or inputSchema")
	}
	return tool
}

func (d *decoder) readChoice(choice *api.Field) {
	switch {
	case !choice.IsObject():
		d.Choice.Mode = api.ReadChoiceMode(choice)
	case choice.Get("type").Text() == "allowed_tools":
		allowed := choice.Get("allowed_tools")
		d.Choice = llamada.ToolChoice{Mode: api.ReadChoiceMode(allowed.Get("mode").Require()), Allowed: []string{}}
		for tool := range allowed.Get("tools").Items() {
			d.Choice.Allowed = append(d.Choice.Allowed, getFunction(tool).Get("name").Require().Text())
		}
	default:
		d.Choice = llamada.OneCall(getFunction(choice).Get("name").Require().Text())
	}
}

// readLegacyFunctions reads the deprecated fields functions and function_call, which allow one call per turn.
func (d *decoder) readLegacyFunctions() {
	functions, choice := d.body.Get("functions"), d.body.Get("function_call")
	d.isLegacy = functions.IsPresent() && !functions.EqualsJSON("[]")
	if !d.isLegacy {
		api.RejectUnsupported(choice, "it requires functions; with tools, use tool_choice", `"none"`, `"auto"`)
		return
	}
	if len(d.Tools) > 0 {
		functions.Fail("cannot be combined with tools")
	}
	for function := range functions.Items() {
		d.AddTool(function, readFunction(function))
	}
	if choice.IsObject() {
		d.Choice = llamada.OneCall(choice.Get("name").Require().Text())
	} else if choice.IsPresent() {
		d.Choice.Mode = api.ReadChoiceMode(choice)
	}
	d.Choice.Single = true
}
