package console

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/billing/topup"
	"github.com/llamada/llamada/internal/testutil"
)

func TestPaymentPageShowsEachState(t *testing.T) {
	for _, test := range []struct {
		topUpState, paymentState topup.State
		expectedTexts            []string
	}{
		{topup.Waiting, topup.Dropped, []string{"Any amount of BTC", `href="bitcoin:address"`, "No longer on the chain"}},
		{topup.Expired, topup.Locked, []string{"The quote has ended", "time lock"}},
		{topup.Pending, topup.Pending, []string{"Payment seen", "1 of 3 confirmations"}},
		{topup.Credited, topup.Credited, []string{"Your balance is"}},
		{topup.Reversed, topup.Reversed, []string{"Payment lost"}},
	} {
		w := httptest.NewRecorder()
		p := &pageRequest{w: w, r: httptest.NewRequest(http.MethodGet, "/topup/id", nil)}
		payments := []topup.Payment{{State: test.paymentState, Confirmations: 1, RequiredConfirmations: 3}}
		topUp := topup.TopUp{State: test.topUpState, Coin: "BTC", URI: "bitcoin:address", Payments: payments}
		testutil.Must(0, p.renderPage("payment", topUpView{TopUp: topUp}, nil))
		page := w.Body.String()
		for _, expected := range test.expectedTexts {
			if !strings.Contains(page, expected) {
				t.Errorf("%s: expected %q in %s", test.topUpState, expected, page)
			}
		}
		isExpected := map[string]bool{"QR code": test.topUpState == topup.Waiting, "data-poll": test.topUpState != topup.Credited}
		for text, expected := range isExpected {
			if actual := strings.Contains(page, text); actual != expected {
				t.Errorf("%s: the page has %q: %t, expected %t", test.topUpState, text, actual, expected)
			}
		}
	}
}
