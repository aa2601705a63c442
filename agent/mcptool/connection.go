package mcptool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/tools/search"
)

const (
	// connectTimeout allows for a server that installs itself first, or for an OAuth sign-in.
	connectTimeout = 3 * time.Minute

	// refreshTimeout limits a step's wait for a running server's new tool list.
	refreshTimeout = 10 * time.Second

	maxPages = 1000
)

// A connection is the connection to one server. It reconnects after a failure.
type connection struct {
	Server
	options       *Options
	isListCurrent atomic.Bool // whether the cached tool list is current

	mu         sync.Mutex
	session    *mcp.ClientSession
	sessionCtx context.Context // done when the session ends
	process    *serverProcess
	oauth      *oauthFlow
	isClosed   bool

	listMutex        sync.Mutex
	cachedTools      []Tool
	reportedWarnings sync.Map

	areFiltersChecked bool // guarded by listMutex
}

func (c *connection) connect(ctx context.Context) (*mcp.ClientSession, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed {
		return nil, errors.New("the connection is closed")
	} else if c.session != nil && c.sessionCtx.Err() == nil {
		return c.session, nil
	}
	transports, err := c.newTransports()
	if err != nil {
		return nil, err
	}
	options := &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}, ElicitationHandler: c.options.Elicit}
	if !c.options.Brief {
		options.ToolListChangedHandler = func(context.Context, *mcp.ToolListChangedRequest) { c.isListCurrent.Store(false) }
	}
	client := mcp.NewClient(&mcp.Implementation{Name: "llamada", Version: "1"}, options)
	client.AddReceivingMiddleware(func(handle mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			return catchPanic(c, func() (mcp.Result, error) { return handle(ctx, method, request) })
		}
	})
	// Some transports close when the context of Connect ends, so that context must outlive ctx.
	sessionCtx, cancelSession := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancelSession)()
	var session *mcp.ClientSession
	for _, transport := range transports {
		var connectErr error
		session, connectErr = client.Connect(sessionCtx, transport, nil)
		if connectErr == nil {
			break
		}
		err = errors.Join(err, connectErr)
	}
	if session == nil {
		cancelSession()
		return nil, c.abortStart(cmp.Or(context.Cause(ctx), err))
	}
	go func() {
		_ = session.Wait() // the next call reports the error
		cancelSession()
	}()
	c.session, c.sessionCtx = session, sessionCtx
	return session, nil
}

// catchPanic converts a panic inside the SDK to an error. Otherwise a panic on the SDK's own goroutines would
// end the program, and one elsewhere would leave an unfinished call that blocks Close.
func catchPanic[T any](c *connection, operation func() (T, error)) (value T, err error) {
	if panicErr := panics.Catch(func() error { value, err = operation(); return nil }); panicErr != nil {
		c.reportWarning(panicErr)
		err = errors.New("the MCP client crashed") // no details, since the server or a model may receive this
	}
	return value, err
}

// abortStart stops the server's process after a failed connection, and adds its output to cause.
func (c *connection) abortStart(cause error) error {
	if c.process == nil {
		return cause
	}
	_ = c.process.Close()
	if c.process.outputTail.String() == "" {
		return cause
	}
	return &startError{cause, c.process.outputTail.String()}
}

func (c *connection) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isClosed = true
	if c.oauth != nil {
		_ = c.oauth.listener.Close()
	}
	if c.process != nil { // this ends the session too; session.Close would block on a process that has stopped reading
		return c.process.Close()
	} else if c.session == nil || c.sessionCtx.Err() != nil {
		return nil
	}
	return c.session.Close()
}

// callWithSession calls operation with a connected session.
// It retries once, and only if the server had lost the session and so executed nothing.
func callWithSession[T any](ctx context.Context, c *connection,
	operation func(context.Context, *mcp.ClientSession) (T, error)) (value T, err error) {
	for range 2 {
		var session *mcp.ClientSession
		session, err = c.connect(ctx)
		if err != nil {
			break
		}
		trackedCtx, status := withDeliveryStatus(ctx)
		value, err = operation(trackedCtx, session)
		if err == nil {
			break
		}
		isSessionLost := status.isSessionLost.Load() || errors.Is(err, mcp.ErrSessionMissing)
		if isSessionLost || errors.Is(err, mcp.ErrConnectionClosed) || errors.Is(err, io.EOF) {
			c.discardSession(session)
		}
		if !isSessionLost || status.isDelivered.Load() {
			break
		}
	}
	return value, err
}

func (c *connection) discardSession(session *mcp.ClientSession) {
	_ = session.Close() // the session has already failed
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session == session {
		c.session = nil
	}
}

// listTools returns the server's tools, which it refreshes if they are stale. With an error it returns the previous list.
func (c *connection) listTools(ctx context.Context) ([]Tool, error) {
	c.listMutex.Lock()
	defer c.listMutex.Unlock()
	if c.isListCurrent.Swap(true) {
		return c.cachedTools, nil
	}
	timeoutCtx, cancel := context.WithTimeoutCause(ctx, connectTimeout, fmt.Errorf("no response within %s", connectTimeout))
	defer cancel()
	list, err := callWithSession(timeoutCtx, c, func(ctx context.Context, session *mcp.ClientSession) ([]Tool, error) {
		if c.cachedTools != nil {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, refreshTimeout)
			defer cancel()
		}
		return c.readPages(ctx, session)
	})
	if err == nil {
		c.cachedTools = list
	} else if ctx.Err() != nil {
		c.isListCurrent.Store(false)
	}
	return c.cachedTools, err
}

// readPages lists all pages of tools, and applies the filters. It stops at a repeated cursor, which some servers always send.
func (c *connection) readPages(ctx context.Context, session *mcp.ClientSession) (tools []Tool, err error) {
	seenCursors, names := map[string]bool{}, map[string]bool{}
	for cursor := ""; !seenCursors[cursor]; {
		seenCursors[cursor] = true
		page, err := session.ListTools(ctx, &mcp.ListToolsParams{Cursor: cursor})
		if capabilities := session.InitializeResult().Capabilities; err != nil && (capabilities == nil || capabilities.Tools == nil) {
			break // the server has only prompts or resources
		} else if err != nil {
			return nil, err
		}
		for _, listed := range page.Tools {
			if listed == nil || names[listed.Name] {
				continue
			}
			names[listed.Name] = true
			if !c.isIncluded(listed.Name) {
				continue
			}
			tool, err := c.convertTool(listed)
			c.reportWarning(err)
			if err == nil {
				tools = append(tools, Tool{tool, listed})
			}
		}
		cursor = page.NextCursor
		if len(names) > search.MaxDeferred || len(seenCursors) > maxPages {
			return nil, fmt.Errorf("the tool list exceeds the limit of %d tools or %d pages", search.MaxDeferred, maxPages)
		}
	}
	if !c.areFiltersChecked { // only the first list, since a server may later remove the tool that a pattern matched
		if err := c.checkFiltersMatch(slices.Sorted(maps.Keys(names))); err != nil {
			return nil, err
		}
		c.areFiltersChecked = true
	}
	return tools, nil
}

func (c *connection) callTool(ctx context.Context, name string, call agent.Call) (agent.Result, error) {
	result, err := callWithSession(ctx, c, func(ctx context.Context, session *mcp.ClientSession) (*mcp.CallToolResult, error) {
		return session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: call.Arguments})
	})
	if !c.options.Brief && ctx.Err() == nil { // a server that is blocked in a call would not answer a list request either
		c.isListCurrent.Store(false) // the notification of a change that the call made might arrive after the next step has started
	}
	if startErr, ok := errors.AsType[*startError](err); ok {
		c.reportWarning(err)
		err = startErr.cause
	}
	if err != nil {
		return agent.Result{}, c.wrapError(err)
	}
	return convertResult(result), nil
}

func (c *connection) reportWarning(err error) {
	if err == nil || c.options.Warn == nil {
		return
	}
	if _, isReported := c.reportedWarnings.LoadOrStore(err.Error(), true); !isReported {
		c.options.Warn(c.wrapError(err))
	}
}
