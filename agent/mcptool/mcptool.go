// Package mcptool provides the tools of MCP servers to an agent, over stdio and HTTP.
//
// Every call needs approval unless [Options.Allow] matches its tool. A server's
// annotations of its own tools, such as readOnlyHint, grant no permission.
package mcptool

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/base/panics"
)

// Options apply to all the servers of a [Set].
type Options struct {
	// Allow holds glob patterns, such as files__read_*, for the full names of the tools
	// that run without approval.
	Allow []string

	// DeferAbove, when set, is the maximum number of tools that the model is shown. With more, it uses tool search.
	DeferAbove int

	// Warn is called for a tool that was omitted, and for a tool list that could not be refreshed.
	Warn func(error)

	// SignIn, when set, shows the user the authorization URL of a server that
	// requires OAuth. The user's browser is then redirected to a loopback port.
	SignIn func(ctx context.Context, server, address string) error

	// Elicit, when set, handles a server's elicitation requests.
	Elicit func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error)

	// HTTP is nil for [http.DefaultClient].
	HTTP *http.Client

	// Brief is for a set that is used for one run. It lists tools once, and ignores change notifications.
	Brief bool
}

// A Set is an [agent.Toolset] of connected servers. It is safe for concurrent use.
type Set struct {
	options     Options
	connections []*connection
}

// A Tool is an agent tool with its server's description of it. The model calls it SERVER__TOOL.
type Tool struct {
	agent.Tool
	Listed *mcp.Tool
}

// Connect starts or connects to the servers, and lists their tools. It fails if any server fails,
// or has a pattern in Include or Exclude that matches none of its tools.
func Connect(ctx context.Context, options Options, servers ...Server) (*Set, error) {
	set := &Set{options: options}
	if err := checkPatterns(options.Allow); err != nil {
		return nil, err
	}
	for i, server := range servers {
		if slices.ContainsFunc(servers[:i], func(s Server) bool { return s.Name == server.Name }) {
			return nil, fmt.Errorf("two MCP servers are named %q", server.Name)
		} else if err := server.validate(); err != nil {
			return nil, server.wrapError(err)
		}
		set.connections = append(set.connections, &connection{Server: server, options: &set.options})
	}
	if err := set.forEachConnection(func(c *connection) error { _, err := c.listTools(ctx); return err }); err != nil {
		_ = set.Close() // the first error is the cause
		return nil, err
	}
	return set, nil
}

func (s *Set) forEachConnection(operation func(*connection) error) error {
	errs := make([]error, len(s.connections))
	var group sync.WaitGroup
	for i, c := range s.connections {
		group.Go(func() { errs[i] = c.wrapError(panics.Catch(func() error { return operation(c) })) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// List returns the servers' tools. A server that has stopped responding keeps its
// last list, so that the model receives the error from a call.
func (s *Set) List(ctx context.Context) (all []Tool) {
	for _, c := range s.connections {
		tools, err := c.listTools(ctx)
		if ctx.Err() == nil {
			c.reportWarning(err)
		}
		all = append(all, tools...)
	}
	return all
}

// Tools implements [agent.Toolset].
func (s *Set) Tools(ctx context.Context) (tools []agent.Tool, err error) {
	listed := s.List(ctx)
	for _, tool := range listed {
		tool.Deferred = s.options.DeferAbove > 0 && len(listed) > s.options.DeferAbove
		tools = append(tools, tool.Tool)
	}
	return tools, ctx.Err()
}

// Close ends the sessions, the servers' processes and their descendants.
// A terminal's Ctrl-C does not signal those processes, so call Close in that case too.
func (s *Set) Close() error { return s.forEachConnection((*connection).close) }
