package rates

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

func startFeed(t *testing.T, getBody func() string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, getBody()) }))
	t.Cleanup(server.Close)
	return server.URL
}

func formatRate(t *testing.T, s *Source) string {
	rate, err := s.GetRate(t.Context())
	if err != nil {
		return err.Error()
	}
	return blockchain.FormatDecimal(rate)
}

func TestDefaultFeedFormatsAreParsed(t *testing.T) {
	replies := map[string]string{
		"api.kraken.com": `{"error": [], "result": {"XXBTZUSD": {"a": ["9.0", "1", "1.000"],
			"b": ["8.0", "1", "1.000"], "c": ["100.50000", "0.1"]}}}`,
		"api.coinbase.com":  `{"data": {"amount": "100.25", "base": "BTC", "currency": "USD"}}`,
		"api.coingecko.com": `{"monero": {"usd": 100.25}}`,
	}
	for symbol, feeds := range DefaultFeeds {
		source := &Source{}
		for _, feed := range feeds {
			source.Feeds = append(source.Feeds, Feed{startFeed(t, func() string {
				return replies[strings.Split(feed.URL, "/")[2]]
			}), feed.Path})
		}
		if actual := formatRate(t, source); actual != "100.25" {
			t.Errorf("%s: got %s, expected 100.25", symbol, actual)
		}
	}
}

func TestFeedsMustAgree(t *testing.T) {
	for reply, expected := range map[string]string{
		`[100, "102"]`: "100", `[102, 100]`: "100", `[100, 102.01]`: "differ by over 2%",
		`[0, 0]`: "no rate", `[-1, -1]`: "no rate", `["1e999999999", 1]`: "no rate", `[1]`: "feed 2", `<html>`: "no JSON",
	} {
		url := startFeed(t, func() string { return reply })
		actual := formatRate(t, &Source{Feeds: []Feed{{url, "0"}, {url, "1"}}})
		if actual != expected && (expected == "100" || !strings.Contains(actual, expected)) {
			t.Errorf("%s: got %s, expected %s", reply, actual, expected)
		}
	}
}

func TestCachedRateExpiresDuringOutage(t *testing.T) {
	var reply atomic.Value
	url := startFeed(t, func() string { return reply.Load().(string) })
	source := &Source{Feeds: []Feed{{url, "0"}, {url, "1"}}, RefreshInterval: time.Hour}
	for i, step := range []struct {
		elapsedHours    time.Duration
		reply, expected string
	}{
		{0, `[7, 7]`, "7"}, {0, `[8, 8]`, "7"}, {1, `[8, 8]`, "8"},
		{4, `down`, "8"}, {2, `down`, "feed 1"}, {1, `[9, 9]`, "9"}, {1, `[9, 5]`, "the feeds differ"},
	} {
		reply.Store(step.reply)
		source.fetchedAt, source.validatedAt = source.fetchedAt.Add(-step.elapsedHours*time.Hour),
			source.validatedAt.Add(-step.elapsedHours*time.Hour)
		if actual := formatRate(t, source); !strings.HasPrefix(actual, step.expected) {
			t.Errorf("step %d: got %s, expected %s", i, actual, step.expected)
		}
	}
}

func TestRequestHasUserAgent(t *testing.T) {
	feed := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.UserAgent(), "llamada") {
			_, _ = io.WriteString(w, `[7, 7]`)
		}
	}))
	defer feed.Close()
	if actual := formatRate(t, &Source{Feeds: []Feed{{feed.URL, "0"}, {feed.URL, "1"}}}); actual != "7" {
		t.Errorf("got %s, expected 7", actual)
	}
}
