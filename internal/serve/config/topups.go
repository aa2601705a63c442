package config

import "errors"

func (c *Config) validateTopUps() error {
	if c.TopUp.IsEnabled() && c.Billing == nil {
		return errors.New("top-ups need accounts to credit, so add a [billing] table")
	}
	return c.TopUp.Validate()
}
