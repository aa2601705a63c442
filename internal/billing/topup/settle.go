package topup

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// A paymentRow is a payment whose state may still change, joined with its top-up's quote.
type paymentRow struct {
	id, tx, address, method, coin, coins        string
	state                                       State
	seenAt, minedAt                             db.Time
	height, requiredConfirmations, postingCount int64
	amount                                      money.Amount

	topUpID, account, quotedMethod, rate, coveredCoins string
	quoteEnd                                           db.Time
}

func (row *paymentRow) Columns() []any {
	return []any{&row.id, &row.tx, &row.address, &row.method, &row.coin, &row.coins, &row.state, &row.seenAt, &row.minedAt, &row.height,
		&row.requiredConfirmations, &row.postingCount, &row.amount,
		&row.topUpID, &row.account, &row.quotedMethod, &row.rate, &row.coveredCoins, &row.quoteEnd}
}

// settlePayments credits confirmed payments, and reverses those that a reorganization removed. The scans must have reached tip.
// A pending payment is marked as dropped only if isComplete says that unminedByID is complete.
func (w *watcher) settlePayments(ctx context.Context, tip int64, unminedByID map[string]blockchain.Payment, isComplete bool) error {
	rows, err := db.QueryList[paymentRow](ctx, w.ledger.DB,
		`SELECT p.id, tx, p.address, p.method, p.coin, p.coins, state, seen, mined, height, needed, postings, p.amount,
			topup, account, t.method, rate, covered, quote_ends
		FROM payments p JOIN topups t ON t.id = topup
		WHERE chain = $1 AND state = 'pending' OR chain = $1 AND height = 0 OR chain = $1 AND height > $2 ORDER BY seen, p.id`,
		w.params.ChainID, tip-w.params.DeepConfirmations+1)
	if err != nil {
		return err
	}
	for i := range rows {
		if row := &rows[i]; row.height == 0 && row.state != Locked {
			_, isUnmined := unminedByID[formatUnminedID(row.tx, row.address, row.method)]
			if err := w.handleUnmined(ctx, row, isUnmined || !isComplete && row.state == Pending); err != nil {
				return err
			}
		}
	}
	reversibleSums := w.sumReversible(ctx, rows)
	coveredByTopUp := map[string]string{} // the coins that each quote still covers, as this loop updates them
	for _, row := range rows {
		if row.state != Pending {
			continue
		}
		requiredConfirmations := w.params.Confirmations
		if reversibleSums[row.account] >= w.config.Large {
			requiredConfirmations = w.params.DeepConfirmations
		}
		if requiredConfirmations != row.requiredConfirmations {
			if err := w.execUpdate(ctx, `UPDATE payments SET needed = $2 WHERE id = $1`, row.id, requiredConfirmations); err != nil {
				return err
			}
		}
		if row.height > 0 && tip-row.height+1 >= requiredConfirmations {
			if err := w.creditPayment(ctx, row, coveredByTopUp); errors.Is(err, errVersionConflict) {
				return err
			} else { // one payment's error must not block the others
				w.logWarning(ctx, "a payment on "+w.params.Network+" could not be credited yet", err)
			}
		}
	}
	return nil
}

func (w *watcher) execUpdate(ctx context.Context, query string, args ...any) error {
	return w.writeIfCurrent(ctx, "", func(tx *db.Tx) error {
		_, err := tx.Exec(query, args...)
		return err
	})
}

// handleUnmined updates the state of a payment that is in no block. mayBeMined means that it may still be in the mempool.
func (w *watcher) handleUnmined(ctx context.Context, row *paymentRow, mayBeMined bool) error {
	oldState := row.state
	switch {
	case oldState == Credited:
		row.state = Reversed
		return w.reversePayment(ctx, *row)
	case row.postingCount > 0:
		row.state = Reversed
	case mayBeMined:
		row.state = Pending
	default:
		row.state = Dropped
	}
	if row.state == oldState {
		return nil
	}
	return w.execUpdate(ctx, `UPDATE payments SET state = $2 WHERE id = $1`, row.id, string(row.state))
}

// sumReversible sums each account's payments with fewer than DeepConfirmations, so that splitting a large payment does not lower
// the confirmations that it needs.
func (w *watcher) sumReversible(ctx context.Context, rows []paymentRow) map[string]money.Amount {
	sums := map[string]money.Amount{}
	for _, row := range rows {
		if row.state == Pending || row.state == Credited {
			amount, _, err := w.computeValue(ctx, row)
			if err != nil { // counts as a large payment, since a rate may be available when it is credited
				amount = w.config.Large
			}
			sums[row.account] = min(money.Max, sums[row.account]+amount)
		}
	}
	return sums
}

// miningGracePeriod is how long after its quote's end a payment may be mined and still get the quoted rate. Until it is mined
// its sender can replace it, which is a free option on the exchange rate.
const miningGracePeriod = time.Hour

// computeValue returns the payment's value in dollars, and the coins that its quote still covers afterwards.
func (w *watcher) computeValue(ctx context.Context, row paymentRow) (amount money.Amount, remainingCovered string, err error) {
	if row.postingCount > 0 { // it was mined again, so it gets the amount that was reversed
		return row.amount, row.coveredCoins, nil
	}
	remainingCoins, covered, dollarValue := parseDecimal(row.coins), parseDecimal(row.coveredCoins), new(big.Rat)
	if row.method == row.quotedMethod && row.seenAt.Before(row.quoteEnd.Time) && row.minedAt.Before(row.quoteEnd.Add(miningGracePeriod)) {
		coinsAtQuotedRate := new(big.Rat).Set(slices.MinFunc([]*big.Rat{remainingCoins, covered}, (*big.Rat).Cmp))
		dollarValue.Mul(coinsAtQuotedRate, parseDecimal(row.rate))
		remainingCoins.Sub(remainingCoins, coinsAtQuotedRate)
		covered.Sub(covered, coinsAtQuotedRate)
	}
	if remainingCoins.Sign() > 0 {
		source := w.rates[row.coin]
		if source == nil {
			return 0, "", fmt.Errorf("%s is no longer in the config", row.coin)
		}
		rate, err := source.GetRate(ctx)
		if err != nil {
			return 0, "", fmt.Errorf("there is no rate for %s: %w", row.coin, err)
		}
		dollarValue.Add(dollarValue, remainingCoins.Mul(remainingCoins, rate))
	}
	if dollarValue.Cmp(convertToDollars(money.Max)) > 0 {
		return 0, "", ledger.ErrBalanceLimit
	}
	billionths := new(big.Int).Mul(dollarValue.Num(), big.NewInt(int64(money.Dollar)))
	return money.Amount(billionths.Quo(billionths, dollarValue.Denom()).Int64()), blockchain.FormatDecimal(covered), nil
}

// parseDecimal parses the output of [blockchain.FormatDecimal].
func parseDecimal(text string) *big.Rat {
	n, _ := new(big.Rat).SetString(text)
	return n
}

func (w *watcher) creditPayment(ctx context.Context, row paymentRow, coveredByTopUp map[string]string) error {
	if remainingCovered, hasChanged := coveredByTopUp[row.topUpID]; hasChanged {
		row.coveredCoins = remainingCovered
	}
	amount, remainingCovered, err := w.computeValue(ctx, row)
	if err != nil {
		return err
	}
	// The first scan may have come from a wallet or node on a minority fork.
	payments, err := w.chain.ListMinedPayments(ctx, row.height, row.height, w.newAddressLoader(ctx))
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(payments, func(p blockchain.Payment) bool { return w.params.ChainID+":"+p.ID == row.id && !p.IsTimeLocked }) {
		return errors.New("the node does not report the payment in its block")
	}
	err = w.writeIfCurrent(ctx, row.account, func(tx *db.Tx) error {
		posting, err := w.postPayment(tx, row, Credited, amount)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(`UPDATE topups SET covered = $2 WHERE id = $1`, row.topUpID, remainingCovered); err != nil {
			return err
		}
		if _, err := w.ledger.CreditInTx(tx, posting); err != nil {
			return err
		}
		return w.ledger.CollectDebtInTx(tx, row.account)
	})
	if err == nil {
		coveredByTopUp[row.topUpID] = remainingCovered
	}
	return err
}

func (w *watcher) reversePayment(ctx context.Context, row paymentRow) error {
	var shortfall money.Amount
	err := w.writeIfCurrent(ctx, row.account, func(tx *db.Tx) error {
		posting, err := w.postPayment(tx, row, Reversed, row.amount)
		if err == nil {
			posting.Amount = -posting.Amount
			shortfall, err = w.ledger.ReverseInTx(tx, posting)
		}
		return err
	})
	if err == nil {
		w.log.Error("a credited payment has left the chain, and was reversed", "method", row.method, "usd", row.amount, "already_spent",
			shortfall)
	}
	return err
}

// postPayment sets the payment's state and amount, and returns the ledger credit to post for that.
func (w *watcher) postPayment(tx *db.Tx, row paymentRow, state State, amount money.Amount) (ledger.Credit, error) {
	_, err := tx.Exec(`UPDATE payments SET state = $2, amount = $3, postings = $4 WHERE id = $1`, row.id, string(state), int64(amount),
		row.postingCount+1)
	return ledger.Credit{ID: ledger.FormatPostingID(row.id, row.postingCount+1), Account: row.account, Source: row.method,
		Amount: amount}, err
}
