// Package evm watches for ERC-20 transfers on Ethereum and other EVM chains. Only finalized blocks are credited.
package evm

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/sha3"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// Config is the [topup.evm] table. All its chains share the addresses of one wallet.
type Config struct {
	XPub   string  `toml:"xpub"`
	Chains []Chain `toml:"chain"`
}

// A Chain is one [[topup.evm.chain]].
type Chain struct {
	Name    string          `toml:"name"`
	ID      uint64          `toml:"id"`
	Node    blockchain.Node `toml:"node"`
	Minimum money.Amount    `toml:"minimum"`
	Tokens  []Token         `toml:"tokens"`
}

// A Token is identified by its contract address, since any contract can use the same symbol.
type Token struct {
	Coin     string `toml:"coin"`
	Contract string `toml:"contract"`
	Decimals uint8  `toml:"decimals"`
}

const (
	accountDepth    = 3 // m/44'/60'/0'
	ethereumChainID = 1
	maxBlockRange   = 10_000
)

type evm struct {
	params blockchain.Params
	id     uint64
	xpub   blockchain.XPub
	node   *blockchain.RPC

	hasVerifiedDecimals bool
	blockRange          int64 // the number of blocks in the next eth_getLogs query
	cursor              unfinalizedCursor
}

// New validates config and returns an adapter for each chain. It calls no node.
func New(config Config) (chains []blockchain.Chain, err error) {
	xpub, err := blockchain.ParseXPub(config.XPub)
	switch {
	case err != nil:
		return nil, fmt.Errorf("xpub: %w", err)
	case xpub.Prefix != "xpub" || xpub.Depth != accountDepth:
		return nil, errors.New("xpub: give the xpub of an account, at a path like m/44'/60'/0'")
	case len(config.Chains) == 0:
		return nil, errors.New("add a [[topup.evm.chain]]")
	}
	for i, chain := range config.Chains {
		e, err := newChain(chain, xpub)
		if err != nil {
			return nil, fmt.Errorf("chain %d: %w", i+1, err)
		}
		chains = append(chains, e)
	}
	return chains, nil
}

var (
	namePattern    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9 .-]{0,39}$`)
	addressPattern = regexp.MustCompile(`^0x[[:xdigit:]]{40}$`)
)

func newChain(chain Chain, xpub blockchain.XPub) (e *evm, err error) {
	if !namePattern.MatchString(chain.Name) || chain.ID == 0 || len(chain.Tokens) == 0 {
		return nil, errors.New("it needs a name of letters and digits, an id and tokens")
	}
	e = &evm{id: chain.ID, xpub: xpub, node: chain.Node.NewBasicRPC(), blockRange: maxBlockRange, params: blockchain.Params{
		ChainID: fmt.Sprint("evm:", chain.ID), AddressFamily: "evm", Network: chain.Name,
		Confirmations: 1, DeepConfirmations: 1, ConfirmationTime: 20 * time.Minute, MaxScanBlocks: maxBlockRange,
	}}
	minimum := money.Dollar
	if chain.ID == ethereumChainID { // sweeping an address costs far more gas there
		minimum *= 20
	}
	for _, token := range chain.Tokens {
		if !namePattern.MatchString(token.Coin) || !addressPattern.MatchString(token.Contract) || token.Decimals == 0 ||
			token.Decimals > blockchain.MaxDecimals {
			return nil, errors.New("each token needs a coin such as USDC, its contract as 0x and 40 digits, and its decimals")
		}
		contract := formatChecksumAddress(token.Contract[2:])
		if _, isDuplicate := e.findCoin(contract); isDuplicate {
			return nil, errors.New("a contract is listed twice")
		}
		e.params.Coins = append(e.params.Coins, blockchain.Coin{
			Method: strings.ToLower(strings.ReplaceAll(token.Coin+" "+chain.Name, " ", "-")), Label: token.Coin + " on " + chain.Name,
			Symbol: strings.ToUpper(token.Coin), Decimals: int(token.Decimals), Minimum: cmp.Or(chain.Minimum, minimum), Contract: contract,
		})
	}
	e.params.Wallet, err = e.DeriveAddress(context.Background(), 0)
	return e, err
}

func (e *evm) findCoin(contract string) (blockchain.Coin, bool) {
	if i := slices.IndexFunc(e.params.Coins, func(c blockchain.Coin) bool { return strings.EqualFold(c.Contract, contract) }); i >= 0 {
		return e.params.Coins[i], true
	}
	return blockchain.Coin{}, false
}

func (e *evm) Params() blockchain.Params { return e.params }

func (e *evm) DeriveAddress(_ context.Context, index int64) (string, error) {
	key, err := e.xpub.DeriveKey(index)
	if err != nil {
		return "", err
	}
	return formatChecksumAddress(hashKeccak(key.SerializeUncompressed()[1:])[24:]), nil
}

func hashKeccak(data []byte) string {
	hash := sha3.NewLegacyKeccak256()
	hash.Write(data)
	return hex.EncodeToString(hash.Sum(nil))
}

// formatChecksumAddress formats an address's 40 hexadecimal digits in the mixed case of EIP-55.
func formatChecksumAddress(digits string) string {
	address := []byte(strings.ToLower(digits))
	for i, nibble := range hashKeccak(address)[:len(address)] {
		if nibble >= '8' && address[i] >= 'a' {
			address[i] -= 'a' - 'A'
		}
	}
	return "0x" + string(address)
}

// FormatURI follows EIP-681.
func (e *evm) FormatURI(coin blockchain.Coin, recipient string, units *big.Int) string {
	uri := fmt.Sprintf("ethereum:%s@%d/transfer?address=%s", coin.Contract, e.id, recipient)
	if units != nil {
		uri += "&uint256=" + units.String()
	}
	return uri
}
