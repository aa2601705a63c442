package topup

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/money"
)

func expectErrorKind(t *testing.T, err error, kind llamada.ErrorKind) {
	t.Helper()
	if clientError, ok := errors.AsType[*llamada.Error](err); !ok || clientError.Kind != kind {
		t.Errorf("got error %v, expected kind %v", err, kind)
	}
}

func TestExpiredUnpaidAddressIsReusedByItsAccount(t *testing.T) {
	f := newFixture(t)
	g, owner := f.startGateway(), f.createAccount()
	var actual []string
	openTopUp := func(owner string) { actual = append(actual, f.openTopUp(g, owner, 5).Address) }
	openTopUp(owner)
	f.now = f.now.Add(time.Hour)
	openTopUp(f.createAccount())
	for range 4 {
		openTopUp(owner)
	}
	f.sendPayment("toy3", 500)
	f.mineBlocks(1)
	f.now = f.now.Add(time.Hour)
	openTopUp(owner)
	openTopUp(owner)
	if expected := []string{"toy1", "toy2", "toy1", "toy3", "toy4", "toy5", "toy1", "toy4"}; !slices.Equal(actual, expected) {
		t.Errorf("got addresses %v, expected %v", actual, expected)
	}
}

func TestGatewaysNeverShareAnAddress(t *testing.T) {
	f := newFixture(t)
	gateways, addresses := []gateway{f.startGateway(), f.startGateway()}, make([]string, 20)
	var requests sync.WaitGroup
	for i := range addresses {
		owner := f.createAccount()
		requests.Go(func() {
			topUp, err := gateways[i%2].OpenOnce(t.Context(), owner, "toy", 0, "")
			addresses[i] = topUp.Address
			if err != nil {
				t.Error(err)
			}
		})
	}
	requests.Wait()
	if slices.Sort(addresses); len(slices.Compact(addresses)) != 20 {
		t.Errorf("got addresses %v, expected 20 distinct ones", addresses)
	}
}

func TestOpenIsRateLimited(t *testing.T) {
	f := newFixture(t)
	f.config.NewAddressesPerHour = 2
	g, funded, unfunded := f.startGateway(), f.createAccount(), f.createAccount()
	f.sendPayment(f.openTopUp(g, funded, 5).Address, 500)
	f.mineBlocks(confirmations)
	if actual := f.openTopUp(g, unfunded, 5).Address; actual != "toy2" {
		t.Fatalf("got %s, expected toy2", actual)
	}
	for _, owner := range []string{unfunded, f.createAccount()} {
		_, err := g.OpenOnce(t.Context(), owner, "toy", 0, "")
		expectErrorKind(t, err, llamada.KindRateLimited)
	}
	for range maxTopUpsPerHour - 1 {
		f.openTopUp(g, funded, 5)
	}
	_, err := g.OpenOnce(t.Context(), funded, "toy", 0, "")
	expectErrorKind(t, err, llamada.KindRateLimited)
}

func TestInvalidOpenIsRejected(t *testing.T) {
	f := newFixture(t)
	g, owner, other := f.startGateway(), f.createAccount(), f.createAccount()
	tryOpen := func(method string, amount money.Amount) error {
		_, err := g.OpenOnce(t.Context(), other, method, amount, "")
		return err
	}
	expectErrorKind(t, tryOpen("doge", 0), llamada.KindInvalid)
	expectErrorKind(t, tryOpen("toy", coin.Minimum-1), llamada.KindInvalid)
	expectErrorKind(t, tryOpen("toy", maxAmount+1), llamada.KindInvalid)
	for _, id := range []string{f.openTopUp(g, owner, 5).ID, "\x00"} {
		_, err := g.Get(t.Context(), other, id)
		expectErrorKind(t, err, llamada.KindNoRoute)
	}
	f.requireNoError(account.Store{DB: f.ledger.DB}.Suspend(t.Context(), other, true))
	expectErrorKind(t, tryOpen("toy", 0), llamada.KindForbidden)
	f.now = f.now.Add(time.Hour) // with no poll
	expectErrorKind(t, tryOpen("toy", 0), llamada.KindOverloaded)
}

func TestSupersededTopUpsAreDeleted(t *testing.T) {
	f := newFixture(t)
	g, owner := f.startGateway(), f.createAccount()
	var ids []string
	for range 4 {
		ids = append(ids, f.openTopUp(g, owner, 5).ID)
		f.now = f.now.Add(25 * time.Hour)
	}
	remaining, err := g.List(t.Context(), owner)
	if err != nil || len(remaining) != 2 || remaining[0].ID != ids[3] || remaining[1].ID != ids[2] {
		t.Errorf("got %+v and error %v, expected the last two of %v", remaining, err, ids)
	}
}
