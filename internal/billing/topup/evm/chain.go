package evm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// A quantity is an integer that is encoded in hexadecimal.
type quantity int64

func (q quantity) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%#x", int64(q)), nil }

func (q *quantity) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 0, 63)
	*q = quantity(n)
	return err
}

type block struct {
	Number    quantity `json:"number"`
	Timestamp quantity `json:"timestamp"`
	Hash      string   `json:"hash"`
}

func (e *evm) fetchBlock(ctx context.Context, heightOrTag any) (b block, err error) {
	err = e.node.Call(ctx, "eth_getBlockByNumber", []any{heightOrTag, false}, &b)
	return b, err
}

const (
	// maxTipAge applies to the finalized block, which on a rollup depends on Ethereum's finality.
	maxTipAge = 3 * time.Hour

	// devChainID is the id of development chains, which mine blocks only on demand.
	devChainID = 31337
)

func (e *evm) FetchTipHeight(ctx context.Context) (int64, error) {
	var id quantity
	if err := e.node.Call(ctx, "eth_chainId", []any{}, &id); err != nil {
		return 0, err
	}
	if uint64(id) != e.id {
		return 0, blockchain.MismatchError(fmt.Sprintf("the node is on chain %d, not %d; correct id or node", id, e.id))
	}
	finalized, err := e.fetchBlock(ctx, "finalized")
	if err == nil && e.id != devChainID {
		err = blockchain.CheckTipAge(int64(finalized.Timestamp), maxTipAge)
	}
	if err == nil && !e.hasVerifiedDecimals {
		err = e.checkDecimals(ctx)
		e.hasVerifiedDecimals = err == nil
	}
	return int64(finalized.Number), err
}

var (
	decimalsSelector = "0x" + hashKeccak([]byte("decimals()"))[:8]
	transferTopic    = "0x" + hashKeccak([]byte("Transfer(address,address,uint256)"))
)

func (e *evm) checkDecimals(ctx context.Context) error {
	for _, coin := range e.params.Coins {
		var word string
		if err := e.node.Call(ctx, "eth_call", []any{map[string]string{"to": coin.Contract, "data": decimalsSelector}, "latest"},
			&word); err != nil {
			return err
		}
		switch decimals, err := strconv.ParseUint(word, 0, 8); {
		case err != nil:
			return blockchain.MismatchError(coin.Symbol + ": there is no token at that contract on this chain")
		case int(decimals) != coin.Decimals:
			return blockchain.MismatchError(fmt.Sprintf("%s: the contract has %d decimals, not %d", coin.Symbol, decimals, coin.Decimals))
		}
	}
	return nil
}

func (e *evm) FetchBlockHash(ctx context.Context, height int64) (string, error) {
	b, err := e.fetchBlock(ctx, quantity(height))
	return b.Hash, err
}

// maxAddressesPerQuery is geth's limit on topics per position.
const maxAddressesPerQuery = 1000

func (e *evm) ListMinedPayments(
	ctx context.Context, low, high int64, getWatchedAddresses blockchain.WatchedAddressesFunc,
) ([]blockchain.Payment, error) {
	addresses, err := getWatchedAddresses()
	if err != nil {
		return nil, err
	}
	var allEvents []event
	for addressBatch := range slices.Chunk(slices.Collect(maps.Keys(addresses)), maxAddressesPerQuery) {
		events, err := e.fetchTransfers(ctx, low, high, addressBatch)
		if err != nil {
			return nil, err
		}
		allEvents = append(allEvents, events...)
	}
	return e.extractPayments(allEvents, addresses), nil
}

type event struct {
	Address         string   `json:"address"`
	Data            string   `json:"data"`
	TransactionHash string   `json:"transactionHash"`
	Topics          []string `json:"topics"`
	BlockNumber     quantity `json:"blockNumber"`
	LogIndex        quantity `json:"logIndex"`
	Removed         bool     `json:"removed"`
}

// fetchTransfers returns the transfer events to addresses in the blocks from low to high. It halves blockRange after any error
// but a rate limit, since nodes report their range limits differently, and some only time out or fail in a proxy.
func (e *evm) fetchTransfers(ctx context.Context, low, high int64, addresses []string) (allEvents []event, err error) {
	var contracts, recipients []string
	for _, coin := range e.params.Coins {
		contracts = append(contracts, coin.Contract)
	}
	for _, address := range addresses {
		recipients = append(recipients, "0x"+strings.Repeat("0", 24)+strings.ToLower(address[2:]))
	}
	for low <= high {
		var events []event
		blockCount := min(e.blockRange, high-low+1)
		err := e.node.Call(ctx, "eth_getLogs", []any{map[string]any{
			"fromBlock": quantity(low), "toBlock": quantity(low + blockCount - 1), "address": contracts,
			"topics": []any{transferTopic, nil, recipients},
		}}, &events)
		if err != nil && ctx.Err() == nil && blockCount > 1 && !errors.Is(err, blockchain.ErrRateLimited) {
			e.blockRange = blockCount / 2
			continue
		} else if err != nil {
			return nil, err
		}
		allEvents, low = append(allEvents, events...), low+blockCount
		if blockCount == e.blockRange { // an earlier error may have had another cause than the range
			e.blockRange = min(maxBlockRange, e.blockRange+e.blockRange/4+1)
		}
	}
	return allEvents, nil
}

// extractPayments sums each transaction's transfers to each address. The log index is not part of the id, since it changes when
// the transaction moves to another block.
func (e *evm) extractPayments(events []event, addresses map[string]int64) (payments []blockchain.Payment) {
	seenLogs, indexByID := map[[2]quantity]bool{}, map[string]int{}
	for _, event := range events {
		coin, isConfiguredToken := e.findCoin(event.Address)
		units, ok := new(big.Int).SetString(event.Data, 0)
		logID := [2]quantity{event.BlockNumber, event.LogIndex}
		if !isConfiguredToken || !ok || units.Sign() <= 0 || event.Removed || len(event.Topics) != 3 ||
			event.Topics[0] != transferTopic || seenLogs[logID] {
			continue
		}
		seenLogs[logID] = true
		from, to := decodeAddress(event.Topics[1]), decodeAddress(event.Topics[2])
		if addresses[to] == 0 || addresses[from] > 0 { // a transfer from a watched address is the operator's sweep
			continue
		}
		id := event.TransactionHash + ":" + coin.Contract + ":" + to
		if index, isDuplicate := indexByID[id]; isDuplicate {
			payments[index].Units.Add(payments[index].Units, units)
			continue
		}
		indexByID[id] = len(payments)
		payments = append(payments, blockchain.Payment{ID: id, TxID: event.TransactionHash, Address: to, Coin: coin, Units: units,
			Height: int64(event.BlockNumber)})
	}
	for i := range payments { // executed in another block, a transaction may pay a different amount
		payments[i].ID += ":" + payments[i].Units.String()
	}
	return payments
}

func decodeAddress(topic string) string {
	if len(topic) != 66 || !addressPattern.MatchString("0x"+topic[26:]) {
		return ""
	}
	return formatChecksumAddress(topic[26:])
}
