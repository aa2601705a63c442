package builtin_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/pelletier/go-toml/v2"
	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/pipeline/hosted"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/tools/builtin"
	"github.com/llamada/llamada/internal/tools/sandbox/guest"
	"github.com/llamada/llamada/internal/tools/sandbox/sandboxtest"
	"github.com/llamada/llamada/llamadatest"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "guest" {
		guest.Main(os.Args[2:])
	}
	os.Exit(m.Run())
}

const article = `<html><head><title>Tides</title><script>track()</script></head><body><nav><a href="/login">Log ` +
	`in</a></nav><article><h1>Tides</h1>` +
	`<p>The tide at Faro turns twice a day, and the <b>spring</b> tide follows the full moon by about two days. ` +
	`See the <a href="/table">table</a>.</p></article></body></html>`

// A fixture is a server with tools, and their backends on loopback: a fake SearXNG, web pages and an MCP server.
type fixture struct {
	*testing.T
	webURL, otherURL string // only the first is exempt from the SSRF check
	server           *server.Server
	registry         *builtin.Registry
	model            *llamadatest.Model
	meter            *meter.Meter
	funds            money.Amount

	lastQuery                      atomic.Value
	refundCount, otherRequestCount atomic.Int64
}

const allTools = `
[web_search]
url = "WEB/searx"
price = "0.01"
[web_fetch]
private_hosts = ["HOST"]
[mcp]
allow = ["WEB/mcp"]
price = "0.001"
`

func newFixture(t *testing.T, config string) *fixture {
	f := &fixture{T: t, funds: 1e9, server: server.New(slog.New(slog.NewTextHandler(t.Output(), nil)))}
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { f.otherRequestCount.Add(1) }))
	web := httptest.NewServer(f.newHandler())
	t.Cleanup(other.Close)
	t.Cleanup(web.Close)
	f.webURL, f.otherURL = web.URL, other.URL
	var tools builtin.Config
	err := toml.NewDecoder(strings.NewReader(f.expandPlaceholders(config))).DisallowUnknownFields().Decode(&tools)
	var command []string
	if tools.CodeExecution != nil {
		command = []string{sandboxtest.GetExecutable(t), "guest"}
	}
	if err == nil {
		f.registry, err = builtin.New(t.Context(), tools, command)
	}
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *fixture) expandPlaceholders(text string) string {
	return strings.NewReplacer("WEB", f.webURL, "HOST", strings.TrimPrefix(f.webURL, "http://"), "OTHER", f.otherURL).Replace(text)
}

func (f *fixture) newHandler() http.Handler {
	routes := http.NewServeMux()
	addPage := func(path, kind, body string) {
		routes.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", kind)
			_, _ = io.WriteString(w, body)
		})
	}
	addPage("/tides", "text/html", article)
	addPage("/latin", "text/plain; charset=iso-8859-1", "mar\xe9")
	addPage("/late", "text/html", "<p>"+strings.Repeat("a ", 2000)+"maré")
	addPage("/long", "text/plain", strings.Repeat("é", 4<<20))
	addPage("/pdf", "application/pdf", "%PDF")
	addPage("/mcp/flood", "application/json", strings.Repeat(" ", 33<<20))
	for _, path := range []string{"/away", "/mcp/away", "/away/search"} {
		routes.HandleFunc(path, func(w http.ResponseWriter, request *http.Request) {
			http.Redirect(w, request, f.otherURL, http.StatusTemporaryRedirect)
		})
	}
	routes.HandleFunc("POST /searx/search", func(w http.ResponseWriter, request *http.Request) {
		f.lastQuery.Store(request.PostFormValue("q"))
		if request.PostFormValue("q") == "fail" || request.PostFormValue("format") != "json" {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = io.WriteString(w, f.expandPlaceholders(`{"results": [{"url": "WEB/tides", "title": "Tides",
			"content": "Twice <a> day"}, {"url": "javascript:x"},
			{"url": "https://spam.example/", "title": "Spam"}]}`))
	})

	mcpServer := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	for _, name := range []string{"status", "refund", "broken"} {
		tool := &mcp.Tool{
			Name: name, Description: "About " + name, InputSchema: map[string]any{"type": "object"},
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: name == "status"},
		}
		mcpServer.AddTool(tool, func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if name == "refund" {
				f.refundCount.Add(1)
			}
			return &mcp.CallToolResult{
				IsError: name == "broken", Content: []mcp.Content{
					&mcp.TextContent{Text: fmt.Sprintf("%s of %s", name, call.Params.Arguments)},
				},
			}, nil
		})
	}
	tools := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return mcpServer }, nil)
	routes.HandleFunc("/mcp", func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "Bearer ${s3cret}" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		tools.ServeHTTP(w, request)
	})
	return routes
}

// post returns the response body, or a stream's events as a JSON array. Each token costs a billionth of a dollar.
func (f *fixture) post(path, body string, turns ...llamadatest.Turn) string {
	f.Helper()
	for i, turn := range turns {
		turns[i].Parts = append([]llamada.Part(nil), turn.Parts...)
		for j, part := range turn.Parts {
			turns[i].Parts[j].Text = f.expandPlaceholders(part.Text)
		}
	}
	f.model = llamadatest.Script(turns...)
	f.meter = &meter.Meter{Price: money.Price{Input: 1e6, CachedInput: 1e6, Output: 1e6},
		Hold: func(minAmount, maxAmount money.Amount) (money.Amount, error) {
			if minAmount > f.funds {
				return 0, &llamada.Error{Kind: llamada.KindNoFunds, Message: "no funds"}
			}
			return min(maxAmount, f.funds), nil
		}}
	f.server.SetGateway(&gateway.Gateway{
		Tools: f.registry, Models: []gateway.Model{{Name: "m", Model: &hosted.Model{Name: "m", Host: f.model}}},
	})
	w := httptest.NewRecorder()
	f.server.ServeHTTP(w, httptest.NewRequestWithContext(meter.NewContext(f.Context(), f.meter), http.MethodPost, "http://127.0.0.1"+path,
		strings.NewReader(f.expandPlaceholders(body))))
	if w.Header().Get("Content-Type") == "text/event-stream" {
		return apitest.ParseEvents(f.T, w.Body.String())
	}
	return w.Body.String()
}

func (f *fixture) assertJSON(body string, pathsAndValues ...string) {
	f.Helper()
	for i, text := range pathsAndValues {
		pathsAndValues[i] = f.expandPlaceholders(text)
	}
	apitest.AssertJSON(f.T, body, pathsAndValues...)
}

// getResults returns the tool results in the model's last request.
func (f *fixture) getResults() (texts []string) {
	for _, result := range f.model.Results() {
		texts = append(texts, result.ResultText())
	}
	return texts
}

// getElements returns the JSON text between the brackets of the array at path.
func getElements(body, path string) string {
	list := gjson.Get(body, path).Raw
	return list[1 : len(list)-1]
}

var (
	newCall   = llamadatest.Call
	finalTurn = llamadatest.Say("Done.")
)
