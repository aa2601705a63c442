package pricing

import (
	"slices"

	"github.com/llamada/llamada/internal/billing/money"
)

// maxMedianRatio is the factor by which an offer may differ from the median. A misplaced decimal point is a factor of 10.
const maxMedianRatio = 5

func getInput(price money.Price) money.Amount       { return price.Input }
func getCachedInput(price money.Price) money.Amount { return price.CachedInput }
func getOutput(price money.Price) money.Amount      { return price.Output }

// sortAmounts returns one price component of each offer that is not an outlier, in ascending order.
func sortAmounts(offers []Offer, getComponent func(money.Price) money.Amount) (amounts []money.Amount) {
	for _, offer := range offers {
		if !offer.IsOutlier {
			amounts = append(amounts, getComponent(offer.Price))
		}
	}
	slices.Sort(amounts)
	return amounts
}

// markOutliers sets IsOutlier on the offers whose input price is more than maxMedianRatio from the median, and then does the
// same for the output prices of the rest, so at least one offer remains. Of two offers, neither is an outlier.
// The cached input price is not tested: it is bounded by the input price, and hosts' cache discounts differ tenfold.
func markOutliers(offers []Offer) {
	for _, getComponent := range []func(money.Price) money.Amount{getInput, getOutput} {
		amounts := sortAmounts(offers, getComponent)
		lowerMedian, upperMedian := amounts[(len(amounts)-1)/2], amounts[len(amounts)/2]
		for i, offer := range offers {
			if amount := getComponent(offer.Price); amount*maxMedianRatio < lowerMedian || amount > upperMedian*maxMedianRatio {
				offers[i].IsOutlier = true
			}
		}
	}
}
