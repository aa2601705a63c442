package mcptool_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/agent/mcptool"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/llamadatest"
)

// TestMain runs the test binary as a stdio server if SERVER_MODE is set.
func TestMain(m *testing.M) {
	switch os.Getenv("SERVER_MODE") {
	case "":
		os.Exit(m.Run())
	case "broken":
		fmt.Fprintln(os.Stderr, "no such directory")
		os.Exit(1)
	}
	server := newServer(0)
	addTool(server, "env", func() string { return strings.Join(os.Environ(), "\n") })
	addTool(server, "quit", func() string { os.Exit(0); return "" })
	_ = server.Run(context.Background(), &mcp.StdioTransport{})
}

func newServer(pageSize int, tools ...string) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "mock", Version: "1"}, &mcp.ServerOptions{PageSize: pageSize})
	for _, name := range tools {
		addTool(server, name, func() string { return "from " + name })
	}
	return server
}

func addTool(server *mcp.Server, name string, getText func() string) {
	tool := &mcp.Tool{Name: name, InputSchema: map[string]any{"type": "object"}, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}
	server.AddTool(tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: getText()}}}, nil
	})
}

func newHandler(server *mcp.Server) http.Handler {
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
}

func startServer(t *testing.T, name string, h http.Handler) mcptool.Server {
	httpServer := httptest.NewServer(h)
	t.Cleanup(httpServer.Close)
	return mcptool.Server{Name: name, URL: httpServer.URL}
}

var allowAll = mcptool.Options{Allow: []string{"*"}}

func connectServers(t *testing.T, options mcptool.Options, servers ...mcptool.Server) *mcptool.Set {
	t.Helper()
	set, err := mcptool.Connect(t.Context(), options, servers...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = set.Close() })
	return set
}

func listNames(t *testing.T, set *mcptool.Set) (names []string) {
	for _, tool := range set.List(t.Context()) {
		names = append(names, tool.Name)
	}
	return names
}

// callTools runs an agent that calls each tool in a separate step.
func callTools(t *testing.T, set *mcptool.Set, tools ...string) (*llamadatest.Model, error) {
	var turns []llamadatest.Turn
	for _, tool := range tools {
		turns = append(turns, llamadatest.Call(tool, "{}"))
	}
	model := llamadatest.Script(append(turns, llamadatest.Say("Done."))...)
	_, err := (&agent.Agent{Model: model, Toolsets: []agent.Toolset{set}}).Run(t.Context(), agent.User("Go."))
	return model, err
}

func TestPagedToolLists(t *testing.T) {
	var toolNames []string
	for i := range 70 {
		toolNames = append(toolNames, fmt.Sprintf("tool%02d", i))
	}
	loopingServer, pageCount := newServer(0, "a", "b", "c", "d", "e"), 0
	loopingServer.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			if params, ok := request.GetParams().(*mcp.ListToolsParams); ok && params != nil {
				params.Cursor = ""
			}
			result, err := next(ctx, method, request)
			if page, ok := result.(*mcp.ListToolsResult); ok {
				page.NextCursor, pageCount = "again", pageCount+1
			}
			return result, err
		}
	})
	set := connectServers(t, allowAll, startServer(t, "paged", newHandler(newServer(30, toolNames...))),
		startServer(t, "stuck", newHandler(loopingServer)))
	model, err := callTools(t, set, "paged__tool69")
	if actual := listNames(t, set); err != nil || len(model.Requests()[0].Tools) != 75 ||
		model.Results()[0].Text != "from tool69" || pageCount != 2 ||
		!slices.Equal(actual[70:], []string{"stuck__a", "stuck__b", "stuck__c", "stuck__d", "stuck__e"}) {
		t.Errorf("listed %v, the second server in %d pages, with the error %v; expected 75 tools and 2 pages", actual, pageCount, err)
	}
}

func TestToolListIsRefreshed(t *testing.T) {
	server := newServer(0)
	addTool(server, "unlock", func() string {
		addTool(server, "new", func() string { return "from new" })
		server.RemoveTools("unlock")
		return ""
	})
	model, err := callTools(t, connectServers(t, allowAll, startServer(t, "s", newHandler(server))), "s__unlock", "s__new", "s__unlock")
	if results := model.Results(); err != nil || results[1].Text != "from new" || !results[2].Failed {
		t.Errorf("got %+v, %v, expected the added tool to succeed and the removed one to fail", results, err)
	}
}

func TestNamesAndFilters(t *testing.T) {
	filtered := startServer(t, "f", newHandler(newServer(0, "read_a", "read_secret", "write")))
	filtered.Include, filtered.Exclude = []string{"read_*"}, []string{"*secret"}
	longName := strings.Repeat("x", 120)
	set := connectServers(t, mcptool.Options{Allow: []string{"a__*"}}, filtered,
		startServer(t, "a", newHandler(newServer(0, "b__c", "d/e"))), startServer(t, "a__b", newHandler(newServer(0, "c"))),
		startServer(t, "my files", newHandler(newServer(0, "c", "é", "è"))), startServer(t,
			"my-files", newHandler(newServer(0, "c", longName))))
	tools, seen := set.List(t.Context()), map[string]bool{}
	for _, tool := range tools {
		isValid := regexp.MustCompile(`^[\w./:-]{1,128}$`).MatchString(tool.Name)
		listedName := tool.Listed.Name
		if seen[tool.Name] || !isValid || len(listedName) < 90 && listedName[0] < 128 && !strings.HasSuffix(tool.Name, listedName) {
			t.Errorf("%q became %q, expected a unique valid name with that suffix", listedName, tool.Name)
		}
		seen[tool.Name] = true
		if actual, expected := tool.NeedsApproval == nil, listedName == "b__c" || listedName == "d/e"; actual != expected {
			t.Errorf("the pattern a__* allows %s: %t, expected %t", tool.Name, actual, expected)
		}
	}
	if len(tools) != 9 || tools[0].Name != "f__read_a" {
		t.Errorf("listed %v, expected 9 tools, starting with f__read_a", listNames(t, set))
	}
	if _, err := callTools(t, set, "f__read_a"); !errors.Is(err, agent.ErrPaused) {
		t.Errorf("a tool with readOnlyHint gave %v, expected ErrPaused", err)
	}
}

func TestManyToolsAreDeferred(t *testing.T) {
	model, err := callTools(t, connectServers(t, mcptool.Options{DeferAbove: 2},
		startServer(t, "s", newHandler(newServer(0, "a", "b", "c")))))
	if tools := model.Requests()[0].Tools; err != nil || len(tools) != 1 || tools[0].Name != "tool_search" {
		t.Errorf("offered %+v, %v, expected only tool_search", tools, err)
	}
}

func TestSchemasAndResults(t *testing.T) {
	server := newServer(0)
	newToolHandler := func(result *mcp.CallToolResult) mcp.ToolHandler {
		return func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { return result, nil }
	}
	newSchema := func(properties map[string]any, required ...string) any {
		return map[string]any{"type": "object", "properties": properties, "required": append([]string{}, required...)}
	}
	ordered := newSchema(map[string]any{"content": true, "append": true, "path": true}, "path", "content")
	server.AddTool(&mcp.Tool{Name: "a", InputSchema: ordered}, newToolHandler(nil))
	server.AddTool(&mcp.Tool{Name: "bad", InputSchema: newSchema(map[string]any{"x": map[string]any{"$ref": "#/nowhere"}})},
		newToolHandler(nil))
	server.AddTool(&mcp.Tool{Name: "data", InputSchema: newSchema(nil)},
		newToolHandler(&mcp.CallToolResult{StructuredContent: map[string]int{"n": 1}}))
	server.AddTool(&mcp.Tool{Name: "mixed", InputSchema: newSchema(nil)},
		newToolHandler(&mcp.CallToolResult{IsError: true, Content: []mcp.Content{
			&mcp.TextContent{Text: "No."}, &mcp.ImageContent{MIMEType: "image/png", Data: []byte("png")},
			&mcp.ResourceLink{Name: "log", URI: "file:///log"},
			&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "x:y", Text: "Inside."}},
		}}))
	var warnings []error
	options := mcptool.Options{Allow: []string{"*"}, Warn: func(err error) { warnings = append(warnings, err) }}
	set := connectServers(t, options, startServer(t, "s", newHandler(server)))
	model, err := callTools(t, set, "s__data", "s__mixed")
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0].Error(), `"bad" is left out`) {
		t.Fatalf("got the error %v and the warnings %v, expected only a warning about the tool bad", err, warnings)
	}
	apitest.AssertJSON(t, string(model.Requests()[0].Tools[0].Parameters), "properties.@keys", `["path","content","append"]`)
	apitest.AssertHistory(t, &model.Requests()[2],
		"user: Go.", "assistant: (s__data call_1_1: {})", `tool: (s__data call_1_1: {"n":1})`, "assistant: (s__mixed call_2_1: {})",
		"tool: (s__mixed call_2_1: No.\nlog <file:///log>\nInside.<image data:image/png;base64,cG5n><failed>)")
}

func readFile(t *testing.T, text string) ([]mcptool.Server, error) {
	path := filepath.Join(t.TempDir(), "mcp.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return mcptool.ReadFile(path)
}

func TestChildInheritsOnlyBasicEnvironment(t *testing.T) {
	t.Setenv("SECRET", "hidden")
	t.Setenv("TOKEN", "t0k${SECRET}")
	servers, err := readFile(t, "\uFEFF"+fmt.Sprintf(`{"mcpServers": {"off": {"disabled": true, "url": "${UNSET}"},
		"child": {"command": %q, "env": {"SERVER_MODE": "server", "KEY": "$x ${TOKEN} ${UNSET:-plain}"}}}}`, os.Args[0]))
	if err != nil {
		t.Fatal(err)
	}
	model, err := callTools(t, connectServers(t, allowAll, servers...), "child__quit", "child__env")
	if err != nil || !model.Results()[0].Failed {
		t.Fatalf("got %+v, %v, expected the call that exits to fail", model.Results(), err)
	}
	env := model.Results()[1].Text
	if strings.Contains(env, "hidden") || strings.Contains(env, "TOKEN") ||
		!strings.Contains(env, "KEY=$x t0k${SECRET} plain") || !strings.Contains(env, "PATH=") {
		t.Errorf("the restarted child's environment is\n%s\nexpected PATH and KEY, and neither SECRET nor TOKEN", env)
	}
}

func TestHeadersAndReconnectAfterLostSession(t *testing.T) {
	var current atomic.Value
	current.Store(newHandler(newServer(0, "a")))
	server := startServer(t, "s", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer t0k" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		current.Load().(http.Handler).ServeHTTP(w, r)
	}))
	if _, err := mcptool.Connect(t.Context(), allowAll, server); err == nil || !strings.Contains(err.Error(), "Unauthorized") {
		t.Errorf("without the header: got %v, expected Unauthorized", err)
	}
	t.Setenv("TOKEN", "t0k")
	servers, _ := readFile(t,
		`{"mcpServers": {"s": {"type": "http", "url": "`+server.URL+`", "headers": {"Authorization": "Bearer ${TOKEN}"}}}}`)
	set := connectServers(t, mcptool.Options{Allow: []string{"*"}, Brief: true}, servers...)
	current.Store(newHandler(newServer(0, "a")))
	if model, err := callTools(t, set, "s__a"); err != nil || model.Results()[0].Text != "from a" {
		t.Errorf(`after a restart: got %+v, %v, expected "from a"`, model.Results(), err)
	}
}

func TestLegacySSETransport(t *testing.T) {
	server := startServer(t, "s", mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return newServer(0, "a") }, nil))
	server.Type = "sse"
	if model, err := callTools(t, connectServers(t, allowAll, server), "s__a"); err != nil || model.Results()[0].Text != "from a" {
		t.Errorf(`got %+v, %v, expected "from a"`, model.Results(), err)
	}
}

func TestErrorsNameTheirCause(t *testing.T) {
	for text, expected := range map[string]string{
		`{"mcp": {}}`:               `no "mcpServers"`,
		"{\n\"mcpServers\": {} {}}": "line 2",
		`{"mcpServers": {"a": {"command": "x", "args": "-y z"}}}`:                 `"a": "args" cannot be a JSON string`,
		`{"mcpServers": {"a": {"command": "x", "env": {"KEY": "${input:key}"}}}}`: "${input:key} cannot be expanded",
		`{"mcpServers": {"a": []}}`:                                               `"a": expected a JSON object`,
		`{"mcpServers": {"a": {"command": "x", "envFile": ".env"}}}`:              `"envFile" is not read`,
		`{"mcpServers": {"a": {}}}`:                                               `"a": exactly one of`,
		`{"mcpServers": {"a": {"url": "localhost:1"}}}`:                           "must begin with",
		`{"mcpServers": {"a": {"command": "x", "args": ["${UNSET}"]}}}`:           "UNSET is not set",
		`{"mcpServers": {"a": {"command": "x", "excludeTools": ["["]}}}`:          "not a pattern",
		`{"mcpServers": {"a": {"command": "no-such-program"}}}`:                   "not found",

		fmt.Sprintf(`{"mcpServers": {"a": {"command": %q, "env": {"SERVER_MODE": "broken"}}}}`, os.Args[0]): "no such directory",
	} {
		servers, err := readFile(t, text)
		if err == nil {
			_, err = mcptool.Connect(t.Context(), allowAll, servers...)
		}
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s gave %v, expected %s", text, err, expected)
		}
	}
}
