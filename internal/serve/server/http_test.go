package server_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	wire "github.com/llamada/llamada/internal/api/apitest"
)

func TestRequestIDIsInResponseAndLog(t *testing.T) {
	for _, stream := range []llamada.Stream{llamada.Fail(errors.New("gone")), func(func(llamada.Event, error) bool) { panic("at once") }} {
		var log bytes.Buffer
		s := newServer(&log, newFixedModel(stream))
		s.LogRequests = true
		w := sendRequest(s, "POST /v1beta/models/org/m:generateContent?key=QUINCE", `{"contents": [{"parts": [{"text": "hi"}]}]}`,
			"X-Request-Id", "QUINCE")
		id := w.Header().Get("X-Request-Id")
		if expectResponse(t, w, 500); id == "" || w.Header().Get("Request-Id") != id || strings.Count(log.String(), "request="+id) != 2 ||
			!strings.Contains(log.String(), "route=/v1beta/models/{model...} status=500") || strings.Contains(log.String(), "QUINCE") {
			t.Errorf("got the headers %v and the log %s, expected the same generated id in both", w.Header(), &log)
		}
	}
}

func TestCORSAllowsOnlyListedOrigins(t *testing.T) {
	const appOrigin = "https://app.example.com"
	s := newServer(t.Output(), newFixedModel(wire.NewTurn(llamada.EndTurn)))
	if s.AllowOrigins([]string{"*"}) == nil {
		t.Error("the origin * was accepted without a key, expected an error")
	}
	if err := s.AllowOrigins([]string{appOrigin}); err != nil {
		t.Fatal(err)
	}
	for _, s.Key = range []string{"", "key"} {
		for origin, allowed := range map[string]string{appOrigin: appOrigin, "https://example.com": "", "null": ""} {
			preflight := sendRequest(s, "OPTIONS /v1/messages", "", "Origin", origin, "Access-Control-Request-Method", "POST",
				"Access-Control-Request-Headers", "x-api-key,x-stainless-os")
			for _, w := range []*httptest.ResponseRecorder{preflight, sendRequest(s, postChat, "{}", "Origin", origin)} {
				if actual := w.Header(); actual.Get("Access-Control-Allow-Origin") != allowed ||
					actual.Get("Access-Control-Allow-Credentials") != "" {
					t.Errorf("%s, with the key %q: got %d and %v, expected the allowed origin %q", origin, s.Key, w.Code, actual, allowed)
				}
			}
		}
		if actual := sendRequest(s, "GET /", "", "Origin", appOrigin).Header(); actual.Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("the console responded with %v, expected no CORS header", actual)
		}
	}
}

func TestSignUpLimitsBehindProxies(t *testing.T) {
	const overallLimit, networkLimit = 25, 10
	for name, test := range map[string]struct {
		peer, forwarded string // %d changes with each request
		expected        int
	}{
		"no proxy":                      {"203.0.113.7:1", "198.51.100.%d", networkLimit},
		"an onion service":              {"127.0.0.2:1", "198.51.100.7", overallLimit},
		"one client of a proxy":         {"192.0.2.1:1", "198.51.100.%d, 203.0.113.7", networkLimit},
		"one client of two proxies":     {"192.0.2.1:1", "198.51.100.%d, [2001:db8::1]:80, 192.0.2.2", networkLimit},
		"many clients of a proxy":       {"192.0.2.1:1", "198.51.100.%d", overallLimit},
		"a proxy that names no clients": {"192.0.2.1:1", "unknown", overallLimit},
	} {
		s := newServer(t.Output(), newFixedModel(nil))
		s.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
		enableFreeBilling(t, s, overallLimit)
		accountCount := 0
		for ; accountCount < overallLimit; accountCount++ {
			r, w := httptest.NewRequest(http.MethodPost, "/v1/accounts", nil), httptest.NewRecorder()
			r.RemoteAddr = test.peer
			r.Header.Set("X-Forwarded-For", strings.ReplaceAll(test.forwarded, "%d", fmt.Sprint(accountCount)))
			if s.ServeHTTP(w, r); w.Code != http.StatusOK {
				break
			}
		}
		if accountCount != test.expected {
			t.Errorf("%s: %d accounts were created, expected %d", name, accountCount, test.expected)
		}
	}
}
