// Package builtin implements the tools that a server may run for a request: web
// search, web fetch, code execution and remote MCP servers.
//
// Their errors reach the client as tool results, so they reveal nothing about the server's network.
package builtin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/tools/sandbox"
)

const (
	defaultMaxUses = 20
	webTimeout     = 20 * time.Second

	// maxTextBytes limits the page text or program output in one result.
	maxTextBytes = 16 << 10
)

// A Registry holds the enabled tools. A nil Registry has none.
type Registry struct {
	policies map[llamada.ServerTool]UsagePolicy

	searxURL    *url.URL
	fetchClient *http.Client
	sandbox     *sandbox.Sandbox
	mcp         *connector
}

// New validates config and creates its tools. guestCommand starts the sandbox's guest process.
func New(ctx context.Context, config Config, guestCommand []string) (b *Registry, err error) {
	b = &Registry{policies: map[llamada.ServerTool]UsagePolicy{}}
	if table := config.WebSearch; table != nil {
		b.policies[llamada.WebSearch], b.searxURL = table.UsagePolicy, parseHTTPURL(table.URL)
		if b.searxURL == nil {
			return nil, errors.New(`tools.web_search: url must be the URL of a SearXNG server, such as "http://127.0.0.1:8888"`)
		}
	}
	if table := config.WebFetch; table != nil {
		b.policies[llamada.WebFetch] = table.UsagePolicy
		b.fetchClient, err = newSSRFSafeClient(table.PrivateHosts)
		if err != nil {
			return nil, fmt.Errorf("tools.web_fetch: private_hosts: %w", err)
		}
	}
	if table := config.CodeExecution; table != nil {
		b.policies[llamada.CodeExecution] = table.UsagePolicy
		b.sandbox, err = sandbox.New(ctx, guestCommand, sandbox.Limits{
			Timeout: time.Duration(cmp.Or(table.Seconds, 5)) * time.Second, MemoryBytes: int(cmp.Or(table.MemoryMiB, 128)) << 20,
			OutputBytes: maxTextBytes,
		})
		if err != nil {
			return nil, fmt.Errorf("tools.code_execution: %w", err)
		}
	}
	if table := config.MCP; table != nil {
		b.policies[llamada.RemoteMCP] = table.UsagePolicy
		b.mcp, err = newConnector(table.Allow)
		if err != nil {
			return nil, fmt.Errorf("tools.mcp: %w", err)
		}
	}
	return b, nil
}

// IsEnabled reports whether a kind of tool is enabled.
func (b *Registry) IsEnabled(kind llamada.ServerTool) (isEnabled bool) {
	if b != nil {
		_, isEnabled = b.policies[kind]
	}
	return isEnabled
}

// Price returns the price of one use of an enabled tool.
func (b *Registry) Price(kind llamada.ServerTool) money.Amount { return b.policies[kind].Price.Amount }

// A definition describes a tool that takes one string argument.
type definition struct{ description, argument, argumentSchema string }

var definitions = map[llamada.ServerTool]definition{
	llamada.WebSearch: {
		"Search the web. Returns the title, address and an excerpt of each page found.",
		"query", `{"type": "string", "minLength": 1, "maxLength": 500}`,
	},
	llamada.WebFetch: {
		"Read a web page whose address the user or an earlier result gave.",
		"url", `{"type": "string", "maxLength": 2000}`,
	},
	llamada.CodeExecution: {
		"Run JavaScript, for exact arithmetic or to work on data. Print with console.log. " +
			"There are no modules, files or network, and nothing is kept between calls.",
		"code", `{"type": "string", "description": "JavaScript"}`,
	},
}

// DescribeTool adds the description and the schema to a web or code tool. It returns any other tool unchanged.
func DescribeTool(tool llamada.Tool) llamada.Tool {
	if d, ok := definitions[tool.Server]; ok {
		tool.Description = strings.TrimSpace(d.description + "\n" + tool.Description)
		tool.Parameters = fmt.Appendf(nil, `{"type": "object", "properties": {%q: %s}, "required": [%[1]q], "additionalProperties": false}`,
			d.argument, d.argumentSchema)
	}
	return tool
}

type (
	toolFunc = func(context.Context, agent.Call) (agent.Result, error)

	// An argumentRunner receives the decoded argument of the tool's definition.
	argumentRunner = func(ctx context.Context, argument string) (agent.Result, error)
)

// NewTool returns a web or code tool for one request. The account is its unit
// of fair scheduling, and getHistory returns the current conversation.
func (b *Registry) NewTool(declaration llamada.Tool, account string, getHistory func() []llamada.Message) agent.Tool {
	options := cmp.Or(declaration.Options, &llamada.ServerOptions{})
	// These tools limit their own results, since truncation would break the JSON.
	tool := agent.Tool{Tool: DescribeTool(declaration), Timeout: webTimeout, MaxResultBytes: math.MaxInt}
	var run argumentRunner
	switch declaration.Server {
	case llamada.WebSearch:
		run = b.newSearchRunner(options)
	case llamada.WebFetch:
		run = b.newFetchRunner(options, account, getHistory)
	default:
		run, tool.Timeout = b.newCodeRunner(account), b.sandbox.Timeout+time.Minute // includes the time in the queue
	}
	decodeAndRun := func(ctx context.Context, call agent.Call) (agent.Result, error) {
		argument, err := api.DecodeStringArgument(string(call.Arguments), definitions[declaration.Server].argument)
		if err != nil {
			return agent.Result{}, err
		}
		return run(ctx, argument)
	}
	tool.Run = withErrorCode(b.withMetering(declaration.Server, options.MaxUses, new(atomic.Int64), decodeAndRun))
	return tool
}

// withErrorCode stores the code of an [api.ToolError] as the Value of the failed result.
func withErrorCode(run toolFunc) toolFunc {
	return func(ctx context.Context, call agent.Call) (agent.Result, error) {
		result, err := run(ctx, call)
		if toolError, ok := errors.AsType[*api.ToolError](err); ok {
			result.Value = toolError.Code
		}
		return result, err
	}
}

// withMetering limits a tool's use count, and charges for each use that returns a result.
func (b *Registry) withMetering(kind llamada.ServerTool, requestedLimit int, useCount *atomic.Int64, run toolFunc) toolFunc {
	policy := b.policies[kind]
	limit := int(cmp.Or(policy.MaxUses, defaultMaxUses))
	limit = min(limit, cmp.Or(requestedLimit, limit))
	return func(ctx context.Context, call agent.Call) (agent.Result, error) {
		if useCount.Add(1) > int64(limit) {
			return agent.Result{}, api.NewToolError("max_uses_exceeded", "the tool may be used only %d times in a request", limit)
		}
		refund, err := meter.AddFee(ctx, policy.Price.Amount)
		if err != nil {
			return agent.Result{}, err
		}
		result, err := run(ctx, call)
		if err != nil && !errors.Is(ctx.Err(), context.Canceled) { // a client that disconnects still pays for the work
			refund()
		}
		return result, err
	}
}

// newJSONResult returns a result with value for the dialects, and its JSON for the model.
func newJSONResult(value any) agent.Result {
	return agent.Result{Text: string(jsonvalue.Marshal(value)), Value: value}
}

func (b *Registry) newCodeRunner(account string) argumentRunner {
	return func(ctx context.Context, code string) (agent.Result, error) {
		execution, err := b.sandbox.Run(ctx, account, code)
		if err != nil {
			return agent.Result{}, err
		}
		return newJSONResult(execution), nil
	}
}
