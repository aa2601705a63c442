package config

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/pricing"
)

// Billing is the [billing] table, which turns on accounts, keys and charging.
type Billing struct {
	Signup           bool `toml:"signup"`
	SignupsPerMinute int  `toml:"signups_per_minute"`
}

// SignUpRateLimit returns the maximum number of sign-ups a minute, or 0 if sign-up is disabled.
func (b Billing) SignUpRateLimit() int {
	if !b.Signup {
		return 0
	}
	return cmp.Or(b.SignupsPerMinute, 30)
}

// ResolveAPIKey returns the server's API key, or "" if the config has none.
func (c *Config) ResolveAPIKey(getenv func(string) string) (string, error) {
	return resolveKey(c.APIKey, c.APIKeyEnv, getenv)
}

// CollectPriceRules returns each model's price rule by name. A missing price is an error, so that no model is free by mistake.
func (c *Config) CollectPriceRules() (map[string]pricing.Rule, error) {
	rules := map[string]pricing.Rule{}
	for _, model := range c.Models {
		if model.Price == nil {
			return nil, fmt.Errorf(`model %s: with [billing] it needs a price, as in price = { input = "0.10", output = "0.40" }`,
				model.Name)
		}
		rules[model.Name] = *model.Price
	}
	return rules, nil
}

func (c *Config) validateBilling() error {
	for _, model := range c.Models {
		if model.Price == nil {
			continue
		}
		if err := model.Price.Validate(); err != nil {
			return fmt.Errorf("model %s: price: %w", model.Name, err)
		}
	}
	switch {
	case c.APIKey != "" && c.APIKeyEnv != "":
		return errors.New("give api_key or api_key_env, not both")
	case c.Database != "" && !db.IsURL(c.Database):
		return errors.New("database must be a postgres:// URL; omit it for SQLite in the data directory")
	case c.Billing == nil:
		return nil
	case c.APIKey != "" || c.APIKeyEnv != "":
		return errors.New("with [billing] each account has its own keys, so omit the top-level api_key and api_key_env")
	case c.Billing.SignupsPerMinute < 0:
		return fmt.Errorf("signups_per_minute is %d, and must be at least 1", c.Billing.SignupsPerMinute)
	}
	return nil
}
