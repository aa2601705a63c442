package topup

import (
	"context"
	"math/big"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// formatUnminedID returns the id of the sum that an unmined transaction pays to address, since its payments may have no ids yet.
func formatUnminedID(tx, address, method string) string {
	return "unmined:" + tx + ":" + address + ":" + method
}

func groupUnminedPayments(unmined []blockchain.Payment) map[string]blockchain.Payment {
	unminedByID := map[string]blockchain.Payment{}
	for _, p := range unmined {
		p.ID, p.Height = formatUnminedID(p.TxID, p.Address, p.Coin.Method), 0
		if earlier, ok := unminedByID[p.ID]; ok {
			p.Units = new(big.Int).Add(p.Units, earlier.Units)
		}
		unminedByID[p.ID] = p
	}
	return unminedByID
}

// recordUnmined inserts the unmined payments that are new. The time at which a payment is first seen determines its rate.
func (w *watcher) recordUnmined(ctx context.Context, unminedByID map[string]blockchain.Payment) error {
	for _, p := range unminedByID {
		var isKnown bool
		err := w.ledger.DB.LookupRow(ctx, `SELECT EXISTS (SELECT 1 FROM payments WHERE address = $1 AND tx = $2 AND method = $3)`,
			db.Args(p.Address, p.TxID, p.Coin.Method), &isKnown)
		if err == nil && !isKnown {
			err = w.writeIfCurrent(ctx, "", func(tx *db.Tx) error { return w.recordPayments(tx, []blockchain.Payment{p}) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// recordPayments inserts payments, or updates their heights. A new payment inherits the first-seen time and the top-up of its
// unmined row. Otherwise it belongs to its address's latest top-up for exactly that method and amount, or else to the latest. A
// payment with another's id and a different amount, which a Monero sender can construct, does not replace it.
func (w *watcher) recordPayments(tx *db.Tx, payments []blockchain.Payment) error {
	for _, p := range payments {
		state := Pending
		if p.IsTimeLocked {
			state = Locked
		}
		if _, err := tx.Exec(`INSERT INTO payments (id, chain, tx, address, method, coin, coins, state, height, mined, needed, seen, topup)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11,
				COALESCE((SELECT MIN(seen) FROM payments WHERE address = $4 AND tx = $3), $10),
				COALESCE((SELECT MIN(topup) FROM payments WHERE address = $4 AND tx = $3),
					(SELECT id FROM topups WHERE address = $4 ORDER BY (method = $5 AND coins = $7) DESC, serial DESC LIMIT 1)))
			ON CONFLICT (id) DO UPDATE SET height = $9, mined = $10,
				state = CASE WHEN payments.state = 'credited' THEN payments.state ELSE $8 END
				WHERE payments.coins = $7 AND (payments.height = 0 OR payments.state = 'pending' AND payments.height <> $9)`,
			w.params.ChainID+":"+p.ID, w.params.ChainID, p.TxID, p.Address, p.Coin.Method, p.Coin.Symbol,
			blockchain.FormatDecimal(p.Coin.ConvertToCoins(p.Units)),
			string(state), p.Height, w.ledger.Now().Unix(), w.params.Confirmations); err != nil {
			return err
		}
		if p.Height > 0 {
			if _, err := tx.Exec(`DELETE FROM payments WHERE id = $1`,
				w.params.ChainID+":"+formatUnminedID(p.TxID, p.Address, p.Coin.Method)); err != nil {
				return err
			}
		}
	}
	return nil
}
