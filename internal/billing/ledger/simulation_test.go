package ledger

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/money"
)

// A referenceModel is a minimal in-memory implementation of the ledger.
type referenceModel struct {
	credits   map[string]Credit
	requests  []*modelRequest
	keys      []*modelKey
	suspended map[string]bool
}

type modelKey struct {
	account.Key
	isRevoked bool
}

type modelRequest struct {
	Request
	key        *modelKey
	held, cost money.Amount
	expires    time.Time
	isCharged  bool
}

func (m *referenceModel) computeBalance(id string) (balance, held money.Amount) {
	for _, credit := range m.credits {
		if credit.Account == id {
			balance += credit.Amount
		}
	}
	for _, r := range m.requests {
		if r.Account == id {
			balance, held = balance-r.cost, held+r.held
		}
	}
	return balance, held
}

// computeMaxHold returns the largest amount that r could hold.
func (m *referenceModel) computeMaxHold(r *modelRequest) money.Amount {
	balance, held := m.computeBalance(r.Account)
	if r.key.Cap == nil || r.key.isRevoked {
		return balance - held + r.held
	}
	availableCap := *r.key.Cap
	for _, other := range m.requests {
		if other.key == r.key {
			availableCap -= other.cost + other.held
		}
	}
	return min(balance-held, availableCap) + r.held
}

// getShortageKind returns the kind of error for an amount that r cannot hold: a rate limit, if it could without other holds.
func (m *referenceModel) getShortageKind(r *modelRequest, amount money.Amount) llamada.ErrorKind {
	unspent, _ := m.computeBalance(r.Account)
	if r.key.Cap != nil && !r.key.isRevoked {
		unspentCap := *r.key.Cap
		for _, other := range m.requests {
			if other.key == r.key {
				unspentCap -= other.cost
			}
		}
		unspent = min(unspent, unspentCap)
	}
	if amount <= unspent {
		return llamada.KindRateLimited
	}
	return llamada.KindNoFunds
}

type simulation struct {
	*fixture
	referenceModel
	random *rand.Rand
}

func TestLedgerMatchesReferenceModel(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(4) {
		s := &simulation{newFixture(t), referenceModel{credits: map[string]Credit{}, suspended: map[string]bool{}},
			rand.New(rand.NewPCG(seed, 0))}
		for range 3 {
			s.keys = append(s.keys, &modelKey{Key: s.createFundedKey(0)})
		}
		for step := range 700 {
			action, expected, err := s.runStep(s.selectLedger(s.random.Int()))
			if seen[action+" "+string(expected)] = true; getErrorKind(err) != expected {
				t.Fatalf("seed %d, step %d, %s: got error %v, expected kind %q", seed, step, action, err, expected)
			}
			for _, key := range s.keys[:3] {
				balance, held := s.computeBalance(key.Account)
				s.expectBalance(key.Account, balance, held)
			}
			if step%50 == 0 {
				s.requireCleanAudit()
			}
		}
		if testing.Short() {
			return
		}
	}
	for _, outcome := range []string{
		"hold ", "hold no_funds", "hold rate_limited", "hold forbidden", "settle ", "settle no_funds",
		"void ", "credit ", "credit invalid", "maintenance ", "revoke ",
	} {
		if !seen[outcome] {
			t.Errorf("no seed reached outcome %q, expected at least one", outcome)
		}
	}
}

func (s *simulation) runStep(l Ledger) (action string, expected llamada.ErrorKind, err error) {
	ctx, key := s.Context(), s.keys[s.random.IntN(len(s.keys))]
	drawAmount := func(bound int64) money.Amount { return money.Amount(s.random.Int64N(bound)) }
	if len(s.requests) == 0 || s.random.IntN(3) == 0 {
		s.requests = append(s.requests, &modelRequest{Request: l.NewRequest(key.Key), key: key})
	}
	r := s.requests[max(0, len(s.requests)-1-s.random.IntN(8))]
	if s.Now().Sub(r.At) >= RecordRetention { // no real request outlasts the retention period
		return "skip", "", nil
	}
	switch percentile := s.random.IntN(100); {
	case percentile < 35:
		minAmount := drawAmount(200)
		maxAmount := minAmount + drawAmount(300)
		held, err := l.Hold(ctx, r.Request, minAmount, maxAmount)
		switch maxHold := s.computeMaxHold(r); {
		case s.suspended[r.Account]:
			expected = llamada.KindForbidden
		case r.key.isRevoked:
			expected = llamada.KindUnauthorized
		case maxHold < minAmount:
			expected = s.getShortageKind(r, minAmount)
		default:
			r.held, r.expires = max(r.held, min(maxAmount, maxHold)), s.Now().Add(HoldTTL)
			if held != r.held {
				s.Fatalf("got a hold of %d, expected %d", held, r.held)
			}
		}
		return "hold", expected, err
	case percentile < 60:
		cost := drawAmount(int64(r.held) + 150)
		switch {
		case r.isCharged:
			r.held = 0
		case cost > s.computeMaxHold(r):
			expected = s.getShortageKind(r, cost)
		default:
			r.held, r.cost, r.isCharged = 0, cost, true
		}
		return "settle", expected, l.Settle(ctx, r.Request, "m", llamada.Usage{Cost: int64(cost)})
	case percentile < 67:
		r.held, r.cost, r.isCharged = 0, 0, false
		return "void", "", l.Void(ctx, r.Request)
	case percentile < 73:
		r.expires = s.Now().Add(HoldTTL)
		return "renew", "", l.RenewHold(ctx, r.Request)
	case percentile < 85:
		credit := Credit{ID: fmt.Sprint(s.random.IntN(300)), Account: key.Account, Amount: drawAmount(1400) - 500}
		balance, held := s.computeBalance(key.Account)
		if _, isRepeated := s.credits[credit.ID]; !isRepeated && balance-held+credit.Amount < 0 {
			expected = llamada.KindInvalid
		} else if !isRepeated {
			s.credits[credit.ID] = credit
		}
		_, err := l.Credit(ctx, credit)
		return "credit", expected, err
	case percentile < 95:
		s.advanceClock([]time.Duration{time.Second, HoldTTL / 3, HoldTTL / 2, RecordRetention / 2}[s.random.IntN(4)])
		for _, r := range s.requests {
			if !r.expires.After(s.Now()) {
				r.held = 0
			}
		}
		s.requireNoError(l.ExpireHolds(ctx))
		_, err := l.eraseExpiredRecords(ctx)
		return "maintenance", "", err
	case percentile < 97:
		s.suspended[key.Account] = s.random.IntN(4) == 0
		return "suspend", "", s.accounts.Suspend(ctx, key.Account, s.suspended[key.Account])
	case percentile < 99 || key.Cap == nil || key.isRevoked:
		added, err := s.accounts.AddKey(ctx, key.Account, account.Limits{Cap: new(drawAmount(600))})
		s.keys = append(s.keys, &modelKey{Key: added.Key})
		return "add a key", "", err
	default:
		key.isRevoked = true
		return "revoke", "", s.accounts.Revoke(ctx, key.Account, key.ID, false)
	}
}
