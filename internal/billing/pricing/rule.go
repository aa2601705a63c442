// Package pricing computes each model's price: fixed amounts, or the discounted mean of public hosts' prices.
package pricing

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/billing/money"
)

// A Rule is a model's price in the config: either amounts or MeanOf.
type Rule struct {
	Input       *Dollars `toml:"input"`
	CachedInput *Dollars `toml:"cached_input"`
	Output      *Dollars `toml:"output"`

	MeanOf   string   `toml:"mean_of"` // the model's id in the hosts' list
	Hosts    []string `toml:"hosts"`   // empty selects every host in the list
	Discount Percent  `toml:"discount"`
}

// Dollars is an amount in the config. It is a struct, so that the TOML integer 4 is not decoded as 4 billionths.
type Dollars struct{ money.Amount }

// A Percent is a percentage in the config. Like [Dollars], it is a struct so that a TOML integer is not decoded into it.
type Percent struct{ billionths money.Amount }

const hundredPercent = 100 * money.Dollar

// UnmarshalText parses a percentage such as 5%.
func (p *Percent) UnmarshalText(text []byte) error {
	number, hasSuffix := strings.CutSuffix(string(text), "%")
	parsed, err := money.Parse(number)
	if !hasSuffix || err != nil || parsed >= hundredPercent {
		return fmt.Errorf(`%.40q is not a valid discount: write a percentage below 100%%, as in "5%%"`, text)
	}
	p.billionths = parsed
	return nil
}

// Validate validates the rule.
func (r Rule) Validate() error {
	switch {
	case r.MeanOf != "" && (r.Input != nil || r.CachedInput != nil || r.Output != nil):
		return errors.New("give amounts or mean_of, not both")
	case r.MeanOf != "":
		return nil
	case r.Hosts != nil || r.Discount != Percent{}:
		return errors.New("hosts and discount need mean_of")
	case r.Input == nil || r.Output == nil:
		return errors.New(`it needs input and output, as in { input = "0.10", output = "0.40" }, or mean_of`)
	case r.CachedInput != nil && r.CachedInput.Amount > r.Input.Amount:
		return fmt.Errorf("cached_input is %s, and may not be above input, %s", r.CachedInput.FormatShort(), r.Input.FormatShort())
	}
	return nil
}

// Apply returns the price that the rule gives, and the offers in list that the rule selects.
// Those that are excluded from the mean have IsOutlier set.
func (r Rule) Apply(list []Offer) (money.Price, []Offer, error) {
	if r.MeanOf == "" {
		price := money.Price{Input: r.Input.Amount, CachedInput: r.Input.Amount, Output: r.Output.Amount}
		if r.CachedInput != nil {
			price.CachedInput = r.CachedInput.Amount
		}
		return price, nil, nil
	}
	offers := slices.DeleteFunc(slices.Clone(list), func(offer Offer) bool {
		return offer.Model != r.MeanOf || len(r.Hosts) > 0 && !slices.ContainsFunc(r.Hosts, offer.isFrom)
	})
	if len(offers) == 0 && len(r.Hosts) > 0 {
		return money.Price{}, nil, fmt.Errorf("the price list has no offer for %s from %s", r.MeanOf, strings.Join(r.Hosts, " or "))
	} else if len(offers) == 0 {
		return money.Price{}, nil, fmt.Errorf("the price list has no offer for %s", r.MeanOf)
	}
	markOutliers(offers)
	return money.Price{
		Input:       r.computeDiscountedMean(sortAmounts(offers, getInput)),
		CachedInput: r.computeDiscountedMean(sortAmounts(offers, getCachedInput)),
		Output:      r.computeDiscountedMean(sortAmounts(offers, getOutput)),
	}, offers, nil
}

// computeDiscountedMean returns the mean of amounts less the rule's discount, rounded down.
func (r Rule) computeDiscountedMean(amounts []money.Amount) money.Amount {
	sum := new(big.Int)
	for _, amount := range amounts {
		sum.Add(sum, big.NewInt(int64(amount)))
	}
	sum.Mul(sum, big.NewInt(int64(hundredPercent-r.Discount.billionths)))
	sum.Div(sum, big.NewInt(int64(hundredPercent)))
	return money.Amount(sum.Div(sum, big.NewInt(int64(len(amounts)))).Int64())
}
