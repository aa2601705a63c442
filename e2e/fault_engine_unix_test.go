//go:build e2e && unix

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
)

const chatRoute = "/v1/chat/completions"

// startOnFaultyEngine returns a gateway with metrics, the tiny model and the faultyModels.
func startOnFaultyEngine(t *testing.T, modelOptions, tables string) (*gatewayProcess, *faultyEngine) {
	engine, d := startFaultyEngine(t), &deployment{T: t, directory: t.TempDir()}
	d.writeConfig(engine.formatModelConfig(t, modelOptions) + tables + "[metrics]\nlisten = '127.0.0.1:0'\n")
	return d.startGateway(), engine
}

// scrapeMetrics returns the gateway's metric values, keyed by name and labels.
func (g *gatewayProcess) scrapeMetrics() map[string]float64 {
	output := testutil.Must(os.ReadFile(filepath.Join(g.directory, "output")))
	address := regexp.MustCompile(`url=http://(\S+)/metrics`).FindSubmatch(output)[1]
	values := map[string]float64{}
	result := (&gatewayProcess{address: string(address)}).sendRequest(g.Context(), "", "/metrics", "")
	for line := range strings.Lines(string(result.body)) {
		index := strings.LastIndex(line, " ")
		values[line[:index]] = gjson.Parse(line[index:]).Float()
	}
	return values
}

func newFaultBody(model, fault string, maxTokens int) string {
	return fmt.Sprintf(`{"model": %q, "messages": [{"role": "user", "content": "fault:%s"}], "max_tokens": %d, "stream": true}`,
		model, fault, maxTokens)
}

func TestFaultEngineSendsGarbage(t *testing.T) {
	g, engine := startOnFaultyEngine(t, "stall_seconds = 2\n", "")
	const maxTokens = 300
	recoverableFaults := []string{"endless", "highCount", "negativeCount"}
	var models sync.WaitGroup
	for _, model := range faultyModels {
		id, key := g.createAccount(money.Dollar)
		cases := append([]string{"abort", "hang", "endlessLine", "keepAlive", "garbage", "wrongTypes"}, recoverableFaults...)
		if model != "hosted" {
			cases = append(cases, "highID", "negativeID", "textID")
		}
		models.Go(func() {
			var spentAmount money.Amount
			for _, fault := range append(cases, "none") {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				actual := g.sendRequest(ctx, key, chatRoute, newFaultBody(model, fault, maxTokens))
				cancel()
				usage := actual.parseUsage()
				cost, _ := money.Parse(usage.Get("cost").Str) // an error response has no cost
				spentAmount += cost
				outputCount := usage.Get("completion_tokens").Int()
				isFinished := cost > 0 && outputCount > 0 && outputCount <= maxTokens && usage.Get("prompt_tokens").Int() < 50
				isFailed := cost == 0 && actual.status != 402 && bytes.Contains(actual.body, []byte(`{"error"`)) &&
					!bytes.Contains(actual.body, []byte("Its log has the cause"))
				isExpected := isFinished && (fault == "none" || slices.Contains(recoverableFaults, fault)) || isFailed && fault != "none"
				if !isExpected {
					t.Errorf("%s, %s: got %d ...%s, expected a free engine error or a plausible usage",
						model, fault, actual.status, actual.body[max(0, len(actual.body)-400):])
				}
			}
			g.verifyUsageRecords(id, key, money.Dollar)
			if g.getBalance(id) != money.Dollar-spentAmount {
				t.Errorf("%s: the balance is %v, expected %v", model, g.getBalance(id), money.Dollar-spentAmount)
			}
		})
	}
	models.Wait()
	testutil.WaitUntil(t, time.Minute, "the engine requests to end", func() bool { return engine.activeCount.Load() == 0 })
}

func TestFaultOneAccountFloodsTheEngine(t *testing.T) {
	const floodCount, backlog = 100, 32
	g, engine := startOnFaultyEngine(t, "", "")
	for _, model := range []string{"hosted", "raw"} {
		streams := g.openStreams(floodCount, func(int) string { return newFaultBody(model, "noResponse", 99) })
		defer streams.waitAndVerify()
		testutil.WaitUntil(t, time.Minute, "the flood", func() bool {
			return g.scrapeMetrics()[fmt.Sprintf("llamada_engine_waiting{model=%q}", model)] == floodCount
		})
		_, otherKey := g.createAccount(money.Dollar)
		if actual := g.sendRequest(t.Context(), otherKey, chatRoute, newFaultBody(model, "none", 99)); !actual.parseUsage().Exists() {
			t.Errorf("%s: the other account got %s, expected a complete response", model, actual.body)
		}
	}
	if actual := engine.requestCount.Load(); actual != 2*(backlog+1) {
		t.Errorf("the engine received %d requests, expected %d", actual, 2*(backlog+1))
	}
	close(engine.resume)
}

func TestFaultDatabaseRestartsUnderLoad(t *testing.T) {
	d := newPostgresDeployment(t)
	server := d.postgres
	d.writeConfig("")
	load := startLoad(d.startGateway())
	defer load.stop()
	for range 3 {
		load.waitForIncrease(&load.successCount, "replies")
		server.crash()
		server.start(t)
	}
	load.waitForIncrease(&load.successCount, "replies after the last restart")
	finishedCount, truncatedCount := load.verifyCharges()
	t.Logf("%d responses were charged once, and %d were truncated after their charge", finishedCount, truncatedCount)
	if load.failureCount.Load() == 0 {
		t.Error("no request failed, expected some to overlap the restarts")
	}
}
