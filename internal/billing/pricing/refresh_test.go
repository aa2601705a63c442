package pricing

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
)

// parseOffers returns an offer for each input/output pair in text, such as "0.10/0.30 0.20/0.60".
func parseOffers(text string) (offers []Offer) {
	for i, pair := range strings.Fields(text) {
		inputText, outputText, _ := strings.Cut(pair, "/")
		input, output := testutil.Must(money.Parse(inputText)), testutil.Must(money.Parse(outputText))
		price := money.Price{Input: input, CachedInput: input, Output: output}
		offers = append(offers, Offer{Model: "org/m", Host: fmt.Sprint("host", i), Price: price})
	}
	return offers
}

func formatPrice(price money.Price) string {
	return price.Input.FormatShort() + "/" + price.Output.FormatShort()
}

func TestOutliersAreExcludedFromMean(t *testing.T) {
	for _, test := range []struct {
		offers, expectedPrice string
		expectedOutliers      []int
	}{
		{"0.1/0.3 0.1/0.3 80/0.3", "0.10/0.30", []int{2}},
		{"0.0001/0.3 0.1/0.3 0.2/0.6", "0.15/0.45", []int{0}},
		{"0.1/3 0.1/0.3 0.1/0.3 0.1/0.3", "0.10/0.30", []int{0}},
		{"0.001/0.3 0.1/30 10/0.3", "0.10/30.00", []int{0, 2}},
		{"0.1/0.3 0.2/0.6 0.9/2.7", "0.40/1.20", nil},
		{"0.1/0.3 0.9/0.3", "0.50/0.30", nil},
	} {
		price, offers, err := Rule{MeanOf: "org/m"}.Apply(parseOffers(test.offers))
		var outliers []int
		for i, offer := range offers {
			if offer.IsOutlier {
				outliers = append(outliers, i)
			}
		}
		if err != nil || formatPrice(price) != test.expectedPrice || !slices.Equal(outliers, test.expectedOutliers) {
			t.Errorf("%+v: got %s, outliers %v and error %v", test, formatPrice(price), outliers, err)
		}
	}
}

func TestLargePriceChangeNeedsConfirmation(t *testing.T) {
	table := &Table{DB: dbtest.Open(t, dbtest.CreateSource(t)), Rules: map[string]Rule{"m": {MeanOf: "org/m"}}}
	for _, step := range []struct {
		offers                       string
		isConfirmed                  bool
		expectedPrice, expectedError string
	}{
		{"0.1/0.3 80/0.3", false, "", "$0.10 and $80.00"},
		{"0.1/0.3 0.1/0.3", false, "0.10/0.30", ""},
		{"0.1/0.3 80/0.3", false, "0.10/0.30", "model m: input would change from $0.10 to $40.05"},
		{"0.0001/0.3", false, "0.10/0.30", "from $0.10 to $0.0001"},
		{"0.1/0.38", false, "0.10/0.30", "output would change from $0.30 to $0.38"},
		{"0.125/0.225", false, "0.125/0.225", ""},
		{"1/3", true, "1.00/3.00", ""},
	} {
		err := table.RefreshOffers(t.Context(), parseOffers(step.offers), time.Now(), step.isConfirmed)
		if step.expectedError == "" && err != nil ||
			step.expectedError != "" && (!errors.Is(err, ErrUnconfirmed) || !strings.Contains(err.Error(), step.expectedError)) {
			t.Errorf("%s: got error %v, expected %q", step.offers, err, step.expectedError)
		}
		actual := ""
		if table.Load(t.Context()) == nil {
			price, _ := table.GetPrice("m")
			actual = formatPrice(price)
		}
		if actual != step.expectedPrice {
			t.Errorf("%s: got price %q, expected %q", step.offers, actual, step.expectedPrice)
		}
	}
}
