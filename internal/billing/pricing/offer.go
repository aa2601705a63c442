package pricing

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// An Offer is one host's price for a model.
type Offer struct {
	Model string  `json:"model"`
	Host  string  `json:"host"` // with the suffix " #2" for a host's second offer, and so on
	At    db.Time `json:"refreshed"`
	money.Price

	// IsOutlier is set by [Rule.Apply] on an offer that it excludes from the mean. It is not stored.
	IsOutlier bool `json:"outlier,omitzero"`
}

// Columns implements [db.Record].
func (o *Offer) Columns() []any {
	return []any{&o.Model, &o.Host, &o.At, &o.Input, &o.CachedInput, &o.Output}
}

func (o Offer) isFrom(host string) bool {
	name, _, _ := strings.Cut(o.Host, " #")
	return strings.EqualFold(name, host)
}

// ReadOffers parses either of OpenRouter's formats: one model's endpoints, or a list of models, whose offers are attributed to
// host. Free and variable prices are skipped.
func ReadOffers(list []byte, host string) (offers []Offer, err error) {
	document, err := jsonvalue.Parse(list)
	if err != nil {
		return nil, fmt.Errorf("the price list %w", err)
	}
	data := document.Get("data")
	switch endpoints := data.Get("endpoints"); {
	case isArray(data):
		for _, model := range data.All() {
			offers = appendOffer(offers, getText(model, "id"), host, model.Get("pricing"))
		}
	case isArray(endpoints):
		for _, endpoint := range endpoints.All() {
			offers = appendOffer(offers, getText(data, "id"), cmp.Or(getText(endpoint, "provider_name"), host), endpoint.Get("pricing"))
		}
	default:
		return nil, errors.New("the price list is not in OpenRouter's format, which has a list under data or data.endpoints")
	}
	return offers, nil
}

// appendOffer appends the offer in pricing to offers, if it has valid input and output prices.
func appendOffer(offers []Offer, model, host string, pricing jsonvalue.Value) []Offer {
	input, hasInput := parseTokenPrice(getText(pricing, "prompt"))
	output, hasOutput := parseTokenPrice(getText(pricing, "completion"))
	cachedInput, hasCachedInput := parseTokenPrice(getText(pricing, "input_cache_read"))
	if !hasInput || !hasOutput {
		return offers
	}
	if !hasCachedInput || cachedInput > input {
		cachedInput = input
	}
	return append(offers, Offer{Model: model, Host: host, Price: money.Price{Input: input, CachedInput: cachedInput, Output: output}})
}

func isArray(value jsonvalue.Value) bool { return value != nil && strings.HasPrefix(value.Raw(), "[") }

// getText returns the content of object's member name if it is a string, and otherwise its source text.
func getText(object jsonvalue.Value, name string) string {
	switch member := object.Get(name); {
	case member == nil:
		return ""
	case strings.HasPrefix(member.Raw(), `"`):
		return member.Text()
	default:
		return member.Raw()
	}
}

var tokenPricePattern = regexp.MustCompile(`^\d{1,9}(\.\d{1,40})?([eE]-?\d\d?)?$`)

// parseTokenPrice converts dollars per token to the price of a million tokens, and reports whether
// that is valid and positive. It rounds to the nearest, since lists contain floats such as 0.00000019999999999999998.
func parseTokenPrice(text string) (money.Amount, bool) {
	if !tokenPricePattern.MatchString(text) {
		return 0, false
	}
	exact, _ := new(big.Rat).SetString(text) // tokenPricePattern has validated text
	price, err := money.Parse(exact.Mul(exact, big.NewRat(1e6, 1)).FloatString(9))
	return price, err == nil && price > 0
}

// numberDuplicateHosts appends " #2", " #3" and so on to the Host of a host's further offers for the same model.
func numberDuplicateHosts(offers []Offer) (numbered []Offer) {
	offerCounts := map[[2]string]int{}
	for _, offer := range offers {
		key := [2]string{offer.Model, offer.Host}
		offerCounts[key]++
		if offerCounts[key] > 1 {
			offer.Host += fmt.Sprintf(" #%d", offerCounts[key])
		}
		numbered = append(numbered, offer)
	}
	return numbered
}
