package ledger

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/money"
)

// A fixture is one database opened by two gateways, with a fake clock.
type fixture struct {
	*testing.T
	Ledger
	otherLedger Ledger
	accounts    account.Store
	unixTime    atomic.Int64
}

func newFixture(t *testing.T) *fixture {
	source := dbtest.CreateSource(t)
	f := &fixture{T: t}
	f.unixTime.Store(time.Date(2027, 1, 1, 23, 0, 0, 0, time.UTC).Unix())
	getTime := func() time.Time { return time.Unix(f.unixTime.Load(), 0) }
	f.Ledger, f.otherLedger = Ledger{dbtest.Open(t, source), getTime}, Ledger{dbtest.Open(t, source), getTime}
	f.accounts = account.Store{DB: f.DB}
	return f
}

func (f *fixture) selectLedger(n int) Ledger { return []Ledger{f.Ledger, f.otherLedger}[n%2] }

func (f *fixture) advanceClock(d time.Duration) { f.unixTime.Add(int64(d / time.Second)) }

func (f *fixture) requireNoError(err error) {
	if f.Helper(); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) createFundedKey(amount money.Amount) account.Key {
	f.Helper()
	key, err := f.accounts.Create(f.Context(), func(tx *db.Tx, id string) error {
		_, err := f.CreditInTx(tx, Credit{ID: id, Account: id, Source: "test", Amount: amount})
		return err
	})
	f.requireNoError(err)
	return key.Key
}

func (f *fixture) expectBalance(id string, balance, held money.Amount) {
	f.Helper()
	actual, err := f.accounts.Get(f.Context(), id)
	if f.requireNoError(err); actual.Balance != balance || actual.Held != held {
		f.Fatalf("got balance %d with %d held, expected %d with %d", actual.Balance, actual.Held, balance, held)
	}
}

func (f *fixture) requireCleanAudit() Audit {
	f.Helper()
	audit, err := f.Audit(f.Context())
	if f.requireNoError(err); len(audit.Violations) > 0 || audit.Deposited != audit.Revenue+audit.Owed {
		f.Fatalf("got audit %+v, expected no violations, and deposits equal to revenue plus balances", audit)
	}
	return audit
}

func getErrorKind(err error) llamada.ErrorKind {
	if clientError, ok := errors.AsType[*llamada.Error](err); ok {
		return clientError.Kind
	} else if err != nil {
		return llamada.ErrorKind(err.Error())
	}
	return ""
}

// runConcurrently calls run in count goroutines, and returns the number of calls that returned true.
func runConcurrently(count int, run func(i int) bool) int {
	var successCount atomic.Int64
	var goroutines sync.WaitGroup
	for i := range count {
		goroutines.Go(func() {
			if run(i) {
				successCount.Add(1)
			}
		})
	}
	goroutines.Wait()
	return int(successCount.Load())
}

func TestConcurrentHoldsDoNotExceedFunds(t *testing.T) {
	f := newFixture(t)
	capped, err := f.accounts.AddKey(t.Context(), f.createFundedKey(1e6).Account, account.Limits{Cap: new(money.Amount(1099))})
	f.requireNoError(err)
	for expectedBalance, key := range map[money.Amount]account.Key{99: f.createFundedKey(1099), 1e6 - 1000: capped.Key} {
		servedCount := runConcurrently(200, func(i int) bool {
			r := f.NewRequest(key)
			_, err := f.selectLedger(i).Hold(t.Context(), r, 100, 100)
			if getErrorKind(err) == llamada.KindNoFunds || errors.Is(err, ErrFundsHeld) {
				return false
			}
			return runConcurrently(2, func(j int) bool {
				return f.selectLedger(j).Settle(t.Context(), r, "m", llamada.Usage{Cost: 100}) == nil
			}) == 2
		})
		if f.expectBalance(key.Account, expectedBalance, 0); servedCount != 10 {
			t.Errorf("got %d settled requests, expected 10", servedCount)
		}
	}
	if audit := f.requireCleanAudit(); audit.RecordCount != 20 {
		t.Errorf("got audit %+v, expected 20 records", audit)
	}
}

func TestCreditIsIdempotent(t *testing.T) {
	f := newFixture(t)
	id := f.createFundedKey(0).Account
	newCount := runConcurrently(50, func(i int) bool {
		isNew, err := f.selectLedger(i).Credit(t.Context(), Credit{ID: "payment", Account: id, Source: "test", Amount: 15})
		if err != nil {
			t.Error(err)
		}
		return isNew
	})
	if f.expectBalance(id, 15, 0); newCount != 1 {
		t.Errorf("the credit was new %d times, expected 1", newCount)
	}
	for amount, expected := range map[money.Amount]error{money.Max: ErrBalanceLimit, -16: ErrInsufficientFunds} {
		if _, err := f.Credit(t.Context(), Credit{ID: "other", Account: id, Amount: amount}); !errors.Is(err, expected) {
			t.Errorf("amount %v: got error %v, expected %v", amount, err, expected)
		}
	}
	if _, err := f.Credit(t.Context(), Credit{ID: "other", Account: "unknown", Amount: 1}); !errors.Is(err, account.ErrUnknownAccount) {
		t.Errorf("got error %v, expected %v", err, account.ErrUnknownAccount)
	}
	f.requireCleanAudit()
}

func TestTwoGatewaysSettleWhileRecordsAreErased(t *testing.T) {
	f := newFixture(t)
	var keys []account.Key
	for range 12 {
		keys = append(keys, f.createFundedKey(1e6))
	}
	runConcurrently(48, func(i int) bool {
		for n := range 12 {
			r := f.NewRequest(keys[(i+n)%len(keys)])
			_, err := f.selectLedger(i).Hold(t.Context(), r, 10, 50)
			err = errors.Join(err, f.selectLedger(i).Settle(t.Context(), r, "m", llamada.Usage{Cost: 7}))
			if i < 2 && n%4 == 3 {
				f.advanceClock(RecordRetention)
				_, eraseErr := f.selectLedger(i).eraseExpiredRecords(t.Context())
				audit, auditErr := f.selectLedger(i).Audit(t.Context())
				err = errors.Join(err, eraseErr, auditErr)
				if len(audit.Violations) > 0 {
					t.Errorf("got violations %q, expected none", audit.Violations)
				}
			}
			if err != nil {
				t.Error(err)
			}
		}
		return true
	})
	for _, key := range keys {
		f.expectBalance(key.Account, 1e6-48*7, 0)
	}
	f.requireCleanAudit()
}

func TestAuditDetectsCorruption(t *testing.T) {
	for corruption, expected := range map[string]string{
		`UPDATE accounts SET balance = balance + 1`:                           "its credits less its charges",
		`DELETE FROM calls`:                                                   "its credits less its charges",
		`DELETE FROM credits`:                                                 "its credits less its charges",
		`UPDATE holds SET amount = 5000`:                                      "a balance of only",
		`UPDATE holds SET amount = 500`:                                       "past its cap",
		`UPDATE accounts SET held = 4`:                                        "its holds add up to",
		`UPDATE api_keys SET held = 6`:                                        "its holds add up to",
		`UPDATE days SET cost = cost + 1`:                                     "by day",
		`INSERT INTO credits VALUES ('stray', 'unknown', 0, 'test', 5)`:       "is not an account",
		`INSERT INTO calls VALUES ('f', 0, 'unknown', 'm', 1, 1, 1, 1234567)`: "0.001234567",
	} {
		f := newFixture(t)
		key, err := f.accounts.AddKey(t.Context(), f.createFundedKey(1000).Account, account.Limits{Cap: new(money.Amount(100))})
		f.requireNoError(err)
		f.requireNoError(f.Settle(t.Context(), f.NewRequest(key.Key), "m", llamada.Usage{Cost: 7}))
		f.advanceClock(RecordRetention)
		f.requireNoError(f.NewEraser()(t.Context()))
		f.requireNoError(f.Settle(t.Context(), f.NewRequest(key.Key), "m", llamada.Usage{Cost: 9}))
		_, err = f.Hold(t.Context(), f.NewRequest(key.Key), 5, 5)
		f.requireNoError(err)
		f.requireCleanAudit()
		f.requireNoError(f.DB.Write(t.Context(), "", func(tx *db.Tx) error { _, err := tx.Exec(corruption); return err }))
		if audit, err := f.Audit(t.Context()); err != nil || !strings.Contains(fmt.Sprint(audit.Violations), expected) {
			t.Errorf("%s: got violations %q and error %v, expected %q", corruption, audit.Violations, err, expected)
		}
	}
}

// BenchmarkRequest measures a request's hold and settlement, with 64 callers on one account.
func BenchmarkRequest(b *testing.B) {
	database := dbtest.Open(b, dbtest.CreateSource(b))
	l := Ledger{database, time.Now}
	key, err := account.Store{DB: database}.Create(b.Context())
	_, creditErr := l.Credit(b.Context(), Credit{Account: key.Account, Amount: money.Max})
	if err := errors.Join(err, creditErr); err != nil {
		b.Fatal(err)
	}
	var startedCount atomic.Int64
	b.ResetTimer()
	runConcurrently(64, func(int) bool {
		for startedCount.Add(1) <= int64(b.N) {
			r := l.NewRequest(key.Key)
			_, err := l.Hold(b.Context(), r, 10, 50)
			if err := errors.Join(err, l.Settle(b.Context(), r, "m", llamada.Usage{Cost: 7})); err != nil {
				b.Error(err)
			}
		}
		return true
	})
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "requests/s")
}
