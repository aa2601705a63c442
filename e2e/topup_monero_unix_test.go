//go:build e2e && unix

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
)

func TestTopUpMonero(t *testing.T) {
	t.Parallel()
	c, d := startMonero(t), newPostgresDeployment(t)
	config := c.formatConfig(c.merchant)
	for invalidConfig, expectedText := range map[string]string{
		c.formatConfig(c.payer): "this wallet can spend",
		strings.Replace(config, c.merchant.address, c.payer.address, 1): "another primary address",
		strings.Replace(config, "regtest", "mainnet", 1):                "the node is not on mainnet",
	} {
		d.assertConfigIsRejected(invalidConfig, expectedText, moneroPassword)
	}
	s := startTopUpFixture(d, config)

	d.Log("one transaction is time-locked; a second has an exact payment and an overpayment")
	firstTopUp, overpaidTopUp, lockedTopUp := s.createTopUp("xmr", "15"), s.createTopUp("xmr", "3"), s.createTopUp("xmr", "150")
	if uri, expected := firstTopUp.quote.Get("uri").Str, "monero:"+firstTopUp.address+"?tx_amount=0.1"; uri != expected {
		d.Errorf("the URI is %s, expected %s", uri, expected)
	}
	c.sendPayment(1_000_000, lockedTopUp.address, "1")
	c.confirmPayment(1)
	c.sendPayment(0, firstTopUp.address, "0.1", overpaidTopUp.address, "0.200000000001")
	firstTopUp.waitForState("pending, pending 0.1 0/10", "0")
	c.confirmPayment(9)
	firstTopUp.waitForState("pending, pending 0.1 9/10", "0")
	c.mineBlocks(1)
	firstTopUp.waitForState("credited, credited 0.1 10/10", "15")
	overpaidTopUp.waitForState("credited, credited 0.200000000001 10/10", "30")
	lockedTopUp.waitForState("waiting, locked 1 10/10", "0")

	d.Log("a reorganization removes a credited payment and a pending payment")
	reorganizedTopUp, pendingTopUp, forkHeight := s.createTopUp("xmr", "30"), s.createTopUp("xmr", "15"), c.getHeight()
	c.sendPayment(0, reorganizedTopUp.address, "0.2")
	c.confirmPayment(5)
	c.sendPayment(0, pendingTopUp.address, "0.1")
	c.confirmPayment(5)
	reorganizedTopUp.waitForState("credited, credited 0.2 10/10", "30")
	pendingTopUp.waitForState("pending, pending 0.1 5/10", "0")
	depth := c.getHeight() - forkHeight
	c.popBlocks(depth)
	d.assertCommandFails("the node is behind", "topup", "status")
	c.mineBlocks(depth + 1)
	reorganizedTopUp.waitForState("reversed, reversed 0.2 0/10", "0")
	pendingTopUp.waitForState("waiting, dropped 0.1 0/10", "0")

	d.Log("the wallet is restored from its keys, after a payment beyond its subaddress lookahead")
	requireNoError(t, dbtest.Open(t, d.databaseURL).Write(t.Context(), "", func(tx *db.Tx) error {
		_, err := tx.Exec(`INSERT INTO addresses SELECT 'unpaid', family, wallet, 300, account FROM addresses WHERE position = 3`)
		return err
	}))
	beyondLookahead := s.createTopUp("xmr", "1.5")
	s.restartGatewaysAround(func() {
		c.merchant.stop(os.Kill)
		c.sendPayment(0, beyondLookahead.address, "0.01")
		c.confirmPayment(10)
		requireNoError(t, os.Remove(c.merchantWalletPath))
		c.merchant.start()
		c.merchant.callRPC("refresh", namedParams{})
	})
	beyondLookahead.waitForState("credited, credited 0.01 10/10", "1.5")

	d.runCLI("topup", "rescan", "xmr")
	s.waitForPaymentMethods()
	s.createTopUp("xmr", "1")
	firstTopUp.waitForState("credited, credited 0.1 10/10", "15")
	const expected = `[302,298,[1,2,301]]`
	if actual := d.runCLI("topup", "addresses").Get(`0.[highest_index,widest_gap,funded.#.index]`).Raw; actual != expected {
		d.Errorf("the address summary is %s, expected %s", actual, expected)
	}
	s.verifyLedgerAndLog("46.5", moneroPassword)
}
