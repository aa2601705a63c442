package topup

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// A Status is a payment method's current state, as its node and rate feeds report it.
type Status struct {
	Method        string `json:"method"`
	FirstAddress  string `json:"first_address"`
	Tip           int64  `json:"tip"`
	ScannedHeight int64  `json:"scanned"`
	Rate          string `json:"rate"`
	Error         string `json:"fault,omitzero"`
}

// Status queries every node and rate feed. It writes nothing to the database.
func (s *Service) Status(ctx context.Context) (statuses []Status, err error) {
	for _, w := range s.watchers {
		if err := w.readCursor(ctx); err != nil && !errors.Is(err, sql.ErrNoRows) {
			return nil, err
		}
		tip, nodeErr := w.chain.FetchTipHeight(ctx)
		if nodeErr == nil && tip < w.cursor.scannedHeight {
			nodeErr = errNodeBehind
		}
		for _, coin := range w.params.Coins {
			status := Status{Method: coin.Method, FirstAddress: w.params.Wallet, Tip: tip, ScannedHeight: w.cursor.scannedHeight}
			rate, err := s.rates[coin.Symbol].GetRate(ctx)
			if err == nil {
				status.Rate = blockchain.FormatDecimal(rate)
			}
			if err = cmp.Or(nodeErr, err, s.checkEdition(ctx)); err != nil {
				status.Error = err.Error()
			}
			statuses = append(statuses, status)
		}
	}
	return statuses, nil
}

// Rescan scans method's chain again from fromHeight, or from the start height if that is 0. A running server then credits any
// payments that it had missed.
func (s *Service) Rescan(ctx context.Context, method string, fromHeight int64) error {
	w, _, err := s.findMethod(method)
	if err != nil {
		return err
	}
	return w.rescan(ctx, fromHeight)
}

// A Wallet summarizes the addresses issued from one extended public key or view-only wallet.
type Wallet struct {
	Family       string `json:"family"`
	FirstAddress string `json:"first_address"`
	HighestIndex int64  `json:"highest_index"`

	// MaxGap is the longest run of unused addresses before a funded one. The spending wallet's gap limit must exceed it.
	MaxGap int64           `json:"widest_gap"`
	Funded []FundedAddress `json:"funded"`
}

// Columns implements [db.Record].
func (w *Wallet) Columns() []any { return []any{&w.Family, &w.FirstAddress, &w.HighestIndex} }

// A FundedAddress is the total credited through one method at one address. Sweeps are not subtracted.
type FundedAddress struct {
	Index   int64  `json:"index"`
	Path    string `json:"path"` // relative to the xpub; for Monero, the account and subaddress indexes
	Address string `json:"address"`
	Method  string `json:"method"`
	Coins   string `json:"received"`
}

// Columns implements [db.Record].
func (f *FundedAddress) Columns() []any { return []any{&f.Index, &f.Address, &f.Method, &f.Coins} }

// ListWallets lists every wallet in the database, including those that are no longer configured.
func ListWallets(ctx context.Context, database *db.DB) (wallets []Wallet, err error) {
	err = database.Read(ctx, func(tx *db.Tx) (err error) {
		wallets, err = db.QueryRows[Wallet](tx, `SELECT MIN(family), wallet, MAX(position) FROM addresses GROUP BY wallet ORDER BY 1, 2`)
		for i := 0; i < len(wallets) && err == nil; i++ {
			var payments []FundedAddress
			payments, err = db.QueryRows[FundedAddress](tx, `SELECT position, address, method, coins
				FROM addresses JOIN payments USING (address)
				WHERE wallet = $1 AND state = 'credited' ORDER BY position, method`, wallets[i].FirstAddress)
			wallets[i].addPayments(payments)
		}
		return err
	})
	return wallets, err
}

func (w *Wallet) addPayments(payments []FundedAddress) {
	w.Family, _, _ = strings.Cut(w.Family, ":")
	w.Funded = []FundedAddress{}
	last := &FundedAddress{Index: -1}
	for _, p := range payments {
		if p.Index == last.Index && p.Method == last.Method {
			total := parseDecimal(last.Coins)
			last.Coins = blockchain.FormatDecimal(total.Add(total, parseDecimal(p.Coins)))
			continue
		}
		p.Path, w.MaxGap = fmt.Sprint("0/", p.Index), max(w.MaxGap, p.Index-last.Index-1)
		w.Funded = append(w.Funded, p)
		last = &w.Funded[len(w.Funded)-1]
	}
}
