//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/tools/builtin"
)

// writeToolsConfig enables every server tool. One fake server acts as SearXNG and as the page in its results, so no internet is needed.
func writeToolsConfig(t *testing.T) (path, page, mcp string) {
	httpServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/search" {
			_, _ = fmt.Fprintf(w,
				`{"results": [{"url": %q, "title": "Tides at Faro", "content": "High water at Faro is at 14:35 today."}]}`,
				page)
		} else {
			_, _ = io.WriteString(w, "<html><p>The tide turns <b>often</b>: twice a day.")
		}
	}))
	t.Cleanup(httpServer.Close)
	path, page, mcp = filepath.Join(t.TempDir(), "llamada.toml"), httpServer.URL+"/tides", startEverythingServer(t)
	text := fmt.Appendf(nil, "[tools.web_search]\nurl = %q\n[tools.web_fetch]\nprivate_hosts = [%q]\n",
		httpServer.URL, httpServer.Listener.Addr())
	text = fmt.Appendf(text, "[tools.code_execution]\n[tools.mcp]\nallow = [%q]\n", mcp)
	requireNoError(t, os.WriteFile(path, text, 0o600))
	return path, page, mcp
}

func TestServerToolsThroughSDKs(t *testing.T) {
	path, page, mcp := writeToolsConfig(t)
	sandboxCommand := []string{testutil.Must(filepath.Abs(buildBinary(t))), "sandbox"}
	toolSet := testutil.Must(builtin.New(t.Context(), testutil.Must(config.Load(path)).Tools, sandboxCommand))
	url := startListedCallServer(t, &gateway.Gateway{Tools: toolSet})
	t.Logf("%s", runCommand(t, nil, installPython(t, "sdk"), "sdk/server_tools.py", url, page, mcp))
}

func TestServerToolsOnTheDefaultModel(t *testing.T) {
	if testing.Short() {
		t.Skip("the model is slow to load")
	}
	path, page, mcp := writeToolsConfig(t)
	baseURL := startServer(t, "--config", path).baseURL
	for _, c := range []struct{ input, tool, expected string }{
		{"Search the web: when is high water at Faro today?", `{"type": "web_search"}`, `web_search_call.*14:35.*output_text`},
		{"Read " + page + " and tell me how often the tide turns.", `{"type": "web_search"}`, `open_page.*twice`},
		{"Use JavaScript to compute 1234 * 4321.", `{"type": "code_interpreter"}`, `code_interpreter_call.*output_text`},
		{
			"Add 1234 and 4321.",
			`{"type": "mcp", "server_label": "all", "server_url": "` + mcp +
				`", "allowed_tools": ["get-sum"], "require_approval": "never"}`,
			`is 5555.*output_text`,
		},
	} {
		request := fmt.Sprintf(`{"input": %q, "tools": [%s], "temperature": 0, "max_output_tokens": 300}`, c.input, c.tool)
		body := runCommand(t, nil, "curl", "--silent", baseURL+"/responses", "--header", "Content-Type: application/json", "--data",
			request)
		actual := gjson.GetBytes(body, "output.#.[type,action,code,outputs,results,output,content]").Raw
		t.Log(actual)
		if !regexp.MustCompile(c.expected).MatchString(actual) {
			t.Errorf("%s: got %s, expected a match of %s", c.input, body, c.expected)
		}
	}
}
