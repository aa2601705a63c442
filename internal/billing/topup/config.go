package topup

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/topup/bitcoin"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
	"github.com/llamada/llamada/internal/billing/topup/evm"
	"github.com/llamada/llamada/internal/billing/topup/monero"
	"github.com/llamada/llamada/internal/billing/topup/rates"
)

// Config is the [topup] table.
type Config struct {
	Poll  Duration     `toml:"poll"`
	Quote Duration     `toml:"quote"`
	Large money.Amount `toml:"large"`

	// NewAddressesPerHour is shared by all accounts that have never had a credit.
	NewAddressesPerHour uint32 `toml:"new_addresses_per_hour"`

	Rates map[string]money.Amount `toml:"rates"`
	Feeds map[string][]rates.Feed `toml:"feeds"`

	Bitcoin *bitcoin.Config `toml:"bitcoin"`
	Monero  *monero.Config  `toml:"monero"`
	EVM     *evm.Config     `toml:"evm"`
}

// A Duration is a positive duration in the config, such as "15m".
type Duration struct{ time.Duration }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = time.ParseDuration(string(text))
	if err != nil || d.Duration <= 0 {
		return errors.New(`write a positive duration, as in "10s" or "15m"`)
	}
	return nil
}

func (c Config) withDefaults() Config {
	c.Poll.Duration = cmp.Or(c.Poll.Duration, 10*time.Second)
	c.Quote.Duration = cmp.Or(c.Quote.Duration, 15*time.Minute)
	c.Large = cmp.Or(c.Large, 1000*money.Dollar)
	c.NewAddressesPerHour = cmp.Or(c.NewAddressesPerHour, 200)
	return c
}

// IsEnabled reports whether any chain is configured.
func (c Config) IsEnabled() bool { return c.Bitcoin != nil || c.Monero != nil || c.EVM != nil }

// Nodes returns each node's settings, by their path in the config.
func (c Config) Nodes() map[string]*blockchain.Node {
	nodes := map[string]*blockchain.Node{}
	if c.Bitcoin != nil {
		nodes["topup.bitcoin: node"] = &c.Bitcoin.Node
	}
	if c.Monero != nil {
		nodes["topup.monero: node"], nodes["topup.monero: wallet"] = &c.Monero.Node, &c.Monero.Wallet
	}
	if c.EVM != nil {
		for i := range c.EVM.Chains {
			nodes[fmt.Sprintf("topup.evm: chain %d: node", i+1)] = &c.EVM.Chains[i].Node
		}
	}
	return nodes
}

// Validate validates the config, without calling a node.
func (c Config) Validate() error {
	chains, err := c.newChains()
	if err != nil {
		return err
	}
	for configPath, node := range c.Nodes() {
		if err := node.Validate(); err != nil {
			return fmt.Errorf("%s: %w", configPath, err)
		}
	}
	var names []string
	for _, chain := range chains {
		names = append(names, "the chain "+chain.Params().ChainID)
		for _, coin := range chain.Params().Coins {
			names = append(names, "the method "+coin.Method)
		}
	}
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return fmt.Errorf("topup: %s is configured twice", name)
		}
	}
	_, err = c.newRateSources(chains)
	return err
}

func (c Config) newChains() (allChains []blockchain.Chain, err error) {
	if c.Bitcoin != nil {
		chain, err := bitcoin.New(*c.Bitcoin)
		if err != nil {
			return nil, fmt.Errorf("topup.bitcoin: %w", err)
		}
		allChains = append(allChains, chain)
	}
	if c.Monero != nil {
		chain, err := monero.New(*c.Monero)
		if err != nil {
			return nil, fmt.Errorf("topup.monero: %w", err)
		}
		allChains = append(allChains, chain)
	}
	if c.EVM != nil {
		chains, err := evm.New(*c.EVM)
		if err != nil {
			return nil, fmt.Errorf("topup.evm: %w", err)
		}
		allChains = append(allChains, chains...)
	}
	return allChains, nil
}

// pollsPerRateRefresh is the number of polls for which a rate is cached, up to a minute.
const pollsPerRateRefresh = 6

// newRateSources returns each coin's rate source, by symbol.
func (c Config) newRateSources(chains []blockchain.Chain) (map[string]*rates.Source, error) {
	sources := map[string]*rates.Source{}
	for _, chain := range chains {
		for _, coin := range chain.Params().Coins {
			sources[coin.Symbol] = &rates.Source{Feeds: rates.DefaultFeeds[coin.Symbol],
				RefreshInterval: min(time.Minute, pollsPerRateRefresh*c.Poll.Duration)}
		}
	}
	for symbol, fixed := range c.Rates {
		if sources[symbol] == nil || fixed == 0 || c.Feeds[symbol] != nil {
			return nil, fmt.Errorf(
				"topup.rates: %s must be the symbol, in capitals, of a configured coin, with a rate above zero and no feeds", symbol)
		}
		sources[symbol].Fixed = fixed
	}
	for symbol, feeds := range c.Feeds {
		if sources[symbol] == nil || len(feeds) != 2 || feeds[0] == feeds[1] ||
			slices.ContainsFunc(feeds, func(f rates.Feed) bool { return f.Path == "" || blockchain.ValidateURL(f.URL) != nil }) {
			return nil, fmt.Errorf(
				"topup.feeds: %s must be the symbol, in capitals, of a configured coin, with two feeds that each have a url and a path",
				symbol)
		}
		sources[symbol].Feeds = feeds
	}
	for symbol, source := range sources {
		if source.Fixed == 0 && source.Feeds == nil {
			return nil, fmt.Errorf("topup: %s needs a rate in [topup.rates], or two feeds in [topup.feeds]", symbol)
		}
	}
	return sources, nil
}
