package billing_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
)

func TestConcurrentRequestsDoNotOverspend(t *testing.T) {
	c := newFixture(t, "1", "1", "2").createClient("0.010")
	servedCount, spent := 0, money.Amount(0)
	for _, r := range runConcurrently(20, func() response { return c.sendChat("write=9000", 2000) }) {
		if r.status == http.StatusOK && r.getField("choices.0.finish_reason") == "length" {
			servedCount, spent = servedCount+1, spent+parseUSD(r.getField("usage.cost"))
		} else if r.status != http.StatusPaymentRequired && r.status != http.StatusTooManyRequests {
			t.Errorf("got %+v, expected finish_reason length, 402 or 429", r)
		}
	}
	if c.expectLedger(servedCount, parseUSD("0.010")-spent); servedCount == 0 || int(c.engine.requestCount.Load()) != servedCount {
		t.Errorf("got %d replies and %d engine requests, expected equal positive counts", servedCount, c.engine.requestCount.Load())
	}
}

func TestConcurrentRequestsStopAtBalance(t *testing.T) {
	f := newFixture(t, "1", "1", "2")
	cost := money.Amount(f.countPromptTokens("write=900")*1000 + 100*2000)
	c := f.createClient((10 * cost).String())
	statuses := map[int]int{}
	for _, r := range runConcurrently(200, func() response { return c.sendChat("write=900", 100) }) {
		statuses[r.status]++
	}
	if c.expectLedger(10, 0); statuses[200] != 10 || statuses[402] != 190 || c.engine.requestCount.Load() != 10 {
		t.Errorf("got statuses %v and %d engine requests, expected 200:10, 402:190 and 10", statuses, c.engine.requestCount.Load())
	}
}

func TestLargeMaxTokensDoesNotHoldWholeBalance(t *testing.T) {
	c := newFixture(t, "0", "0", "2").createClient("0.50")
	ctx, cancel := context.WithCancel(t.Context())
	for range 8 {
		c.streamChat(ctx, "write=300 then=wait", 300)
	}
	if held := parseUSD(c.send("GET /v1/account", "").getField("held")); held != 8*2*meter.ReservationTokens*2000 {
		t.Errorf("got %v held, expected two reservations for each of 8 requests", held)
	}
	for _, r := range runConcurrently(8, func() response { return c.sendChat("write=299", 128_000) }) {
		if r.getField("choices.0.finish_reason") != "stop" || r.getField("usage.cost") != "0.000600000" {
			t.Errorf("got %+v, expected finish_reason stop and cost 0.000600000", r)
		}
	}
	cancel()
	c.expectLedger(16, parseUSD("0.4904"))
}

func TestExhaustedFundsEndAsLengthAndThen402(t *testing.T) {
	f := newFixture(t, "1", "1", "2")
	for _, request := range buildDialectRequests("write=9000", 128_000) {
		c := f.createClient(money.Amount(f.countPromptTokens("write=9000")*1000 + 700*2000 + 1999).String())
		r := c.send(request[0], request[1])
		finishReason := r.findLastField("finish_reason") + r.findLastField("stop_reason") + r.findLastField("finishReason") +
			r.findLastField("reason")
		c.expectLedger(1, 1999)
		if !strings.Contains("length max_tokens MAX_TOKENS max_output_tokens", finishReason) || finishReason == "" ||
			r.findLastInt("completion_tokens")+r.findLastInt("output_tokens")+r.findLastInt("candidatesTokenCount") != 700 {
			t.Errorf("%s: got %s, expected a length ending after 700 tokens", request, r.body[max(0, len(r.body)-600):])
		}
		requestCount := f.engine.requestCount.Load()
		r = c.send(request[0], request[1])
		if r.status != 402 || r.header.Get("X-Should-Retry") != "false" ||
			!strings.Contains(r.getField("error.message"), "balance is too low") || f.engine.requestCount.Load() != requestCount {
			t.Errorf("%s: got %+v, expected a non-retryable 402 without an engine request", request, r)
		}
	}
}

func TestDisconnectedClientPaysForGeneratedTokens(t *testing.T) {
	const prompt = "write=120 then=wait cached=5"
	f := newFixture(t, "1", "0.1", "2")
	expectedBalance := money.Dollar - money.Amount((f.countPromptTokens(prompt)-5)*1000+5*100+120*2000)
	for _, isStreamed := range []bool{true, false} {
		c := f.createClient("1")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		if isStreamed {
			c.streamChat(ctx, prompt, 120)
		} else if httpResponse, err := c.startRequest(ctx, postChat, formatChatBody(prompt, 9000, false)); err == nil {
			t.Fatal(httpResponse.Status, httpResponse.Body.Close())
		}
		cancel()
		testutil.WaitUntil(t, 5*time.Second, "the engine to stop", func() bool { return f.engine.runningCount.Load() == 0 })
		c.expectLedger(1, expectedBalance)
	}
}

func TestTruncatedReplyCostsTheSameInEveryDialect(t *testing.T) {
	c := newFixture(t, "0.0285", "0.0285", "0.333").createClient("1")
	input := c.countPromptTokens("write=9000")
	expected := money.Amount((input*285 + 50*3330 + 9) / 10)
	for _, request := range buildDialectRequests("write=9000", 50) {
		r := c.send(request[0], request[1])
		if parseUSD(r.findLastField("cost")) != expected ||
			r.findLastInt("prompt_tokens")+r.findLastInt("input_tokens")+r.findLastInt("promptTokenCount") != input ||
			r.findLastInt("completion_tokens")+r.findLastInt("output_tokens")+r.findLastInt("candidatesTokenCount") != 50 {
			t.Errorf("%s: got %s, expected cost %v", request, r.body[max(0, len(r.body)-600):], expected)
		}
	}
	c.expectLedger(8, money.Dollar-8*expected)
}

func TestCachedTokensCountOnce(t *testing.T) {
	c := newFixture(t, "1.00", "0.10", "2.00").createClient("1")
	prompt := "write=499 cached=8000 ~"
	prompt += strings.Repeat("~", 10_000-c.countPromptTokens(prompt))
	for _, request := range buildDialectRequests(prompt, 9000) {
		r := c.send(request[0], request[1])
		expectedCounts := map[string]int{"prompt_tokens": 10_000, "cached_tokens": 8000, "completion_tokens": 500}
		if strings.HasSuffix(request[0], "messages") {
			expectedCounts = map[string]int{"input_tokens": 2000, "cache_read_input_tokens": 8000, "output_tokens": 500}
		}
		for field, expected := range expectedCounts {
			if actual := r.findLastInt(field); actual != expected && (request[0] == postChat || strings.HasSuffix(request[0], "messages")) {
				t.Errorf("%s: got %s %d, expected %d", request[0], field, actual, expected)
			}
		}
		if r.findLastField("cost") != "0.003800000" {
			t.Errorf("%s: got cost %s, expected 0.003800000", request[0], r.findLastField("cost"))
		}
	}
	records, _ := c.fetchUsage()
	expected := `"account":"` + c.Account +
		`","model":"m","input_tokens":2000,"cached_input_tokens":8000,"output_tokens":500,"cost":"0.003800000"}`
	c.expectLedger(8, parseUSD("0.9696"))
	if !strings.HasSuffix(records[0].Raw, expected) || len(records[0].Map()) != 8 ||
		time.Since(records[0].Get("time").Time()) > time.Minute {
		t.Errorf("got record %s, expected 8 fields, a current time and the suffix %s", records[0].Raw, expected)
	}
}

func newReplayModel(events ...llamada.Event) llamada.Model {
	return newFailingModel(nil, events...)
}

func newFailingModel(err error, events ...llamada.Event) llamada.Model {
	return modelFunc(func(ctx context.Context, _ *llamada.Request) llamada.Stream {
		return func(yield func(llamada.Event, error) bool) {
			for _, event := range events {
				if !yield(event, nil) {
					return
				}
			}
			meter.FromContext(ctx).Add(llamada.Usage{Input: 10, Output: 1})
			yield(llamada.Event{}, err)
		}
	})
}

func TestTinyAmountsAreExact(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes 10,000 requests")
	}
	c := newFixture(t, "0.03", "0.03", "0.11").createClient("1")
	model := newReplayModel(llamada.Event{Kind: llamada.EventStart},
		llamada.Event{Kind: llamada.EventFinish, Usage: llamada.Usage{Input: 7, Output: 3}})
	runConcurrently(100, func() bool {
		for range 100 {
			if reply, err := llamada.Collect(c.streamCharged(t.Context(), model, nil)); err != nil || reply.Usage.Cost != 540 {
				t.Errorf("got %+v and error %v, expected cost 540", reply, err)
			}
		}
		return true
	})
	c.expectLedger(10_000, money.Dollar-parseUSD("0.0054"))
}

func TestErrorsAreFree(t *testing.T) {
	c := newFixture(t, "1", "1", "2").createClient("1")
	for _, request := range append(buildDialectRequests("write=40 then=fail", 900),
		buildDialectRequests("write=40 then=panic", 900)[:4]...) {
		r := c.send(request[0], request[1])
		if r.findLastField("cost") != "" || strings.Contains(request[1], "fail") && !strings.Contains(r.body, `"error"`) {
			t.Errorf("%s: got %+v, expected an error and no cost", request, r)
		}
	}
	errShutdown := &llamada.Error{Kind: llamada.KindOverloaded}
	ctx, cancel := context.WithCancelCause(t.Context())
	var lastErr error
	for event, err := range c.streamCharged(ctx, c.gateway, newRequest("write=40 then=wait")) {
		lastErr = err
		if event.Kind == llamada.EventDelta {
			cancel(errShutdown)
		}
	}
	if cancel(nil); !errors.Is(lastErr, errShutdown) {
		t.Errorf("got error %v, expected %#v", lastErr, errShutdown)
	}
	c.expectLedger(0, money.Dollar)
}

func TestCallerInducibleErrorEndsAsChargedLength(t *testing.T) {
	f := newFixture(t, "1", "1", "2")
	text := llamada.Part{Kind: llamada.PartText, Text: "so"}
	midText := []llamada.Event{{Kind: llamada.EventStart}, {Kind: llamada.EventOpen, Part: llamada.Part{Kind: text.Kind}},
		{Kind: llamada.EventDelta, Part: text}}
	afterTool := []llamada.Event{{Kind: llamada.EventStart},
		{Kind: llamada.EventClose, Part: llamada.Part{Kind: llamada.PartResult, Text: "so"}}}
	for _, test := range []struct {
		kind            llamada.ErrorKind
		precedingEvents []llamada.Event
		isCharged       bool
	}{
		{llamada.KindInvalid, midText, true}, {llamada.KindNoFunds, midText, true}, {llamada.KindGeneration, midText, false},
		{llamada.KindInvalid, afterTool, true}, {llamada.KindGeneration, afterTool, true}, {llamada.KindUnauthorized, afterTool, true},
		{llamada.KindOverloaded, afterTool, true}, {llamada.KindInternal, afterTool, false},
		{llamada.KindEngine, midText, false}, {llamada.KindEngine, afterTool, true},
	} {
		c := f.createClient("1")
		reply, err := llamada.Collect(c.streamCharged(t.Context(), newFailingModel(&llamada.Error{Kind: test.kind},
			test.precedingEvents...), nil))
		switch {
		case test.isCharged != (err == nil):
			t.Errorf("%s: got error %v, expected charged to be %t", test.kind, err, test.isCharged)
		case !test.isCharged:
			c.expectLedger(0, money.Dollar)
		case reply.Ending != llamada.EndLength || reply.Message.Parts[0].Text != "so":
			t.Errorf("%s: got %+v, expected ending length and text %q", test.kind, reply, text.Text)
		default:
			c.expectLedger(1, money.Dollar-12_000)
		}
	}
}

func TestToolFeeIsAddedToCharge(t *testing.T) {
	c := newFixture(t, "1", "1", "2").createClient("0.015")
	var secondFeeErr error
	reply, err := llamada.Collect(c.streamCharged(t.Context(),
		modelFunc(func(ctx context.Context, request *llamada.Request) llamada.Stream {
			_, err := meter.AddFee(ctx, parseUSD("0.01"))
			c.requireNoError(err)
			_, secondFeeErr = meter.AddFee(ctx, parseUSD("0.01"))
			return c.gateway.Stream(ctx, request)
		}), newRequest("write=4")))
	expected := parseUSD("0.01") + money.Amount(c.countPromptTokens("write=4")*1000+5*2000)
	if c.requireNoError(err); money.Amount(reply.Usage.Cost) != expected || secondFeeErr == nil {
		t.Errorf("got usage %+v and error %v for the second fee, expected cost %v and an error", reply.Usage, secondFeeErr, expected)
	}
	c.expectLedger(1, parseUSD("0.015")-expected)
}

func TestActiveHoldIsRenewedAndAbandonedHoldExpires(t *testing.T) {
	t.Parallel()
	c := newFixture(t, "0", "0", "2").createClient("1")
	ctx, cancel := context.WithCancel(t.Context())
	c.streamChat(ctx, "write=1 then=wait", 1)
	getExpiry := func() (expiresAt int64) {
		c.requireNoError(c.Ledger.DB.LookupRow(t.Context(), `SELECT MAX(expires) FROM holds`, nil, &expiresAt))
		return expiresAt
	}
	initialExpiry := getExpiry()
	crashedGateway := ledger.Ledger{DB: c.Ledger.DB, Now: func() time.Time { return time.Now().Add(time.Second - ledger.HoldTTL) }}
	_, err := crashedGateway.Hold(t.Context(), crashedGateway.NewRequest(c.Key), 5, 5)
	c.requireNoError(err)
	testutil.WaitUntil(t, ledger.HoldTTL, "a renewal", func() bool { return getExpiry() > initialExpiry })
	if held := parseUSD(c.send("GET /v1/account", "").getField("held")); held != meter.ReservationTokens*2000 {
		t.Errorf("got %v held, expected one reservation", held)
	}
	cancel()
	c.expectLedger(1, money.Dollar-2000)
}

func TestRequestsFailWithoutDatabase(t *testing.T) {
	t.Parallel()
	c := newFixture(t, "0", "0", "2").createClient("1")
	renameTable := func(from, to string) {
		c.requireNoError(c.Ledger.DB.Write(t.Context(), "", func(tx *db.Tx) error {
			_, err := tx.Exec(`ALTER TABLE ` + from + ` RENAME TO ` + to)
			return err
		}))
	}
	for _, table := range []string{"api_keys", "holds", "calls"} {
		renameTable(table, "hidden")
		r := c.sendChat("write=3", 10)
		if renameTable("hidden", table); r.status != http.StatusServiceUnavailable || table != "calls" && c.engine.requestCount.Load() > 0 {
			t.Errorf("without %s: got %+v, expected status 503", table, r)
		}
	}
	c.expectLedger(0, money.Dollar)
}
