package console_test

import (
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/tools/builtin"
)

func TestPagesOfServerWithoutAuthentication(t *testing.T) {
	s := newServer(t, newGreetingModel(t))
	client := newTestClient(t, s)
	client.get("/").expect(200, "scripted", "4,096", "http://127.0.0.1:8080/v1").
		expectAbsent("LLAMADA_API_KEY", "Sign in", "/account", "US dollars")
	client.get("/playground").expect(200)
	client.send("POST /playground/chat", chatRequestBody).expect(200, "[DONE]")
	client.get("/privacy").expect(200, "writes nothing about a request", "set no cookie").expectAbsent("30 days")
	s.LogRequests = true
	client.get("/privacy").expect(200, "a line for each request").expectAbsent("writes nothing")
	client.get("/signin").expectRedirect("/")
	for _, requestLine := range []string{
		"GET /account", "GET /usage", "GET /usage.csv", "GET /topup", "GET /signup", "POST /signup", "POST /account/keys",
	} {
		client.send(requestLine, "").expect(404, "This server")
	}
	client.get("/nothing").expect(404, "unknown_url")
	client.origin = "http://rebound.example"
	client.get("/").expect(403)
}

func TestSignInWithServerKey(t *testing.T) {
	s := newServer(t, newGreetingModel(t))
	s.Key = `a "pass"; word é`
	client := newTestClient(t, s)
	client.get("/").expect(200, "Sign in").expectAbsent("scripted")
	client.get("/privacy").expect(200).expectAbsent("scripted")
	client.get("/playground").expectRedirect("/signin?next=%2Fplayground")
	client.send("POST /playground/chat", chatRequestBody).expect(401, "invalid_api_key")
	client.send("POST /playground/check", "[]").expect(401)
	client.send("POST /signin", "key=QUINCE").expect(401, "unknown").expectAbsent("QUINCE")
	client.signIn(s.Key).get("/").expect(200, "scripted", "LLAMADA_API_KEY", "Sign out").expectAbsent("word é")
	client.send("POST /playground/chat", chatRequestBody).expect(200, "[DONE]")
	s.Key = "another"
	client.send("POST /playground/chat", chatRequestBody).expect(401)
}

func TestPagesRenderWhileModelsLoad(t *testing.T) {
	client := newTestClient(t, server.New(slog.Default()))
	client.get("/").expect(200, "still loading")
	client.get("/playground").expect(200, "still loading")
	client.get("/privacy").expect(200)
	client.send("POST /playground/chat", chatRequestBody).expect(503)
}

func TestAccountLifecycleFromSignUpToRevocation(t *testing.T) {
	s := enableBilling(t, newServer(t, newGreetingModel(t)), nil, 1)
	client := newTestClient(t, s)
	client.get("/").expect(200, "$0.10", "$0.40", "Create an account")
	firstKey := client.submitForm("/signup", "").expect(200, "A lost key is lost money").findAPIKey()
	if response := client.submitForm("/signup", "").expect(429, "Try again"); response.Header().Get("Retry-After") == "" {
		t.Errorf("got the headers %v, expected Retry-After", response.Header())
	}
	client.get("/account").expectRedirect("/signin?next=%2Faccount")
	client.signIn(" "+firstKey+"\r\n").get("/account").expect(200, "$0.00", "give the operator").expectAbsent(firstKey, "/topup")
	client.send("POST /playground/chat", chatRequestBody).expect(402, "balance is too low")

	id := testutil.Must(s.Billing.Accounts.Identify(t.Context(), firstKey)).ID
	client.send("POST /account/keys/"+id+"/revoke", "key="+firstKey).expect(400, "last key")
	for _, invalidForm := range []string{"cap=5,00", "requests_per_minute=many", "requests_per_minute=0"} {
		client.submitForm("/account/keys", invalidForm+"&key="+firstKey).
			expect(400, `value="`+strings.Split(invalidForm, "=")[1]).expectAbsent("sk-llamada")
	}
	secondKey := client.submitForm("/account/keys", "cap=&requests_per_minute=&key="+firstKey).expect(200).findAPIKey()

	// Another gateway, or this one after a restart, accepts the session.
	client.server = enableBilling(t, newServer(t), s.Billing.Ledger.DB, 1)
	client.send("POST /account/keys/"+id+"/revoke", "key="+firstKey).expectRedirect("/account")
	client.get("/account").expect(303)
	client.signIn(secondKey).send("POST /signout", "").expectRedirect("/")
	client.get("/account").expect(303)
}

func TestDisabledSignUpIsRejected(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 0)
	s.Site.Contact = "help@example.com"
	client := newTestClient(t, s)
	client.get("/").expect(200).expectAbsent("Create an account")
	client.get("/signup").expect(200, "mailto:help@example.com").expectAbsent("<button")
	client.send("POST /signup", "").expect(403).expectAbsent("sk-llamada")
}

func TestLimitedKeyCannotManageAccount(t *testing.T) {
	s := enableBilling(t, newServer(t, newGreetingModel(t)), nil, 0)
	owner := createFundedAccount(s, money.Dollar)
	limitedKey := newTestClient(t, s).signIn(owner.Secret).
		submitForm("/account/keys", "cap=0.50&requests_per_minute=1&key="+owner.Secret).findAPIKey()
	client := newTestClient(t, s).signIn(limitedKey)
	client.get("/account").expect(200, "$0.00 spent of $0.50", "1 requests a minute").
		expectAbsent(owner.ID, "Revoke", "/usage", "more funds")
	for _, requestLine := range []string{"GET /usage", "GET /usage.csv", "POST /account/keys",
		"POST /account/keys/" + owner.ID + "/revoke"} {
		client.send(requestLine, "").expect(403, "no cap")
	}
	client.send("POST /playground/check", `{"name": "a"}`).expect(200)
	client.send("POST /playground/chat", chatRequestBody).expect(200, "[DONE]", `"cost"`)
	client.send("POST /playground/chat", chatRequestBody).expect(429)

	// Another account cannot revoke the key.
	otherKey := createFundedAccount(s, 0).Secret
	newTestClient(t, s).signIn(otherKey).send("POST /account/keys/"+owner.ID+"/revoke", "key="+otherKey).expectRedirect("/account")
	newTestClient(t, s).signIn(owner.Secret)
}

func TestCrossOriginRequestsAreRejected(t *testing.T) {
	s := enableBilling(t, newServer(t, newGreetingModel(t)), nil, 9)
	key := createFundedAccount(s, money.Dollar)
	client := newTestClient(t, s).signIn(key.Secret)
	for _, path := range []string{
		"/signin", "/signout", "/signup", "/account/keys", "/account/keys/x/revoke", "/topup", "/playground/chat", "/playground/check",
	} {
		for _, headers := range [][]string{
			{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://127.0.0.1:9"}, {"Origin", "null"},
		} {
			client.send("POST "+path, chatRequestBody, headers...).expect(403, "another site")
		}
	}
	client.send("POST /v1/chat/completions", chatRequestBody).expect(401) // the API ignores the cookie
	client.get("/account").expect(200, "$1.00")
	for next, expected := range map[string]string{
		"/usage": "/usage", "//other.example": "/account", `/\other.example`: "/account", "https://other.example": "/account",
	} {
		client.send("POST /signin", "key="+key.Secret+"&next="+next).expectRedirect(expected)
	}
}

func TestOriginAndCookieFollowProxyHeaders(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 0)
	key := createFundedAccount(s, 0)
	for origin, name := range map[string]string{"https://api.example": "__Host-llamada", "http://example.onion": "llamada"} {
		scheme, host, _ := strings.Cut(origin, "://")
		proxyHeaders := []string{"X-Forwarded-Host", host, "X-Forwarded-Proto", scheme, "Origin", origin}
		client := newTestClient(t, s)
		client.send("GET /", "", proxyHeaders...).expect(200, `base_url="`+origin+`/v1"`).expectAbsent("127.0.0.1")
		client.send("POST /signin", "key="+key.Secret, append(proxyHeaders, "Origin", client.origin)...).expect(403)
		cookie := client.send("POST /signin", "key="+key.Secret, proxyHeaders...).expect(303).Result().Cookies()[0]
		if cookie.Name != name || cookie.Secure != (scheme == "https") ||
			!cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || cookie.MaxAge != 0 {
			t.Errorf("%s: got the cookie %v, expected an HttpOnly, SameSite=Lax session cookie named %s", origin, cookie, name)
		}
		client.send("GET /account", "", append(proxyHeaders, "Cookie", name+"="+cookie.Value)...).expect(200)
	}
	// Over HTTPS, a cookie without the __Host- prefix is ignored.
	newTestClient(t, s).signIn(key.Secret).send("GET /account", "", "X-Forwarded-Proto", "https").expect(303)

	response := newTestClient(t, s).send("POST /signin", "key="+key.Secret,
		"Origin", "https://api.example", "Sec-Fetch-Site", "same-origin").expect(303)
	if !response.Result().Cookies()[0].Secure {
		t.Error("behind a TLS proxy that adds no header, got a cookie without Secure, expected a Secure one")
	}
}

func TestUserTextIsEscaped(t *testing.T) {
	const markup = `"'><script>alert(1)</script>`
	s := enableBilling(t, newServer(t, gateway.Model{Name: markup, Aliases: []string{markup}}), nil, 1)
	s.Site = config.Site{Name: markup, Contact: "javascript:" + markup, Terms: markup + "\r\n\r\nSecond."}
	key := createFundedAccount(s, money.Dollar)
	settleCharge(s, key, markup)
	client := newTestClient(t, s).signIn(key.Secret)
	inlineContent := regexp.MustCompile(`<script>|<style| style=| on\w+=|(src|href|action)="(javascript|https?:|//)`)
	for _, path := range []string{
		"/", "/terms", "/privacy", "/playground", "/account", "/usage", "/signup", "/signin?next=%22%3E%3Cscript%3E",
	} {
		page := client.get(path).expect(200, markup)
		if match := inlineContent.FindString(page.Body.String()); match != "" {
			t.Errorf("%s: got %s, expected no inline or external content", path, match)
		}
		if header := page.Header(); !strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none'") ||
			header.Get("Cache-Control") != "no-store" || header.Get("Referrer-Policy") != "same-origin" {
			t.Errorf("%s: got the headers %v, expected a strict CSP, no-store and a same-origin referrer policy", path, header)
		}
	}
	client.get("/terms").expect(200, `<p class="pre-line">Second.</p>`)
	client.get("/").expect(200, `"model": "\"'\''>`, `model="\"'>`)
}

func TestPrivacyPageMatchesEngine(t *testing.T) {
	expectedByEngine := map[string]string{"embedded": "inside this server", "vllm": "separate engine", "openai": "on its own terms"}
	for engine := range expectedByEngine {
		s := enableBilling(t, newServer(t, gateway.Model{Name: "m", Engine: engine}), nil, 0)
		page := newTestClient(t, s).get("/privacy").expect(200, "30 days").expectAbsent("top-up", "Web search")
		for textEngine, expected := range expectedByEngine {
			if strings.Contains(page.unescapeBody(), expected) != (textEngine == engine) {
				t.Errorf("with the engine %s, the page has %q: %t, expected %t", engine, expected, textEngine != engine,
					textEngine == engine)
			}
		}
	}
}

func TestServerToolsAreListedWithPrices(t *testing.T) {
	var toolsConfig builtin.Config
	testutil.Must(0, toml.Unmarshal([]byte("[web_fetch]\nprice = '0.005'"), &toolsConfig))
	s := newServer(t)
	s.SetGateway(&gateway.Gateway{Tools: testutil.Must(builtin.New(t.Context(), toolsConfig, nil))})
	client := newTestClient(t, s)
	client.get("/").expect(200, "Reading pages").expectAbsent("a use", "Web search")
	client.get("/privacy").expect(200, "each site sees").expectAbsent("search service")
	enableBilling(t, s, nil, 0)
	client.get("/").expect(200, "$0.005 a use")
}

func TestToolLintReportsFindings(t *testing.T) {
	client := newTestClient(t, newServer(t))
	const schema = `{"type":"object","properties":{"2":{"const":12345678901234567890},"1":{"type":"string"}}}`
	response := client.send("POST /playground/check", `[{"name": "a", "input_schema": `+schema+`}, {"name": "b c"}]`).expect(200)
	result, expected := gjson.Parse(response.Body.String()), `[{"function":{"name":"a","parameters":`+schema+`},"type":"function"}]`
	if actual := result.Get("tools").Str; actual != expected {
		t.Errorf("got the tools %s, expected %s", actual, expected)
	}
	if result.Get(`report.findings.#(level=="error").rule`).Str != "name" {
		t.Errorf("got %s, expected an error of the rule name", result)
	}
	client.send("POST /playground/check", "[\n{]").expect(400, "line 2")
	client.send("POST /playground/check", strings.Repeat(" ", 300<<10)).expect(413, "256 KiB")
	client.send("POST /signin", strings.Repeat("a", 5000)).expect(413, "4 KiB")
}

func TestToolLintIsRateLimited(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 0)
	client := newTestClient(t, s).signIn(createFundedAccount(s, 0).Secret)
	if !slices.ContainsFunc(make([]int, 5000), func(int) bool { return client.send("POST /playground/check", "{}").Code == 429 }) {
		t.Error("5000 requests were accepted, expected status 429")
	}
}

func TestSuspensionIsShown(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 0)
	key := createFundedAccount(s, money.Dollar)
	testutil.Must(0, s.Billing.Accounts.Suspend(t.Context(), key.Account, true))
	client := newTestClient(t, s).signIn(key.Secret)
	client.get("/account").expect(200, "suspended", "$1.00")
	client.send("POST /playground/chat", chatRequestBody).expect(403, account.ErrSuspended.Message)
}

func TestPagesDuringDatabaseOutage(t *testing.T) {
	s := enableBilling(t, newServer(t), nil, 0)
	client := newTestClient(t, s).signIn(createFundedAccount(s, 0).Secret)
	testutil.Must(0, s.Billing.Ledger.DB.Close())
	client.get("/account").expect(503)
	client.get("/privacy").expect(200)
	client.send("POST /signout", "").expectRedirect("/")
	client.get("/account").expect(303)
}

func TestPagesListReloadedModels(t *testing.T) {
	s := newServer(t)
	client := newTestClient(t, s)
	client.get("/").expect(200, "scripted")
	s.SetGateway(&gateway.Gateway{Models: []gateway.Model{{Name: "newer"}}})
	for _, path := range []string{"/", "/playground", "/privacy"} {
		client.get(path).expect(200, "newer").expectAbsent("scripted")
	}
}
