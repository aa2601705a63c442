//go:build e2e && unix

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"html"
	"log/slog"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/serve/gateway"
	api "github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/fakeengine"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// runBrowserScenario runs a script in the browser directory, and calls handleCommand with the words of each line that it prints.
func runBrowserScenario(t *testing.T, script, url string, handleCommand func(words []string)) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "node", filepath.Join("browser", script), testutil.Must(exec.LookPath("chromium")), url)
	cmd.Env, cmd.Stderr = append(os.Environ(), "NODE_PATH="+installNodeModules(t, "browser")), t.Output()
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // so that Playwright closes the browser
	lines := bufio.NewScanner(testutil.Must(cmd.StdoutPipe()))
	requireNoError(t, cmd.Start())
	for lines.Scan() {
		handleCommand(strings.Fields(lines.Text()))
	}
	requireNoError(t, cmd.Wait())
}

// A stallingModel never finishes its reply to the message "Stall", so that a scenario can press Stop after some output.
type stallingModel struct{ llamada.Model }

func (m stallingModel) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		for event, err := range m.Model.Stream(ctx, request) {
			if event.Kind == llamada.EventFinish && request.Messages[len(request.Messages)-1].Text(llamada.PartText) == "Stall" {
				<-ctx.Done()
				event, err = llamada.Event{}, ctx.Err()
			}
			if !yield(event, err) {
				return
			}
		}
	}
}

func TestConsolePlaygroundWithoutBilling(t *testing.T) {
	const markup = "<img src=x onerror=alert(1)>"
	formatCall := func(text string) string {
		return "<tool_call>\n" + `{"name": "note", "arguments": {"text": "` + text + `"}}` + "\n</tool_call>"
	}
	model, _ := fakeengine.NewModel(t, tinymodel.Write(t, tinymodel.Options{Markers: true}), "", 4096, func(string) []string {
		return []string{"Noted " + markup, formatCall(markup) + "\n" + formatCall(strings.Repeat("long", 40))}
	})
	model.Model = stallingModel{model.Model}
	handler := api.New(slog.New(slog.NewTextHandler(t.Output(), nil)))
	handler.SetGateway(&gateway.Gateway{Models: []gateway.Model{model}})
	httpServer := httptest.NewServer(handler)
	defer httpServer.Close()
	runBrowserScenario(t, "playground.js", httpServer.URL, func([]string) {})
}

const siteConfigFormat = `data = %q
[billing]
signup = true
[site]
name = "Example AI"
contact = "help@example.com"
terms = """
Funds are prepaid, and buy tokens at the prices on the first page.

Do not use this service to break the law.
"""
[[model]]
name = "smollm2-1.7b"
source = %q
context = 4096
price = { input = "0.10", cached_input = "0.02", output = "0.40" }
`

// startConsoleGateway starts a gateway with the default model, and the config tables in extraConfig.
func startConsoleGateway(t *testing.T, extraConfig string) *gatewayProcess {
	if testing.Short() {
		t.Skip("the real model is slow to download and load")
	}
	d, source, sharedDataDirectory := &deployment{T: t, directory: t.TempDir()}, installGreedyModel(t), getCachePath(t, "data")
	runCommand(t, nil, buildBinary(t), "pull", source, "--data", sharedDataDirectory)
	requireNoError(t, os.Symlink(filepath.Join(sharedDataDirectory, "models"), filepath.Join(d.directory, "models")))
	requireNoError(t, os.WriteFile(filepath.Join(d.directory, "llamada.toml"),
		[]byte(fmt.Sprintf(siteConfigFormat, d.directory, source)+extraConfig), 0o600))
	return d.startGateway()
}

// newChainHandler returns a function that runs a scenario's pay and finalize commands on chain.
func newChainHandler(chain *evmChain) func([]string) {
	return func(words []string) {
		if words[0] == "pay" {
			chain.sendPayment(words[1], words[2])
		} else {
			chain.finalizeBlocks()
		}
	}
}

func TestConsoleFromSignUpToUsage(t *testing.T) {
	if testing.Short() {
		t.Skip("the real model is slow to download and load")
	}
	chain := startEVM(t)
	g := startConsoleGateway(t, chain.formatConfig())
	g.waitForPaymentMethods()
	runBrowserScenario(t, "customer.js", "http://"+g.address, newChainHandler(chain))
	g.waitForNoHolds()
	output := string(testutil.Must(os.ReadFile(filepath.Join(g.directory, "output"))))
	if strings.Contains(output, "sk-llamada-") || strings.Contains(output, "Friday") {
		t.Errorf("got the log %s, expected no key and no message text", output)
	}
}

func TestConsoleOnOnionServiceWithoutScripts(t *testing.T) {
	chain, d := startEVM(t), &deployment{T: t, directory: t.TempDir()}
	d.writeConfig(chain.formatConfig())
	g := d.startGateway()
	g.waitForPaymentMethods()
	runBrowserScenario(t, "onion.js", "http://"+strings.Replace(g.address, "127.0.0.1", "example.onion", 1), newChainHandler(chain))
	g.waitForNoHolds()
}

func TestConsoleResubmittedFormsAreIdempotent(t *testing.T) {
	chain, d := startEVM(t), &deployment{T: t, directory: t.TempDir()}
	d.writeConfig(chain.formatConfig())
	g := d.startGateway()
	g.waitForPaymentMethods()
	runBrowserScenario(t, "resubmit.js", "http://"+g.address, newChainHandler(chain))
	accounts := runCommand(t, nil, buildBinary(t), "account", "list", "--json", "--config", filepath.Join(d.directory, "llamada.toml"))
	if actual := gjson.GetBytes(accounts, "#.balance").Raw; actual != `["5.000000000"]` {
		t.Errorf("got the balances %s, expected one account with 5 dollars", actual)
	}
}

func TestConsoleSnippets(t *testing.T) {
	g := startConsoleGateway(t, "")
	_, key := g.createAccount(money.Dollar)
	t.Setenv("LLAMADA_API_KEY", key)
	directory, python := t.TempDir(), installPython(t, "sdk")
	requireNoError(t, os.Symlink(installNodeModules(t, "sdk"), filepath.Join(directory, "node_modules")))
	commands := map[string][]string{
		"curl": {"sh", "call.sh"}, "openai-js": {"node", "call.mjs"}, "go": {"go", "run", "call.go"},
		"openai-python": {python, "call.py"}, "anthropic": {python, "call.py"}, "gemini": {python, "call.py"},
	}
	homePage := string(g.sendRequest(t.Context(), "", "/", "").body)
	snippets := regexp.MustCompile(`id="snippet-([\w-]+)">([^<]*)`).FindAllStringSubmatch(homePage, -1)
	if len(snippets) != len(commands) {
		t.Fatalf("the page has %d snippets, expected %d", len(snippets), len(commands))
	}
	for _, snippet := range snippets {
		command := commands[snippet[1]]
		file := &command[len(command)-1]
		*file = filepath.Join(directory, *file)
		requireNoError(t, os.WriteFile(*file, []byte(html.UnescapeString(snippet[2])), 0o600))
		out := string(runCommand(t, nil, command[0], command[1:]...))
		if !strings.Contains(out, "get_order_status") || !strings.Contains(out, "A-1042") {
			t.Errorf("%s printed %s, expected a call of get_order_status for A-1042", snippet[1], out)
		}
	}
}

func TestConsoleOnPostgreSQL(t *testing.T) {
	t.Setenv(dbtest.PostgresEnv, startPostgres(t).url)
	runCommand(t, nil, "go", "test", "-count=1", "../internal/serve/console")
}
