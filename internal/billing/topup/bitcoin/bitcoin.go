// Package bitcoin watches native SegWit addresses. It reads raw blocks, and so
// needs no wallet or index on the node.
package bitcoin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/btcsuite/btcd/address/v2"
	"github.com/btcsuite/btcd/chaincfg/v2"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// Config is the [topup.bitcoin] table.
type Config struct {
	XPub          string          `toml:"xpub"`
	Network       string          `toml:"network"`
	Node          blockchain.Node `toml:"node"`
	Confirmations uint16          `toml:"confirmations"`
	Minimum       money.Amount    `toml:"minimum"`
}

var networks = map[string]*chaincfg.Params{
	"mainnet": &chaincfg.MainNetParams, "testnet4": &chaincfg.TestNet4Params, "signet": &chaincfg.SigNetParams,
	"regtest": &chaincfg.RegressionNetParams,
}

const blockTime = 10 * time.Minute

type bitcoin struct {
	params  blockchain.Params
	network *chaincfg.Params
	xpub    blockchain.XPub
	node    *blockchain.RPC

	mempool map[string][]blockchain.Payment // the payments of each mempool transaction that has been read, by id
}

// New validates config and returns its adapter. It calls no node.
func New(config Config) (blockchain.Chain, error) {
	name := cmp.Or(config.Network, "mainnet")
	b := &bitcoin{network: networks[name], node: config.Node.NewBasicRPC(), mempool: map[string][]blockchain.Payment{}}
	if b.network == nil {
		return nil, errors.New("network must be one of " + strings.Join(slices.Sorted(maps.Keys(networks)), ", "))
	}
	label, prefixes := "Bitcoin", []string{"xpub", "zpub"}
	if name != "mainnet" {
		label, prefixes = "Bitcoin "+name, []string{"tpub", "vpub"}
	}
	var err error
	b.xpub, err = blockchain.ParseXPub(config.XPub)
	if err != nil {
		return nil, fmt.Errorf("xpub: %w", err)
	}
	if !slices.Contains(prefixes, b.xpub.Prefix) {
		return nil, fmt.Errorf("xpub: on %s it must begin with %s, and be that of a native SegWit account", name,
			strings.Join(prefixes, " or "))
	}
	confirmations := int64(cmp.Or(config.Confirmations, 2))
	b.params = blockchain.Params{
		ChainID: "bitcoin:" + name, AddressFamily: "bitcoin:" + name, Network: label,
		Coins: []blockchain.Coin{{Method: "btc", Label: label, Symbol: "BTC", Decimals: 8,
			Minimum: cmp.Or(config.Minimum, 5*money.Dollar)}},
		Confirmations: confirmations, DeepConfirmations: max(confirmations, 6),
		ConfirmationTime: time.Duration(confirmations) * blockTime, MaxScanBlocks: 20,
	}
	b.params.Wallet, err = b.DeriveAddress(context.Background(), 0)
	return b, err
}

func (b *bitcoin) Params() blockchain.Params { return b.params }

func (b *bitcoin) DeriveAddress(_ context.Context, index int64) (string, error) {
	key, err := b.xpub.DeriveKey(index)
	if err != nil {
		return "", err
	}
	return b.encodeAddress(address.Hash160(key.SerializeCompressed())), nil
}

func (b *bitcoin) encodeAddress(keyHash []byte) string {
	encoded, _ := address.NewAddressWitnessPubKeyHash(keyHash, b.network) // fails only if keyHash is not 20 bytes
	return encoded.EncodeAddress()
}

// FormatURI follows BIP 21.
func (b *bitcoin) FormatURI(coin blockchain.Coin, recipient string, units *big.Int) string {
	if units == nil {
		return "bitcoin:" + recipient
	}
	return "bitcoin:" + recipient + "?amount=" + blockchain.FormatDecimal(coin.ConvertToCoins(units))
}
