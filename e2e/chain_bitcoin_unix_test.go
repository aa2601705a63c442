//go:build e2e && unix

package e2e

import (
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/btcsuite/btcd/address/v2"
	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/btcsuite/btcd/wire/v2"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
	"github.com/llamada/llamada/internal/testutil"
)

// A bitcoinChain is btcd on regtest. Block rewards go to an anyone-can-spend script, so payments need no private keys.
type bitcoinChain struct {
	*chainNode
	url, minerAddress string
	spentRewardCount  int
}

const (
	bitcoinPassword = "aPasswordForTheBitcoinNode"
	opTrue          = 0x51
)

var regtest = &chaincfg.RegressionNetParams

func startBitcoin(t *testing.T) *bitcoinChain {
	if testing.Short() {
		t.Skip("btcd is slow to build")
	}
	const spec = "github.com/btcsuite/btcd@v0.26.2"
	btcd := filepath.Join(installOnce(t, "btcd", []byte(spec), func(directory string) {
		runCommand(t, nil, "env", "GOBIN="+directory, "go", "install", spec)
	}), "btcd")
	listen := fmt.Sprint("127.0.0.1:", findFreePort())
	c := &bitcoinChain{url: "http://" + listen,
		minerAddress: testutil.Must(address.NewAddressScriptHash([]byte{opTrue}, regtest)).EncodeAddress()}
	c.chainNode = startNode(t, blockchain.Node{URL: c.url, User: "merchant", Password: bitcoinPassword}.NewBasicRPC(), "getblockcount",
		btcd, "--regtest", "--nolisten", "--nodnsseed", "--notls", "--configfile", os.DevNull, "--datadir", "data", "--logdir", "logs",
		"--rpclisten", listen, "--rpcuser", "merchant", "--rpcpass", bitcoinPassword, "--miningaddr", c.minerAddress)
	c.mineBlocks(120) // a block reward matures after 100 blocks
	return c
}

func deriveBitcoinXPub(t *testing.T, wallet string) string {
	return testutil.Must(deriveNamedAccount(t, wallet, regtest, 84, 1).Neuter()).String()
}

// mineBlocks returns the hash of the first new block.
func (c *bitcoinChain) mineBlocks(blockCount int) string {
	return c.callRPC("generate", newParams(blockCount)).Get("0").Str
}

// A bitcoinPayment is a spent block reward, with the number of transactions that were broadcast to spend it.
type bitcoinPayment struct {
	outPoint       *wire.OutPoint
	broadcastCount int64
}

// sendPayment broadcasts a transaction. outputs alternates between an address and a coin amount.
func (c *bitcoinChain) sendPayment(outputs ...string) *bitcoinPayment {
	c.Helper()
	c.spentRewardCount++
	reward := c.callRPC("getblock", newParams(c.callRPC("getblockhash", newParams(c.spentRewardCount)).Str)).Get("tx.0").Str
	return c.replacePayment(&bitcoinPayment{outPoint: testutil.Must(wire.NewOutPointFromString(reward + ":0"))}, outputs...)
}

// replacePayment spends the input of payment again with new outputs and a higher fee (replace-by-fee).
func (c *bitcoinChain) replacePayment(payment *bitcoinPayment, outputs ...string) *bitcoinPayment {
	c.Helper()
	payment.broadcastCount++
	tx, change := wire.NewMsgTx(2), 50e8-payment.broadcastCount*10_000
	// Sequence number 0 signals replaceability.
	tx.AddTxIn(&wire.TxIn{PreviousOutPoint: *payment.outPoint, SignatureScript: []byte{1, opTrue}})
	for i := 0; i < len(outputs); i += 2 {
		to, value := testutil.Must(address.DecodeAddress(outputs[i], regtest)), toBaseUnits(outputs[i+1], 8).Int64()
		tx.AddTxOut(wire.NewTxOut(value, append([]byte{0, 20}, to.ScriptAddress()...)))
		change -= value
	}
	tx.AddTxOut(wire.NewTxOut(change, append([]byte{0, 20}, make([]byte, 20)...)))
	var raw strings.Builder
	requireNoError(c, tx.Serialize(hex.NewEncoder(&raw)))
	c.callRPC("sendrawtransaction", newParams(raw.String()))
	return payment
}
