package console_test

import (
	"context"
	"html"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/billing"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/pricing"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/fakeengine"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// newServer returns a server without authentication.
func newServer(tb testing.TB, models ...gateway.Model) *server.Server {
	s := server.New(slog.New(slog.NewTextHandler(tb.Output(), nil)))
	if models == nil {
		models = []gateway.Model{{Name: "scripted", Context: 32768, Tools: true}}
	}
	s.SetGateway(&gateway.Gateway{Models: models})
	return s
}

func newGreetingModel(t *testing.T) gateway.Model {
	directory := tinymodel.Write(t, tinymodel.Options{Markers: true})
	model, _ := fakeengine.NewModel(t, directory, "", 4096, func(string) []string { return []string{"Hello."} })
	return model
}

// enableBilling turns on billing with database, or with a new one if that is nil.
func enableBilling(tb testing.TB, s *server.Server, database *db.DB, signupsPerMinute int) *server.Server {
	if database == nil {
		database = dbtest.Open(tb, dbtest.CreateSource(tb))
	}
	price := pricing.Rule{Input: &pricing.Dollars{Amount: money.Dollar / 10}, Output: &pricing.Dollars{Amount: money.Dollar * 4 / 10}}
	options := billing.Options{Prices: map[string]pricing.Rule{"scripted": price}, SignupsPerMinute: signupsPerMinute}
	s.Billing = testutil.Must(billing.New(tb.Context(), database, options, slog.Default()))
	return s
}

func createFundedAccount(s *server.Server, amount money.Amount) account.NewKey {
	key := testutil.Must(s.Billing.Accounts.Create(context.Background()))
	credit := ledger.Credit{ID: key.Account, Account: key.Account, Source: "test", Amount: amount}
	testutil.Must(s.Billing.Ledger.Credit(context.Background(), credit))
	return key
}

// A testClient acts as a browser that runs no scripts and follows no redirects.
type testClient struct {
	testing.TB
	server  http.Handler
	origin  string
	cookies *cookiejar.Jar
}

func newTestClient(tb testing.TB, s http.Handler) *testClient {
	return &testClient{tb, s, "http://127.0.0.1:8080", testutil.Must(cookiejar.New(nil))}
}

// newRequest takes requestLine as a method and a path, and headers as pairs of name and value.
func (c *testClient) newRequest(requestLine, body string, headers ...string) *http.Request {
	method, path, _ := strings.Cut(requestLine, " ")
	r := httptest.NewRequest(method, c.origin+path, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for _, cookie := range c.cookies.Cookies(r.URL) {
		r.AddCookie(cookie)
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

func (c *testClient) send(requestLine, body string, headers ...string) testResponse {
	w, r := httptest.NewRecorder(), c.newRequest(requestLine, body, headers...)
	c.server.ServeHTTP(w, r)
	c.cookies.SetCookies(r.URL, w.Result().Cookies())
	return testResponse{c.TB, requestLine, w}
}

func (c *testClient) get(path string) testResponse { return c.send("GET "+path, "") }

var hiddenInput = regexp.MustCompile(`<input type="hidden" name="(\w+)" value="([^"]*)"`)

// loadForm loads the page at path, and returns its hidden fields as the start of a request body.
func (c *testClient) loadForm(path string) string {
	c.Helper()
	var body strings.Builder
	for _, match := range hiddenInput.FindAllStringSubmatch(c.get(path).expect(http.StatusOK).Body.String(), -1) {
		body.WriteString(match[1] + "=" + url.QueryEscape(html.UnescapeString(match[2])) + "&")
	}
	return body.String()
}

// submitForm loads the form at path, and posts it to the same path with fields.
func (c *testClient) submitForm(path, fields string) testResponse {
	c.Helper()
	return c.send("POST "+path, c.loadForm(path)+fields)
}

func (c *testClient) getCookie() *http.Cookie {
	return c.cookies.Cookies(testutil.Must(url.Parse(c.origin)))[0]
}

func (c *testClient) signIn(key string) *testClient {
	c.Helper()
	c.send("POST /signin", "key="+url.QueryEscape(key)).expect(http.StatusSeeOther)
	return c
}

type testResponse struct {
	tb          testing.TB
	requestLine string
	*httptest.ResponseRecorder
}

func (r testResponse) unescapeBody() string { return html.UnescapeString(r.Body.String()) }

func (r testResponse) expect(status int, texts ...string) testResponse {
	r.tb.Helper()
	if r.Code != status {
		r.tb.Fatalf("%s: got status %d, expected %d: %s", r.requestLine, r.Code, status, r.Body)
	}
	for _, text := range texts {
		if !strings.Contains(r.unescapeBody(), text) {
			r.tb.Errorf("%s: expected %q in %s", r.requestLine, text, r.Body)
		}
	}
	return r
}

func (r testResponse) expectAbsent(texts ...string) testResponse {
	r.tb.Helper()
	for _, text := range texts {
		if strings.Contains(r.Body.String(), text) {
			r.tb.Errorf("%s: expected no %q in %s", r.requestLine, text, r.Body)
		}
	}
	return r
}

func (r testResponse) expectRedirect(path string) {
	r.tb.Helper()
	if actual := r.expect(http.StatusSeeOther).Header().Get("Location"); actual != path {
		r.tb.Errorf("%s: got a redirect to %s, expected %s", r.requestLine, actual, path)
	}
}

func (r testResponse) findAPIKey() string {
	return regexp.MustCompile(`sk-llamada-\w+`).FindString(r.Body.String())
}

const chatRequestBody = `{"messages": [{"role": "user", "content": "Hi"}], "stream": true}`
