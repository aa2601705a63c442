// Package meter keeps the running cost of one request within the funds that are held for it. The request's context
// carries its meter to everything that incurs a cost: model turns and server tools.
package meter

import (
	"context"
	"errors"
	"sort"
	"sync"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/money"
)

// ReservationTokens is the number of output tokens that funds are reserved for at a time, so that a large token limit
// does not lock a small balance.
const ReservationTokens = 256

// maxTokenCount exceeds the tokens of any turn, and prevents a wrong count from overflowing a sum.
const maxTokenCount = 1 << 30

var errClosed = errors.New("the request has ended")

// A Meter accumulates the usage of a request. Its cost never exceeds the held amount. A nil meter charges nothing.
type Meter struct {
	Price money.Price

	// Hold raises the request's hold to maxAmount, or as far as the funds allow. It fails if that is below minAmount.
	Hold func(minAmount, maxAmount money.Amount) (money.Amount, error)

	mu            sync.Mutex
	hasHold       bool
	isClosed      bool
	isUnderfunded bool
	heldAmount    money.Amount
	fees          money.Amount
	usage         llamada.Usage // of the turns that have ended
}

type contextKey struct{}

// NewContext returns a context that carries m.
func NewContext(ctx context.Context, m *Meter) context.Context {
	return context.WithValue(ctx, contextKey{}, m)
}

// FromContext returns the meter that ctx carries, or nil.
func FromContext(ctx context.Context) *Meter {
	m, _ := ctx.Value(contextKey{}).(*Meter)
	return m
}

// reserveTokens holds funds for a turn with the given usage so far, which may generate remainingTokens more.
// It returns how many of those the hold covers, which is at least 1.
func (m *Meter) reserveTokens(usage llamada.Usage, remainingTokens int) (int, error) {
	if m == nil {
		return remainingTokens, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	computeCost := func(tokenCount int) money.Amount { return m.computeCost(usage, llamada.Usage{Output: tokenCount}) }
	if err := m.raiseHold(computeCost(1), computeCost(min(remainingTokens, ReservationTokens))); err != nil {
		return 0, err
	}
	return findMaxCount(remainingTokens, func(tokenCount int) bool { return computeCost(tokenCount) <= m.heldAmount }), nil
}

// Add adds the usage of a turn that has ended. An engine may count more tokens than were reserved.
// Those that the funds do not cover are omitted, output tokens first.
func (m *Meter) Add(usage llamada.Usage) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	counts := []*int{&usage.Output, &usage.Reasoning, &usage.Input, &usage.CachedInput}
	for _, count := range counts {
		*count = min(max(0, *count), maxTokenCount)
	}
	if cost := m.computeCost(usage); cost > m.heldAmount {
		_ = m.raiseHold(m.heldAmount+1, cost) // on failure, the hold is unchanged
	}
	for _, count := range counts {
		if m.computeCost(usage) <= m.heldAmount {
			break
		}
		m.isUnderfunded = true
		*count = findMaxCount(*count, func(candidate int) bool {
			*count = candidate
			return m.computeCost(usage) <= m.heldAmount
		})
	}
	m.usage.Add(usage)
}

// AddFee adds a server tool's price to the request's charge. Call it before running the tool,
// and call refund if the use should not be charged.
func AddFee(ctx context.Context, price money.Amount) (refund func(), err error) {
	m := FromContext(ctx)
	if m == nil {
		return func() {}, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	cost := m.computeCost() + price
	if err := m.raiseHold(cost, cost); err != nil {
		return nil, err
	}
	m.fees += price
	return sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if !m.isClosed {
			m.fees -= price
		}
	}), nil
}

// Close makes the total final. A tool that timed out may outlive its request, and must then neither hold funds nor change the charge.
func (m *Meter) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isClosed = true
}

// Total returns the usage so far, with its cost.
func (m *Meter) Total() llamada.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	total := m.usage
	total.Cost = int64(m.computeCost())
	return total
}

// IsUnderfunded reports whether Add omitted tokens for insufficient funds.
func (m *Meter) IsUnderfunded() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.isUnderfunded
}

func (m *Meter) computeCost(additionalUsages ...llamada.Usage) money.Amount {
	total := m.usage
	for _, usage := range additionalUsages {
		total.Add(usage)
	}
	return m.Price.ComputeCost(total) + m.fees
}

// raiseHold calls Hold once even for an amount of 0, so that no request runs unless the database is writable.
func (m *Meter) raiseHold(minAmount, maxAmount money.Amount) error {
	if m.isClosed {
		return errClosed
	}
	if m.hasHold && minAmount <= m.heldAmount {
		return nil
	}
	heldAmount, err := m.Hold(minAmount, maxAmount)
	if err == nil {
		m.hasHold, m.heldAmount = true, heldAmount
	}
	return err
}

// findMaxCount returns the highest count up to limit for which isCovered is true, or 0.
func findMaxCount(limit int, isCovered func(count int) bool) int {
	return sort.Search(limit, func(i int) bool { return !isCovered(i + 1) })
}
