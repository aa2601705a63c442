// Package blockchain defines the interface between the top-up watcher and a chain adapter, and the adapters' shared code.
package blockchain

import (
	"context"
	"fmt"
	"math/big"
	"time"

	"github.com/llamada/llamada/internal/billing/money"
)

// A Chain is an adapter for one blockchain. It stores nothing, and may report a payment any number of times. Only Params,
// DeriveAddress and FormatURI are called concurrently with other methods.
type Chain interface {
	Params() Params

	// DeriveAddress returns the wallet's address at index, which is at least 1.
	DeriveAddress(ctx context.Context, index int64) (string, error)

	// FormatURI returns a payment URI for units of coin's smallest unit, or for any amount if units is nil.
	FormatURI(coin Coin, address string, units *big.Int) string

	// FetchTipHeight returns the height of the highest block to scan. It fails while the node is syncing or stale, and with a
	// [MismatchError] if the node does not match the config.
	FetchTipHeight(ctx context.Context) (int64, error)

	// FetchBlockHash returns the hash of the block at height.
	FetchBlockHash(ctx context.Context, height int64) (string, error)

	// ListMinedPayments returns the payments in the blocks from low to high.
	ListMinedPayments(ctx context.Context, low, high int64, getWatchedAddresses WatchedAddressesFunc) ([]Payment, error)

	// ListUnminedPayments returns the payments that are in the mempool or above the tip height. Their ID may be empty. It may return
	// a partial list with an error.
	ListUnminedPayments(ctx context.Context, getWatchedAddresses WatchedAddressesFunc) ([]Payment, error)
}

// A WatchedAddressesFunc returns the index of each issued address. An adapter calls it after it has determined which blocks or
// transactions to read, so that it misses no new address.
type WatchedAddressesFunc func() (map[string]int64, error)

// Params are a chain's constant parameters.
type Params struct {
	ChainID       string // identifies the chain in the database
	AddressFamily string // is equal for chains that share addresses
	Wallet        string // the address at index 0
	Network       string // the display name
	Coins         []Coin

	// A payment is final after Confirmations blocks, and a large sum after DeepConfirmations.
	Confirmations, DeepConfirmations int64
	ConfirmationTime                 time.Duration

	// MaxScanBlocks is the maximum number of blocks to read between two saves of the cursor.
	MaxScanBlocks int64
}

// A Coin is a native currency or a token.
type Coin struct {
	Method, Label, Symbol string
	Decimals              int
	Minimum               money.Amount
	Contract              string // a token's contract address
}

// A Payment is a transfer of coins to a watched address.
type Payment struct {
	ID           string // unique on its chain, and independent of its block
	TxID         string
	Address      string
	Coin         Coin
	Units        *big.Int
	Height       int64
	IsTimeLocked bool // its sender has set an unlock time
}

// A MismatchError reports a node or wallet that does not match the config, or is unsafe to use.
type MismatchError string

func (m MismatchError) Error() string { return string(m) }

// CheckTipAge fails if unixTime, the timestamp of a node's newest block, is older than maxAge.
func CheckTipAge(unixTime int64, maxAge time.Duration) error {
	if age := time.Since(time.Unix(unixTime, 0)); age > maxAge {
		return fmt.Errorf("the node is stale: its newest block is %v old, and the limit is %v", age.Round(time.Minute), maxAge)
	}
	return nil
}
