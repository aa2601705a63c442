package bitcoin

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strings"
	"time"

	"github.com/btcsuite/btcd/chaincfg/v2"
	"github.com/btcsuite/btcd/wire/v2"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// maxTipAge allows for two hours without a block, and for skew in a miner's timestamp.
const maxTipAge = 3 * time.Hour

func (b *bitcoin) FetchTipHeight(ctx context.Context) (int64, error) {
	genesis, err := b.FetchBlockHash(ctx, 0)
	if err != nil {
		return 0, err
	}
	if genesis != b.network.GenesisHash.String() {
		return 0, blockchain.MismatchError("the node is not on " + b.network.Name + "; correct network or node")
	}
	var chain struct {
		Blocks        int64  `json:"blocks"`
		Headers       int64  `json:"headers"`
		BestBlockHash string `json:"bestblockhash"`
	}
	if err := b.node.Call(ctx, "getblockchaininfo", []any{}, &chain); err != nil {
		return 0, err
	}
	if chain.Headers > chain.Blocks+1 {
		return 0, fmt.Errorf("the node is syncing: it has %d of %d blocks", chain.Blocks, chain.Headers)
	}
	if b.network == &chaincfg.RegressionNetParams { // regtest mines blocks only on demand
		return chain.Blocks, nil
	}
	var header struct {
		Time int64 `json:"time"`
	}
	if err := b.node.Call(ctx, "getblockheader", []any{chain.BestBlockHash}, &header); err != nil {
		return 0, err
	}
	return chain.Blocks, blockchain.CheckTipAge(header.Time, maxTipAge)
}

func (b *bitcoin) FetchBlockHash(ctx context.Context, height int64) (hash string, err error) {
	err = b.node.Call(ctx, "getblockhash", []any{height}, &hash)
	return hash, err
}

func (b *bitcoin) ListMinedPayments(
	ctx context.Context, low, high int64, getWatchedAddresses blockchain.WatchedAddressesFunc,
) (payments []blockchain.Payment, err error) {
	addresses, err := getWatchedAddresses()
	if err != nil || len(addresses) == 0 {
		return nil, err
	}
	for height := low; height <= high; height++ {
		hash, err := b.FetchBlockHash(ctx, height)
		if err != nil {
			return nil, err
		}
		var block wire.MsgBlock
		if err := b.fetchRaw(ctx, "getblock", hash, block.Deserialize); err != nil {
			return nil, err
		}
		for i, tx := range block.Transactions {
			if i > 0 { // skips the coinbase transaction, which cannot be spent for 100 blocks
				payments = append(payments, b.extractPayments(tx, height, addresses)...)
			}
		}
	}
	return payments, nil
}

const (
	codeUnknownTransaction = -5

	// mempoolReadBudget bounds the time per poll, so that a full mempool does not delay block scans. The next poll resumes reading.
	mempoolReadBudget = 5 * time.Second
)

func (b *bitcoin) ListUnminedPayments(
	ctx context.Context, getWatchedAddresses blockchain.WatchedAddressesFunc,
) (payments []blockchain.Payment, err error) {
	var ids []string
	if err := b.node.Call(ctx, "getrawmempool", []any{}, &ids); err != nil {
		return nil, err
	}
	addresses, err := getWatchedAddresses()
	if err != nil {
		return nil, err
	}
	mempool, startTime := make(map[string][]blockchain.Payment, len(ids)), time.Now()
	for _, id := range ids {
		if _, isKnown := b.mempool[id]; !isKnown && len(addresses) > 0 {
			if time.Since(startTime) > mempoolReadBudget {
				err = errors.New("the mempool is still being read")
				continue
			}
			var tx wire.MsgTx
			err := b.fetchRaw(ctx, "getrawtransaction", id, tx.Deserialize)
			if err != nil && blockchain.GetErrorCode(err) != codeUnknownTransaction {
				return nil, err
			}
			b.mempool[id] = b.extractPayments(&tx, 0, addresses)
		}
		mempool[id] = b.mempool[id]
		payments = append(payments, mempool[id]...)
	}
	b.mempool = mempool
	return payments, err
}

func (b *bitcoin) fetchRaw(ctx context.Context, method, id string, decode func(io.Reader) error) error {
	var raw string
	if err := b.node.Call(ctx, method, []any{id, 0}, &raw); err != nil {
		return err
	}
	return decode(hex.NewDecoder(strings.NewReader(raw)))
}

// keyHashScriptPrefix begins the script of a native SegWit address: version 0, and 20 bytes.
var keyHashScriptPrefix = []byte{0, 20}

func (b *bitcoin) extractPayments(tx *wire.MsgTx, height int64, addresses map[string]int64) (payments []blockchain.Payment) {
	for i, output := range tx.TxOut {
		keyHash, ok := bytes.CutPrefix(output.PkScript, keyHashScriptPrefix)
		if !ok || len(keyHash) != 20 || output.Value <= 0 {
			continue
		}
		if recipient := b.encodeAddress(keyHash); addresses[recipient] > 0 {
			id := tx.TxID()
			payments = append(payments, blockchain.Payment{
				ID: fmt.Sprint(id, ":", i), TxID: id, Address: recipient, Coin: b.params.Coins[0], Units: big.NewInt(output.Value),
				Height: height,
			})
		}
	}
	return payments
}
