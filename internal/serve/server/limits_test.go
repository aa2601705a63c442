package server_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/pricing"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/serve/server"
)

// A blockingServer is a server whose model blocks each request until unblockAll.
type blockingServer struct {
	*testing.T
	*server.Server
	started, unblocked chan struct{}
	requests           sync.WaitGroup
}

func newBlockingServer(t *testing.T, limits server.Limits) *blockingServer {
	fixture := &blockingServer{T: t, started: make(chan struct{}), unblocked: make(chan struct{})}
	fixture.Server = newServer(t.Output(),
		gateway.Model{Name: "m", Model: modelFunc(func(context.Context, *llamada.Request) llamada.Stream {
			return func(yield func(llamada.Event, error) bool) {
				select {
				case fixture.started <- struct{}{}:
					<-fixture.unblocked
				case <-fixture.unblocked:
				}
				_ = yield(llamada.Event{Kind: llamada.EventStart}, nil) &&
					yield(llamada.Event{Kind: llamada.EventFinish, Ending: llamada.EndTurn}, nil)
			}
		})})
	fixture.Limits = limits
	return fixture
}

// enableFreeBilling turns on billing with a price of zero.
func enableFreeBilling(t *testing.T, s *server.Server, signupsPerMinute int) {
	zeroPrice := &pricing.Dollars{}
	var err error
	s.Billing, err = billing.New(t.Context(), dbtest.Open(t, dbtest.CreateSource(t)),
		billing.Options{Prices: map[string]pricing.Rule{"m": {Input: zeroPrice, Output: zeroPrice}},
			SignupsPerMinute: signupsPerMinute}, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
}

func (s *blockingServer) newKey(balance money.Amount) string {
	key, err := s.Billing.Accounts.Create(s.Context())
	if err == nil && balance > 0 {
		_, err = s.Billing.Ledger.Credit(s.Context(), ledger.Credit{ID: key.Account, Account: key.Account, Amount: balance})
	}
	if err != nil {
		s.Fatal(err)
	}
	return key.Secret
}

func (s *blockingServer) postBody(key string, size int) *httptest.ResponseRecorder {
	return sendRequest(s.Server, postChat, "{}"+strings.Repeat(" ", size-2), "X-Api-Key", key)
}

// startBlockedRequests starts requestCount requests, and returns when all are blocked in the model.
func (s *blockingServer) startBlockedRequests(requestCount int, key string, size int) {
	for range requestCount {
		responses := make(chan *httptest.ResponseRecorder, 1)
		s.requests.Go(func() {
			w := s.postBody(key, size)
			responses <- w
			expectResponse(s.T, w, 200)
		})
		select {
		case <-s.started:
		case w := <-responses:
			s.Fatalf("got the response %s, expected the request to block", w.Body)
		}
	}
}

func (s *blockingServer) unblockAll() {
	close(s.unblocked)
	s.requests.Wait()
}

func TestConcurrentRequestsAreLimitedPerKey(t *testing.T) {
	fixture := newBlockingServer(t, server.Limits{MaxRequestsPerKey: 3})
	enableFreeBilling(t, fixture.Server, 0)
	busyKey, otherKey := fixture.newKey(0), fixture.newKey(0)
	fixture.startBlockedRequests(3, busyKey, 2)
	expectResponse(t, fixture.postBody(busyKey, 2), 429, "error.message", `"This key is at its limit of 3 requests at a time."`)
	fixture.startBlockedRequests(1, otherKey, 2)
	fixture.unblockAll()
	expectResponse(t, fixture.postBody(busyKey, 2), 200)
}

func TestInFlightBodyBytesAreLimited(t *testing.T) {
	const mib = 1 << 20
	fixture := newBlockingServer(t, server.Limits{MaxBodyBytes: mib, MaxTotalBodyBytes: 8 * mib})
	enableFreeBilling(t, fixture.Server, 0)
	expectedError := []string{"error.message", `"This account's requests in flight exceed their limit of 2 MiB in total."`}
	fundedKey := fixture.newKey(money.Dollar)
	fixture.startBlockedRequests(2, fundedKey, mib-4) // its one value counts for four bytes
	expectResponse(t, fixture.postBody(fundedKey, 2), 429, expectedError...)
	fixture.startBlockedRequests(1, fixture.newKey(0), mib-4)
	fixture.startBlockedRequests(1, fixture.newKey(0), mib-4)
	expectResponse(t, fixture.postBody(fixture.newKey(0), 2), 429, expectedError...)
	fixture.startBlockedRequests(2, fixture.newKey(money.Dollar), mib-4)
	fixture.startBlockedRequests(2, fixture.newKey(money.Dollar), mib-4)
	expectResponse(t, fixture.postBody(fixture.newKey(money.Dollar), 2), 503, "error.code", `"overloaded"`)
	fixture.unblockAll()
	for range 20 {
		expectResponse(t, fixture.postBody(fundedKey, mib), 200)
		expectResponse(t, fixture.postBody(fundedKey, mib+1), 413, "error.message", `"The request's body exceeds the limit of 1 MiB."`)
	}
}

func TestJSONValuesCountTowardBodyLimit(t *testing.T) {
	fixture := newBlockingServer(t, server.Limits{MaxBodyBytes: 1 << 20})
	enableFreeBilling(t, fixture.Server, 0)
	key, values := fixture.newKey(money.Dollar), `{"x":[0`+strings.Repeat(",0", 200_000)+"]}"
	fixture.requests.Go(func() { expectResponse(t, sendRequest(fixture.Server, postChat, values, "X-Api-Key", key), 200) })
	<-fixture.started
	statuses := make(chan int, 1)
	fixture.requests.Go(func() { statuses <- fixture.postBody(key, 100_000).Code })
	select {
	case <-fixture.started:
		t.Error("400 kB of JSON values and 100 kB of text were admitted, expected them to exceed 1 MiB")
	case status := <-statuses:
		if status != http.StatusTooManyRequests {
			t.Errorf("got status %d, expected 429", status)
		}
	}
	fixture.unblockAll()
}

func TestAccountRoutesHaveSmallBodyLimit(t *testing.T) {
	fixture := newBlockingServer(t, server.Limits{})
	enableFreeBilling(t, fixture.Server, 0)
	expectResponse(t, sendRequest(fixture.Server, "POST /v1/account/keys", "{}"+strings.Repeat(" ", 4<<10), "X-Api-Key", fixture.newKey(0)),
		413, "error.message", `"The request's body exceeds the limit of 4 KiB."`)
}

// A concurrencyRecorder records the maximum number of concurrent CountTokens calls.
type concurrencyRecorder struct {
	llamada.Model
	activeCount, maxActiveCount atomic.Int64
}

func (c *concurrencyRecorder) CountTokens(context.Context, *llamada.Request) (int, error) {
	c.maxActiveCount.Store(max(c.maxActiveCount.Load(), c.activeCount.Add(1)))
	time.Sleep(10 * time.Millisecond)
	c.activeCount.Add(-1)
	return 1, nil
}

func TestUnfundedAccountsCountTokensSerially(t *testing.T) {
	counter := &concurrencyRecorder{}
	fixture := &blockingServer{T: t, Server: newServer(t.Output(), gateway.Model{Name: "m", Model: counter})}
	enableFreeBilling(t, fixture.Server, 0)
	for _, key := range []string{fixture.newKey(0), fixture.newKey(0), fixture.newKey(0), fixture.newKey(0)} {
		fixture.requests.Go(func() {
			expectResponse(t, sendRequest(fixture.Server, "POST /v1/responses/input_tokens", `{"input": "a"}`, "X-Api-Key", key),
				200, "input_tokens", "1")
		})
	}
	if fixture.requests.Wait(); counter.maxActiveCount.Load() != 1 {
		t.Errorf("got %d concurrent calls, expected 1", counter.maxActiveCount.Load())
	}
}

// startTCPServer serves s on a loopback port, and returns a function that opens a connection and sends a raw request.
func startTCPServer(t *testing.T, s *server.Server) (dial func(rawRequest string) *bufio.Reader) {
	httpServer := httptest.NewUnstartedServer(nil)
	httpServer.Config = s.NewHTTPServer()
	httpServer.Start()
	t.Cleanup(httpServer.Close)
	return func(rawRequest string) *bufio.Reader {
		conn, err := net.Dial("tcp", httpServer.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_, _ = io.WriteString(conn, rawRequest) // the server may close the connection during the write
		return bufio.NewReader(conn)
	}
}

func readStatus(t *testing.T, conn *bufio.Reader) int {
	t.Helper()
	reply, err := http.ReadResponse(conn, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return reply.StatusCode
}

const rawChatHeaders = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"

func TestIdleConnectionsAreEvicted(t *testing.T) {
	fixture := newBlockingServer(t, server.Limits{MaxConnections: 3})
	dial, completeRequest := startTCPServer(t, fixture.Server), rawChatHeaders+"Content-Length: 2\r\n\r\n{}"
	firstConn := dial(completeRequest)
	<-fixture.started
	var idleConns []*bufio.Reader
	for range 10 {
		idleConns = append(idleConns, dial(rawChatHeaders))
	}
	last := dial(completeRequest)
	<-fixture.started
	for _, conn := range idleConns[:9] {
		if _, err := conn.ReadByte(); err == nil {
			t.Error("an idle connection received data, expected it to be closed")
		}
	}
	fixture.unblockAll()
	if readStatus(t, firstConn) != 200 || readStatus(t, last) != 200 {
		t.Error("an active request failed, expected status 200 while only idle connections are evicted")
	}
}

func TestConnectionsWithIncompleteBodiesAreEvicted(t *testing.T) {
	fixture := newBlockingServer(t, server.Limits{MaxConnections: 3})
	dial := startTCPServer(t, fixture.Server)
	for range 10 {
		status := readStatus(t, dial(rawChatHeaders+"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n"))
		if status != http.StatusContinue {
			t.Fatalf("got status %d, expected 100", status)
		}
	}
	fixture.unblockAll()
	if status := readStatus(t, dial(rawChatHeaders+"Content-Length: 2\r\n\r\n{}")); status != http.StatusOK {
		t.Errorf("got status %d, expected 200", status)
	}
}

func TestHTTP2StreamsCountAsConnections(t *testing.T) {
	httpServer := httptest.NewUnstartedServer(nil)
	httpServer.Config, httpServer.EnableHTTP2 = newBlockingServer(t, server.Limits{MaxConnections: 3}).NewHTTPServer(), true
	httpServer.StartTLS()
	defer httpServer.Close()
	defer httpServer.CloseClientConnections()
	results := make(chan error, 5)
	post := func(body io.Reader) {
		reply, err := httpServer.Client().Post(httpServer.URL+"/v1/chat/completions", "", body)
		if err == nil {
			_ = reply.Body.Close()
		}
		results <- err
	}
	post(nil) // later requests reuse its connection
	if <-results != nil {
		t.Fatal("the first request failed, expected a response")
	}
	for range 4 {
		body, bodyWriter := io.Pipe()
		defer bodyWriter.Close()
		go post(body)
	}
	if <-results == nil {
		t.Error("a request got a response, expected its connection to be evicted")
	}
}

func TestOversizedRequestIsRejectedEarly(t *testing.T) {
	fixture := newBlockingServer(t, server.Limits{MaxBodyBytes: 1 << 20})
	dial, oversizedBytes := startTCPServer(t, fixture.Server), 1<<20+1
	for request, expected := range map[string]int{
		"Expect: 100-continue\r\nContent-Length: 99999999999\r\n\r\n":                                                               413,
		fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", oversizedBytes, strings.Repeat(" ", oversizedBytes)): 413,
		"X-Long: " + strings.Repeat("x", 70<<10) + "\r\n\r\n":                                                                       431,
	} {
		if status := readStatus(t, dial(rawChatHeaders+request)); status != expected {
			t.Errorf("%.40q: got %d, expected %d", request, status, expected)
		}
	}
}
