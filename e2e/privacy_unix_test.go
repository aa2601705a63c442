//go:build e2e && unix

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/money"
)

var faultNames = []string{
	"none", "status400", "status401", "status500", "notHTTP", "header", "trailing", "garbage", "errorEvent", "truncate", "call", "hang",
}

func TestPrivacyOnEveryErrorPath(t *testing.T) {
	runOnEachDatabase(t, func(d *deployment) {
		engine := startFaultyEngine(d.T)
		d.writeConfig(engine.formatModelConfig(d.T, "") + engine.formatToolsConfig())
		g := d.startGateway()
		secrets := []string{canary, clientAddress}
		var mu sync.Mutex
		statuses := map[int]int{}
		var requests sync.WaitGroup
		sendAsync := func(key, path, body string) {
			requests.Go(func() {
				timeout := time.Minute
				if strings.Contains(body, "fault:hang") {
					timeout = 3 * time.Second
				}
				ctx, cancel := context.WithTimeout(d.Context(), timeout)
				defer cancel()
				actual := g.sendRequest(ctx, key, strings.ReplaceAll(path, "@", canary), strings.ReplaceAll(body, "@", canary))
				mu.Lock()
				defer mu.Unlock()
				statuses[actual.status]++
			})
		}
		newKey := func(funds money.Amount) string {
			_, key := d.createAccount(funds)
			secrets = append(secrets, strings.TrimPrefix(key, "sk-llamada-"))
			return key
		}
		newBody := func(model, fault, schema string, stream bool) string {
			return fmt.Sprintf(`{"model": %q, "stream": %t, "max_tokens": 90, "user": "@",
				"messages": [{"role": "user", "content": "@ fault:%s"},
				{"role": "assistant", "tool_calls": [{"id": "@", "function": {"name": "f", "arguments": "{\"a\": \"@\"}"}}]},
				{"role": "tool", "tool_call_id": "@", "content": "@"}],
				"tools": [{"type": "function", "function": {"name": "f", "description": "@", "parameters": %s}}]}`,
				model, stream, fault, schema)
		}
		const completions, schema = "/v1/chat/completions", `{"properties": {"a": {"const": "@"}}}`
		for _, model := range []string{"hosted", "raw"} {
			key := newKey(money.Dollar)
			for _, fault := range faultNames {
				sendAsync(key, completions, newBody(model, fault, schema, false))
				sendAsync(key, completions, newBody(model, fault, schema, true))
			}
		}
		key := newKey(money.Dollar)
		sendAsync(key, completions, newBody("tiny", "none", schema, true))
		sendAsync(key, completions, newBody("@", "none", schema, true))
		sendAsync(key, completions, newBody("tiny", "none", `{"$ref": "@"}`, true))
		sendAsync(key, completions, newBody("tiny", "none",
			`{"type": "object", "required": ["@"], "properties": {"@": {"pattern": "(@"}}}`, true))
		sendAsync(key, completions, newBody("tiny", strings.Repeat("@ ", 5000), schema, true))
		sendAsync(key, completions, newBody("tiny", strings.Repeat("@ ", 1_500_000), schema, true))
		sendAsync(newKey(tokenPrice*3), completions, newBody("tiny", "none", schema, true))
		sendAsync(canary, completions, newBody("tiny", "none", schema, true))
		for _, path := range []string{
			completions, "/v1/responses", "/v1/messages", "/v1/messages/count_tokens", "/v1beta/models/tiny:generateContent?key=" + key,
			"/v1beta/models/@:generateContent", "/@?@;@", "/v1/account/keys", "/v1/account/keys/@", "/v1/account/usage?after=@",
			"/v1/accounts",
		} {
			for _, body := range []string{
				"", `{"@": "@`, `{"model": "tiny", "messages": "@", "input": [{"type": "@"}], "contents": "@", "cap": "@"}`, "\xff@",
			} {
				sendAsync(key, path, body)
			}
		}
		useServerTools(g, newKey(money.Dollar), engine.URL)
		requests.Wait()
		for _, status := range []int{200, 400, 401, 402, 404, 405, 502, 503} {
			if statuses[status] == 0 {
				d.Errorf("the status counts are %v, expected at least one %d", statuses, status)
			}
		}
		if d.postgres != nil {
			d.postgres.crash()
			sendAsync(key, completions, newBody("tiny", "none", schema, true))
			requests.Wait()
			d.postgres.start(d.T)
			assertNoFileContains(d.T, d.postgres.directory, secrets)
		}
		d.waitForNoHolds()
		assertNoFileContains(d.T, d.directory, secrets)
		g.stop(syscall.SIGTERM)
		assertNoFileContains(d.T, d.directory, secrets)
		if !strings.Contains(d.readFile("output"), "malformed HTTP response") || d.runCLI("audit").Get("call_lines").Int() == 0 {
			d.Error("the searched directory lacks the expected log entries or usage records")
		}
	})
}

// formatToolsConfig enables the server tools. The engine acts as a web page, a failing search service and a failing MCP server.
func (e *faultyEngine) formatToolsConfig() string {
	text := fmt.Sprintf("[tools.web_search]\nurl = %q\n[tools.mcp]\nallow = [%[1]q]\n[tools.web_fetch]\nprivate_hosts = [%q]\n",
		e.URL, e.Listener.Addr())
	if runtime.GOOS == "linux" {
		text += "[tools.code_execution]\n"
	}
	return text
}

// useServerTools sends histories that end in a server tool call, which the server then executes.
func useServerTools(g *gatewayProcess, key, host string) {
	replacePlaceholders := strings.NewReplacer("@", canary, "HOST", host).Replace
	formatCall := func(tool, input string) string {
		return fmt.Sprintf(`{"role": "assistant", "content": [{"type": "server_tool_use", "id": "s", "name": %q, "input": %s}]}],
			"tools": [{"type": "%[1]s_20250910", "name": %[1]q}]`, tool, input)
	}
	cases := map[string]string{
		formatCall("web_search", `{"query": "@"}`):          "web_search_tool_result_error",
		formatCall("web_fetch", `{"url": "HOST/@"}`):        "max_model_len",
		formatCall("web_fetch", `{"url": "HOST/@?unseen"}`): "web_fetch_tool_result_error",
		`{"role": "user", "content": "@"}], "mcp_servers": [{"type": "url", "name": "m", "url": "HOST/@", "authorization_token": "@"}],
			"tools": [{"type": "mcp_toolset", "mcp_server_name": "m"}]`: "mcp_servers[0].url",
	}
	if runtime.GOOS == "linux" {
		cases[formatCall("code_execution", `{"code": "throw Error('@')"}`)] = "Error: @"
		cases[formatCall("code_execution", `{"code": "for (const a = [];;) a.push('@'.repeat(1e6))"}`)] = `"return_code":1`
	}
	for bodySuffix, expected := range cases {
		body := `{"model": "hosted", "max_tokens": 90, "messages": [{"role": "user", "content": "Read HOST/@ please"}, ` + bodySuffix + `}`
		actual := g.sendRequest(g.Context(), key, "/v1/messages", replacePlaceholders(body))
		if !bytes.Contains(actual.body, []byte(replacePlaceholders(expected))) {
			g.Errorf("%s: got %s, expected %s", bodySuffix, actual.body, expected)
		}
	}
}

func assertNoFileContains(t *testing.T, directory string, secrets []string) {
	t.Helper()
	requireNoError(t, filepath.WalkDir(directory, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // fails for directories and deleted files
		for _, secret := range secrets {
			if bytes.Contains(content, []byte(secret)) {
				t.Errorf("%s contains %s", path, secret)
			}
		}
		return err
	}))
}

func TestPrivacyOfCachedPrefixes(t *testing.T) {
	engine, _ := startLlamaServer(t, convertSmallModel(t))
	d := &deployment{T: t, directory: t.TempDir()}
	d.writeConfig(fmt.Sprintf("[[model]]\nname = 'remote'\nengine = 'llama-server'\nurls = [%q]\n", engine) + flatPrice)
	g := d.startGateway()
	_, firstKey := d.createAccount(money.Dollar)
	_, secondKey := d.createAccount(money.Dollar)
	for model, isCacheEnabled := range map[string]bool{"tiny": true, "remote": false} {
		for i, key := range []string{firstKey, firstKey, secondKey} {
			body := fmt.Sprintf(`{"model": %q, "max_tokens": 2, "messages": [{"role": "user", "content": "A secret"}]}`, model)
			actual := g.sendRequest(t.Context(), key, chatRoute, body)
			isHit, isHitExpected := actual.parseUsage().Get("prompt_tokens_details.cached_tokens").Int() > 0, isCacheEnabled && i == 1
			if actual.status != 200 || isHit != isHitExpected {
				t.Errorf("%s, request %d: got %s, expected cache hit = %t", model, i, actual.body, isHitExpected)
			}
		}
	}
}
