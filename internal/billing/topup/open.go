package topup

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"math/big"
	"regexp"
	"strings"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

const (
	// A quote is a free option on the exchange rate, so the amount that it covers is bounded.
	maxAmount          = 10_000 * money.Dollar
	maxOpenEndedAmount = 100 * money.Dollar

	// maxOpenAttempts allows for other gateways that take the selected address first.
	maxOpenAttempts = 100

	unpaidTopUpRetention = 24 * time.Hour
)

var idPattern = regexp.MustCompile(`^top_[a-z2-7]{20}$`)

func newUnavailableError(message string) error {
	return &llamada.Error{Kind: llamada.KindOverloaded, RetryAfter: 30 * time.Second,
		Message: message + " Try again shortly, or use another payment method."}
}

var errNoAddress = newUnavailableError("The server cannot create an address at the moment.")

// deriveID returns the id of the top-up that accountID opens with idempotencyKey, or a random id if that is empty.
func deriveID(accountID, idempotencyKey string) string {
	digest := sha256.Sum256([]byte(accountID + "/" + cmp.Or(idempotencyKey, rand.Text())))
	return "top_" + strings.ToLower(base32.StdEncoding.EncodeToString(digest[:])[:20])
}

// OpenOnce creates a top-up. If amount is zero, the payer chooses how much to send.
// Repeating a non-empty idempotencyKey returns the first call's top-up.
func (s *Service) OpenOnce(ctx context.Context, accountID, method string, amount money.Amount, idempotencyKey string) (TopUp, error) {
	id := deriveID(accountID, idempotencyKey)
	if existing, err := s.Get(ctx, accountID, id); !errors.Is(err, errNoTopUp) {
		return existing, err
	}
	w, coin, err := s.findMethod(method)
	if err != nil {
		return TopUp{}, err
	}
	if amount != 0 && (amount < coin.Minimum || amount > maxAmount) {
		return TopUp{}, llamada.Invalid("amount", "is %s, and must be from %s to %d US dollars with %s",
			amount.FormatShort(), blockchain.FormatDecimal(convertToDollars(coin.Minimum)), maxAmount/money.Dollar, coin.Label)
	}
	if !w.isAvailable() {
		return TopUp{}, newUnavailableError("The server's node for " + w.params.Network + " is unavailable.")
	}
	rate, err := w.rates[coin.Symbol].GetRate(ctx)
	if err != nil {
		w.logWarning(ctx, "there is no rate for "+coin.Symbol, err)
		return TopUp{}, newUnavailableError("There is no trustworthy rate for " + coin.Symbol + " at the moment.")
	}
	t := TopUp{ID: id, Method: coin.Method, Coin: coin.Symbol, Network: w.params.Network, Amount: amount,
		Rate: blockchain.FormatDecimal(rate)}
	var units *big.Int
	coveredCoins := new(big.Rat).Quo(convertToDollars(maxOpenEndedAmount), rate)
	if amount > 0 {
		units = coin.RoundUpToUnits(new(big.Rat).Quo(convertToDollars(amount), rate))
		coveredCoins = coin.ConvertToCoins(units)
		t.Coins = blockchain.FormatDecimal(coveredCoins)
	}

	w.openMu.Lock()
	defer w.openMu.Unlock()
	for range maxOpenAttempts {
		var index int64
		t.Address, index, err = w.selectAddress(ctx, accountID)
		if err != nil {
			return TopUp{}, err
		}
		t.URI = w.chain.FormatURI(coin, t.Address, units)
		if isStored, err := w.storeTopUp(ctx, accountID, t, index, coveredCoins); err != nil {
			return TopUp{}, err
		} else if isStored {
			return w.Get(ctx, accountID, t.ID)
		}
	}
	return TopUp{}, errNoAddress
}

func (s *Service) findMethod(method string) (*watcher, blockchain.Coin, error) {
	var ids []string
	for _, w := range s.watchers {
		for _, coin := range w.params.Coins {
			if strings.EqualFold(coin.Method, method) {
				return w, coin, nil
			}
			ids = append(ids, coin.Method)
		}
	}
	return nil, blockchain.Coin{}, llamada.Invalid("method", "must be one of %s", strings.Join(ids, ", "))
}

func convertToDollars(amount money.Amount) *big.Rat {
	return big.NewRat(int64(amount), int64(money.Dollar))
}

// storeTopUp inserts t, and its address if index is positive. It reports false if a concurrent request has taken the address.
func (w *watcher) storeTopUp(ctx context.Context, accountID string, t TopUp, index int64, coveredCoins *big.Rat) (bool, error) {
	now, isStored := w.ledger.Now(), false
	err := w.ledger.DB.Write(ctx, accountID, func(tx *db.Tx) error {
		if err := account.Lock(tx, accountID); err != nil {
			return err
		}
		// A concurrent request with the same idempotency key may have stored t.
		var isAddressQuoted bool
		err := tx.QueryRow(`SELECT EXISTS (SELECT 1 FROM topups WHERE id = $1), EXISTS (SELECT 1 FROM topups WHERE address = $2
			AND quote_ends > $3)`,
			db.Args(t.ID, t.Address, now.Unix()), &isStored, &isAddressQuoted)
		if err != nil || isStored || isAddressQuoted {
			return err
		}
		if index > 0 {
			isNew, err := tx.Exec(`INSERT INTO addresses (address, family, wallet, position, account) VALUES ($1, $2, $3, $4, $5)
				ON CONFLICT DO NOTHING`, t.Address, w.params.AddressFamily, w.params.Wallet, index, accountID)
			if err != nil || !isNew {
				return err
			}
		}
		isStored, err = tx.Exec(`INSERT INTO topups
				(id, account, serial, created, method, coin, network, address, uri, amount, coins, rate, quote_ends, covered)
			VALUES ($1, $2, (SELECT COALESCE(MAX(serial), 0) + 1 FROM topups
				WHERE account = $2), $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)`,
			t.ID, accountID, now.Unix(), t.Method, t.Coin, t.Network, t.Address, t.URI, int64(t.Amount), t.Coins, t.Rate,
			now.Add(w.config.Quote.Duration).Unix(), blockchain.FormatDecimal(coveredCoins))
		if err != nil {
			return err
		}
		return deleteSupersededTopUps(tx, t.Address, now)
	})
	return isStored, err
}

// deleteSupersededTopUps deletes the unpaid top-ups of address that another one replaced over unpaidTopUpRetention ago.
func deleteSupersededTopUps(tx *db.Tx, address string, now time.Time) error {
	_, err := tx.Exec(`DELETE FROM topups WHERE address = $1 AND serial < (SELECT MAX(serial) FROM topups WHERE address = $1
		AND created < $2)
		AND NOT EXISTS (SELECT 1 FROM payments WHERE topup = topups.id)`, address, now.Add(-unpaidTopUpRetention).Unix())
	return err
}
