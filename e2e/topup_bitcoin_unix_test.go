//go:build e2e && unix

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
)

func TestTopUpBitcoin(t *testing.T) {
	t.Parallel()
	c, d := startBitcoin(t), newPostgresDeployment(t)
	var price atomic.Int64
	price.Store(50_000)
	feeds := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"low": "%d", "high": %d}`, price.Load(), price.Load()+100)
	}))
	defer feeds.Close()
	cookie := filepath.Join(t.TempDir(), ".cookie")
	requireNoError(t, os.WriteFile(cookie, []byte("merchant:"+bitcoinPassword), 0o600))
	config := fmt.Sprintf(`[topup]
poll = "100ms"
feeds.BTC = [{ url = %q, path = "high" }, { url = %[1]q, path = "low" }]
[topup.bitcoin]
network = "regtest"
xpub = %q
node = { url = %q, cookie = %q }
`, feeds.URL, deriveBitcoinXPub(t, "merchant"), c.url, cookie)

	privateKey := deriveNamedAccount(t, "merchant", regtest, 84, 1).String()
	d.assertConfigIsRejected(strings.Replace(config, deriveBitcoinXPub(t, "merchant"), privateKey, 1), "must never be able to spend",
		privateKey)
	d.assertConfigIsRejected(strings.Replace(config, "regtest", "signet", 1), "the node is not on signet", bitcoinPassword)
	s := startTopUpFixture(d, config)

	d.Log("one transaction has an exact payment, an underpayment in two outputs, and a large payment")
	firstTopUp, underpaidTopUp, largeTopUp := s.createTopUp("btc", "15"), s.createTopUp("btc", "10"), s.createTopUp("btc", "2000")
	if uri, expected := firstTopUp.quote.Get("uri").Str, "bitcoin:"+firstTopUp.address+"?amount=0.0003"; uri != expected {
		d.Errorf("the URI is %s, expected %s", uri, expected)
	}
	c.sendPayment(firstTopUp.address, "0.0003", underpaidTopUp.address, "0.00001", underpaidTopUp.address, "0.00002",
		largeTopUp.address, "0.04")
	firstTopUp.waitForState("pending, pending 0.0003 0/2", "0")
	c.mineBlocks(1)
	firstTopUp.waitForState("pending, pending 0.0003 1/2", "0")
	c.mineBlocks(1)
	firstTopUp.waitForState("credited, credited 0.0003 2/2", "15")
	underpaidTopUp.waitForState("credited, credited 0.00001 2/2, credited 0.00002 2/2", "1.5")
	c.mineBlocks(3)
	largeTopUp.waitForState("pending, pending 0.04 5/6", "0")
	c.mineBlocks(1)
	largeTopUp.waitForState("credited, credited 0.04 6/6", "2000")

	d.Log("a transaction is replaced by one that pays 1% of the amount")
	replacedTopUp := s.createTopUp("btc", "50")
	sentPayment := c.sendPayment(replacedTopUp.address, "0.001")
	replacedTopUp.waitForState("pending, pending 0.001 0/2", "0")
	c.replacePayment(sentPayment, replacedTopUp.address, "0.00001")
	c.mineBlocks(2)
	replacedTopUp.waitForState("credited, credited 0.00001 2/2, dropped 0.001 0/2", "0.5")

	d.Log("a credit is partly spent, and then a reorganization removes its payment")
	reorganizedTopUp := s.createTopUp("btc", "20")
	sentPayment = c.sendPayment(reorganizedTopUp.address, "0.0004")
	block := c.mineBlocks(2)
	reorganizedTopUp.waitForState("credited, credited 0.0004 2/2", "20")
	spentAmount := d.parseAmount(s.gateways[0].sendChat(reorganizedTopUp.key, 5, false).parseUsage().Get("cost"))
	c.callVoidRPC("invalidateblock", newParams(block))
	// A shorter chain is indistinguishable from a lagging node, so the credit is not reversed yet.
	d.assertCommandFails("the node is behind", "topup", "status")
	reorganizedTopUp.waitForState("credited, credited 0.0004 2/2", (20*money.Dollar - spentAmount).String())
	testutil.WaitUntil(t, time.Minute, "the mempool", func() bool { return len(c.callRPC("getrawmempool", newParams()).Array()) == 1 })
	c.replacePayment(sentPayment)
	c.mineBlocks(3)
	reorganizedTopUp.waitForState("reversed, reversed 0.0004 0/2", "0")
	s.waitForLog("was reversed")
	actual, debt := s.gateways[1].sendChat(reorganizedTopUp.key, 5, false), d.runCLI("topup", "status").Get("debts.0.amount")
	if actual.status != http.StatusForbidden || d.parseAmount(debt) != spentAmount {
		d.Errorf("got status %d and a debt of %s, expected 403 and %v", actual.status, debt, spentAmount)
	}
	d.runCLI("audit")
	repaymentTopUp := reorganizedTopUp.createNextTopUp("btc", "5")
	c.sendPayment(repaymentTopUp.address, "0.0001")
	c.mineBlocks(2)
	repaymentTopUp.waitForState("credited, credited 0.0001 2/2", (5*money.Dollar - spentAmount).String())
	if actual := s.gateways[1].sendChat(reorganizedTopUp.key, 5, false); actual.status != http.StatusOK {
		d.Errorf("after repayment: got status %d, expected 200", actual.status)
	}

	d.Log("the price halves during a quote, and twice the quoted amount arrives while the gateways are down")
	overpaidTopUp := s.createTopUp("btc", "10")
	s.restartGatewaysAround(func() {
		price.Store(25_000)
		d.writeConfig(strings.Replace(config, "[topup]", "[topup]\nquote = '1s'", 1))
		c.sendPayment(overpaidTopUp.address, "0.0004")
		c.mineBlocks(30)
	})
	overpaidTopUp.waitForState("credited, credited 0.0004 2/2", "15")

	d.Log("a payment arrives after its quote expired, the price halved again and the wallet was replaced")
	s.waitForPaymentMethods()
	lateTopUp := s.createTopUp("btc", "10")
	lateTopUp.waitForState("expired", "0")
	s.restartGatewaysAround(func() {
		price.Store(12_500)
		d.writeConfig(strings.Replace(config, deriveBitcoinXPub(t, "merchant"), deriveBitcoinXPub(t, "second"), 1))
	})
	c.sendPayment(lateTopUp.address, "0.0004")
	c.mineBlocks(2)
	lateTopUp.waitForState("credited, credited 0.0004 2/2", "5")

	d.runCLI("topup", "rescan", "btc", "--from", "1")
	s.waitForPaymentMethods()
	newWalletTopUp := s.createTopUp("btc", "5")
	c.sendPayment(newWalletTopUp.address, "0.0004")
	c.mineBlocks(2)
	newWalletTopUp.waitForState("credited, credited 0.0004 2/2", "5")
	firstTopUp.waitForState("credited, credited 0.0003 2/2", "15")

	wallet := d.runCLI("topup", "addresses").Get(`#(highest_index==8)`)
	const expected = `[1,[1,2,3,4,6,7,8],"0.00003"]`
	if actual := wallet.Get(`[widest_gap,funded.#.index,funded.1.received]`).Raw; actual != expected {
		d.Errorf("the address summary is %s, expected %s", actual, expected)
	}
	s.verifyLedgerAndLog("2047", bitcoinPassword)
}
