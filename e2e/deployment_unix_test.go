//go:build e2e && unix

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// A deployment is a directory with a config file, in which llamada commands run. The directory also receives their data, logs and
// temporary files.
type deployment struct {
	*testing.T
	directory   string
	postgres    *postgresServer // nil on SQLite
	databaseURL string
}

// runOnEachDatabase runs test on SQLite and on PostgreSQL, in parallel.
func runOnEachDatabase(t *testing.T, test func(*deployment)) {
	buildBinary(t)
	t.Run("SQLite", func(t *testing.T) {
		t.Parallel()
		test(&deployment{T: t, directory: t.TempDir()})
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		t.Parallel()
		server := startPostgres(t)
		test(&deployment{T: t, directory: t.TempDir(), postgres: server, databaseURL: dbtest.CreatePostgresDatabase(t, server.url)})
	})
}

// tokenPrice is the price of every token under flatPrice. Cached tokens cost the same, so cache hits do not change a charge.
const tokenPrice = money.Amount(1000)

const flatPrice = `price = { input = "1", output = "1" }` + "\n"

// writeConfig writes a config with billing and the tiny model on the embedded engine, followed by extraConfig.
func (d *deployment) writeConfig(extraConfig string) {
	text := "data = 'data'\nthreads = 1\n"
	if d.postgres != nil {
		text += fmt.Sprintf("database = %q\n", d.databaseURL)
	}
	text += fmt.Sprintf("[billing]\nsignup = true\n[[model]]\nname = 'tiny'\nsource = %q\n",
		tinymodel.Write(d, tinymodel.Options{Markers: true}))
	requireNoError(d, os.WriteFile(filepath.Join(d.directory, "llamada.toml"), []byte(text+flatPrice+extraConfig), 0o600))
}

func (d *deployment) newCommand(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(d.Context(), testutil.Must(filepath.Abs(buildBinary(d.T))), append(args, "--config", "llamada.toml")...)
	cmd.Dir, cmd.Env = d.directory, append(os.Environ(), "TMPDIR="+d.directory)
	return cmd
}

func (d *deployment) runCLI(args ...string) gjson.Result {
	d.Helper()
	cmd := d.newCommand(append(args, "--json")...)
	cmd.Stderr = d.Output()
	out, err := cmd.Output()
	if err != nil {
		d.Fatalf("llamada %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return gjson.ParseBytes(out)
}

func (d *deployment) createAccount(funds money.Amount) (id, key string) {
	createdAccount := d.runCLI("account", "create", "--credit", funds.String())
	return createdAccount.Get("account").Str, createdAccount.Get("key").Str
}

func (d *deployment) parseAmount(value gjson.Result) money.Amount {
	d.Helper()
	return testutil.Must(money.Parse(value.Str))
}

func (d *deployment) getBalance(id string) money.Amount {
	return d.parseAmount(d.runCLI("account", "show", id).Get("balance"))
}

// waitForNoHolds runs the audit repeatedly until it reports no holds.
func (d *deployment) waitForNoHolds() {
	d.Helper()
	testutil.WaitUntil(d, 30*time.Second, "the holds to expire", func() bool {
		defer time.Sleep(200 * time.Millisecond)
		return d.runCLI("audit").Get("holds").Int() == 0
	})
}

// A gatewayProcess is a "llamada serve" process whose address stays the same across restarts.
type gatewayProcess struct {
	*deployment
	address string
	process *exec.Cmd
}

func (d *deployment) startGateway() *gatewayProcess {
	buildBinary(d.T) // before Cleanup, which requires a started process
	g := &gatewayProcess{deployment: d, address: fmt.Sprint("127.0.0.1:", findFreePort())}
	d.Cleanup(func() {
		g.stop(os.Kill)
		if d.Failed() {
			d.Logf("%s", testutil.Must(os.ReadFile(filepath.Join(d.directory, "output"))))
		}
	})
	g.start()
	return g
}

func (g *gatewayProcess) start() {
	output := testutil.Must(os.OpenFile(filepath.Join(g.directory, "output"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer output.Close()
	g.process = g.newCommand("serve", "--listen", g.address)
	g.process.Stdout, g.process.Stderr = output, output
	requireNoError(g, g.process.Start())
	testutil.WaitUntil(g, time.Minute, "the gateway", func() bool {
		return g.sendRequest(g.Context(), "", "/v1/models", "").status == http.StatusOK
	})
}

func (g *gatewayProcess) stop(signal os.Signal) {
	_ = g.process.Process.Signal(signal) // fails only if the process has exited
	_ = g.process.Wait()
}

// An httpResult is a response status and body. The status is 0 if the request failed without a response.
type httpResult struct {
	status int
	body   []byte
}

func (g *gatewayProcess) sendRequest(ctx context.Context, key, path, body string) httpResult {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+g.address+path, strings.NewReader(body))
	if body != "" {
		request.Method = http.MethodPost
	}
	request.Header.Set("Authorization", "Bearer "+key)
	request.Header.Set("X-Forwarded-For", clientAddress)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return httpResult{}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // tests also inspect truncated bodies
	return httpResult{response.StatusCode, text}
}

const clientAddress = "192.0.2.77"

// newChatBody returns a request on which the tiny model generates exactly tokenCount tokens, because a logit bias prevents end of turn.
func newChatBody(tokenCount int, stream bool) string {
	return fmt.Sprintf(`{"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], "logit_bias": {"88": 100},
		"max_tokens": %d, "stream": %t}`, tokenCount, stream)
}

func (g *gatewayProcess) sendChat(key string, tokens int, stream bool) httpResult {
	return g.sendRequest(g.Context(), key, chatRoute, newChatBody(tokens, stream))
}

// parseUsage returns the usage object of a streamed or non-streamed Chat response, or an empty result if the body is incomplete.
func (r httpResult) parseUsage() gjson.Result {
	index := bytes.LastIndex(r.body, []byte(`"usage":`))
	if index < 0 || !bytes.HasSuffix(r.body, []byte("\n")) {
		return gjson.Result{}
	}
	return gjson.Get("{"+string(r.body[index:]), "usage")
}
