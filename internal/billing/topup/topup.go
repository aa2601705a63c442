// Package topup credits accounts for payments on public blockchains. It has no spending keys.
//
// An adapter reports each chain's payments, and a watcher, which is the same for all chains, synchronizes the ledger with them.
// Any number of gateways may run it concurrently.
package topup

import (
	"time"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// A Method is one coin on one network.
type Method struct {
	ID      string       `json:"id"`      // btc, xmr, usdc-base
	Label   string       `json:"label"`   // Bitcoin, USDC on Base
	Coin    string       `json:"coin"`    // BTC
	Network string       `json:"network"` // Bitcoin, Monero stagenet, Base
	Minimum money.Amount `json:"minimum"`

	// A payment is credited after Confirmations blocks, which take about WaitMinutes.
	Confirmations int64 `json:"confirmations"`
	WaitMinutes   int64 `json:"wait_minutes"`

	// Available is false while the method's node is unreachable or behind.
	Available bool `json:"available"`
}

// A State is the status of a top-up or a payment.
type State string

// A top-up is in one of the first five states, and a payment in one of the last five.
const (
	Waiting  State = "waiting"  // no payment, and the quote is valid
	Expired  State = "expired"  // no payment, and the quote has ended; a payment is still credited
	Pending  State = "pending"  // seen, and not yet final
	Credited State = "credited" // added to the balance
	Reversed State = "reversed" // credited, and then removed by a reorganization
	Dropped  State = "dropped"  // replaced or evicted before it was final
	Locked   State = "locked"   // sent with a time lock, and so never credited
)

// A TopUp is a payment address with a quote. Coins and Rate are decimal strings.
type TopUp struct {
	ID      string  `json:"id"`
	State   State   `json:"state"`
	Created db.Time `json:"created"`

	Method  string `json:"method"`
	Coin    string `json:"coin"`
	Network string `json:"network"`
	Address string `json:"address"`
	URI     string `json:"uri"` // for a wallet or a QR code

	Amount    money.Amount `json:"amount,omitzero"` // zero, and Coins is empty, if the payer chooses the amount
	Coins     string       `json:"coin_amount,omitzero"`
	Rate      string       `json:"rate"` // US dollars for one coin
	QuoteEnds db.Time      `json:"quote_ends"`

	Credited money.Amount `json:"credited"`
	Payments []Payment    `json:"payments"`
}

// A Payment is the amount that one transaction paid. On EVM chains, its coin and network may differ from its top-up's.
type Payment struct {
	Transaction string  `json:"transaction"`
	State       State   `json:"state"`
	Seen        db.Time `json:"seen"`

	Method string `json:"method"`
	Coin   string `json:"coin"`
	Coins  string `json:"coin_amount"`

	// Confirmations saturates at the required count.
	Confirmations         int64 `json:"confirmations"`
	RequiredConfirmations int64 `json:"confirmations_needed"`

	Amount money.Amount `json:"amount"` // zero until it is credited
}

// deriveState sets State and Credited from the top-up's payments.
func (t *TopUp) deriveState(now time.Time) {
	hasState := map[State]bool{Waiting: now.Before(t.QuoteEnds.Time), Expired: true}
	for _, payment := range t.Payments {
		hasState[payment.State] = true
		if payment.State == Credited {
			t.Credited += payment.Amount
		}
	}
	for _, t.State = range []State{Pending, Credited, Reversed, Waiting, Expired} {
		if hasState[t.State] {
			return
		}
	}
}

// Columns implements [db.Record].
func (t *TopUp) Columns() []any {
	return []any{&t.ID, &t.Created, &t.Method, &t.Coin, &t.Network, &t.Address, &t.URI, &t.Amount, &t.Coins, &t.Rate, &t.QuoteEnds}
}

// Columns implements [db.Record].
func (p *Payment) Columns() []any {
	return []any{&p.Transaction, &p.State, &p.Seen, &p.Method, &p.Coin, &p.Coins, &p.Confirmations, &p.RequiredConfirmations, &p.Amount}
}
