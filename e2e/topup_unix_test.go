//go:build e2e && unix

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/testutil"
)

// The topup package's simulation uses SQLite by default. This test repeats it on PostgreSQL.
func TestTopUpSuiteOnPostgreSQL(t *testing.T) {
	if testing.Short() {
		t.Skip("the suite creates dozens of databases")
	}
	server := startPostgres(t)
	t.Setenv(dbtest.PostgresEnv, server.url)
	t.Setenv("PATH", server.binDirectory+":"+os.Getenv("PATH")) // for pg_dump
	t.Logf("%s", runCommand(t, nil, "go", "test", "-count=1", "../internal/billing/topup"))
}

// A topUpFixture is two gateways that share a database and watch the same chains.
type topUpFixture struct {
	*deployment
	gateways  []*gatewayProcess
	addresses []string
}

func startTopUpFixture(d *deployment, config string) *topUpFixture {
	d.writeConfig(config)
	s := &topUpFixture{deployment: d, gateways: []*gatewayProcess{d.startGateway(), d.startGateway()}}
	s.waitForPaymentMethods()
	return s
}

func newPostgresDeployment(t *testing.T) *deployment {
	server := startPostgres(t)
	return &deployment{T: t, directory: t.TempDir(), postgres: server, databaseURL: dbtest.CreatePostgresDatabase(t, server.url)}
}

func (s *topUpFixture) waitForPaymentMethods() {
	for _, g := range s.gateways {
		g.waitForPaymentMethods()
	}
}

// restartGatewaysAround kills the gateways, calls action, and restarts them.
func (s *topUpFixture) restartGatewaysAround(action func()) {
	for _, g := range s.gateways {
		g.stop(os.Kill)
	}
	action()
	for _, g := range s.gateways {
		g.start()
	}
}

// A topUp is a top-up that belongs to a self-registered account.
type topUp struct {
	*topUpFixture
	account, key, id, address string
	quote                     gjson.Result
}

func (s *topUpFixture) createTopUp(method, amount string) *topUp {
	s.Helper()
	createdAccount := gjson.ParseBytes(s.gateways[0].sendRequest(s.Context(), "", "/v1/accounts", "{}").body)
	return (&topUp{topUpFixture: s, account: createdAccount.Get("account").Str,
		key: createdAccount.Get("key").Str}).createNextTopUp(method, amount)
}

func (u *topUp) requestTopUp(method, amount string) httpResult {
	return u.gateways[len(u.addresses)%2].sendRequest(u.Context(), u.key, "/v1/topups",
		fmt.Sprintf(`{"method": %q, "amount": %q}`, method, amount))
}

func (u *topUp) createNextTopUp(method, amount string) *topUp {
	u.Helper()
	actual, next := u.requestTopUp(method, amount), *u
	if actual.status != http.StatusOK {
		u.Fatalf("got %d %s, expected 200", actual.status, actual.body)
	}
	next.quote = gjson.ParseBytes(actual.body)
	next.id, next.address = next.quote.Get("id").Str, next.quote.Get("address").Str
	u.addresses = append(u.addresses, next.address)
	return &next
}

// waitForState waits until the top-up's summary equals expected, and then checks the account's balance. The summary is the top-up's
// state, followed by each payment's state, coin amount and confirmations.
func (u *topUp) waitForState(expected, balance string) {
	u.Helper()
	var actual string
	defer func() {
		if actual != expected {
			u.Logf("the last summary was %q, expected %q", actual, expected)
		}
	}()
	testutil.WaitUntil(u, 90*time.Second, expected, func() bool {
		topUp := gjson.ParseBytes(u.gateways[1].sendRequest(u.Context(), u.key, "/v1/topups/"+u.id, "").body)
		var payments []string
		for _, p := range topUp.Get("payments").Array() {
			payments = append(payments, fmt.Sprintf("%s %s %s/%s",
				p.Get("state"), p.Get("coin_amount"), p.Get("confirmations"), p.Get("confirmations_needed")))
		}
		slices.Sort(payments)
		actual = strings.Join(append([]string{topUp.Get("state").Str}, payments...), ", ")
		return actual == expected
	})
	if actualBalance := u.getBalance(u.account); actualBalance != u.parseAmount(gjson.Result{Str: balance}) {
		u.Fatalf("in state %q the balance is %v, expected %s", expected, actualBalance, balance)
	}
}

func (s *topUpFixture) readLog() string {
	return string(testutil.Must(os.ReadFile(filepath.Join(s.directory, "output"))))
}

func (s *topUpFixture) waitForLog(expectedText string) {
	s.Helper()
	testutil.WaitUntil(s, time.Minute, expectedText, func() bool { return strings.Contains(s.readLog(), expectedText) })
}

// assertCommandFails runs a llamada command, checks that it fails with expectedText in its output, and returns the output.
func (d *deployment) assertCommandFails(expectedText string, args ...string) string {
	d.Helper()
	output, err := d.newCommand(args...).CombinedOutput()
	if err == nil || !bytes.Contains(output, []byte(expectedText)) {
		d.Errorf("llamada %s: got %v and %s, expected a failure with %q", strings.Join(args, " "), err, output, expectedText)
	}
	return string(output)
}

// assertConfigIsRejected checks that config is rejected with expectedText, and that the error does not contain secret.
func (d *deployment) assertConfigIsRejected(config, expectedText, secret string) {
	d.Helper()
	d.writeConfig(config)
	d.assertCommandFails(expectedText, "topup", "status")
	if output := d.assertCommandFails(expectedText, "serve", "--listen", "127.0.0.1:0"); strings.Contains(output, secret[8:20]) {
		d.Errorf("the error contains the secret: %s", output)
	}
}

// verifyLedgerAndLog checks the audit's deposit total, and that the log contains no secret, address or account ID.
func (s *topUpFixture) verifyLedgerAndLog(depositedAmount string, secrets ...string) {
	s.Helper()
	if actual := s.parseAmount(s.runCLI("audit").Get("deposited")); actual != s.parseAmount(gjson.Result{Str: depositedAmount}) {
		s.Errorf("the deposit total is %v, expected %s", actual, depositedAmount)
	}
	for _, secret := range append(append(secrets, s.addresses...), clientAddress, "acct_") {
		if strings.Contains(strings.ToLower(s.readLog()), strings.ToLower(secret)) {
			s.Errorf("the log contains %s", secret)
		}
	}
}

// An rpcProxy forwards requests to a real node, and injects the faults of a hosted RPC provider.
type rpcProxy struct {
	url string

	// interceptor returns the response body for call, or "" to forward the call to the node.
	interceptor atomic.Pointer[func(call gjson.Result) string]
}

const proxyAPIKey = "k3y0fTheH0stedN0de5ervice"

func startRPCProxy(t *testing.T, node string) *rpcProxy {
	r := &rpcProxy{}
	r.setInterceptor(func(gjson.Result) string { return "" })
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body) // the node rejects a truncated body
		if reply := (*r.interceptor.Load())(gjson.ParseBytes(body)); reply != "" {
			_, _ = io.WriteString(w, reply)
			return
		}
		response, err := http.Post(node, "application/json", bytes.NewReader(body))
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer response.Body.Close()
		_, _ = io.Copy(w, response.Body)
	}))
	t.Cleanup(server.Close)
	r.url = server.URL + "/v2/" + proxyAPIKey
	return r
}

func (r *rpcProxy) setInterceptor(interceptor func(call gjson.Result) string) {
	r.interceptor.Store(&interceptor)
}
