package hosted_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
)

var errNoFunds = &llamada.Error{Kind: llamada.KindNoFunds}

// newMeter returns a meter with funds for maxTokens tokens of any kind.
func newMeter(maxTokens money.Amount) *meter.Meter {
	return &meter.Meter{
		Price: money.Price{Input: 1e6, CachedInput: 1e6, Output: 1e6},
		Hold: func(minAmount, maxAmount money.Amount) (money.Amount, error) {
			if minAmount > maxTokens {
				return 0, errNoFunds
			}
			return min(maxAmount, maxTokens), nil
		},
	}
}

// getTokenCounts returns a meter's usage without its cost.
func getTokenCounts(requestMeter *meter.Meter) llamada.Usage {
	usage := requestMeter.Total()
	usage.Cost = 0
	return usage
}

// A timedHost streams text in deltas of one estimated token, and then reports usage. It stops when its context ends.
type timedHost struct {
	startDelay, finishDelay time.Duration
	deltaCount              int
	usage                   llamada.Usage
}

func (h timedHost) Stream(ctx context.Context, _ *llamada.Request) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		sendAfter := func(delay time.Duration, event llamada.Event) bool {
			select {
			case <-ctx.Done():
			case <-time.After(delay):
			}
			return yield(event, ctx.Err()) && ctx.Err() == nil
		}
		ok := sendAfter(h.startDelay, llamada.Event{Kind: llamada.EventStart}) &&
			sendAfter(0, llamada.Event{Kind: llamada.EventOpen, Part: newText("")})
		for i := 0; ok && i < h.deltaCount; i++ {
			ok = sendAfter(time.Millisecond, llamada.Event{Kind: llamada.EventDelta, Part: newText(" foo")})
		}
		_ = ok && sendAfter(0, llamada.Event{Kind: llamada.EventClose, Part: newText(strings.Repeat(" foo", h.deltaCount))}) &&
			sendAfter(h.finishDelay, llamada.Event{Kind: llamada.EventFinish, Ending: llamada.EndTurn, Usage: h.usage})
	}
}

func TestDisconnectDoesNotAvoidTheHostsCounts(t *testing.T) {
	fileRequest := decodeRequest(t, "")
	fileRequest.Messages[0].Parts = []llamada.Part{{Kind: llamada.PartMedia, Media: []llamada.Media{{Kind: llamada.MediaFile}}}}
	longRequest := decodeRequest(t, formatMessages(`{"role": "user", "content": "`+strings.Repeat("1 ", 10_000)+`"}`))
	for name, test := range map[string]struct {
		request  *llamada.Request
		host     timedHost
		estimate llamada.Usage // expected instead of the host's usage, if set
	}{
		"before the usage chunk": {
			request: fileRequest,
			host:    timedHost{deltaCount: 3, finishDelay: 10 * time.Second, usage: llamada.Usage{Input: 100_000, Output: 3}},
		},
		"before much more output": {
			request: fileRequest,
			host:    timedHost{deltaCount: 5000, usage: llamada.Usage{Input: 100_000, Output: 5000}},
		},
		"dense and cached text": {
			request: longRequest,
			host:    timedHost{deltaCount: 500, usage: llamada.Usage{Input: 1000, CachedInput: 19_000, Output: 500}},
		},
		"hidden reasoning": {
			request: decodeRequest(t, `"reasoning_effort": "high"`),
			host:    timedHost{deltaCount: 500, usage: llamada.Usage{Input: 9, Reasoning: 9000, Output: 500}},
		},
		"short prompt and long output": {
			request:  decodeRequest(t, ""),
			host:     timedHost{deltaCount: 500, usage: llamada.Usage{Input: 9, Output: 500}},
			estimate: llamada.Usage{Input: 1, Output: 3},
		},
		"the host hangs": {fileRequest, timedHost{deltaCount: 3, finishDelay: time.Hour}, llamada.Usage{Input: 1025, Output: 3}},
	} {
		for _, isCanceled := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				requestMeter, deltaCount := newMeter(1e9), 0
				ctx, cancel := context.WithCancel(meter.NewContext(t.Context(), requestMeter))
				defer cancel()
				for event, err := range newModel(test.host).Stream(ctx, test.request) {
					if err == nil && event.Kind == llamada.EventDelta {
						deltaCount++
					}
					if deltaCount == 3 && !isCanceled {
						break
					} else if deltaCount == 3 {
						cancel()
					}
				}
				expected := test.host.usage
				if test.estimate != (llamada.Usage{}) {
					expected = test.estimate
				}
				if actual := getTokenCounts(requestMeter); actual != expected {
					t.Errorf("%s, canceled %t: got %+v, expected %+v", name, isCanceled, actual, expected)
				}
			})
		}
	}
}

func TestExhaustedFundsDoNotAvoidTheHostsCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const fundedTokens = 33_000
		requestMeter := newMeter(fundedTokens)
		host := timedHost{deltaCount: 500, usage: llamada.Usage{Input: 100_000, Output: 500}}
		_, err := collectReply(meter.NewContext(t.Context(), requestMeter), host, decodeRequest(t, formatMessages(imageMessage)))
		if cost := requestMeter.Total().Cost; !errors.Is(err, errNoFunds) || cost != fundedTokens {
			t.Errorf("got %v and cost %d, expected KindNoFunds and %d", err, cost, fundedTokens)
		}
	})
}

func TestRequestThatNoHostStartedIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requestMeter := newMeter(1e9)
		ctx, cancel := context.WithTimeout(meter.NewContext(t.Context(), requestMeter), time.Second)
		defer cancel()
		_, err := collectReply(ctx, timedHost{startDelay: time.Minute}, decodeRequest(t, formatMessages(imageMessage)))
		if usage := requestMeter.Total(); err == nil || usage != (llamada.Usage{}) {
			t.Errorf("got %v and %+v, expected an error and no usage", err, usage)
		}
	})
}

func TestInvalidAttemptsAreChargedOnlyWithoutAValidOne(t *testing.T) {
	var threeAttempts llamada.Usage
	for range 3 {
		threeAttempts.Add(apitest.Usage)
	}
	for _, test := range []struct {
		turns          [][]llamada.Part
		expectedEnding llamada.Ending
		expectedUsage  llamada.Usage
	}{
		{[][]llamada.Part{{invalidCall}}, llamada.EndLength, threeAttempts},
		{[][]llamada.Part{{invalidCall}, {validCall}}, llamada.EndCalls, apitest.Usage},
	} {
		requestMeter := newMeter(1e9)
		reply, err := collectReply(meter.NewContext(t.Context(), requestMeter), newFakeHost(test.turns...), decodeRequest(t, toolsField))
		if usage := getTokenCounts(requestMeter); err != nil || reply.Ending != test.expectedEnding || usage != test.expectedUsage {
			t.Errorf("got %+v, %v and %+v, expected ending %q and %+v", reply, err, usage, test.expectedEnding, test.expectedUsage)
		}
	}
}

func TestAttemptIsChargedWhenFundsDoNotCoverTheRetry(t *testing.T) {
	requestMeter, host := newMeter(300), newFakeHost([]llamada.Part{invalidCall})
	_, err := collectReply(meter.NewContext(t.Context(), requestMeter), host, decodeRequest(t, toolsField))
	if usage := getTokenCounts(requestMeter); !errors.Is(err, errNoFunds) || usage != apitest.Usage || len(host.requests) != 1 {
		t.Errorf("got %v and %+v after %d requests, expected KindNoFunds and %+v after 1", err, usage, len(host.requests), apitest.Usage)
	}
}

func TestImplausibleCountsAreReplacedByEstimates(t *testing.T) {
	for _, test := range []struct {
		duration           time.Duration
		reported, expected llamada.Usage
	}{
		{time.Second, llamada.Usage{Input: 9, Output: 250_000}, llamada.Usage{Input: 9, Output: 2}},
		{time.Second, llamada.Usage{Input: 9, Reasoning: 250_000, Output: 3}, llamada.Usage{Input: 9, Output: 2}},
		{time.Second, llamada.Usage{Input: 250_000, Output: 3}, llamada.Usage{Input: 1, Output: 3}},
		{time.Second, llamada.Usage{Input: math.MaxInt, CachedInput: math.MaxInt, Output: 3}, llamada.Usage{Input: 1, Output: 3}},
		{time.Second, llamada.Usage{}, llamada.Usage{Input: 1, Output: 2}},
		{time.Minute, llamada.Usage{Input: 9, Reasoning: 50_000, Output: 3}, llamada.Usage{Input: 9, Reasoning: 50_000, Output: 3}},
		{time.Minute, llamada.Usage{Input: 9, Output: 50_000}, llamada.Usage{Input: 9, Output: 50_000}},
	} {
		synctest.Test(t, func(t *testing.T) {
			requestMeter := newMeter(1e9)
			host := timedHost{startDelay: test.duration, deltaCount: 2, usage: test.reported}
			testutil.Must(collectReply(meter.NewContext(t.Context(), requestMeter), host, decodeRequest(t, "")))
			if actual := getTokenCounts(requestMeter); actual != test.expected {
				t.Errorf("%+v after %v: got %+v, expected %+v", test.reported, test.duration, actual, test.expected)
			}
		})
	}
}

func TestPartlyCachedPromptIsNotReportedWithoutAnAccount(t *testing.T) {
	partlyCached, fullyCached := llamada.Usage{Input: 2, CachedInput: 7, Output: 1}, llamada.Usage{CachedInput: 9, Output: 1}
	for reported, expected := range map[llamada.Usage]llamada.Usage{partlyCached: {Input: 9, Output: 1}, fullyCached: fullyCached} {
		reply := testutil.Must(collectReply(t.Context(), timedHost{deltaCount: 1, usage: reported}, decodeRequest(t, "")))
		if reply.Usage != expected {
			t.Errorf("got %+v, expected %+v", reply.Usage, expected)
		}
	}
}

// An unboundedHost streams 10 MB of one call's arguments.
type unboundedHost struct{}

func (unboundedHost) Stream(context.Context, *llamada.Request) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		delta := llamada.Event{Kind: llamada.EventDelta, Part: newCall("", strings.Repeat("a", 1000))}
		for i := 0; i < 10_000 && yield(delta, nil); i++ {
		}
	}
}

func TestUnboundedOutputIsAbortedWithoutBillingOrALimit(t *testing.T) {
	_, err := collectReply(t.Context(), unboundedHost{}, decodeRequest(t, ""))
	if actual, ok := errors.AsType[*llamada.Error](err); !ok || actual.Kind != llamada.KindOverflow {
		t.Errorf("got %v, expected KindOverflow", err)
	}
}

func TestAttemptIsChargedWhenTheHostRejectsTheRetry(t *testing.T) {
	requestMeter, host := newMeter(1e9), newFakeHost([]llamada.Part{invalidCall})
	host.getErrorBody = func(*llamada.Request) string { return map[bool]string{true: `{"error": "no"}`}[len(host.requests) > 1] }
	_, err := collectReply(meter.NewContext(t.Context(), requestMeter), host, decodeRequest(t, toolsField))
	if usage := getTokenCounts(requestMeter); err == nil || usage != apitest.Usage {
		t.Errorf("got %v and %+v, expected an error and %+v", err, usage, apitest.Usage)
	}
}

func TestServerAbortDoesNotDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requestMeter := newMeter(1e9)
		ctx, cancel := context.WithTimeoutCause(meter.NewContext(t.Context(), requestMeter), time.Second, &llamada.Error{})
		defer cancel()
		host := timedHost{deltaCount: 3, finishDelay: time.Minute, usage: llamada.Usage{Input: 100_000, Output: 3}}
		_, err := collectReply(ctx, host, decodeRequest(t, formatMessages(imageMessage)))
		if usage := getTokenCounts(requestMeter); err == nil || usage == host.usage {
			t.Errorf("got %v and %+v, expected an error before the host's counts", err, usage)
		}
	})
}

func TestDrainCostsAtMostThePossibleErrorOfTheEstimate(t *testing.T) {
	const promptBytes = 100_000
	request := decodeRequest(t, formatMessages(`{"role": "user", "content": "`+strings.Repeat("x", promptBytes)+`"}`))
	for _, price := range []money.Price{{Input: 1e6, Output: 4e6}, {Input: 1e6, Output: 20e6}, {Output: 1e6}} {
		synctest.Test(t, func(t *testing.T) {
			requestMeter := newMeter(1e9)
			requestMeter.Price = price
			for event, err := range newModel(timedHost{deltaCount: 30_000}).Stream(meter.NewContext(t.Context(), requestMeter), request) {
				if err != nil {
					t.Errorf("got %v, expected no error", err)
				}
				if event.Kind == llamada.EventDelta {
					break
				}
			}
			// The prompt has at most a token per byte, and the caller received one token.
			expected := price.ComputeCost(llamada.Usage{Input: promptBytes, Output: 1})
			if actual := money.Amount(requestMeter.Total().Cost); actual > expected {
				t.Errorf("%+v: got the cost %v, expected at most %v", price, actual, expected)
			}
		})
	}
}
