package local

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/testutil"
)

// startFlood sends 20 requests of one account. The returned function waits for them, and counts the rejected ones.
func (h *harness) startFlood(maxTokens, promptLength int) (waitForFlood func() (rejectedCount int)) {
	var clients sync.WaitGroup
	var rejectedCount atomic.Int64
	for i := range 20 {
		clients.Go(func() {
			actual, err := h.collectOutput(h.Context(), assignAccount("flood", newTextRequest(maxTokens, promptLength+i)))
			if errors.Is(err, engine.ErrBusy) {
				rejectedCount.Add(1)
			} else if len(actual.Tokens) != maxTokens {
				h.Errorf("a request of the flood got %d tokens and %v, expected %d", len(actual.Tokens), err, maxTokens)
			}
		})
		synctest.Wait()
	}
	return func() int {
		clients.Wait()
		return int(rejectedCount.Load())
	}
}

func (h *harness) countPassesDuring(request engine.Request) int {
	initialCount := len(h.model.PassSizes())
	h.mustGenerate(request)
	return len(h.model.PassSizes()) - initialCount
}

func TestFloodDoesNotStarveAnotherAccount(t *testing.T) {
	for name, c := range map[string]struct {
		pageCount int
		Options
		floodTokens, floodLength, promptLength int
		runningCount, rejectedCount, maxPasses int
	}{
		"all slots": {400, Options{MaxSequences: 4, MaxQueued: 8}, 200, 5, 9, 4, 8, 6},
		"all pages": {20, Options{MaxSequences: 8}, 10, 130, 100, 2, 0, 12},
		"one slot":  {400, Options{MaxSequences: 1}, 20, 5, 9, 1, 0, 2*20 + 6},
		"prefill":   {2000, Options{}, 1, 300, 400, 20, 0, 25},
	} {
		runWithoutDrafts(t, c.pageCount, c.Options, func(h *harness) {
			waitForFlood := h.startFlood(c.floodTokens, c.floodLength)
			time.Sleep(100 * time.Millisecond)
			if load := h.Load(); load.Running != c.runningCount || load.Running+load.Waiting != 20-c.rejectedCount {
				h.Errorf("%s: the load is %+v, expected %d running of %d", name, load, c.runningCount, 20-c.rejectedCount)
			}
			if passCount := h.countPassesDuring(newTextRequest(5, c.promptLength)); passCount > c.maxPasses {
				h.Errorf("%s: the other account's request took %d passes, expected at most %d", name, passCount, c.maxPasses)
			}
			rejectedCount := waitForFlood()
			if load := h.Load(); rejectedCount != c.rejectedCount || load.Running+load.Waiting != 0 {
				h.Errorf("%s: %d rejected with the load %+v, expected %d and no load", name, rejectedCount, load, c.rejectedCount)
			}
		})
	}
}

func TestRequestThatFitsBypassesOneThatDoesNot(t *testing.T) {
	for _, accounts := range [][3]string{{"a", "b", "c"}, {"", "", ""}} {
		runWithoutDrafts(t, 60, Options{}, func(h *harness) {
			var clients sync.WaitGroup
			for i, request := range []engine.Request{newTextRequest(210, 600), newTextRequest(5, 560)} {
				clients.Go(func() { h.mustGenerate(assignAccount(accounts[i], request)) })
				time.Sleep(time.Second)
			}
			if passCount := h.countPassesDuring(assignAccount(accounts[2], newTextRequest(3, 6))); passCount > 4 {
				h.Errorf("accounts %q: the short request took %d passes, expected at most 4", accounts, passCount)
			}
			clients.Wait()
		})
	}
}

func TestShortRequestsDoNotStarveALongOne(t *testing.T) {
	runWithoutDrafts(t, 60, Options{}, func(h *harness) {
		ctx, cancel := context.WithCancel(h.Context())
		var clients sync.WaitGroup
		for i := range 4 {
			clients.Go(func() {
				for ctx.Err() == nil {
					_, _ = h.collectOutput(ctx, newTextRequest(40, 100+i))
				}
			})
			time.Sleep(130 * time.Millisecond)
		}
		if passCount := h.countPassesDuring(newTextRequest(2, 900)); passCount > 60 {
			h.Errorf("the long request took %d passes, expected at most 60", passCount)
		}
		cancel()
		clients.Wait()
	})
}

// This test uses the real clock, because the grammar's cost is real.
func TestSlowGrammarDoesNotRunInLockstepWithOtherAccounts(t *testing.T) {
	h := newHarness(t, 400, Options{DisableDrafts: true})
	h.model.PassDuration = nil
	slowRequest := assignAccount("slow", newTextRequest(500, 5))
	slowRequest.Sampling.Temperature = 1
	slowRequest.Grammar = testutil.Must(grammar.Lark("start: " + strings.Repeat("c* ", 80) + "\"@@@\"\nc: /[A-Za-z ,.]/"))
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	var slowTokenCount atomic.Int64
	const slowRequestCount, tokenCount = 6, 300
	for range slowRequestCount {
		clients.Go(func() {
			for ctx.Err() == nil {
				for chunk, err := range h.Generate(ctx, slowRequest) {
					if err != nil && ctx.Err() == nil {
						t.Errorf("a slow request got %v, expected no error", err)
					}
					slowTokenCount.Add(int64(len(chunk.Tokens)))
				}
			}
		})
	}
	testutil.WaitUntil(t, 5*time.Minute, "the slow requests to start", func() bool { return slowTokenCount.Load() >= slowRequestCount })
	initialCount := slowTokenCount.Load()
	h.mustGenerate(newTextRequest(tokenCount, 7))
	if count := slowTokenCount.Load() - initialCount; count > tokenCount {
		t.Errorf("the slow requests got %d tokens during another account's %d, expected fewer; lockstep gives %d",
			count, tokenCount, slowRequestCount*tokenCount)
	}
	cancel()
	clients.Wait()
}
