//go:build e2e && unix

package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
)

// The billing packages' simulation, concurrency and erasure tests use SQLite by default. This test repeats them on PostgreSQL.
func TestBillingSuiteOnPostgreSQL(t *testing.T) {
	t.Setenv(dbtest.PostgresEnv, startPostgres(t).url)
	t.Logf("%s", runCommand(t, nil, "go", "test", "-count=1", fmt.Sprint("-short=", testing.Short()),
		"../internal/billing/account", "../internal/billing/db", "../internal/billing/ledger", "../internal/billing/pricing",
		"../internal/billing"))
}

func TestBillingRaceOnTwoGateways(t *testing.T) {
	runOnEachDatabase(t, func(d *deployment) {
		d.writeConfig("")
		gateways := []*gatewayProcess{d.startGateway(), d.startGateway()}
		_, probeKey := d.createAccount(money.Dollar)
		id, key := d.createAccount(10 * d.parseAmount(gateways[0].sendChat(probeKey, 20, false).parseUsage().Get("cost")))

		var successCount, rejectedCount atomic.Int32
		var clients sync.WaitGroup
		for i := range 200 {
			clients.Go(func() {
				switch actual := gateways[i%2].sendChat(key, 20, i%4 < 2); {
				case actual.parseUsage().Get("completion_tokens").Int() == 20:
					successCount.Add(1)
				// 429 while the funds are held
				case actual.status == http.StatusPaymentRequired, actual.status == http.StatusTooManyRequests:
					rejectedCount.Add(1)
				default:
					d.Errorf("got %d %s, expected 20 output tokens or status 402 or 429", actual.status, actual.body)
				}
			})
		}
		clients.Wait()
		if successCount.Load() != 10 || rejectedCount.Load() != 190 || d.getBalance(id) != 0 {
			d.Errorf("got %d served, %d rejected and a balance of %v, expected 10, 190 and 0",
				successCount.Load(), rejectedCount.Load(), d.getBalance(id))
		}

		// Account commands take effect immediately on both gateways.
		for _, step := range []struct {
			command string
			status  int
		}{{"credit %s 1 --id a", 200}, {"credit %s 1 --id a", 200}, {"suspend %s", 403}, {"resume %s", 200}} {
			d.runCLI(strings.Fields("account " + fmt.Sprintf(step.command, id))...)
			for _, g := range gateways {
				if actual := g.sendChat(key, 20, false); actual.status != step.status {
					d.Errorf("after %s: got status %d, expected %d", step.command, actual.status, step.status)
				}
			}
		}
		report := d.runCLI("report")
		depositedAmount := d.parseAmount(report.Get("deposited"))
		if depositedAmount/money.Dollar != 2 || d.runCLI("audit").Get("call_lines").Int() != 17 ||
			d.parseAmount(report.Get("owed")) != depositedAmount-17*(depositedAmount%money.Dollar)/10 {
			d.Errorf("the report is %s, expected $2 plus the cost of 10 calls deposited, and 17 calls charged", report)
		}
	})
}

func TestBillingSurvivesKills(t *testing.T) {
	killCount := 100
	if testing.Short() {
		killCount = 20
	}
	runOnEachDatabase(t, func(d *deployment) {
		d.writeConfig("")
		gateways := []*gatewayProcess{d.startGateway(), d.startGateway()}
		load := startLoad(gateways...)
		defer load.stop()
		random := rand.New(rand.NewPCG(7, 8))
		for killIndex := range killCount {
			time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
			target := gateways[random.IntN(2)]
			target.stop(os.Kill)
			if killIndex%10 == 0 {
				d.runCLI("audit")
			}
			target.start()
		}
		load.stop()
		holdCount := d.runCLI("audit").Get("holds").Int()
		finishedCount, truncatedCount := load.verifyCharges()
		d.Logf("%d kills: %d replies were charged once, %d were truncated after their charge, and %d orphaned holds expired",
			killCount, finishedCount, truncatedCount, holdCount)
		if finishedCount < killCount || holdCount == 0 {
			d.Errorf("insufficient load: got %d replies and %d orphaned holds, expected at least %d and 1",
				finishedCount, holdCount, killCount)
		}
	})
}

func TestBillingWhileTheDatabaseIsDown(t *testing.T) {
	d := newPostgresDeployment(t)
	server := d.postgres
	d.writeConfig("")
	g := d.startGateway()
	id, key := d.createAccount(money.Dollar)
	cost := d.parseAmount(g.sendChat(key, 5, false).parseUsage().Get("cost"))
	server.crash()
	reply, health := g.sendChat(key, 5, true), g.sendRequest(t.Context(), "", "/healthz", "")
	if reply.status != 503 || health.status != 503 {
		t.Errorf("got %d %s, and %d from /healthz, expected 503 for both", reply.status, reply.body, health.status)
	}
	server.start(t)
	if actual := g.sendChat(key, 5, false); actual.status != 200 || d.getBalance(id) != money.Dollar-2*cost {
		t.Errorf("got %d %s and a balance of %v, expected 200 and %v", actual.status, actual.body, d.getBalance(id), money.Dollar-2*cost)
	}
}

func TestBillingOnShutdownAndTimeout(t *testing.T) {
	engine := startFaultyEngine(t)
	d := &deployment{T: t, directory: t.TempDir()}
	defaultTimeoutModel := fmt.Sprintf("[[model]]\nname = 'default-timeout'\nengine = 'openai'\nurls = [%q]\n", engine.URL) + flatPrice
	d.writeConfig(engine.formatModelConfig(t, "stall_seconds = 1\n") + defaultTimeoutModel + "[limits]\ndrain_seconds = 5\n")
	g := d.startGateway()
	id, key := d.createAccount(money.Dollar)
	assertStreamFails := func(model, fault string) {
		body := fmt.Sprintf(`{"model": %q, "messages": [{"role": "user", "content": "fault:%s"}], "stream": true}`, model, fault)
		actual := g.sendRequest(t.Context(), key, chatRoute, body)
		if !bytes.Contains(actual.body, []byte(`"content":"`)) || !bytes.Contains(actual.body, []byte(`data: {"error"`)) ||
			bytes.Contains(actual.body, []byte("[DONE]")) {
			t.Errorf("%s, %s: got %s, expected content and then an error event", model, fault, actual.body)
		}
	}
	var requests sync.WaitGroup
	for _, request := range [][2]string{
		{"hosted", "hang"}, {"hosted", "errorEvent"}, {"raw", "hang"}, {"raw", "errorEvent"}, {"default-timeout", "hang"},
	} {
		requests.Go(func() { assertStreamFails(request[0], request[1]) })
	}
	testutil.WaitUntil(t, time.Minute, "the requests", func() bool { return engine.requestCount.Load() == 5 })
	g.stop(syscall.SIGTERM)
	requests.Wait()
	if audit := d.runCLI("audit"); !g.process.ProcessState.Success() || audit.Get("holds").Int() > 0 || d.getBalance(id) != money.Dollar {
		t.Errorf("got %v and the audit %s, expected exit status 0, no holds and no charge", g.process.ProcessState, audit)
	}
}

func TestBillingBackupAndRestore(t *testing.T) {
	runOnEachDatabase(t, func(d *deployment) {
		d.writeConfig("")
		g := d.startGateway()
		id, key := d.createAccount(money.Dollar)
		cost := d.parseAmount(g.sendChat(key, 5, false).parseUsage().Get("cost"))
		backup := filepath.Join(d.directory, "backup")
		if d.postgres == nil {
			d.runCLI("backup", backup)
		} else {
			runCommand(d.T, nil, filepath.Join(d.postgres.binDirectory, "pg_dump"), "--format", "custom", "--file", backup, d.databaseURL)
		}
		g.sendChat(key, 50, false)
		g.stop(os.Kill)
		if databasePath := filepath.Join(d.directory, "data", "llamada.db"); d.postgres == nil {
			runCommand(d.T, nil, "rm", "-f", databasePath+"-wal", databasePath+"-shm")
			runCommand(d.T, nil, "cp", backup, databasePath)
		} else {
			d.databaseURL = dbtest.CreatePostgresDatabase(d, d.postgres.url)
			runCommand(d.T, nil, filepath.Join(d.postgres.binDirectory, "pg_restore"), "--single-transaction", "--dbname", d.databaseURL,
				backup)
			d.writeConfig("")
		}
		g.start()
		actual := g.sendChat(key, 5, false)
		if actual.status != 200 || d.getBalance(id) != money.Dollar-2*cost || d.runCLI("audit").Get("call_lines").Int() != 2 {
			d.Errorf("got status %d and a balance of %v, expected 200, %v and 2 usage records",
				actual.status, d.getBalance(id), money.Dollar-2*cost)
		}
	})
}

func TestBillingThroughSDKs(t *testing.T) {
	d := &deployment{T: t, directory: t.TempDir()}
	d.writeConfig("")
	g := d.startGateway()
	_, fundedKey := d.createAccount(money.Dollar)
	_, underfundedKey := d.createAccount(tokenPrice)
	var rejectedCount atomic.Int32
	countingProxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: g.address})
	countingProxy.ModifyResponse = func(response *http.Response) error {
		if response.StatusCode == http.StatusPaymentRequired {
			rejectedCount.Add(1)
		}
		return nil
	}
	proxy := httptest.NewServer(countingProxy)
	defer proxy.Close()
	output := strings.Fields(string(runCommand(t, nil, installPython(t, "sdk"), "sdk/billing.py", proxy.URL, fundedKey, underfundedKey)))
	records := gjson.GetBytes(g.sendRequest(t.Context(), fundedKey, "/v1/account/usage", "").body, "data").Array()
	if len(output) != 8 || len(records) != 4 || rejectedCount.Load() != 4 {
		t.Fatalf("got the SDK output %q, %d rejections and the usage records %v, expected 8, 4 and 4 items",
			output, rejectedCount.Load(), records)
	}
	for i, record := range records {
		if cost := d.parseAmount(record.Get("cost")); fmt.Sprint(int64(cost/tokenPrice)) != output[2*i] || output[2*i+1] != "402" {
			t.Errorf("the SDK output is %q, expected pair %d to be the token count of %s, and 402", output, i, record)
		}
	}
}
