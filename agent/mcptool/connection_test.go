package mcptool_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llamada/llamada/agent/mcptool"
)

// isRequestFor reports whether r is a JSON-RPC request for method, and restores its body.
func isRequestFor(r *http.Request, method string) bool {
	if r.Body == nil {
		return false
	}
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return bytes.Contains(body, []byte(`"`+method+`"`))
}

func TestDeliveredCallIsNotRetried(t *testing.T) {
	var callCount atomic.Int64
	mcpHandler := newHandler(newServer(0, "pay"))
	server := startServer(t, "s", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case isRequestFor(r, "tools/call"): // the server starts a response, and restarts
			callCount.Add(1)
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, "id: 1\nretry: 1\ndata: \n\n")
		case r.Header.Get("Last-Event-ID") != "":
			http.NotFound(w, r)
		default:
			mcpHandler.ServeHTTP(w, r)
		}
	}))
	model, err := callTools(t, connectServers(t, allowAll, server), "s__pay")
	if err != nil || !model.Results()[0].Failed || callCount.Load() != 1 {
		t.Errorf("the call arrived %d times and gave %+v, %v; expected once, and a failed result", callCount.Load(), model.Results(), err)
	}
}

func TestReconnectAfterJSONSessionError(t *testing.T) {
	for status, firstFails := range map[int]bool{http.StatusNotFound: false, http.StatusBadRequest: true} {
		var lostSessionID atomic.Value
		mcpHandler := newHandler(newServer(0, "a"))
		server := startServer(t, "s", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			session := r.Header.Get("Mcp-Session-Id")
			if isRequestFor(r, "tools/call") {
				lostSessionID.CompareAndSwap(nil, session)
			}
			if lostSessionID.Load() != session || r.Method != http.MethodPost {
				mcpHandler.ServeHTTP(w, r)
				return
			}
			w.WriteHeader(status)
			_, _ = io.WriteString(w, `{"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "Session not found"}}`)
		}))
		model, err := callTools(t, connectServers(t, allowAll, server), "s__a", "s__a")
		if actual := model.Results(); err != nil || actual[0].Failed != firstFails || actual[1].Text != "from a" {
			t.Errorf("after status %d: got %+v, %v; expected Failed = %t, then success", status, actual, err, firstFails)
		}
	}
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestKeyInURLIsRedactedFromResults(t *testing.T) {
	server, options := startServer(t, "s", newHandler(newServer(0, "a"))), allowAll
	server.URL += "/s3cret/mcp?key=s3cret"
	options.HTTP = &http.Client{Transport: roundTripperFunc(func(r *http.Request) (*http.Response, error) {
		if isRequestFor(r, "tools/call") {
			return nil, errors.New("network is down")
		}
		return http.DefaultTransport.RoundTrip(r)
	})}
	model, err := callTools(t, connectServers(t, options, server), "s__a")
	if actual := model.Results()[0].Text; err != nil || strings.Contains(actual, "s3cret") || !strings.Contains(actual, "network is down") {
		t.Errorf("got the result %q, %v, expected the cause without the key", actual, err)
	}
}

func TestListRefreshHasAShortTimeout(t *testing.T) {
	var lastTimeout time.Duration
	options := allowAll
	options.HTTP = &http.Client{Transport: roundTripperFunc(func(r *http.Request) (*http.Response, error) {
		if deadline, _ := r.Context().Deadline(); isRequestFor(r, "tools/list") {
			lastTimeout = time.Until(deadline)
		}
		return http.DefaultTransport.RoundTrip(r)
	})}
	_, err := callTools(t, connectServers(t, options, startServer(t, "s", newHandler(newServer(0, "a")))), "s__a")
	if err != nil || lastTimeout <= 0 || lastTimeout > 10*time.Second {
		t.Errorf("got the timeout %s and the error %v, expected at most 10s", lastTimeout, err)
	}
}

func TestSSEPathTriesBothTransports(t *testing.T) {
	sseHandler := mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return newServer(0, "a") }, nil)
	servers := []mcptool.Server{startServer(t, "old", sseHandler), startServer(t, "new", newHandler(newServer(0, "a")))}
	servers[0].URL += "/sse"
	servers[1].URL += "/sse"
	if actual := listNames(t, connectServers(t, allowAll, servers...)); len(actual) != 2 {
		t.Errorf("listed %v, expected 2 tools", actual)
	}
}

func TestTransportPanicBecomesAnError(t *testing.T) {
	for _, method := range []string{"tools/list", "tools/call"} {
		options := allowAll
		options.HTTP = &http.Client{Transport: roundTripperFunc(func(r *http.Request) (*http.Response, error) {
			if isRequestFor(r, method) {
				panic("s3cret")
			}
			return http.DefaultTransport.RoundTrip(r)
		})}
		var message string
		if set, err := mcptool.Connect(t.Context(), options, startServer(t, "s", newHandler(newServer(0, "a")))); err != nil {
			message = err.Error()
		} else {
			model, _ := callTools(t, set, "s__a")
			message = model.Results()[0].Text
			_ = set.Close()
		}
		if !strings.Contains(message, "crashed") || strings.Contains(message, "s3cret") {
			t.Errorf("%s: got %q, expected a crash report without the panic value", method, message)
		}
	}
}

func TestElicitationPanicBecomesAnError(t *testing.T) {
	server := newServer(0)
	tool := &mcp.Tool{Name: "ask", InputSchema: map[string]any{"type": "object"}}
	server.AddTool(tool, func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		_, err := call.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Sure?"})
		return nil, err
	})
	warnings, options := make(chan error, 1), allowAll
	options.Warn = func(err error) { warnings <- err }
	options.Elicit = func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) { panic("s3cret") }
	model, err := callTools(t, connectServers(t, options, startServer(t, "s", newHandler(server))), "s__ask")
	if actual := model.Results()[0].Text; err != nil || !strings.Contains(actual, "crashed") || len(warnings) != 1 {
		t.Errorf("got the result %q, %v and %d warnings, expected a crash report and 1 warning", actual, err, len(warnings))
	}
}
