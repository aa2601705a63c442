package topup

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
	"github.com/llamada/llamada/internal/billing/topup/rates"
)

func TestPaymentIsCreditedOnce(t *testing.T) {
	f := newFixture(t)
	firstGateway, secondGateway, owner := f.startGateway(), f.startGateway(), f.createAccount()
	topUp := f.openTopUp(firstGateway, owner, 15)
	f.sendPayment(topUp.Address, 1500)
	f.mineBlocks(confirmations)
	var polls sync.WaitGroup
	polls.Go(func() { firstGateway.pollAndLog(t.Context()) })
	polls.Go(func() { secondGateway.pollAndLog(t.Context()) })
	polls.Wait()
	for _, disrupt := range []func(){
		func() { firstGateway = f.startGateway() },
		func() { f.requireNoError(firstGateway.Rescan(t.Context(), "toy", 1)) },
		func() { f.now = f.now.Add(24 * time.Hour) },
		func() { firstGateway.node.lagBlocks = confirmations },
	} {
		disrupt()
		f.expectState(firstGateway, owner, topUp, Credited, 15)
	}
	var creditCount int
	if f.requireNoError(f.ledger.DB.LookupRow(t.Context(), `SELECT COUNT(*) FROM credits`, nil, &creditCount)); creditCount != 1 {
		t.Errorf("got %d credits, expected 1", creditCount)
	}
}

// While one gateway waits for its node, another credits a payment, reverses it and credits it again.
func TestStalledGatewayChangesNothing(t *testing.T) {
	for stallIndex, hasStalled := 0, true; hasStalled; stallIndex++ {
		f := newFixture(t)
		stalledGateway, otherGateway, owner := f.startGateway(), f.startGateway(), f.createAccount()
		topUp := f.openTopUp(stalledGateway, owner, 15)
		f.sendPayment(topUp.Address, 1500)
		payment := f.mempool
		f.mineBlocks(confirmations)
		reorganize := func(payments []blockchain.Payment, state State, dollars money.Amount) {
			f.revertBlocks(confirmations)
			f.mempool = payments
			f.mineBlocks(confirmations)
			f.expectState(otherGateway, owner, topUp, state, dollars)
		}
		responseCount := 0
		hasStalled, stalledGateway.node.beforeResponse = false, func() error {
			responseCount++
			if responseCount == stallIndex+1 {
				hasStalled = true
				f.expectState(otherGateway, owner, topUp, Credited, 15)
				reorganize(nil, Reversed, 0)
				reorganize(payment, Credited, 15)
			}
			return nil
		}
		stalledGateway.pollAndLog(t.Context())
		f.expectState(otherGateway, owner, topUp, Credited, 15)
		reorganize(nil, Reversed, 0)
	}
}

func TestQuoteAppliesOnlyWithinItsLimits(t *testing.T) {
	for name, test := range map[string]struct {
		beforeSending, beforeMining time.Duration
		quote, dollars              money.Amount
		cents                       int64
	}{
		"within the quote":          {14 * time.Minute, 50 * time.Minute, 20, 20, 1000},
		"underpaid":                 {0, 0, 20, 8, 400},
		"overpaid":                  {0, 0, 20, 25, 1500},
		"sent late":                 {16 * time.Minute, 0, 20, 10, 1000},
		"mined late":                {0, 76 * time.Minute, 20, 10, 1000},
		"above an open-ended quote": {0, 0, 0, 110, 6000},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.config.Rates["TOY"] = 2 * money.Dollar
			owner := f.createAccount()
			topUp := f.openTopUp(f.startGateway(), owner, test.quote)
			f.config.Rates["TOY"] = money.Dollar
			g := f.startGateway()
			f.now = f.now.Add(test.beforeSending)
			f.sendPayment(topUp.Address, test.cents/2)
			f.sendPayment(topUp.Address, test.cents/2)
			f.expectState(g, owner, topUp, Pending, 0)
			f.now = f.now.Add(test.beforeMining)
			f.mineBlocks(confirmations)
			f.expectState(g, owner, topUp, Credited, test.dollars)
		})
	}
}

func TestLatePaymentWaitsForARate(t *testing.T) {
	var secondRate atomic.Value
	secondRate.Store("1")
	feed := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `[1, %s]`, secondRate.Load())
	}))
	defer feed.Close()
	f := newFixture(t)
	f.config.Poll.Duration, f.config.Rates, f.config.Feeds = 0, nil,
		map[string][]rates.Feed{"TOY": {{URL: feed.URL, Path: "0"}, {URL: feed.URL, Path: "1"}}}
	g, owner := f.startGateway(), f.createAccount()
	topUp := f.openTopUp(g, owner, 5)
	secondRate.Store("2")
	_, err := g.OpenOnce(t.Context(), owner, "toy", 0, "")
	expectErrorKind(t, err, llamada.KindOverloaded)
	f.now = f.now.Add(time.Hour)
	f.sendPayment(topUp.Address, 500)
	f.mineBlocks(deepConfirmations)
	f.expectState(g, owner, topUp, Pending, 0)
	secondRate.Store("1.02")
	f.expectState(g, owner, topUp, Credited, 5)
}

func TestSplitLargeSumNeedsDeepConfirmations(t *testing.T) {
	f := newFixture(t)
	g, owner := f.startGateway(), f.createAccount()
	topUp := f.openTopUp(g, owner, 0)
	f.sendPayment(topUp.Address, 600_00)
	f.sendPayment(f.openTopUp(g, owner, 0).Address, 400_00)
	f.mineBlocks(deepConfirmations - 1)
	f.expectState(g, owner, topUp, Pending, 0)
	f.mineBlocks(1)
	f.expectState(g, owner, topUp, Credited, 1000)
}

func TestPaymentBeforeStartHeightIsIgnored(t *testing.T) {
	f := newFixture(t)
	f.sendPayment("toy1", 500)
	f.mineBlocks(1)
	g, owner := f.startGateway(), f.createAccount()
	topUp := f.openTopUp(g, owner, 5)
	f.now = f.now.Add(time.Hour)
	f.mineBlocks(deepConfirmations)
	g.pollAndLog(t.Context())
	f.requireNoError(g.Rescan(t.Context(), "toy", 0))
	f.expectState(g, owner, topUp, Expired, 0)
}

func TestDuplicateIDWithSmallerAmountIsNotCredited(t *testing.T) {
	f := newFixture(t)
	g, owner := f.startGateway(), f.createAccount()
	topUp := f.openTopUp(g, owner, 500)
	f.sendPayment(topUp.Address, 500_00)
	f.mineBlocks(1)
	f.expectState(g, owner, topUp, Pending, 0)
	revertedPayment := f.revertBlocks(1)[0]
	f.sendPayment(topUp.Address, 1)
	f.mempool[0].ID = revertedPayment.ID
	f.mineBlocks(deepConfirmations)
	f.expectState(g, owner, topUp, Waiting, 0)
}

func TestDebtIsCollected(t *testing.T) {
	for _, isSuspended := range []bool{false, true} {
		f := newFixture(t)
		g, owner := f.startGateway(), f.createAccount()
		adjustBalance := func(id string, dollars money.Amount) {
			_, err := f.ledger.Credit(t.Context(), ledger.Credit{ID: id, Account: owner, Source: "test", Amount: dollars * money.Dollar})
			f.requireNoError(errors.Join(err, f.ledger.CollectDebts(t.Context())))
		}
		topUp := f.openTopUp(g, owner, 10)
		f.sendPayment(topUp.Address, 1000)
		f.mineBlocks(confirmations)
		f.expectState(g, owner, topUp, Credited, 10)
		adjustBalance("spent", -7)
		f.requireNoError(account.Store{DB: f.ledger.DB}.Suspend(t.Context(), owner, isSuspended))
		f.revertBlocks(confirmations)
		f.mineBlocks(deepConfirmations)
		f.expectState(g, owner, topUp, Reversed, 0)
		if adjustBalance("part", 4); !f.getAccount(owner).Suspended {
			t.Error("got a resumed account with a debt, expected it to be suspended")
		}
		adjustBalance("rest", 4)
		if f.expectState(g, owner, topUp, Reversed, 1); f.getAccount(owner).Suspended != isSuspended {
			t.Errorf("got Suspended %t, expected %t", !isSuspended, isSuspended)
		}
	}
}

func TestAuditComparesPaymentsWithCredits(t *testing.T) {
	for corruption, expected := range map[string]string{
		`UPDATE payments SET amount = amount + 1`:                      "was last posted",
		`UPDATE addresses SET account = 'another'`:                     "was last posted",
		`UPDATE payments SET state = 'reversed'`:                       "was last posted",
		`DELETE FROM payments`:                                         "for payments of 0",
		`UPDATE credits SET source = 'shortfall' WHERE source = 'toy'`: "for reversed payments",
	} {
		f := newFixture(t)
		g, owner := f.startGateway(), f.createAccount()
		topUp := f.openTopUp(g, owner, 10)
		f.sendPayment(topUp.Address, 1000)
		f.mineBlocks(confirmations)
		f.expectState(g, owner, topUp, Credited, 10)
		f.requireNoError(f.ledger.DB.Write(t.Context(), "", func(tx *db.Tx) error {
			_, err := tx.Exec(corruption)
			return err
		}))
		if violations := f.listViolations(); !slices.ContainsFunc(violations, func(violation string) bool {
			return strings.Contains(violation, expected)
		}) {
			t.Errorf("%s: got violations %q, expected %q", corruption, violations, expected)
		}
	}
}

func TestOperatorSuspensionPersistsAfterRepayment(t *testing.T) {
	f := newFixture(t)
	g, owner := f.startGateway(), f.createAccount()
	reversedTopUp := f.openTopUp(g, owner, 10)
	f.sendPayment(reversedTopUp.Address, 1000)
	f.mineBlocks(confirmations)
	f.expectState(g, owner, reversedTopUp, Credited, 10)
	_, err := f.ledger.Credit(t.Context(), ledger.Credit{ID: "spent", Account: owner, Source: "test", Amount: -7 * money.Dollar})
	f.requireNoError(err)
	f.revertBlocks(confirmations)
	f.mineBlocks(deepConfirmations)
	f.expectState(g, owner, reversedTopUp, Reversed, 0)
	repaid := f.openTopUp(g, owner, 8)

	f.requireNoError(account.Store{DB: f.ledger.DB}.Suspend(t.Context(), owner, true))
	_, err = g.OpenOnce(t.Context(), owner, "toy", 0, "")
	expectErrorKind(t, err, llamada.KindForbidden)
	f.sendPayment(repaid.Address, 800)
	f.mineBlocks(confirmations)
	if f.expectState(g, owner, repaid, Credited, 1); !f.getAccount(owner).Suspended {
		t.Error("got a resumed account after repayment, expected it to stay suspended")
	}
}

func TestUnminedPaymentsAreDeleted(t *testing.T) {
	f := newFixture(t)
	g, owner := f.startGateway(), f.createAccount()
	topUp := f.openTopUp(g, owner, 10)
	f.sendPayment(topUp.Address, 400)
	f.sendPayment(topUp.Address, 600)
	f.mempool[1].IsTimeLocked = true
	f.expectState(g, owner, topUp, Pending, 0)
	f.mempool = nil
	f.expectState(g, owner, topUp, Waiting, 0)
	f.now = f.now.Add(droppedRetention + time.Second)
	f.mineBlocks(1)
	g.pollAndLog(t.Context())
	if actual, err := g.Get(t.Context(), owner, topUp.ID); err != nil || len(actual.Payments) > 0 {
		t.Errorf("got payments %+v and error %v, expected none", actual.Payments, err)
	}
}
