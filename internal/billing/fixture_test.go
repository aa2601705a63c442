package billing_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/pricing"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/fakeengine"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// A scriptedEngine generates the token x, as directives in the prompt specify: write=N sets the token count, cached=N the cached
// token count, and then=fail, reject, panic or wait the ending.
type scriptedEngine struct {
	tokenizer                  *token.Tokenizer
	requestCount, runningCount atomic.Int64
}

var directivePattern = regexp.MustCompile(`(write|cached|then)=(\w+)`)

func (e *scriptedEngine) decodePrompt(request engine.Request) string {
	var prompt strings.Builder
	for _, id := range request.Prompt {
		prompt.WriteString(e.tokenizer.Piece(id).Text)
	}
	return prompt.String()
}

func (e *scriptedEngine) Generate(ctx context.Context, request engine.Request) iter.Seq2[engine.Chunk, error] {
	return func(yield func(engine.Chunk, error) bool) {
		e.requestCount.Add(1)
		e.runningCount.Add(1)
		defer e.runningCount.Add(-1)
		prompt, directives := e.decodePrompt(request), map[string]string{}
		for _, match := range directivePattern.FindAllStringSubmatch(prompt, -1) {
			directives[match[1]] = match[2]
		}
		outputLength, _ := strconv.Atoi(directives["write"])
		cachedTokens, _ := strconv.Atoi(directives["cached"])
		for n := 0; n <= min(outputLength, request.MaxTokens); n++ {
			if !yield(engine.Chunk{Tokens: e.tokenizer.EncodeContinuation("x")[:min(n, 1)], CachedTokens: cachedTokens}, nil) {
				return
			}
		}
		switch {
		case outputLength >= request.MaxTokens:
			yield(engine.Chunk{FinishReason: engine.FinishLength, CachedTokens: cachedTokens}, nil)
		case directives["then"] == "wait":
			<-ctx.Done()
			yield(engine.Chunk{}, ctx.Err())
		case directives["then"] == "fail":
			yield(engine.Chunk{}, errors.New("injected engine failure"))
		case directives["then"] == "reject":
			yield(engine.Chunk{}, &llamada.Error{Kind: llamada.KindGeneration, Message: "The output is invalid."})
		case directives["then"] == "panic":
			panic(prompt)
		default:
			yield(engine.Chunk{FinishReason: engine.FinishEndOfTurn, CachedTokens: cachedTokens}, nil)
		}
	}
}

// A fixture is a server with billing. Only the engine of its model, "m", is a fake.
type fixture struct {
	*testing.T
	*billing.Service
	source   string
	gateway  *gateway.Gateway
	pipeline *pipeline.Pipeline
	engine   *scriptedEngine
	handler  http.Handler
	url      string
}

func parseUSD(text string) money.Amount { return testutil.Must(money.Parse(text)) }

func newFixture(t *testing.T, input, cached, output string) *fixture {
	model, _ := fakeengine.NewModel(t, tinymodel.Write(t, tinymodel.Options{Markers: true}), "", 200_000, nil)
	f := &fixture{T: t, source: dbtest.CreateSource(t), pipeline: model.Model.(*pipeline.Pipeline)}
	f.engine = &scriptedEngine{tokenizer: f.pipeline.Tokenizer}
	model.Name, f.pipeline.Name, f.pipeline.Engine = "m", "m", f.engine
	f.gateway = &gateway.Gateway{Models: []gateway.Model{model}}

	log := server.NewLog(t.Output(), false)
	var err error
	f.Service, err = billing.New(t.Context(), dbtest.Open(t, f.source), billing.Options{
		Prices: map[string]pricing.Rule{"m": {Input: &pricing.Dollars{Amount: parseUSD(input)},
			CachedInput: &pricing.Dollars{Amount: parseUSD(cached)}, Output: &pricing.Dollars{Amount: parseUSD(output)}}},
		SignupsPerMinute: 30,
	}, log)
	f.requireNoError(err)
	var maintenance sync.WaitGroup
	maintenance.Go(func() { f.Service.Run(t.Context()) })
	handler := server.New(log)
	handler.Billing = f.Service
	handler.SetGateway(f.gateway)
	httpServer := httptest.NewServer(handler)
	f.handler, f.url = handler, httpServer.URL
	t.Cleanup(func() {
		httpServer.Close()
		maintenance.Wait()
		audit, err := (ledger.Ledger{DB: f.Ledger.DB, Now: time.Now}).Audit(context.Background())
		if err != nil || len(audit.Violations) > 0 || audit.HoldCount > 0 {
			t.Errorf("got audit %+v and error %v, expected no violations and no holds", audit, err)
		}
	})
	return f
}

func (f *fixture) requireNoError(err error) {
	if f.Helper(); err != nil {
		f.Fatal(err)
	}
}

type modelFunc func(context.Context, *llamada.Request) llamada.Stream

func (f modelFunc) Stream(ctx context.Context, r *llamada.Request) llamada.Stream { return f(ctx, r) }

// A testClient sends requests with one API key.
type testClient struct {
	*fixture
	account.NewKey
}

func (f *fixture) createClient(funds string) testClient {
	key, err := f.Accounts.Create(f.Context(), func(tx *db.Tx, id string) error {
		_, err := f.Ledger.CreditInTx(tx, ledger.Credit{ID: id, Account: id, Amount: parseUSD(funds)})
		return err
	})
	f.requireNoError(err)
	return testClient{f, key}
}

type response struct {
	status int
	header http.Header
	body   string
}

func (r response) getField(path string) string { return gjson.Get(r.body, path).String() }

// findLastField returns the last value of field anywhere in the body, streamed or not.
func (r response) findLastField(field string) string {
	matches := regexp.MustCompile(`"`+field+`":"?([\w.]+)`).FindAllStringSubmatch(r.body, -1)
	if matches == nil {
		return ""
	}
	return matches[len(matches)-1][1]
}

func (r response) findLastInt(field string) int {
	n, _ := strconv.Atoi(r.findLastField(field))
	return n
}

func (c testClient) startRequest(ctx context.Context, route, body string) (*http.Response, error) {
	method, path, _ := strings.Cut(route, " ")
	request, _ := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	if c.Secret != "" {
		request.Header.Set("Authorization", "Bearer "+c.Secret)
	}
	return http.DefaultClient.Do(request)
}

// send returns a response with status 0 if the connection fails.
func (c testClient) send(route, body string) response {
	httpResponse, err := c.startRequest(c.Context(), route, body)
	if err != nil {
		return response{body: err.Error()}
	}
	defer httpResponse.Body.Close()
	text, _ := io.ReadAll(httpResponse.Body)
	return response{httpResponse.StatusCode, httpResponse.Header, string(text)}
}

const postChat = "POST /v1/chat/completions"

func formatChatBody(prompt string, maxTokens int, stream bool) string {
	return fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}], "max_tokens": %d, "stream": %t}`, prompt, maxTokens, stream)
}

func (c testClient) sendChat(prompt string, maxTokens int) response {
	return c.send(postChat, formatChatBody(prompt, maxTokens, false))
}

// buildDialectRequests returns the route and body of one request in each dialect, streamed and not.
func buildDialectRequests(prompt string, maxTokens int) (requests [][2]string) {
	for stream, method := range map[bool]string{false: "generateContent", true: "streamGenerateContent?alt=sse"} {
		requests = append(requests,
			[2]string{postChat, formatChatBody(prompt, maxTokens, stream)},
			[2]string{"POST /v1/messages", formatChatBody(prompt, maxTokens, stream)},
			[2]string{"POST /v1/responses", fmt.Sprintf(`{"input": %q, "max_output_tokens": %d, "stream": %t}`, prompt, maxTokens, stream)},
			[2]string{"POST /v1beta/models/m:" + method,
				fmt.Sprintf(`{"contents": [{"parts": [{"text": %q}]}], "generationConfig": {"maxOutputTokens": %d}}`, prompt, maxTokens)})
	}
	return requests
}

// streamChat reads tokenCount tokens of a Chat stream, and returns a function that reads the remainder.
func (c testClient) streamChat(ctx context.Context, prompt string, tokenCount int) (readRest func() string) {
	httpResponse, err := c.startRequest(ctx, postChat, formatChatBody(prompt, 100_000, true))
	c.requireNoError(err)
	c.Cleanup(func() { _ = httpResponse.Body.Close() })
	reader := bufio.NewReader(httpResponse.Body)
	for tokenCount > 0 {
		route, err := reader.ReadBytes('\n')
		c.requireNoError(err)
		tokenCount -= len(gjson.GetBytes(bytes.TrimPrefix(route, []byte("data:")), "choices.0.delta.content").Str)
	}
	return func() string {
		text, _ := io.ReadAll(reader)
		return string(text)
	}
}

func (f *fixture) countPromptTokens(prompt string) int {
	tokens, err := f.pipeline.CountTokens(f.Context(), newRequest(prompt))
	f.requireNoError(err)
	return tokens
}

func newRequest(prompt string) *llamada.Request {
	return &llamada.Request{Messages: []llamada.Message{{Role: llamada.RoleUser,
		Parts: []llamada.Part{{Kind: llamada.PartText, Text: prompt}}}}}
}

// fetchUsage waits until no funds are held, and returns the usage records and the balance.
func (c testClient) fetchUsage() (records []gjson.Result, balance money.Amount) {
	c.Helper()
	testutil.WaitUntil(c.T, 5*time.Second, "the holds to be released", func() bool {
		return c.send("GET /v1/account", "").getField("held") == "0"
	})
	return gjson.Get(c.send("GET /v1/account/usage", "").body, "data").Array(), parseUSD(c.send("GET /v1/account", "").getField("balance"))
}

func (c testClient) expectLedger(recordCount int, balance money.Amount) {
	c.Helper()
	if records, actual := c.fetchUsage(); len(records) != recordCount || actual != balance {
		c.Errorf("got %d records and balance %v, expected %d and %v", len(records), actual, recordCount, balance)
	}
}

func runConcurrently[T any](count int, run func() T) []T {
	results := make([]T, count)
	var goroutines sync.WaitGroup
	for i := range count {
		goroutines.Go(func() { results[i] = run() })
	}
	goroutines.Wait()
	return results
}

// streamCharged streams request from model and charges the client's account, without HTTP.
func (c testClient) streamCharged(ctx context.Context, model llamada.Model, request *llamada.Request) llamada.Stream {
	caller, err := c.Accounts.Identify(c.Context(), c.Secret)
	c.requireNoError(err)
	return c.NewChargedModel(caller, "m", model).Stream(ctx, request)
}
