//go:build e2e && unix

package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
	"github.com/llamada/llamada/internal/testutil"
)

// A moneroChain is monerod on regtest, with the payer's wallet and the merchant's view-only wallet.
type moneroChain struct {
	*chainNode
	url                string
	payer, merchant    moneroWallet
	merchantWalletPath string
}

type moneroWallet struct {
	*chainNode
	url, address string
}

type namedParams = map[string]any

const moneroPassword = "aPasswordForTheMoneroWallet"

// startMonero requires the Debian package monero.
func startMonero(t *testing.T) *moneroChain {
	port, walletDirectory := fmt.Sprint(findFreePort()), t.TempDir()
	c := &moneroChain{url: "http://127.0.0.1:" + port, merchantWalletPath: filepath.Join(walletDirectory, "view")}
	c.chainNode = startNode(t, blockchain.Node{URL: c.url + "/json_rpc"}.NewDigestRPC(), "get_info",
		"monerod", "--regtest", "--offline", "--fixed-difficulty", "1", "--no-igd", "--no-zmq", "--disable-dns-checkpoints",
		"--check-updates", "disabled",
		"--p2p-bind-ip", "127.0.0.1", "--p2p-bind-port", fmt.Sprint(findFreePort()), "--rpc-bind-ip", "127.0.0.1", "--rpc-bind-port", port,
		"--rpc-ssl", "disabled", "--non-interactive", "--data-dir", t.TempDir())

	c.payer = c.startWallet("--wallet-dir", walletDirectory)
	owner := c.payer.createWallet("owner")
	viewKey := c.payer.callRPC("query_key", namedParams{"key_type": "view_key"}).Get("key").Str
	c.payer.callRPC("generate_from_keys", namedParams{"filename": "view", "address": owner, "viewkey": viewKey, "password": ""})
	c.payer.address = c.payer.createWallet("payer")
	c.mineBlocks(100) // a block reward matures after 60 blocks, and ring signatures need decoy outputs
	c.merchant = c.startWallet("--wallet-file", c.merchantWalletPath, "--password", "")
	c.merchant.address = owner
	return c
}

func (c *moneroChain) startWallet(flags ...string) moneroWallet {
	port := fmt.Sprint(findFreePort())
	url := "http://127.0.0.1:" + port
	rpc := blockchain.Node{URL: url + "/json_rpc", User: "merchant", Password: moneroPassword}.NewDigestRPC()
	command := []string{
		"monero-wallet-rpc", "--rpc-bind-ip", "127.0.0.1", "--rpc-bind-port", port, "--rpc-login", "merchant:" + moneroPassword,
		"--rpc-ssl", "disabled", "--daemon-address", c.url, "--daemon-ssl", "disabled", "--trusted-daemon", "--no-dns",
		"--shared-ringdb-dir", "rings", "--log-file", "wallet.log",
	}
	return moneroWallet{url: url, chainNode: startNode(c.T, rpc, "get_version", append(command, flags...)...)}
}

func (w moneroWallet) createWallet(name string) (address string) {
	w.callRPC("create_wallet", namedParams{"filename": name, "language": "English"})
	return w.callRPC("get_address", namedParams{}).Get("address").Str
}

func (c *moneroChain) formatConfig(wallet moneroWallet) string {
	return fmt.Sprintf(`[topup]
poll = "250ms"
rates = { XMR = "150" }
[topup.monero]
network = "regtest"
address = %q
wallet = { url = %q, user = "merchant", password = %q }
node = { url = %q }
`, wallet.address, wallet.url, moneroPassword, c.url)
}

func (c *moneroChain) mineBlocks(blockCount int) {
	for ; blockCount > 0; blockCount -= 10 { // in batches, so that no RPC times out under load
		c.callRPC("generateblocks", namedParams{"amount_of_blocks": min(blockCount, 10), "wallet_address": c.payer.address})
	}
}

// confirmPayment mines until the mempool's transaction has depth confirmations. The node may omit it from the first blocks.
func (c *moneroChain) confirmPayment(depth int) {
	testutil.WaitUntil(c, time.Minute, "a block with the payment", func() bool {
		c.mineBlocks(1)
		return c.callRPC("get_info", namedParams{}).Get("tx_pool_size").Int() == 0
	})
	c.mineBlocks(depth - 1)
}

func (c *moneroChain) getHeight() int {
	return int(c.callRPC("get_info", namedParams{}).Get("height").Int())
}

// sendPayment broadcasts a transaction. outputs alternates between an address and a coin amount.
func (c *moneroChain) sendPayment(unlockHeight int, outputs ...string) {
	c.Helper()
	var destinations []namedParams
	for i := 0; i < len(outputs); i += 2 {
		destinations = append(destinations, namedParams{"address": outputs[i], "amount": toBaseUnits(outputs[i+1], 12)})
	}
	c.payer.callRPC("refresh", namedParams{})
	c.payer.callRPC("transfer", namedParams{"destinations": destinations, "unlock_time": unlockHeight})
}

// popBlocks removes the last blockCount blocks and discards their transactions.
func (c *moneroChain) popBlocks(blockCount int) {
	actual := fetchResponse(http.DefaultClient, "POST "+c.url+"/pop_blocks", fmt.Sprintf(`{"nblocks": %d}`, blockCount))
	if actual.StatusCode != http.StatusOK {
		c.Fatalf("pop_blocks: got %d %s, expected 200", actual.StatusCode, actual.text)
	}
	c.callRPC("flush_txpool", namedParams{})
}
