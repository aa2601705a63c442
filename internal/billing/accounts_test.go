package billing_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/money"
)

func (c testClient) expectStatus(status int, route, body string) response {
	c.Helper()
	r := c.send(route, body)
	if r.status != status {
		c.Errorf("%s %s: got %d %s, expected %d", route, body, r.status, r.body, status)
	}
	return r
}

func (c testClient) createKey(limits string) testClient {
	r := c.expectStatus(200, "POST /v1/account/keys", limits)
	return testClient{c.fixture, account.NewKey{Secret: r.getField("key"), Key: account.Key{ID: r.getField("id")}}}
}

func TestUnauthenticatedClientSignsUp(t *testing.T) {
	anonymous := testClient{fixture: newFixture(t, "0.10", "0.02", "0.40")}
	actual := anonymous.expectStatus(200, "GET /v1/models", "").getField("data.0.price")
	if actual != `{"input":"0.100000000","cached_input":"0.020000000","output":"0.400000000"}` {
		t.Errorf("got price %s, expected 0.10, 0.02 and 0.40 with nine decimals", actual)
	}
	created := anonymous.expectStatus(200, "POST /api/v1/accounts", "")
	c := testClient{anonymous.fixture, account.NewKey{Secret: created.getField("key")}}
	r := c.expectStatus(200, "GET /v1/account", "")
	if r.getField("[account,balance,held]") != `["`+created.getField("account")+`","0","0"]` {
		t.Errorf("got %s, expected account %s with no funds", r.body, created.getField("account"))
	}
	c.expectStatus(402, postChat, formatChatBody("write=1", 5, true))
	c.expectStatus(200, "POST /v1/messages/count_tokens", formatChatBody("write=1", 5, false))
	c.expectLedger(0, 0)
}

func TestEveryRouteNeedsAKnownKey(t *testing.T) {
	f := newFixture(t, "1", "1", "1")
	routes := append(buildDialectRequests("write=1", 5), [][2]string{
		{"POST /v1/messages/count_tokens"}, {"POST /v1/responses/input_tokens"}, {"POST /v1beta/models/m:countTokens"},
		{"GET /v1/account"}, {"GET /v1/account/usage"}, {"GET /v1/account/keys"}, {"POST /v1/account/keys"}, {"DELETE /v1/account/keys/k"},
	}...)
	for _, secret := range []string{"", "sk-llamada-unknown"} {
		for _, route := range routes {
			testClient{f, account.NewKey{Secret: secret}}.expectStatus(401, route[0], route[1])
		}
	}
	c := f.createClient("1")
	for _, header := range []string{"X-Api-Key", "X-Goog-Api-Key", "Unused"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "https://example.com/v1/account", nil)
		r.Header.Set("Authorization", "Bearer another vendor's")
		if r.Header.Set(header, c.Secret); header == "Unused" {
			r.URL.RawQuery = "key=" + c.Secret
		}
		if f.handler.ServeHTTP(w, r); w.Code != 200 {
			t.Errorf("%s: got status %d, expected 200", header, w.Code)
		}
	}
}

func TestKeyLimitsAndRevocation(t *testing.T) {
	owner := newFixture(t, "0", "0", "2").createClient("1")
	for _, invalidBody := range []string{`{"limit": "1"}`, `{"cap": 1}`, `{"cap": "-1"}`, `{"requests_per_minute": 0}`, `[`} {
		owner.expectStatus(400, "POST /v1/account/keys", invalidBody)
	}
	capped, rateLimited := owner.createKey(`{"cap": "0.001"}`), owner.createKey(`{"requests_per_minute": 2}`)
	if r := capped.sendChat("write=9000", 9000); r.getField("usage.completion_tokens") != "500" {
		t.Errorf("got usage %s, expected 500 completion tokens", r.getField("usage"))
	}
	if r := capped.expectStatus(402, postChat, formatChatBody("write=1", 5, false)); !strings.Contains(r.body, "spending cap") {
		t.Errorf("got %s, expected an error about the spending cap", r.body)
	}
	if actual := capped.send("GET /v1/account", "").getField("this_key.spent"); actual != "0.001000000" {
		t.Errorf("got spent %s, expected 0.001000000", actual)
	}
	for _, status := range []int{200, 200, 429} {
		r := rateLimited.expectStatus(status, postChat, formatChatBody("write=1", 5, false))
		if (status == 429) == (r.header.Get("Retry-After") == "") {
			t.Errorf("status %d: got headers %v, expected Retry-After only with 429", status, r.header)
		}
	}
	for _, route := range []string{"POST /v1/account/keys", "GET /v1/account/usage", "DELETE /v1/account/keys/" + owner.ID} {
		capped.expectStatus(403, route, "")
		rateLimited.expectStatus(403, route, "")
	}

	owner.expectStatus(400, "DELETE /v1/account/keys/"+owner.ID, "")
	owner.createClient("1").expectStatus(404, "DELETE /v1/account/keys/"+rateLimited.ID, "")
	replacement := owner.createKey("")
	replacement.expectStatus(200, "DELETE /v1/account/keys/"+owner.ID, "")
	owner.expectStatus(401, postChat, formatChatBody("write=1", 5, false))
	if r := replacement.send("GET /v1/account/keys", ""); r.getField("data.#") != "3" || strings.Contains(r.body, "sk-") {
		t.Errorf("got %s, expected 3 keys without secrets", r.body)
	}
	for range account.MaxKeys - 3 {
		replacement.createKey("")
	}
	replacement.expectStatus(400, "POST /v1/account/keys", "")
	replacement.expectLedger(3, money.Dollar-1_008_000)
}

func TestSuspensionOrRevocationEndsAndChargesReply(t *testing.T) {
	f := newFixture(t, "0", "0", "2")
	for status, disable := range map[int]func(testClient) error{
		403: func(c testClient) error { return f.Accounts.Suspend(t.Context(), c.Account, true) },
		401: func(c testClient) error { return f.Accounts.Revoke(t.Context(), c.Account, c.ID, true) },
	} {
		c := f.createClient("1")
		var last llamada.Event
		for event, err := range c.streamCharged(t.Context(), f.gateway, newRequest("write=9000")) {
			last = event
			if event.Kind == llamada.EventStart {
				err = disable(c)
			}
			f.requireNoError(err)
		}
		if last.Ending != llamada.EndLength || last.Usage.Cost != 256*2000 {
			t.Errorf("got last event %+v, expected ending length and the cost of 256 tokens", last)
		}
		c.expectStatus(status, postChat, formatChatBody("write=1", 5, false))
	}
}

func TestFreeErrorsAreLimitedByAccount(t *testing.T) {
	f := newFixture(t, "1", "1", "1")
	for body, allowedCount := range map[string]int{formatChatBody("write=5 then=reject", 9, false): 30, `{"messages": [`: 300,
		`{"model": "other"}`: 300} {
		c, failureCount := f.createClient("1"), 0
		for ; failureCount < 2*allowedCount && c.send(postChat, body).status != 429; failureCount++ {
		}
		if failureCount < allowedCount || failureCount == 2*allowedCount {
			t.Errorf("%s: got %d failures before a 429, expected about %d", body, failureCount, allowedCount)
		}
		f.createClient("1").expectStatus(200, postChat, formatChatBody("write=1", 5, false))
	}
}

func TestOtherUnpaidWorkIsLimited(t *testing.T) {
	f := newFixture(t, "1", "1", "1")
	newTokenCounter := func(body string) func(testClient) {
		return func(c testClient) { c.send("POST /v1/messages/count_tokens", body) }
	}
	canceledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	failingModel := modelFunc(func(ctx context.Context, _ *llamada.Request) llamada.Stream { return llamada.Fail(ctx.Err()) })
	for name, test := range map[string]struct {
		funds     string
		work      func(testClient)
		isLimited bool
	}{
		"counts":               {"1", newTokenCounter(formatChatBody("a", 5, false)), false},
		"counts without funds": {"0", newTokenCounter(formatChatBody("a", 5, false)), true},
		"counts that fail":     {"1", newTokenCounter(`{"model": "other", "messages": [{"role": "user", "content": "a"}]}`), true},
		"early disconnects":    {"1", func(c testClient) { _, _ = llamada.Collect(c.streamCharged(canceledCtx, failingModel, nil)) }, true},
	} {
		c, isLimited := f.createClient(test.funds), false
		for round := 0; round < 10 && !isLimited; round++ {
			runConcurrently(60, func() bool { test.work(c); return true })
			isLimited = f.Admit(account.Caller{Key: c.Key}) != nil
		}
		if isLimited != test.isLimited {
			t.Errorf("%s: got rate-limited %t, expected %t", name, isLimited, test.isLimited)
		}
	}
}

func TestSignUpsAreLimited(t *testing.T) {
	f := newFixture(t, "1", "1", "1")
	countSignUps := func(format string) (createdCount int) {
		for ; createdCount < 100; createdCount++ {
			if _, err := f.SignUpOnce(t.Context(), netip.MustParseAddr(fmt.Sprintf(format, createdCount)), ""); err != nil {
				break
			}
		}
		return createdCount
	}
	sameNetworkCount, proxiedCount := countSignUps("2001:db8:0:%x::1"), countSignUps("10.0.0.%d")
	if sameNetworkCount != 10 || proxiedCount < 20 || proxiedCount > 30 {
		t.Errorf("got %d sign-ups from one network and %d through a proxy, expected 10 and 20 to 30", sameNetworkCount, proxiedCount)
	}
}

func TestUsageIsPagedAndScopedToAccount(t *testing.T) {
	f := newFixture(t, "1", "1", "1")
	c, other := f.createClient("1"), f.createClient("1")
	for n := range 5 {
		c.sendChat(fmt.Sprint("write=", n), 9)
	}
	firstPage := c.send("GET /v1/account/usage?limit=2", "")
	remainingPage := c.send("GET /v1/account/usage?after="+firstPage.getField("data.1.id"), "")
	actual := firstPage.getField("data.#.output_tokens") + remainingPage.getField("data.#.output_tokens")
	if actual != "[1,2][3,4,5]" || !gjson.Valid(remainingPage.body) {
		t.Errorf("got pages %s, expected [1,2][3,4,5] in valid JSON", actual)
	}
	c.expectStatus(400, "GET /v1/account/usage?after=%00", "")
	other.expectLedger(0, money.Dollar)
}

func TestCachesAreScopedByAccount(t *testing.T) {
	f := newFixture(t, "1", "1", "1")
	var scopes []string
	f.gateway.Models[0].Model = modelFunc(func(ctx context.Context, request *llamada.Request) llamada.Stream {
		scopes = append(scopes, request.CacheScope)
		return f.pipeline.Stream(ctx, request)
	})
	firstClient := f.createClient("1")
	for _, c := range []testClient{firstClient, firstClient.createKey(""), f.createClient("1")} {
		c.sendChat("write=1", 5)
	}
	if len(scopes) != 3 || scopes[0] == "" || scopes[0] != scopes[1] || scopes[0] == scopes[2] {
		t.Errorf("got scopes %q, expected two equal non-empty ones and a different one", scopes)
	}
}
