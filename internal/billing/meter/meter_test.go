package meter

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/money"
)

var errNoFunds = errors.New("insufficient funds")

// testPrice is 10, 1 and 100 nanodollars a token.
var testPrice = money.Price{Input: 10e6, CachedInput: 1e6, Output: 100e6}

// newMeter returns a meter that appends each held amount to holds.
func newMeter(price money.Price, balance money.Amount, holds *[]money.Amount) *Meter {
	return &Meter{Price: price, Hold: func(minAmount, maxAmount money.Amount) (money.Amount, error) {
		if minAmount > balance {
			return 0, errNoFunds
		}
		*holds = append(*holds, min(maxAmount, balance))
		return min(maxAmount, balance), nil
	}}
}

func TestReservationGrowsInStepsUntilFundsAreExhausted(t *testing.T) {
	var holds []money.Amount
	m := newMeter(testPrice, 60_099, &holds)
	reservation := Reservation{Meter: m, Base: llamada.Usage{Input: 100}, MaxTokens: 128_000}
	const coveredTokens = 2*ReservationTokens + 78
	for tokenCount := 1; tokenCount <= coveredTokens; tokenCount++ {
		if err := reservation.Reserve(tokenCount); err != nil {
			t.Fatalf("token %d: got %v, expected no error", tokenCount, err)
		}
	}
	if err := reservation.Reserve(coveredTokens + 1); !errors.Is(err, errNoFunds) {
		t.Errorf("got %v, expected %v", err, errNoFunds)
	}
	if expected := []money.Amount{26_600, 52_200, 60_099}; !slices.Equal(holds, expected) {
		t.Errorf("got holds %v, expected %v", holds, expected)
	}
	m.Add(llamada.Usage{Input: 100, Output: coveredTokens})
	if total := m.Total(); total.Cost != 60_000 {
		t.Errorf("got %+v, expected cost 60000", total)
	}
}

func TestFeesAreHeldAndRefundedOnce(t *testing.T) {
	m := newMeter(testPrice, 2500, new([]money.Amount))
	ctx := NewContext(t.Context(), m)
	m.Add(llamada.Usage{Input: 10, Output: 1})
	_, firstErr := AddFee(ctx, 1000)
	refund, secondErr := AddFee(ctx, 1000)
	if _, thirdErr := AddFee(ctx, 1000); firstErr != nil || secondErr != nil || !errors.Is(thirdErr, errNoFunds) {
		t.Fatalf("got %v, %v and %v, expected only the third fee to fail", firstErr, secondErr, thirdErr)
	}
	refund()
	refund()
	if total := m.Total(); total.Cost != 1200 {
		t.Errorf("got %+v, expected cost 1200", total)
	}
	if _, err := AddFee(t.Context(), money.Max); err != nil {
		t.Errorf("without a meter: got %v, expected no error", err)
	}
}

func TestCostMatchesUsageAndIsWithinTheHold(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	drawCount := func() int { return []int{random.IntN(3000), random.IntN(30), 0, -5, math.MaxInt}[random.IntN(5)] }
	drawUpTo := func(maxAmount money.Amount) money.Amount { return money.Amount(random.Int64N(int64(maxAmount))) }
	for range 5000 {
		price := money.Price{Input: drawUpTo(money.Dollar), CachedInput: drawUpTo(money.Dollar / 10), Output: drawUpTo(3 * money.Dollar)}
		holds := []money.Amount{0}
		m := newMeter(price, drawUpTo(money.Dollar/100), &holds)
		for range 3 {
			m.Add(llamada.Usage{Input: drawCount(), CachedInput: drawCount(), Reasoning: drawCount(), Output: drawCount()})
		}
		total, heldAmount := m.Total(), holds[len(holds)-1]
		hasNegativeCount := min(total.Input, total.CachedInput, total.Reasoning, total.Output) < 0
		if cost := money.Amount(total.Cost); cost != price.ComputeCost(total) || cost > heldAmount || hasNegativeCount {
			t.Fatalf("got %+v, expected no negative count and cost %v, at most %v", total, price.ComputeCost(total), heldAmount)
		}
	}
}
