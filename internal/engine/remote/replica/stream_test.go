package replica

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine"
)

// newFIFOEngine returns an engine that runs slotCount requests at once, in order of arrival.
// A request gives its first output after a second, and ends a minute later.
func newFIFOEngine(slotCount int) SendFunc[int] {
	slots := make(chan struct{}, slotCount)
	return func(context.Context, *Attempt) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			slots <- struct{}{}
			defer func() { <-slots }()
			time.Sleep(time.Second)
			if yield(0, nil) {
				time.Sleep(time.Minute)
			}
		}
	}
}

func TestBacklogOfOneAccountWaitsInThePool(t *testing.T) {
	for name, test := range map[string]struct{ promptTokens, slotCount, maxRequestsAhead int }{
		"short prompts": {100, 1, 8},
		"long prompts":  {100_000, 1, 2},
		"many slots":    {100, 50, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := New(t.Context(), Options{URLs: []string{"a"}, StallTimeout: time.Hour, Backlog: 8, Log: discardLog})
			send := newFIFOEngine(test.slotCount)
			runRequest := func(request Request) {
				for _, err := range Stream(t.Context(), p, request, send) {
					if err != nil {
						t.Error(err)
					}
				}
			}
			var clients sync.WaitGroup
			for range 100 {
				clients.Go(func() { runRequest(Request{Account: "busy", PromptTokens: test.promptTokens}) })
			}
			time.Sleep(30 * time.Second)
			if actual, expected := p.Load(), (engine.Load{Running: test.slotCount, Waiting: 100 - test.slotCount}); actual != expected {
				t.Errorf("%s: the load is %+v, expected %+v", name, actual, expected)
			}
			start := time.Now()
			runRequest(Request{Account: "other"})
			if elapsed, limit := time.Since(start), time.Duration(test.maxRequestsAhead+2)*61*time.Second; elapsed > limit {
				t.Errorf("%s: the other account waited %v, expected at most %v", name, elapsed, limit)
			}
			clients.Wait()
			if actual := p.Load(); actual != (engine.Load{}) {
				t.Errorf("%s: the final load is %+v, expected none", name, actual)
			}
		})
	}
}

func TestConnectionFailuresDoNotLimitFailover(t *testing.T) {
	attemptCount := 0
	send := func(context.Context, *Attempt) iter.Seq2[int, error] {
		attemptCount++
		return func(yield func(int, error) bool) { yield(0, errors.New("connection refused")) }
	}
	var lastErr error
	for _, err := range Stream(t.Context(), newPool(t, nil), Request{AffinityKey: func() []byte { return nil }}, send) {
		lastErr = err
	}
	if attemptCount != 3 || getErrorKind(lastErr) != llamada.KindOverloaded {
		t.Errorf("got %v after %d attempts, expected an overload after 3", lastErr, attemptCount)
	}
}

// A hangingHost counts its requests, and never responds.
type hangingHost struct{ requestCount atomic.Int64 }

func (h *hangingHost) Stream(ctx context.Context, _ *llamada.Request) llamada.Stream {
	h.requestCount.Add(1)
	<-ctx.Done()
	return llamada.Fail(ctx.Err())
}

func newHostedModel(t *testing.T, host llamada.Model) HostedModel {
	pool := New(t.Context(), Options{URLs: []string{"a"}, StallTimeout: time.Hour})
	return HostedModel{Pool: pool, NewClient: func(string) llamada.Model { return host }}
}

func TestDefaultBacklogAppliesPerAccountAcrossCacheScopes(t *testing.T) {
	for promptBytes, expectedBacklog := range map[int]int64{100: 32, 30_000: 8, 1 << 20: 2} {
		synctest.Test(t, func(t *testing.T) {
			host := &hangingHost{}
			models := newHostedModel(t, host)
			messages := []llamada.Message{{Parts: []llamada.Part{{Text: strings.Repeat("a", promptBytes)}}}}
			for i, account := range append(slices.Repeat([]string{"busy"}, 300), "other") {
				request := &llamada.Request{Account: account, CacheScope: fmt.Sprint(i), Messages: messages}
				go func() { _, _ = llamada.Collect(models.Stream(t.Context(), request)) }()
				synctest.Wait()
			}
			if sentCount, load := host.requestCount.Load(), models.Pool.Load(); sentCount != expectedBacklog+1 || load.Waiting != 301 {
				t.Errorf("prompts of %d bytes: %d of %d requests were sent, expected %d of 301",
					promptBytes, sentCount, load.Waiting, expectedBacklog+1)
			}
		})
	}
}

func TestOversizedLogitBiasIsNotSentToAHost(t *testing.T) {
	request := &llamada.Request{Sampling: llamada.Sampling{LogitBias: map[int]float64{}}}
	for id := range MaxLogitBiasEntries + 1 {
		request.Sampling.LogitBias[id] = 1
	}
	if _, err := llamada.Collect(newHostedModel(t, nil).Stream(t.Context(), request)); getErrorKind(err) != llamada.KindInvalid {
		t.Errorf("got %v, expected an error of the kind %s", err, llamada.KindInvalid)
	}
}
