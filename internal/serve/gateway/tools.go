package gateway

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/tools/builtin"
	"github.com/llamada/llamada/internal/tools/search"
)

// Limits on a request with server tools.
const (
	maxSteps       = 10
	maxServerTools = 25 // declarations; an MCP server counts as one
	maxResultBytes = 32 << 10
)

func isServerTool(tool llamada.Tool) bool { return tool.Server != "" }

// BuildFirstStepRequest returns the request that the model receives in the first step, without the tools of MCP servers.
func BuildFirstStepRequest(request *llamada.Request) (*llamada.Request, error) {
	described := *request
	described.Tools = nil
	for _, tool := range request.Tools {
		if tool.Server != llamada.RemoteMCP {
			described.Tools = append(described.Tools, builtin.DescribeTool(search.DescribeTool(tool)))
		}
	}
	loaded, err := search.Load(&described)
	if err != nil {
		return nil, err
	}
	return &loaded.Request, nil
}

// withTools sets up the request's server tools, runs the stream from startStream, and then releases the tools.
func (g *Gateway) withTools(ctx context.Context, request *llamada.Request, startStream func(*toolRun) llamada.Stream) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		run := &toolRun{request: *request}
		defer run.close()
		if err := run.setUpTools(ctx, g); err != nil {
			yield(llamada.Event{}, err)
			return
		}
		startStream(run)(yield)
	}
}

// A toolRun is the state of one request with server tools.
type toolRun struct {
	request  llamada.Request // with the server tools' descriptions and schemas
	tools    []agent.Tool
	sessions []*builtin.MCPSession // indexed like the declared tools; nil for other tools

	history        []llamada.Message // as of the latest step
	isModelCalled  bool              // the model has been called at least once
	hasSideEffects atomic.Bool       // an MCP call has started
}

func (r *toolRun) setUpTools(ctx context.Context, g *Gateway) error {
	declarations := r.request.Tools
	if err := r.connectMCPServers(ctx, g); err != nil {
		return err
	}
	hasToolSearch := slices.ContainsFunc(declarations, func(tool llamada.Tool) bool { return tool.Server.SearchesTools() })
	r.request.Tools, r.history = slices.Clone(declarations), r.request.Messages
	for i, tool := range declarations {
		var agentTool agent.Tool
		switch {
		case tool.Server == "":
			continue
		case tool.Server == llamada.RemoteMCP:
			r.addMCPTools(tool.Name, r.sessions[i].Tools, hasToolSearch)
			continue
		case tool.Server.SearchesTools():
			agentTool = agent.Tool{Tool: search.DescribeTool(tool), Run: func(ctx context.Context, call agent.Call) (agent.Result, error) {
				found, err := g.indexes.GetIndex(r.request.CacheScope, r.request.Tools).Search(ctx, tool.Server, call.Arguments)
				return agent.Result{Found: found}, err
			}}
		default:
			tool.Deferred = tool.Deferred && hasToolSearch
			agentTool = g.Tools.NewTool(tool, r.request.Account, func() []llamada.Message { return r.history })
		}
		r.tools, r.request.Tools[i] = append(r.tools, agentTool), agentTool.Tool
	}
	r.request.Tools = slices.DeleteFunc(r.request.Tools, func(tool llamada.Tool) bool { return tool.Server == llamada.RemoteMCP })
	for i := range r.tools {
		g.logPanics(&r.tools[i])
	}
	return nil
}

// logPanics recovers and logs a tool's panics. The agent's own log is disabled, since it may quote the call.
func (g *Gateway) logPanics(tool *agent.Tool) {
	run := tool.Run
	tool.Run = func(ctx context.Context, call agent.Call) (result agent.Result, err error) {
		if panicError := panics.Catch(func() error { result, err = run(ctx, call); return nil }); panicError != nil {
			g.logPanic(panicError)
			err = errors.New("the tool crashed")
		}
		return result, err
	}
}

// logPanic logs err only if it is a panic, since other errors may quote the request.
func (g *Gateway) logPanic(err error) {
	if panicError, ok := errors.AsType[*panics.Error](err); ok && g.Log != nil {
		g.Log.Error("a server tool panicked", "cause", panicError)
	}
}

// connectMCPServers validates the server tools' declarations, and then connects to all MCP servers concurrently.
func (r *toolRun) connectMCPServers(ctx context.Context, g *Gateway) error {
	declarations, names := r.request.Tools, map[string]bool{}
	for i, tool := range declarations {
		switch {
		case tool.Server == "":
			continue
		case !tool.Server.SearchesTools() && !g.Tools.IsEnabled(tool.Server):
			return llamada.Invalid("tools", "this server does not run the tool %s", tool.Server)
		case names[tool.Name]:
			return llamada.InvalidAt(llamada.ToolPath(i, "function.name"), "two tools or MCP servers are named %.200q", tool.Name)
		case len(names) == maxServerTools:
			return llamada.Invalid("tools", "a request may have at most %d built-in tools and MCP servers", maxServerTools)
		}
		names[tool.Name] = true
	}
	var (
		group sync.WaitGroup
		quota builtin.Quota
		errs  = make([]error, len(declarations))
	)
	r.sessions = make([]*builtin.MCPSession, len(declarations))
	for i, tool := range declarations {
		if tool.Server == llamada.RemoteMCP {
			group.Go(func() {
				errs[i] = panics.Catch(func() (err error) {
					r.sessions[i], err = g.Tools.Connect(ctx, tool, &quota, g.logPanic)
					return err
				})
			})
		}
	}
	group.Wait()
	if panicError, ok := errors.AsType[*panics.Error](errors.Join(errs...)); ok {
		return panicError
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return llamada.InvalidAt(llamada.ToolPath(i, "url"), "%.1000v", errs[i])
	}
	return nil
}

// addMCPTools adds an MCP server's tools. Without a search tool, none of them is deferred.
func (r *toolRun) addMCPTools(server string, tools []agent.Tool, hasToolSearch bool) {
	var names []string
	for _, tool := range tools {
		run := tool.Run
		tool.Run = func(ctx context.Context, call agent.Call) (agent.Result, error) {
			r.hasSideEffects.Store(true)
			return run(ctx, call)
		}
		tool.Deferred = tool.Deferred && hasToolSearch
		r.tools, r.request.Tools, names = append(r.tools, tool), append(r.request.Tools, tool.Tool), append(names, tool.Name)
	}
	if choice := &r.request.Choice; slices.Contains(choice.Allowed, server) {
		index := slices.Index(choice.Allowed, server)
		choice.Allowed = slices.Replace(slices.Clone(choice.Allowed), index, index+1, names...)
	}
}

func (r *toolRun) close() {
	for _, session := range r.sessions {
		if session != nil {
			session.Close()
		}
	}
}
