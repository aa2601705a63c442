package pricing

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// A Table holds each model's price. The hosts' price list is stored in the database, so that all gateways charge the same.
type Table struct {
	DB    *db.DB
	Rules map[string]Rule // by model name

	mu     sync.Mutex // serializes updates
	prices atomic.Pointer[map[string]money.Price]
}

// GetPrice returns a model's price as of the last Load.
func (t *Table) GetPrice(model string) (money.Price, bool) {
	price, ok := (*t.prices.Load())[model]
	return price, ok
}

const selectOffers = `SELECT model, host, at, input, cached_input, output FROM host_prices ORDER BY model, host`

// ListOffers returns the stored price list.
func (t *Table) ListOffers(ctx context.Context) ([]Offer, error) {
	return db.QueryList[Offer](ctx, t.DB, selectOffers)
}

// Load computes all prices from the stored price list. On an error, no price changes.
func (t *Table) Load(ctx context.Context) error { return t.UpdateRules(ctx, nil) }

// UpdateRules is [Table.Load] with changedRules added. Models that it omits keep their rules, for requests in progress.
func (t *Table) UpdateRules(ctx context.Context, changedRules map[string]Rule) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	offers, err := t.ListOffers(ctx)
	if err != nil {
		return err
	}
	rules := map[string]Rule{}
	maps.Copy(rules, t.Rules)
	maps.Copy(rules, changedRules)
	prices, err := computePrices(rules, offers)
	if err != nil {
		return fmt.Errorf("%w; fetch it with llamada prices refresh", err)
	}
	t.Rules = rules
	t.prices.Store(&prices)
	return nil
}

func computePrices(rules map[string]Rule, offers []Offer) (prices map[string]money.Price, err error) {
	prices = map[string]money.Price{}
	for _, model := range slices.Sorted(maps.Keys(rules)) {
		prices[model], _, err = rules[model].Apply(offers)
		if err != nil {
			return nil, fmt.Errorf("model %s: %w", model, err)
		}
	}
	return prices, nil
}

// ListModelIDs returns the model ids that the rules look up in the price list.
func (t *Table) ListModelIDs() (ids []string) {
	for _, rule := range t.Rules {
		if rule.MeanOf != "" {
			ids = append(ids, rule.MeanOf)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
