package pricing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// maxChangePercent is the largest change of a price that a refresh applies without confirmation.
const maxChangePercent = 25

// ErrUnconfirmed is wrapped by the error of a refresh that needs the operator's confirmation.
var ErrUnconfirmed = errors.New("nothing was changed; check the price list, and run the command again with --confirm to accept it")

// RefreshOffers replaces the stored offers of each model that a rule names and that has an entry in offers. It changes nothing
// if a rule would be left without a price or, unless isConfirmed, if a price would change by more than maxChangePercent.
func (t *Table) RefreshOffers(ctx context.Context, offers []Offer, now time.Time, isConfirmed bool) error {
	modelIDs := t.ListModelIDs()
	offers = numberDuplicateHosts(slices.DeleteFunc(slices.Clone(offers), func(offer Offer) bool {
		return !slices.Contains(modelIDs, offer.Model)
	}))
	if len(offers) == 0 {
		return fmt.Errorf("the list has no price for any of %q", modelIDs)
	}
	return t.DB.Write(ctx, "", func(tx *db.Tx) error {
		oldList, err := db.QueryRows[Offer](tx, selectOffers)
		if err != nil {
			return err
		}
		if err := replaceOffers(tx, offers, now); err != nil {
			return err
		}
		newList, err := db.QueryRows[Offer](tx, selectOffers)
		if err != nil {
			return err
		}
		if _, err := computePrices(t.Rules, newList); err != nil {
			return fmt.Errorf("%w, so nothing was changed", err)
		}
		if changes := describeLargeChanges(t.Rules, oldList, newList); len(changes) > 0 && !isConfirmed {
			return fmt.Errorf("%s\n%w", strings.Join(changes, "\n"), ErrUnconfirmed)
		}
		return nil
	})
}

func replaceOffers(tx *db.Tx, offers []Offer, now time.Time) error {
	for _, offer := range offers {
		if _, err := tx.Exec(`DELETE FROM host_prices WHERE model = $1`, offer.Model); err != nil {
			return err
		}
	}
	for _, offer := range offers {
		if _, err := tx.Exec(`INSERT INTO host_prices (model, host, at, input, cached_input, output) VALUES ($1, $2, $3, $4, $5, $6)`,
			offer.Model, offer.Host, now.Unix(), int64(offer.Input), int64(offer.CachedInput), int64(offer.Output)); err != nil {
			return err
		}
	}
	return nil
}

// describeLargeChanges returns a line for each price that needs confirmation. Every rule must have a price under newList.
// A first price has no predecessor to compare with, so it needs confirmation if its offers disagree and none is an outlier.
func describeLargeChanges(rules map[string]Rule, oldList, newList []Offer) (changes []string) {
	for _, model := range slices.Sorted(maps.Keys(rules)) {
		oldPrice, _, oldErr := rules[model].Apply(oldList)
		newPrice, offers, _ := rules[model].Apply(newList)
		for _, component := range []struct {
			name      string
			getAmount func(money.Price) money.Amount
		}{{"input", getInput}, {"cached_input", getCachedInput}, {"output", getOutput}} {
			oldAmount, newAmount := component.getAmount(oldPrice), component.getAmount(newPrice)
			amounts := sortAmounts(offers, component.getAmount)
			switch {
			case oldErr == nil && max(newAmount-oldAmount, oldAmount-newAmount) > oldAmount/(100/maxChangePercent):
				changes = append(changes, fmt.Sprintf("model %s: %s would change from $%s to $%s for 1M tokens, which is more than %d%%",
					model, component.name, oldAmount.FormatShort(), newAmount.FormatShort(), maxChangePercent))
			case oldErr != nil && component.name != "cached_input" && len(amounts) == 2 && amounts[1] > amounts[0]*maxMedianRatio:
				changes = append(changes,
					fmt.Sprintf("model %s: its two offers for %s, $%s and $%s for 1M tokens, differ by a factor above %d",
						model, component.name, amounts[0].FormatShort(), amounts[1].FormatShort(), maxMedianRatio))
			}
		}
	}
	return changes
}
