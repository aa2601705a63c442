//go:build e2e && unix

package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json/jsontext"
	"fmt"
	"math/big"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/btcsuite/btcd/btcutil/v2/hdkeychain"
	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
	"github.com/llamada/llamada/internal/testutil"
)

// installMutex prevents parallel tests from installing into the same directory concurrently.
var installMutex sync.Mutex

// A chainNode is a real node or wallet that listens on loopback only, until the test ends.
type chainNode struct {
	*testing.T
	rpc          *blockchain.RPC
	command      []string
	healthMethod string // an RPC method that succeeds once the node is ready
	process      *exec.Cmd
	logPath      string
}

func startNode(t *testing.T, rpc *blockchain.RPC, healthMethod string, command ...string) *chainNode {
	n := &chainNode{T: t, rpc: rpc, healthMethod: healthMethod, command: command, logPath: filepath.Join(t.TempDir(), "log")}
	t.Cleanup(func() {
		n.stop(os.Kill)
		if t.Failed() {
			log := testutil.Must(os.ReadFile(n.logPath))
			t.Logf("%s: %s", command[0], log[max(0, len(log)-1500):])
		}
	})
	n.start()
	return n
}

func (n *chainNode) start() {
	log := testutil.Must(os.Create(n.logPath))
	defer log.Close()
	n.process = exec.Command(n.command[0], n.command[1:]...)
	n.process.Dir, n.process.Stdout, n.process.Stderr = filepath.Dir(n.logPath), log, log
	requireNoError(n, n.process.Start())
	testutil.WaitUntil(n, 2*time.Minute, n.command[0], func() bool { return n.rpc.Call(n.Context(), n.healthMethod, nil, nil) == nil })
}

func (n *chainNode) stop(signal os.Signal) {
	_ = n.process.Process.Signal(signal) // fails only if the process has exited
	_ = n.process.Wait()
}

func (n *chainNode) callRPC(method string, params any) gjson.Result {
	n.Helper()
	var result jsontext.Value
	requireNoError(n, n.rpc.Call(n.Context(), method, params, &result))
	return gjson.ParseBytes(result)
}

// callVoidRPC calls a method that has no result.
func (n *chainNode) callVoidRPC(method string, params any) {
	n.Helper()
	requireNoError(n, n.rpc.Call(n.Context(), method, params, nil))
}

func newParams(params ...any) []any { return append([]any{}, params...) }

// deriveNamedAccount returns the private key at m/purpose'/coin'/0' of the wallet whose seed is the SHA-256 hash of name.
func deriveNamedAccount(t *testing.T, name string, network *chaincfg.Params, purpose, coin uint32) *hdkeychain.ExtendedKey {
	seed := sha256.Sum256([]byte(name))
	return deriveAccount(t, seed[:], network, purpose, coin)
}

func deriveAccount(t *testing.T, seed []byte, network *chaincfg.Params, purpose, coin uint32) *hdkeychain.ExtendedKey {
	key := testutil.Must(hdkeychain.NewMaster(seed, network))
	for _, childIndex := range []uint32{purpose, coin, 0} {
		key = testutil.Must(key.Derive(hdkeychain.HardenedKeyStart + childIndex))
	}
	return key
}

// toBaseUnits converts the decimal amount coins to the coin's smallest unit.
func toBaseUnits(coins string, decimals int) *big.Int {
	n, _ := new(big.Rat).SetString(fmt.Sprint(coins, "e", decimals))
	return n.Num()
}

// waitForPaymentMethods waits until the gateway reports every payment method as available.
func (g *gatewayProcess) waitForPaymentMethods() {
	g.Helper()
	testutil.WaitUntil(g, 2*time.Minute, "all payment methods to be available", func() bool {
		actual := g.sendRequest(g.Context(), "", "/v1/topups/methods", "")
		return actual.status == http.StatusOK && !bytes.Contains(actual.body, []byte(`"available":false`))
	})
}
