package billing_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/pricing"
	"github.com/llamada/llamada/internal/testutil"
)

// newHoldingModel returns a model that holds fee, and then fails with the error of getError.
func newHoldingModel(fee money.Amount, getError func(context.Context) error) llamada.Model {
	return modelFunc(func(ctx context.Context, _ *llamada.Request) llamada.Stream {
		refund, err := meter.AddFee(ctx, fee)
		if err == nil {
			err = getError(ctx)
			refund()
		}
		return llamada.Fail(err)
	})
}

func TestOutageDoesNotCountAgainstCaller(t *testing.T) {
	f := newFixture(t, "1", "1", "1")
	for _, failure := range []error{
		&llamada.Error{Kind: llamada.KindEngine}, &llamada.Error{Kind: llamada.KindOverloaded}, errors.New("connection reset"),
	} {
		c, model := f.createClient("1"), newHoldingModel(1, func(context.Context) error { return failure })
		for _, err := range runConcurrently(400, func() error {
			_, err := llamada.Collect(c.streamCharged(t.Context(), model, nil))
			return err
		}) {
			if !errors.Is(err, failure) {
				t.Fatalf("got error %v, expected %#v", err, failure)
			}
		}
		c.expectStatus(http.StatusOK, postChat, formatChatBody("write=1", 5, false))
	}
}

func TestDisconnectsFromHungEngineLimitOnlyThatModel(t *testing.T) {
	c := newFixture(t, "1", "1", "1").createClient("1")
	c.requireNoError(c.Prices.UpdateRules(t.Context(),
		map[string]pricing.Rule{"hung": {Input: &pricing.Dollars{}, Output: &pricing.Dollars{}}}))
	caller := testutil.Must(c.Accounts.Identify(t.Context(), c.Secret))
	isLimited := false
	for round := 0; round < 10 && !isLimited; round++ {
		for _, err := range runConcurrently(100, func() error {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			model := newHoldingModel(1, func(ctx context.Context) error { cancel(); return ctx.Err() })
			_, err := llamada.Collect(c.NewChargedModel(caller, "hung", model).Stream(ctx, nil))
			return err
		}) {
			isLimited = isLimited || !errors.Is(err, context.Canceled)
		}
	}
	if !isLimited {
		t.Error("1000 free disconnects were admitted, expected a rate limit")
	}
	c.expectStatus(http.StatusOK, postChat, formatChatBody("write=1", 5, false))
}

func TestEveryParallelFailureCountsTowardLimit(t *testing.T) {
	const requestCount = 300
	c := newFixture(t, "1", "1", "1").createClient("1")
	var admitted sync.WaitGroup
	admitted.Add(requestCount)
	model := newHoldingModel(1, func(context.Context) error {
		admitted.Done()
		admitted.Wait()
		return &llamada.Error{Kind: llamada.KindGeneration}
	})
	start := time.Now()
	runConcurrently(requestCount, func() error { _, err := llamada.Collect(c.streamCharged(t.Context(), model, nil)); return err })
	clientError, ok := errors.AsType[*llamada.Error](c.Admit(account.Caller{Key: c.Key}))
	// 30 failures are allowed at once, and 30 more each minute.
	if expected := 9*time.Minute - time.Since(start); !ok || clientError.RetryAfter < expected {
		t.Errorf("got %+v, expected a RetryAfter of at least %v", clientError, expected)
	}
}

func TestRequestsWaitForHeldFunds(t *testing.T) {
	// Each request holds 256 output tokens and uses 3, so the funds cover a quarter of the holds and all of the charges.
	f := newFixture(t, "0", "0", "2")
	funds := money.Amount(5 * meter.ReservationTokens * 2000)
	owner := f.createClient("1")
	for name, c := range map[string]testClient{"balance": f.createClient(funds.String()),
		"cap": owner.createKey(`{"cap": "` + funds.String() + `"}`)} {
		for _, r := range runConcurrently(20, func() response { return c.sendChat("write=2", 1000) }) {
			if r.status != http.StatusOK || r.getField("choices.0.finish_reason") != "stop" {
				t.Errorf("%s: got %d %s, expected 200 and finish_reason stop", name, r.status, r.body)
			}
		}
	}
}

func TestFundsThatStayHeldGiveRetryableStatus(t *testing.T) {
	t.Parallel()
	c := newFixture(t, "0", "0", "2").createClient(money.Amount(meter.ReservationTokens * 2000).String())
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c.streamChat(ctx, "write=1 then=wait", 1)
	r := c.expectStatus(http.StatusTooManyRequests, postChat, formatChatBody("write=1", 5, false))
	if r.header.Get("Retry-After") == "" || r.header.Get("X-Should-Retry") == "false" {
		t.Errorf("got headers %v, expected Retry-After and no X-Should-Retry: false", r.header)
	}
	cancel()
	c.expectStatus(http.StatusOK, postChat, formatChatBody("write=1", 5, false))
}

func TestFreeOutputOfInterruptedRepliesIsBounded(t *testing.T) {
	f := newFixture(t, "1", "1", "1")
	for _, failure := range []error{&llamada.Error{Kind: llamada.KindEngine}, errors.New("connection reset")} {
		c := f.createClient("1")
		model := modelFunc(func(ctx context.Context, _ *llamada.Request) llamada.Stream {
			meter.FromContext(ctx).Add(llamada.Usage{Output: 30_000})
			return llamada.Fail(failure)
		})
		freeCount := 0
		for _, err := range runConcurrently(10, func() error {
			reply, err := llamada.Collect(c.streamCharged(t.Context(), model, nil))
			if err == nil && reply.Ending != llamada.EndLength {
				t.Errorf("got the ending %s, expected %s", reply.Ending, llamada.EndLength)
			}
			return err
		}) {
			if errors.Is(err, failure) {
				freeCount++
			}
		}
		if freeCount != 3 {
			t.Fatalf("%d replies of 30,000 tokens were free, expected 3", freeCount)
		}
		c.expectLedger(7, parseUSD("0.79"))

		// The account is not blocked, and a failure before any output is still free.
		c.expectStatus(http.StatusOK, postChat, formatChatBody("write=1", 5, false))
		_, err := llamada.Collect(c.streamCharged(t.Context(), newHoldingModel(1, func(context.Context) error { return failure }), nil))
		if !errors.Is(err, failure) {
			t.Errorf("got error %v, expected %#v", err, failure)
		}
	}
}
