package replica

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var discardLog = slog.New(slog.DiscardHandler)

func newPool(t *testing.T, checkHealth func(context.Context, string) error) *Pool {
	return New(t.Context(), Options{URLs: []string{"a", "b", "c"}, CheckHealth: checkHealth, StallTimeout: time.Minute, Log: discardLog})
}

// startRequest returns the replica that serves prompt, where the request runs until stop is called.
// The replica at hangingURL gives no output.
func startRequest(t *testing.T, p *Pool, prompt, hangingURL string) (url string, stop func()) {
	send := func(ctx context.Context, attempt *Attempt) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			if attempt.URL() == hangingURL {
				<-ctx.Done()
			}
			yield(attempt.URL(), ctx.Err())
		}
	}
	next, stop := iter.Pull2(Stream(t.Context(), p, Request{AffinityKey: func() []byte { return []byte(prompt) }}, send))
	url, err, _ := next()
	if err != nil {
		t.Fatal(err)
	}
	return url, stop
}

func routePrompt(t *testing.T, p *Pool, prompt string) (url string) {
	url, stop := startRequest(t, p, prompt, "")
	stop()
	return url
}

func TestRequestsAreRoutedByPrefix(t *testing.T) {
	p, usedURLs := newPool(t, nil), map[string]bool{}
	for application := range 3 {
		prompt := "The template's own preamble. " + strings.Repeat(fmt.Sprint("tool ", application), 200)
		expected := routePrompt(t, p, prompt)
		usedURLs[expected] = true
		for turn := range 5 {
			if actual := routePrompt(t, p, prompt+strings.Repeat(fmt.Sprint("turn ", turn), 1000)); actual != expected {
				t.Errorf("turn %d of application %d went to %s, expected %s", turn, application, actual, expected)
			}
		}
	}
	if len(usedURLs) != 3 {
		t.Errorf("3 prompts went to %v, expected 3 replicas", usedURLs)
	}
}

func TestOverloadOverridesPrefixAffinity(t *testing.T) {
	p, requestCounts := newPool(t, nil), map[string]int{}
	for range 12 {
		url, stop := startRequest(t, p, "one and the same prompt", "")
		defer stop()
		requestCounts[url]++
	}
	if len(requestCounts) != 3 || max(requestCounts["a"], requestCounts["b"], requestCounts["c"]) > 6 {
		t.Errorf("the request counts are %v, expected from 1 to 6 on each of 3 replicas", requestCounts)
	}
}

func TestUnhealthyReplicaIsAvoided(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var unhealthyURLs atomic.Value
		unhealthyURLs.Store("")
		p := newPool(t, func(_ context.Context, url string) error {
			if strings.Contains(unhealthyURLs.Load().(string), url) {
				return errors.New("down")
			}
			return nil
		})
		synctest.Wait()
		unhealthyURLs.Store("a")
		start := time.Now()
		url, stop := startRequest(t, p, "", "a")
		stop()
		if url == "a" || time.Since(start) != healthyCheckInterval {
			t.Errorf("a request on a hanging replica went to %s after %v, expected b or c after %v",
				url, time.Since(start), healthyCheckInterval)
		}
		for range 6 {
			if routePrompt(t, p, "") == "a" {
				t.Error("a request went to the unhealthy replica a, expected b or c")
			}
		}
		for _, urls := range []string{"abc", "bc"} {
			unhealthyURLs.Store(urls)
			time.Sleep(2 * healthyCheckInterval)
			if actual, expected := p.IsReady(), urls == "bc"; actual != expected {
				t.Errorf("with %s unhealthy, readiness is %t, expected %t", urls, actual, expected)
			}
		}
	})
}

func TestHealthCheckTimeoutIsConfigurable(t *testing.T) {
	checkSlowly := func(ctx context.Context, _ string) error {
		select {
		case <-time.After(20 * time.Second):
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	for timeout, expected := range map[time.Duration]bool{0: false, 30 * time.Second: true} {
		synctest.Test(t, func(t *testing.T) {
			p := New(t.Context(), Options{URLs: []string{"a"}, CheckHealth: checkSlowly, HealthCheckTimeout: timeout, Log: discardLog})
			time.Sleep(time.Minute)
			if actual := p.IsReady(); actual != expected {
				t.Errorf("with the timeout %v, readiness is %t, expected %t", timeout, actual, expected)
			}
		})
	}
}
