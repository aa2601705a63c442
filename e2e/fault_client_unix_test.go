//go:build e2e && unix

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
)

// A streamGroup is a set of concurrent streaming requests on one account.
type streamGroup struct {
	*gatewayProcess
	id, key string
	results []httpResult
	clients sync.WaitGroup
}

const streamGroupFunds = 100 * money.Dollar

func (g *gatewayProcess) openStreams(count int, newBody func(i int) string) *streamGroup {
	s := &streamGroup{gatewayProcess: g, results: make([]httpResult, count)}
	s.id, s.key = g.createAccount(streamGroupFunds)
	for i := range count {
		s.clients.Go(func() { s.results[i] = g.sendRequest(g.Context(), s.key, chatRoute, newBody(i)) })
	}
	return s
}

// waitAndVerify waits for the streams, and checks that each completed and was charged the cost in its usage.
func (s *streamGroup) waitAndVerify() {
	if s.Failed() {
		return
	}
	s.clients.Wait()
	expectedBalance := streamGroupFunds
	for _, actual := range s.results {
		if !strings.HasSuffix(string(actual.body), "data: [DONE]\n\n") {
			s.Fatalf("got %d %s, expected a complete stream", actual.status, actual.body)
		}
		expectedBalance -= s.parseAmount(actual.parseUsage().Get("cost"))
	}
	s.waitForNoHolds()
	if s.getBalance(s.id) != expectedBalance {
		s.Errorf("the balance is %v, expected %v", s.getBalance(s.id), expectedBalance)
	}
}

func newHangBody(i int) string { return newFaultBody(faultyModels[i%len(faultyModels)], "hang", 999) }

func TestFault2000OpenStreams(t *testing.T) {
	// The streams start and end in batches, because a database write times out if it waits too long, which can happen under load.
	const count, batchSize = 2000, 250
	g, engine := startOnFaultyEngine(t, "stall_seconds = 600\n", "")
	baselineMetrics := g.scrapeMetrics()
	var accounts []*streamGroup
	for openCount := int32(batchSize); openCount <= count; openCount += batchSize {
		accounts = append(accounts, g.openStreams(batchSize, newHangBody))
		testutil.WaitUntil(t, time.Minute, "the streams", func() bool { return engine.activeCount.Load() == openCount })
	}
	metricsUnderLoad := g.scrapeMetrics()
	getIncreasePerStream := func(metric string) float64 { return (metricsUnderLoad[metric] - baselineMetrics[metric]) / count }
	t.Logf("each stream uses %.0f kB and %.1f goroutines",
		getIncreasePerStream("process_resident_memory_bytes")/1000, getIncreasePerStream("go_goroutines"))

	_, otherKey := g.createAccount(money.Dollar)
	if actual := g.sendChat(otherKey, 5, true); !actual.parseUsage().Exists() {
		t.Errorf("a concurrent request got %d %s, expected a complete response", actual.status, actual.body)
	}
	for remainingCount := count - batchSize; remainingCount >= 0; remainingCount -= batchSize {
		for range batchSize {
			engine.resume <- struct{}{}
		}
		testutil.WaitUntil(t, time.Minute, "the streams to end", func() bool {
			return int(g.scrapeMetrics()["llamada_requests_open"]) <= remainingCount
		})
	}
	for _, account := range accounts {
		account.waitAndVerify()
	}
	g.waitForGoroutineCount(baselineMetrics["go_goroutines"])
}

// waitForGoroutineCount waits until the goroutine count exceeds baseline by less than 20.
func (g *gatewayProcess) waitForGoroutineCount(baseline float64) {
	g.Helper()
	http.DefaultClient.CloseIdleConnections()
	testutil.WaitUntil(g, time.Minute, "the goroutines to end", func() bool { return g.scrapeMetrics()["go_goroutines"] < baseline+20 })
}

func TestFaultSIGTERMDrainsStreams(t *testing.T) {
	g, engine := startOnFaultyEngine(t, "", "[limits]\ndrain_seconds = 600\n")
	remoteStreams := g.openStreams(20, newHangBody)
	testutil.WaitUntil(t, time.Minute, "the streams", func() bool { return engine.activeCount.Load() == 20 })
	embeddedStreams := g.openStreams(20, func(int) string { return newChatBody(1000, true) })
	testutil.WaitUntil(t, time.Minute, "the embedded engine's streams", func() bool {
		metrics := g.scrapeMetrics()
		return metrics["llamada_requests_open"]+metrics[`llamada_replies_total{ending="length",model="tiny"}`] >= 40
	})
	requireNoError(t, g.process.Process.Signal(syscall.SIGTERM))
	testutil.WaitUntil(t, time.Minute, "new requests to be rejected", func() bool {
		return g.sendRequest(t.Context(), "", "/healthz", "").status != http.StatusOK
	})
	close(engine.resume)
	requireNoError(t, g.process.Wait())
	if holdCount := g.runCLI("audit").Get("holds").Int(); holdCount > 0 {
		t.Errorf("%d holds remain, expected 0", holdCount)
	}
	remoteStreams.waitAndVerify()
	embeddedStreams.waitAndVerify()
}

// sendRawRequest writes a Chat request except for its last omittedBytes bytes, and does not read the response.
func (g *gatewayProcess) sendRawRequest(key, body string, omittedBytes int) *net.TCPConn {
	conn := testutil.Must(net.Dial("tcp", g.address)).(*net.TCPConn)
	g.Cleanup(func() { _ = conn.Close() })
	request := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s",
		chatRoute, g.address, key, len(body), body)
	testutil.Must(io.WriteString(conn, request[:len(request)-omittedBytes]))
	return conn
}

func TestFaultClientsDisconnect(t *testing.T) {
	g, engine := startOnFaultyEngine(t, "stall_seconds = 600\n", "")
	baselineMetrics := g.scrapeMetrics()["go_goroutines"]
	id, key := g.createAccount(money.Dollar)
	const count = 40
	for i := range count {
		_ = g.sendRawRequest(key, newHangBody(i), 1+2*i).Close()
		conn := g.sendRawRequest(key, newHangBody(i), 0)
		for lines := bufio.NewScanner(conn); lines.Scan() && !strings.Contains(lines.Text(), `"content":"Q`); {
		}
		if i%3 == 0 {
			_ = conn.SetLinger(0) // Close sends RST instead of FIN
		}
		_ = conn.Close()
	}
	testutil.WaitUntil(t, time.Minute, "the engine requests to end", func() bool { return engine.activeCount.Load() == 0 })
	lines := g.verifyUsageRecords(id, key, money.Dollar)
	if len(lines) != count || engine.requestCount.Load() != count {
		t.Errorf("got %d engine requests and %d usage records, expected %d of each", engine.requestCount.Load(), len(lines), count)
	}
	for _, record := range lines {
		if outputCount := record.Get("output_tokens").Int(); outputCount < 1 || outputCount > 4*int64(len(canary)+1) {
			t.Errorf("the usage record is %s, expected 1 to %d output tokens", record, 4*(len(canary)+1))
		}
	}
	g.waitForGoroutineCount(baselineMetrics)
}

func TestFaultClientsStall(t *testing.T) {
	g, engine := startOnFaultyEngine(t, "", "")
	baselineMetrics := g.scrapeMetrics()["go_goroutines"]
	id, key := g.createAccount(streamGroupFunds)
	const unreadCount = 40 // more than the embedded engine's limit on concurrent sequences
	body := newChatBody(1000, true)
	for range unreadCount {
		_ = g.sendRawRequest(key, body, 0).SetReadBuffer(1)
	}
	stalledConns := []*net.TCPConn{
		g.sendRawRequest(key, body, len(body)+10),
		g.sendRawRequest(key, body, 10),
		g.sendRawRequest(key, newFaultBody("hosted", "endless", 50_000_000), 0),
	}
	testutil.WaitUntil(t, 3*time.Minute, "the embedded engine to be free", func() bool {
		metrics := g.scrapeMetrics()
		return metrics["llamada_requests_open"] > 1 && engine.requestCount.Load() == 1 && g.sendChat(key, 5, true).parseUsage().Exists() &&
			metrics[`llamada_engine_running{model="tiny"}`] == 0 && metrics[`llamada_replies_total{ending="length",model="tiny"}`] > 0
	})
	if testing.Short() { // skips the gateway's one-minute timeout for a stalled client
		for _, conn := range stalledConns {
			_ = conn.Close()
		}
	}
	testutil.WaitUntil(t, 3*time.Minute, "the stalled requests to end", func() bool {
		return g.scrapeMetrics()["llamada_requests_open"] == 0 && engine.activeCount.Load() == 0
	})
	completeCount, hostedCount := 0, 0
	for _, record := range g.verifyUsageRecords(id, key, streamGroupFunds) {
		if record.Get("model").Str == "hosted" {
			hostedCount++
		} else if record.Get("output_tokens").Int() == 1000 {
			completeCount++
		}
	}
	if completeCount != unreadCount || hostedCount != 1 {
		t.Errorf("%d embedded and %d hosted responses were charged, expected %d and 1", completeCount, hostedCount, unreadCount)
	}
	g.waitForGoroutineCount(baselineMetrics + unreadCount)
}
