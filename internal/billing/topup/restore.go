package topup

import (
	"context"
	"errors"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

var errRestored = errors.New("the database was restored from a backup, and would reissue the addresses that were issued after it; " +
	"see llamada topup skip --help. Payments to the addresses in the backup are still credited")

func (s *Service) checkEdition(ctx context.Context) error {
	var accepted bool
	err := s.ledger.DB.LookupRow(ctx, `SELECT EXISTS (SELECT 1 FROM edition JOIN accepted_edition USING (id))`, nil, &accepted)
	if err == nil && !accepted {
		return errRestored
	}
	return err
}

// excludeEarlierPayments removes the unrecorded payments whose address was issued after their blocks were first read in s. Such an
// address has been issued twice, which reveals a restore that kept the edition, as a disk snapshot does. So no further address is
// issued until the operator skips some.
func (w *watcher) excludeEarlierPayments(tx *db.Tx, s scan, payments []blockchain.Payment) (remaining []blockchain.Payment, _ error) {
	for _, p := range payments {
		var isEarlier bool
		err := tx.QueryRow(`SELECT NOT EXISTS (SELECT 1 FROM payments WHERE address = $1 AND tx = $2)
			AND EXISTS (SELECT 1 FROM scans WHERE chain = $3 AND high = $4 AND at < (SELECT MIN(created) FROM topups WHERE address = $1))`,
			db.Args(p.Address, p.TxID, w.params.ChainID, s.high), &isEarlier)
		if err != nil {
			return nil, err
		}
		if !isEarlier {
			remaining = append(remaining, p)
		} else if _, err := tx.Exec(`UPDATE accepted_edition SET id = (SELECT ~id FROM edition)`); err != nil {
			return nil, err
		}
	}
	return remaining, nil
}

// highestIndexSQL selects the highest address index of wallet $1 that was issued or skipped.
const highestIndexSQL = `(SELECT COALESCE(MAX(position), 0) FROM (SELECT MAX(position) AS position FROM addresses WHERE wallet = $1
	UNION ALL SELECT position FROM skips WHERE wallet = $1) taken)`

// SkipAddresses skips count addresses of each wallet, and allows a restored database to issue new ones.
func (s *Service) SkipAddresses(ctx context.Context, addressCount int64) error {
	wallets := map[string]bool{} // a set, since EVM chains share a wallet
	for _, w := range s.watchers {
		wallets[w.params.Wallet] = true
	}
	return s.ledger.DB.Write(ctx, "", func(tx *db.Tx) error {
		for wallet := range wallets {
			if _, err := tx.Exec(`INSERT INTO skips (wallet, position) VALUES ($1, `+highestIndexSQL+` + $2)`, wallet,
				addressCount); err != nil {
				return err
			}
		}
		_, err := tx.Exec(`UPDATE accepted_edition SET id = (SELECT id FROM edition)`)
		return err
	})
}
