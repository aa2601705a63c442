package topup

import (
	"sync"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
)

func TestPaymentCreditsItsOwnTopUp(t *testing.T) {
	for paidIndex := range 5 {
		f := newFixture(t)
		g, owner := f.startGateway(), f.createAccount()
		var topUps []TopUp
		for range 5 {
			topUps = append(topUps, f.openTopUp(g, owner, 5))
		}
		f.sendPayment(topUps[paidIndex].Address, 500)
		f.mineBlocks(confirmations)
		for i, topUp := range topUps {
			f.expectState(g, owner, topUp, map[bool]State{true: Credited, false: Waiting}[i == paidIndex], 5)
		}
	}
}

func TestPaymentToReusedAddressCreditsTopUpWithItsAmount(t *testing.T) {
	f := newFixture(t)
	g, owner := f.startGateway(), f.createAccount()
	expired := f.openTopUp(g, owner, 5)
	f.now = f.now.Add(time.Hour)
	current := f.openTopUp(g, owner, 8)
	if current.Address != expired.Address {
		t.Fatalf("got address %s, expected %s", current.Address, expired.Address)
	}
	f.sendPayment(expired.Address, 500)
	f.mineBlocks(confirmations)
	f.expectState(g, owner, expired, Credited, 5)
	f.expectState(g, owner, current, Waiting, 5)
	f.sendPayment(current.Address, 700)
	f.mineBlocks(confirmations)
	f.expectState(g, owner, current, Credited, 12)
}

func TestOpenTopUpsOfUnfundedAccountAreLimited(t *testing.T) {
	f := newFixture(t)
	g, owner := f.startGateway(), f.createAccount()
	for range maxUnfundedTopUps {
		f.openTopUp(g, owner, 5)
	}
	_, err := g.OpenOnce(t.Context(), owner, "toy", 0, "")
	expectErrorKind(t, err, llamada.KindRateLimited)
	f.now = f.now.Add(f.config.Quote.Duration)
	if address := f.openTopUp(g, owner, 5).Address; address != "toy1" {
		t.Errorf("got address %s, expected toy1", address)
	}
}

func TestConcurrentOpens(t *testing.T) {
	for idempotencyKey, expectedCount := range map[string]int{"": 6, "form": 1} {
		f := newFixture(t)
		owner := f.createAccount()
		f.openTopUp(f.startGateway(), owner, 5) // an address for all gateways to reuse
		f.now = f.now.Add(time.Hour)
		var gateways []gateway
		for range 6 {
			gateways = append(gateways, f.startGateway())
		}
		topUps := make([]TopUp, len(gateways))
		var requests sync.WaitGroup
		for i, g := range gateways {
			requests.Go(func() {
				topUps[i] = testutil.Must(g.OpenOnce(t.Context(), owner, "toy", 5*money.Dollar, idempotencyKey))
			})
		}
		requests.Wait()
		ids, addresses := map[string]bool{}, map[string]bool{}
		for _, topUp := range topUps {
			ids[topUp.ID], addresses[topUp.Address] = true, true
		}
		if len(ids) != expectedCount || len(addresses) != expectedCount {
			t.Errorf("idempotency key %q: got %d ids and %d addresses, expected %d", idempotencyKey, len(ids), len(addresses),
				expectedCount)
		}
	}
}
