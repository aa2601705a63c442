//go:build e2e && unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/btcsuite/btcd/chaincfg/v2"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
	"github.com/llamada/llamada/internal/testutil"
)

// An evmChain is an anvil node with a deployed token of six decimals. Each transaction is mined immediately.
type evmChain struct {
	*chainNode
	url, payer, token string
	bytecode          string
}

func startEVM(t *testing.T, flags ...string) *evmChain {
	anvil, bytecode := installEVM(t)
	port := fmt.Sprint(findFreePort())
	c := &evmChain{url: "http://127.0.0.1:" + port, bytecode: bytecode}
	c.chainNode = startNode(t, blockchain.Node{URL: c.url}.NewBasicRPC(), "eth_chainId",
		append([]string{anvil, "--host", "127.0.0.1", "--port", port, "--slots-in-an-epoch", "4", "--auto-impersonate", "--quiet"},
			flags...)...)
	c.payer = c.callRPC("eth_accounts", newParams()).Get("0").Str
	c.token = c.deployToken(6)
	c.finalizeBlocks()
	return c
}

func installEVM(t *testing.T) (anvil, bytecode string) {
	installMutex.Lock()
	defer installMutex.Unlock()
	anvil = filepath.Join(installNPMPackage(t, "@foundry-rs/anvil-"+runtime.GOOS+"-"+runtime.GOARCH+"@1.7.1"), "bin", "anvil")
	requireNoError(t, os.Chmod(anvil, 0o755))
	outputDirectory := installOnce(t, "token", testutil.Must(os.ReadFile("chain/Token.sol")), func(directory string) {
		runCommand(t, nil, filepath.Join(installNodeModules(t, "chain"), ".bin", "solcjs"), "--bin", "--output-dir", directory,
			"chain/Token.sol")
	})
	return anvil, string(testutil.Must(os.ReadFile(filepath.Join(outputDirectory, "chain_Token_sol_Token.bin"))))
}

func deriveEVMXPub(t *testing.T, wallet string) string {
	return testutil.Must(deriveNamedAccount(t, wallet, &chaincfg.MainNetParams, 44, 60).Neuter()).String()
}

// formatConfig returns a top-up config with one payment method, usdc-anvil, at a rate of one dollar.
func (c *evmChain) formatConfig() string {
	return fmt.Sprintf(`[topup]
poll = "100ms"
rates = { USDC = "1" }
[topup.evm]
xpub = %q
[[topup.evm.chain]]
name = "Anvil"
id = 31337
node = { url = %q }
tokens = [{ coin = "USDC", contract = %q, decimals = 6 }]
`, deriveEVMXPub(c.T, "merchant"), c.url, c.token)
}

// sendTransaction waits until transaction is mined, and returns the address of the contract that it created, if any.
func (c *evmChain) sendTransaction(transaction map[string]string) (contract string) {
	c.Helper()
	hash := c.callRPC("eth_sendTransaction", newParams(transaction)).Str
	var receipt struct {
		Status          string `json:"status"`
		ContractAddress string `json:"contractAddress"`
	}
	testutil.WaitUntil(c, time.Minute, "a receipt", func() bool {
		return c.rpc.Call(c.Context(), "eth_getTransactionReceipt", newParams(hash), &receipt) == nil
	})
	if receipt.Status != "0x1" {
		c.Fatalf("the transaction status is %q, expected 0x1", receipt.Status)
	}
	return receipt.ContractAddress
}

func (c *evmChain) deployToken(decimals int) string {
	return c.sendTransaction(map[string]string{"from": c.payer, "data": fmt.Sprintf("0x%s%064x", c.bytecode, decimals)})
}

// The selectors of the token's functions.
const (
	transferSelector      = "0xa9059cbb"
	transferTwiceSelector = "0x854dd2e2"
)

func (c *evmChain) callToken(from, token, selector, to, coins string, decimals int) {
	c.Helper()
	data := fmt.Sprintf("%s%s%s%064x", selector, strings.Repeat("0", 24), to[2:], toBaseUnits(coins, decimals))
	c.sendTransaction(map[string]string{"from": from, "to": token, "data": data})
}

func (c *evmChain) sendPayment(to, coins string) {
	c.callToken(c.payer, c.token, transferSelector, to, coins, 6)
}

func (c *evmChain) finalizeBlocks() { c.callVoidRPC("anvil_mine", newParams(8)) }
