package monero

import (
	"context"
	"errors"
	"maps"
	"math/big"
	"slices"

	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// The wallet's error codes.
const (
	codeWrongAddressIndex = -15
	codeBadHex            = -26
	codeWatchOnly         = -29
)

func (m *monero) checkWallet(ctx context.Context) error {
	if _, err := m.fetchSubaddress(ctx, 0); err != nil {
		return err
	}
	// query_key would also detect a spend key, but would send it to this process.
	switch err := m.wallet.Call(ctx, "sign_transfer", rpcParams{"unsigned_txset": "none"}, nil); blockchain.GetErrorCode(err) {
	case codeWatchOnly:
		return nil
	case codeBadHex:
		return blockchain.MismatchError("this wallet can spend, and the server must never be able to; give it a view-only wallet")
	default:
		return errors.Join(errors.New("the wallet is not known to be view-only"), err)
	}
}

// fetchSubaddress returns the subaddress at index. It also checks the primary address, since the RPC server can switch wallets.
func (m *monero) fetchSubaddress(ctx context.Context, index int64) (string, error) {
	var reply struct {
		Address   string `json:"address"`
		Addresses []struct {
			Address string `json:"address"`
		} `json:"addresses"`
	}
	if err := m.wallet.Call(ctx, "get_address", rpcParams{"account_index": 0, "address_index": []int64{index}}, &reply); err != nil {
		return "", err
	}
	if reply.Address != m.params.Wallet || len(reply.Addresses) != 1 {
		return "", blockchain.MismatchError("the wallet that is open has another primary address than the config")
	}
	return reply.Addresses[0].Address, nil
}

// DeriveAddress takes index from the database, so a wallet that has lost an address cannot issue it twice.
func (m *monero) DeriveAddress(ctx context.Context, index int64) (string, error) {
	if err := m.createSubaddresses(ctx, index-1, true); err != nil {
		return "", err
	}
	if err := m.createSubaddresses(ctx, index, false); err != nil {
		return "", err
	}
	return m.fetchSubaddress(ctx, index)
}

// maxAddressesPerCall is the wallet's limit on create_address's count.
const maxAddressesPerCall = 64

// createSubaddresses creates the wallet's missing subaddresses up to index. If isIssued says that they were issued before, the
// wallet was restored and may have missed payments to them, so it rescans.
func (m *monero) createSubaddresses(ctx context.Context, index int64, isIssued bool) error {
	m.subaddressMu.Lock()
	defer m.subaddressMu.Unlock()
	if _, err := m.fetchSubaddress(ctx, index); blockchain.GetErrorCode(err) != codeWrongAddressIndex {
		return err
	}
	ctx = context.WithoutCancel(ctx) // a cancellation partway would skip the rescan permanently
	for highestIndex, count := int64(0), int64(1); highestIndex < index; count = min(maxAddressesPerCall, index-highestIndex) {
		var created struct {
			Indexes []int64 `json:"address_indices"`
		}
		err := m.wallet.Call(ctx, "create_address", rpcParams{"account_index": 0, "count": count}, &created)
		if err != nil || len(created.Indexes) == 0 {
			return errors.Join(errors.New("the wallet created no address"), err)
		}
		highestIndex = slices.Max(created.Indexes)
	}
	if isIssued {
		if err := m.wallet.Call(ctx, "rescan_blockchain", rpcParams{}, nil); err != nil {
			return err
		}
	}
	return m.wallet.Call(ctx, "store", rpcParams{}, nil)
}

// A transfer is the sum that one transaction paid to one subaddress.
type transfer struct {
	TxID       string `json:"txid"`
	Address    string `json:"address"`
	Amount     uint64 `json:"amount"`
	Height     int64  `json:"height"`
	UnlockTime uint64 `json:"unlock_time"`
}

func (m *monero) convertTransfer(t transfer) blockchain.Payment {
	return blockchain.Payment{TxID: t.TxID, Address: t.Address, Coin: m.params.Coins[0], Units: new(big.Int).SetUint64(t.Amount),
		Height: t.Height, IsTimeLocked: t.UnlockTime != 0}
}

func (m *monero) ListUnminedPayments(
	ctx context.Context, getWatchedAddresses blockchain.WatchedAddressesFunc,
) (payments []blockchain.Payment, err error) {
	var transfers struct {
		Pool []transfer `json:"pool"`
	}
	if err := m.wallet.Call(ctx, "get_transfers", rpcParams{"pool": true}, &transfers); err != nil {
		return nil, err
	}
	addresses, err := getWatchedAddresses()
	for _, t := range transfers.Pool {
		if addresses[t.Address] > 0 {
			payments = append(payments, m.convertTransfer(t))
		}
	}
	return payments, err
}

func (m *monero) ListMinedPayments(
	ctx context.Context, low, high int64, getWatchedAddresses blockchain.WatchedAddressesFunc,
) (payments []blockchain.Payment, err error) {
	addresses, err := getWatchedAddresses()
	if err != nil || len(addresses) == 0 {
		return nil, err
	}
	if err := m.syncWallet(ctx, high, slices.Max(slices.Collect(maps.Values(addresses)))); err != nil {
		return nil, err
	}
	var transfers struct {
		In []transfer `json:"in"`
	}
	if err := m.wallet.Call(ctx, "get_transfers",
		rpcParams{"in": true, "filter_by_height": true, "min_height": low - 1, "max_height": high}, &transfers); err != nil {
		return nil, err
	}
	for _, t := range transfers.In {
		if addresses[t.Address] == 0 {
			continue
		}
		// An output key can be spent only once, however often a sender reuses it, so it is the payment's id.
		var outputs struct {
			Transfers []struct {
				PubKey string `json:"pubkey"`
				Tx     string `json:"tx_hash"`
				Amount uint64 `json:"amount"`
			} `json:"transfers"`
		}
		if err := m.wallet.Call(ctx, "incoming_transfers",
			rpcParams{"transfer_type": "all", "subaddr_indices": []int64{addresses[t.Address]}}, &outputs); err != nil {
			return nil, err
		}
		for _, output := range outputs.Transfers {
			if output.Tx == t.TxID && output.Amount > 0 {
				payment := m.convertTransfer(t)
				payment.ID, payment.Units = output.PubKey, new(big.Int).SetUint64(output.Amount)
				payments = append(payments, payment)
			}
		}
	}
	return payments, nil
}

// syncWallet refreshes the wallet up to height, for all subaddresses up to index.
func (m *monero) syncWallet(ctx context.Context, height, index int64) error {
	if err := m.createSubaddresses(ctx, index, true); err != nil {
		return err
	}
	if err := m.wallet.Call(ctx, "refresh", rpcParams{}, nil); err != nil {
		return err
	}
	var wallet struct {
		Height int64 `json:"height"`
	}
	if err := m.wallet.Call(ctx, "get_height", rpcParams{}, &wallet); err != nil || wallet.Height > height {
		return err
	}
	return errors.New("the wallet is behind the node; connect the wallet to the configured node")
}
