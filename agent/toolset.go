package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/tools/search"
)

// searchToolName is the name of the search tool that an agent adds when it has deferred tools.
const searchToolName = "tool_search"

// declareTools collects a step's tools, and declares them in request.
func (r *run) declareTools(ctx context.Context, request *llamada.Request) error {
	agentTools := slices.Clip(r.Tools)
	for _, set := range r.Toolsets {
		toolsetTools, err := set.Tools(ctx)
		if err != nil {
			return err
		}
		agentTools = append(agentTools, toolsetTools...)
	}
	if needsSearch(agentTools, request.Tools) {
		agentTools = append(agentTools, r.newSearchTool(request))
	}

	toolIndexes := make(map[string]int, len(request.Tools))
	for i, tool := range request.Tools {
		toolIndexes[tool.Name] = i
	}
	request.Tools, r.tools = slices.Clone(request.Tools), make(map[string]Tool, len(agentTools))
	for _, tool := range agentTools {
		if _, isDuplicate := r.tools[tool.Name]; isDuplicate {
			return fmt.Errorf("agent: two tools are named %q", tool.Name)
		} else if tool.Run == nil {
			return fmt.Errorf("agent: the tool %q has no Run", tool.Name)
		}
		r.tools[tool.Name] = tool
		if i, isDeclared := toolIndexes[tool.Name]; isDeclared {
			request.Tools[i] = tool.Tool
		} else {
			request.Tools = append(request.Tools, tool.Tool)
		}
	}
	return nil
}

func needsSearch(agentTools []Tool, requestTools []llamada.Tool) bool {
	isSearchTool := func(tool llamada.Tool) bool {
		return tool.Name == searchToolName || tool.Server.SearchesTools()
	}
	return slices.ContainsFunc(agentTools, func(tool Tool) bool { return tool.Deferred }) &&
		!slices.ContainsFunc(agentTools, func(tool Tool) bool { return isSearchTool(tool.Tool) }) &&
		!slices.ContainsFunc(requestTools, isSearchTool)
}

// newSearchTool returns the search tool. It searches only the tools that remain in request after BeforeStep.
func (r *run) newSearchTool(request *llamada.Request) Tool {
	return Tool{
		Tool: search.DescribeTool(llamada.Tool{Name: searchToolName, Server: llamada.SearchByWords}),
		Run: func(ctx context.Context, call Call) (Result, error) {
			found, err := r.searchIndexes.GetIndex(request.CacheScope, request.Tools).Search(ctx, llamada.SearchByWords, call.Arguments)
			return Result{Found: found}, err
		},
	}
}

// ownsCall reports whether the agent must produce the result of call, which may be an error about an unknown tool.
func (r *run) ownsCall(call llamada.Part) bool {
	_, ok := r.tools[call.Tool]
	return ok || len(r.request.Tools) == 0
}

// isCallAllowed reports whether request permits a call to the tool name. Not every model enforces that with constrained decoding.
func isCallAllowed(request *llamada.Request, name string) bool {
	choice := request.Choice
	return choice.Mode != llamada.ChoiceNone && (choice.Allowed == nil || slices.Contains(choice.Allowed, name)) &&
		slices.ContainsFunc(request.Tools, func(tool llamada.Tool) bool { return tool.Name == name })
}
