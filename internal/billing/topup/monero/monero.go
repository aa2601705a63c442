// Package monero watches the subaddresses of a view-only monero-wallet-rpc. The wallet has no RPC for block hashes, so they come
// from its node.
package monero

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// Config is the [topup.monero] table.
type Config struct {
	Address       string          `toml:"address"`
	Network       string          `toml:"network"`
	Wallet        blockchain.Node `toml:"wallet"`
	Node          blockchain.Node `toml:"node"`
	Confirmations uint16          `toml:"confirmations"`
	Minimum       money.Amount    `toml:"minimum"`
}

// primaryAddressPrefixes holds the characters with which a primary address begins on each network.
var primaryAddressPrefixes = map[string]string{"mainnet": "4", "stagenet": "5", "testnet": "9A", "regtest": "4"}

const (
	blockTime = 2 * time.Minute
	maxTipAge = time.Hour
)

type monero struct {
	params       blockchain.Params
	network      string
	wallet, node *blockchain.RPC
	subaddressMu sync.Mutex
}

// New validates config and returns its adapter. It calls no node.
func New(config Config) (blockchain.Chain, error) {
	network, primary := cmp.Or(config.Network, "mainnet"), strings.TrimSpace(config.Address)
	if err := blockchain.RejectSecret(primary); err != nil {
		return nil, fmt.Errorf("address: %w", err)
	}
	if primaryAddressPrefixes[network] == "" {
		return nil, errors.New("network must be one of mainnet, regtest, stagenet, testnet")
	}
	if !regexp.MustCompile(`^[` + primaryAddressPrefixes[network] + `]\w{94}$`).MatchString(primary) {
		return nil, fmt.Errorf("address: give the wallet's primary address on %s, which has 95 characters and begins with %.1s", network,
			primaryAddressPrefixes[network])
	}
	if config.Wallet.Cookie+config.Node.Cookie != "" {
		return nil, errors.New("give the user and password of --rpc-login, not a cookie")
	}
	label := strings.TrimSuffix("Monero "+network, " mainnet")
	confirmations := int64(cmp.Or(config.Confirmations, 10))
	chain := "monero:" + network + ":" + primary // per wallet, since a wallet can scan only for its own payments
	return &monero{network: network, wallet: newRPC(config.Wallet), node: newRPC(config.Node), params: blockchain.Params{
		ChainID: chain, AddressFamily: chain, Wallet: primary, Network: label,
		Coins: []blockchain.Coin{{Method: "xmr", Label: label, Symbol: "XMR", Decimals: 12,
			Minimum: cmp.Or(config.Minimum, money.Dollar)}},
		Confirmations: confirmations, DeepConfirmations: max(confirmations, 30),
		ConfirmationTime: time.Duration(confirmations) * blockTime, MaxScanBlocks: 10_000,
	}}, nil
}

func newRPC(node blockchain.Node) *blockchain.RPC {
	node.URL = strings.TrimSuffix(strings.TrimRight(node.URL, "/"), "/json_rpc") + "/json_rpc"
	return node.NewDigestRPC()
}

func (m *monero) Params() blockchain.Params { return m.params }

func (m *monero) FormatURI(coin blockchain.Coin, recipient string, units *big.Int) string {
	if units == nil {
		return "monero:" + recipient
	}
	return "monero:" + recipient + "?tx_amount=" + blockchain.FormatDecimal(coin.ConvertToCoins(units))
}

type rpcParams = map[string]any

func (m *monero) FetchTipHeight(ctx context.Context) (int64, error) {
	if err := m.checkWallet(ctx); err != nil {
		return 0, err
	}
	var node struct {
		NetType      string `json:"nettype"`
		Height       int64  `json:"height"`
		Synchronized bool   `json:"synchronized"`
	}
	switch err := m.node.Call(ctx, "get_info", rpcParams{}, &node); {
	case err != nil:
		return 0, err
	case strings.Replace(node.NetType, "fakechain", "regtest", 1) != m.network:
		return 0, blockchain.MismatchError("the node is not on " + m.network + "; correct network or node")
	case m.network == "regtest": // regtest mines blocks only on demand
		return node.Height - 1, nil
	case !node.Synchronized:
		return 0, errors.New("the node is syncing")
	}
	_, timestamp, err := m.fetchHeader(ctx, node.Height-1)
	return node.Height - 1, cmp.Or(err, blockchain.CheckTipAge(timestamp, maxTipAge))
}

func (m *monero) FetchBlockHash(ctx context.Context, height int64) (string, error) {
	hash, _, err := m.fetchHeader(ctx, height)
	return hash, err
}

func (m *monero) fetchHeader(ctx context.Context, height int64) (hash string, timestamp int64, err error) {
	var reply struct {
		Header struct {
			Hash      string `json:"hash"`
			Timestamp int64  `json:"timestamp"`
		} `json:"block_header"`
	}
	if err = m.node.Call(ctx, "get_block_header_by_height", rpcParams{"height": height}, &reply); err == nil && reply.Header.Hash == "" {
		err = errors.New("the node is busy")
	}
	return reply.Header.Hash, reply.Header.Timestamp, err
}
