//go:build e2e && unix

package e2e

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
)

// A loadClient sends sequential requests on its own account, so that its usage records can be matched to its responses.
type loadClient struct {
	id, key  string
	attempts []requestAttempt
}

// A requestAttempt is one request. Adjacent attempts have different values of tokenCount, which identifies their usage records.
type requestAttempt struct {
	tokenCount int64
	isFinished bool
	cost       string
}

// A loadGenerator sends a continuous load to the tiny model.
type loadGenerator struct {
	*gatewayProcess
	clients                    []loadClient
	successCount, failureCount atomic.Int64
	stop                       func()
}

const loadClientFunds = 100 * money.Dollar

func startLoad(gateways ...*gatewayProcess) *loadGenerator {
	ctx, cancel := context.WithCancel(gateways[0].Context())
	var clients sync.WaitGroup
	load := &loadGenerator{gatewayProcess: gateways[0], clients: make([]loadClient, 6), stop: func() { cancel(); clients.Wait() }}
	for i := range load.clients {
		client := &load.clients[i]
		client.id, client.key = load.createAccount(loadClientFunds)
		clients.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				tokenCount := 1 + n%40 + 280*(n%16/15) // one request in 16 exceeds the initial hold
				cost := gateways[(i+n/3)%len(gateways)].sendChat(client.key, tokenCount, n%2 == 0).parseUsage().Get("cost").Str
				client.attempts = append(client.attempts, requestAttempt{int64(tokenCount), cost != "", cost})
				if cost != "" {
					load.successCount.Add(1)
				} else {
					load.failureCount.Add(1)
					time.Sleep(30 * time.Millisecond)
				}
			}
		})
	}
	return load
}

// waitForIncrease waits until count has increased by 20.
func (load *loadGenerator) waitForIncrease(count *atomic.Int64, description string) {
	load.Helper()
	target := count.Load() + 20
	testutil.WaitUntil(load, 3*time.Minute, description, func() bool { return count.Load() >= target })
}

// verifyCharges stops the load and compares the ledger with the clients' responses. It returns the number of complete responses, and
// the number of responses that were charged but truncated.
func (load *loadGenerator) verifyCharges() (finishedCount, truncatedCount int) {
	load.stop()
	for _, client := range load.clients {
		records := load.verifyUsageRecords(client.id, client.key, loadClientFunds)
		truncatedCount += len(records)
		if !areRecordsConsistent(client.attempts, records) {
			load.Errorf("the usage records are %v, expected them to match the requests %v", records, client.attempts)
		}
	}
	finishedCount = int(load.successCount.Load())
	return finishedCount, truncatedCount - finishedCount
}

// verifyUsageRecords audits the ledger and returns the usage records of account id. Each must be charged at tokenPrice, and the
// balance must equal funds minus their sum.
func (g *gatewayProcess) verifyUsageRecords(id, key string, funds money.Amount) (records []gjson.Result) {
	g.Helper()
	g.waitForNoHolds()
	for query := ""; ; query = "?after=" + records[len(records)-1].Get("id").String() {
		var actual httpResult
		testutil.WaitUntil(g, 3*time.Minute, "the usage route to pass the rate limit on failed requests", func() bool {
			actual = g.sendRequest(g.Context(), key, "/v1/account/usage"+query, "")
			return actual.status == 200
		})
		page := gjson.GetBytes(actual.body, "data").Array()
		records = append(records, page...)
		if len(page) == 0 {
			break
		}
	}
	for _, record := range records {
		cost := g.parseAmount(record.Get("cost"))
		funds -= cost
		tokenCount := record.Get("input_tokens").Int() + record.Get("cached_input_tokens").Int() + record.Get("output_tokens").Int()
		if expected := tokenPrice * money.Amount(tokenCount); cost != expected {
			g.Errorf("the usage record is %s, expected a cost of %v", record, expected)
		}
	}
	if balance := g.getBalance(id); balance != funds {
		g.Errorf("the balance is %v, expected %v from the usage records", balance, funds)
	}
	return records
}

// areRecordsConsistent reports whether, in order, each finished attempt has exactly one record and each other attempt at most one.
func areRecordsConsistent(attempts []requestAttempt, records []gjson.Result) bool {
	positions := map[int]bool{0: true} // the possible numbers of records matched by the preceding attempts
	for _, attempt := range attempts {
		next := map[int]bool{}
		for index := range positions {
			if !attempt.isFinished {
				next[index] = true
			}
			if index < len(records) && records[index].Get("output_tokens").Int() == attempt.tokenCount &&
				(!attempt.isFinished || records[index].Get("cost").Str == attempt.cost) {
				next[index+1] = true
			}
		}
		positions = next
	}
	return positions[len(records)]
}
