//go:build e2e && unix

package e2e

import (
	"crypto/pbkdf2"
	"crypto/sha512"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/testutil"
)

func TestTopUpEVM(t *testing.T) {
	runOnEachDatabase(t, func(d *deployment) {
		c, otherChain := startEVM(d.T), startEVM(d.T, "--chain-id", "56")
		usdt, counterfeitToken := otherChain.deployToken(18), c.deployToken(6)
		proxy := startRPCProxy(d.T, c.url)
		config := strings.NewReplacer(c.url, proxy.url, `USDC = "1"`, `USDC = "1", USDT = "0.5"`).Replace(c.formatConfig())
		config += fmt.Sprintf(`[[topup.evm.chain]]
name = "Other Chain"
id = 56
node = { url = %q }
tokens = [{ coin = "USDT", contract = %q, decimals = 18 }]
`, otherChain.url, usdt)
		s := startTopUpFixture(d, config)

		firstTopUp := s.createTopUp("usdc-anvil", "15")
		expectedURI := "ethereum:" + c.token + "@31337/transfer?address=" + firstTopUp.address + "&uint256=15000000"
		if uri := firstTopUp.quote.Get("uri").Str; !strings.EqualFold(uri, expectedURI) {
			d.Errorf("the URI is %s, expected %s", uri, expectedURI)
		}
		if actual := s.gateways[0].sendChat(firstTopUp.key, 5, false); actual.status != http.StatusPaymentRequired {
			d.Errorf("before payment: got status %d, expected 402", actual.status)
		}
		c.callToken(c.payer, counterfeitToken, transferSelector, firstTopUp.address, "999", 6)
		c.sendPayment(firstTopUp.address, "0")
		c.sendPayment(firstTopUp.address, "15")
		firstTopUp.waitForState("pending, pending 15 0/1", "0")
		c.finalizeBlocks()
		firstTopUp.waitForState("credited, credited 15 1/1", "15")

		d.Log("an underpayment, and then an overpayment in two events of one transaction")
		inexactTopUp := s.createTopUp("usdc-anvil", "10")
		c.sendPayment(inexactTopUp.address, "0.25")
		c.callToken(c.payer, c.token, transferTwiceSelector, inexactTopUp.address, "20", 6)
		c.finalizeBlocks()
		inexactTopUp.waitForState("credited, credited 0.25 1/1, credited 40 1/1", "40.25")

		d.Log("another token on another chain, with an amount that overflows 64 bits")
		crossChain := s.createTopUp("usdc-anvil", "10")
		otherChain.callToken(otherChain.payer, usdt, transferSelector, crossChain.address, "100.000000002000000001", 18)
		otherChain.finalizeBlocks()
		crossChain.waitForState("credited, credited 100.000000002000000001 1/1", "50.000000001")

		d.Log("a reorganization before finality")
		reorganizedTopUp := s.createTopUp("usdc-anvil", "7")
		c.sendPayment(reorganizedTopUp.address, "7")
		reorganizedTopUp.waitForState("pending, pending 7 0/1", "0")
		c.callVoidRPC("anvil_reorg", newParams(2, newParams()))
		c.finalizeBlocks()
		reorganizedTopUp.waitForState("waiting, dropped 7 0/1", "0")

		d.Log("the operator sweeps one customer's address into another's")
		c.callVoidRPC("anvil_setBalance", newParams(firstTopUp.address, "0xffffffffffffffff"))
		c.callToken(firstTopUp.address, c.token, transferSelector, reorganizedTopUp.address, "15", 6)

		d.Log("a node that limits block ranges, and a payment while the gateways are down")
		proxy.setInterceptor(func(call gjson.Result) string {
			if from, to := parseHexNumber(call.Get("params.0.fromBlock")), parseHexNumber(call.Get("params.0.toBlock")); to-from >= 5 {
				return `{"error": {"code": -32005, "message": "up to 5 blocks"}}`
			}
			return ""
		})
		offlineTopUp := s.createTopUp("usdc-anvil", "3")
		s.restartGatewaysAround(func() {
			c.finalizeBlocks()
			c.sendPayment(offlineTopUp.address, "3")
			c.finalizeBlocks()
		})
		offlineTopUp.waitForState("credited, credited 3 1/1", "3")

		d.Log("a lagging node behind the same URL returns no logs and no error")
		proxy.setInterceptor(func(call gjson.Result) string {
			return map[string]string{"eth_getLogs": `{"result": []}`}[call.Get("method").Str]
		})
		s.waitForPaymentMethods()
		unscannedTopUp := s.createTopUp("usdc-anvil", "4")
		c.sendPayment(unscannedTopUp.address, "4")
		c.finalizeBlocks()
		finalizedHeight := parseHexNumber(c.callRPC("eth_getBlockByNumber", newParams("finalized", false)).Get("number"))
		testutil.WaitUntil(d, time.Minute, "the scan", func() bool {
			return d.runCLI("topup", "status").Get("methods.0.scanned").Int() == finalizedHeight
		})

		d.Log("a node whose finalized block precedes all payments")
		oldBlock := c.callRPC("eth_getBlockByNumber", newParams("0x1", false)).Raw
		var pollCount atomic.Int32
		proxy.setInterceptor(func(call gjson.Result) string {
			if call.Get("params.0").Str == "finalized" {
				pollCount.Add(1)
				return `{"result": ` + oldBlock + `}`
			}
			return ""
		})
		testutil.WaitUntil(d, time.Minute, "polls", func() bool { return pollCount.Load() > 12 })
		d.assertCommandFails("the node is behind", "topup", "status")
		firstTopUp.waitForState("credited, credited 15 1/1", "15")
		proxy.setInterceptor(func(gjson.Result) string { return "" })
		d.runCLI("topup", "rescan", "usdc-anvil")
		unscannedTopUp.waitForState("credited, credited 4 1/1", "4")

		d.Log("a replaced wallet, and a node that is unavailable at startup")
		proxy.setInterceptor(func(gjson.Result) string {
			return `{"error": {"code": 1, "message": "no such key: ` + proxyAPIKey + `"}}`
		})
		s.restartGatewaysAround(func() {
			d.writeConfig(strings.Replace(config, deriveEVMXPub(d.T, "merchant"), deriveEVMXPub(d.T, "second"), 1))
		})
		s.waitForLog("top-ups are paused")
		topUpResult, chatResult := firstTopUp.requestTopUp("usdc-anvil", "5"), s.gateways[0].sendChat(inexactTopUp.key, 5, false)
		if topUpResult.status != http.StatusServiceUnavailable || chatResult.status != http.StatusOK {
			d.Errorf("got status %d for a top-up and %d for a chat request, expected 503 and 200", topUpResult.status, chatResult.status)
		}
		proxy.setInterceptor(func(gjson.Result) string { return "" })
		s.waitForPaymentMethods()
		newWalletTopUp := s.createTopUp("usdc-anvil", "2")
		c.sendPayment(newWalletTopUp.address, "2")
		c.sendPayment(firstTopUp.address, "1")
		c.finalizeBlocks()
		newWalletTopUp.waitForState("credited, credited 2 1/1", "2")
		firstTopUp.waitForState("credited, credited 1 1/1, credited 15 1/1", "16")
		reorganizedTopUp.waitForState("waiting, dropped 7 0/1", "0")

		wallet := d.runCLI("topup", "addresses").Get(`#(highest_index==6)`)
		const expected = `[1,["0/1","0/2","0/3","0/5","0/6"],["16","40.25","100.000000002000000001","3","4"]]`
		if actual := wallet.Get(`[widest_gap,funded.#.path,funded.#.received]`).Raw; actual != expected {
			d.Errorf("the address summary is %s, expected %s", actual, expected)
		}
		s.verifyLedgerAndLog("115.250000001", proxyAPIKey)
	})
}

func TestTopUpEVMRoutes(t *testing.T) {
	s := startTopUpFixture(&deployment{T: t, directory: t.TempDir()}, startEVM(t).formatConfig())
	ownTopUp, otherAccountTopUp := s.createTopUp("USDC-Anvil", "0"), s.createTopUp("usdc-anvil", "5")
	cappedKey := s.runCLI("key", "create", ownTopUp.account, "--cap", "1").Get("key").Str
	for _, c := range []struct {
		key, path, body string
		status          int
		expectedText    string
	}{
		{"", "/v1/topups/methods", "", http.StatusOK, `"label":"USDC on Anvil"`},
		{ownTopUp.key, "/api/v1/topups", "", http.StatusOK, ownTopUp.address},
		{ownTopUp.key, "/v1/topups", `{"method": "usdc-anvil", "amount": 2.5}`, http.StatusOK, `"coin_amount":"2.5"`},
		{ownTopUp.key, "/v1/topups", `{"method": "btc"}`, http.StatusBadRequest, "one of usdc-anvil"},
		{ownTopUp.key, "/v1/topups", `{"method": "usdc-anvil", "amount": "0.5"}`, http.StatusBadRequest, "from 1 to 10000"},
		{ownTopUp.key, "/v1/topups", `{"method": "usdc-anvil", "amount": -5}`, http.StatusBadRequest, "not a valid amount"},
		{ownTopUp.key, "/v1/topups", `{"method": "usdc-anvil", "amout": "5"}`, http.StatusBadRequest, "amout"},
		{ownTopUp.key, "/v1/topups/" + otherAccountTopUp.id, "", http.StatusNotFound, "no top-up"},
		{cappedKey, "/v1/topups/" + ownTopUp.id, "", http.StatusForbidden, "no cap"},
		{"", "/v1/topups", "", http.StatusUnauthorized, "key"},
	} {
		actual := s.gateways[0].sendRequest(t.Context(), c.key, c.path, c.body)
		if actual.status != c.status || !strings.Contains(string(actual.body), c.expectedText) ||
			strings.Contains(string(actual.body), otherAccountTopUp.address) {
			t.Errorf("%s %s: got %d %s, expected %d with %q and without the other account's address",
				c.path, c.body, actual.status, actual.body, c.status, c.expectedText)
		}
	}
	s.verifyLedgerAndLog("0")
}

func parseHexNumber(text gjson.Result) int64 {
	n, _ := strconv.ParseInt(text.Str, 0, 64) // a missing value parses as 0
	return n
}

func TestTopUpEVMValidatesConfig(t *testing.T) {
	c, d := startEVM(t), &deployment{T: t, directory: t.TempDir()}
	privateKey := deriveNamedAccount(t, "merchant", &chaincfg.MainNetParams, 44, 60).String()
	for _, testCase := range [][3]string{
		{"id = 31337", "id = 8453", "on chain 31337, not 8453"},
		{"decimals = 6", "decimals = 18", "has 6 decimals, not 18"},
		{c.token, c.payer, "no token at that contract"},
		{deriveEVMXPub(t, "merchant"), privateKey, "must never be able to spend"},
	} {
		d.assertConfigIsRejected(strings.Replace(c.formatConfig(), testCase[0], testCase[1], 1), testCase[2], privateKey[20:])
	}

	// Anvil derives its accounts from this mnemonic, with an independent implementation.
	seed := testutil.Must(pbkdf2.Key(sha512.New, strings.Repeat("test ", 11)+"junk", []byte("mnemonic"), 2048, 64))
	anvilXPub := testutil.Must(deriveAccount(t, seed, &chaincfg.MainNetParams, 44, 60).Neuter()).String()
	d.writeConfig(strings.Replace(c.formatConfig(), deriveEVMXPub(t, "merchant"), anvilXPub, 1))
	if actual := d.runCLI("topup", "status").Get("methods.0.first_address").Str; !strings.EqualFold(actual, c.payer) {
		t.Errorf("the first address is %s, expected %s", actual, c.payer)
	}

	staleChain := startEVM(t, "--chain-id", "8453", "--timestamp", fmt.Sprint(time.Now().Add(-24*time.Hour).Unix()))
	d.writeConfig(strings.Replace(staleChain.formatConfig(), "id = 31337", "id = 8453", 1))
	d.assertCommandFails("the node is stale", "topup", "status")
}
