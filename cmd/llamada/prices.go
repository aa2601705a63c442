package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/base/textfile"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/pricing"
)

const (
	openRouterURLFormat   = "https://openrouter.ai/api/v1/models/%s/endpoints"
	openRouterKeyVariable = "OPENROUTER_API_KEY"

	maxPriceListBytes = 64 << 20
)

func newPricesCommand() *cobra.Command {
	const summary = "Show each model's price, and the hosts' prices that a rule derives it from"
	cmd := newDatabaseCommand("prices", summary, func(s *databaseSession, _ []string) error {
		table, err := s.newPriceTable()
		if err != nil {
			return err
		}
		return s.showPrices(table)
	})
	cmd.AddCommand(newRefreshPricesCommand())
	return withExamples(allowCreateDatabase(cmd), "prices --config llamada.toml")
}

func newRefreshPricesCommand() *cobra.Command {
	const summary = "Fetch the hosts' prices that the rules use"
	var isConfirmed bool
	cmd := newDatabaseCommand("refresh [FILE|URL...]", summary, func(s *databaseSession, sources []string) error {
		return refreshPrices(s, sources, isConfirmed)
	})
	cmd.Long = summary + ", in OpenRouter's format.\n" +
		"With no source it queries OpenRouter, with the key in " + openRouterKeyVariable + " if that is set.\n" +
		"If a model's price would change by more than 25%, it changes nothing and exits with 1, unless --confirm is set.\n" +
		"Running servers apply the new prices within a minute."
	cmd.Args = cobra.ArbitraryArgs
	cmd.Flags().BoolVar(&isConfirmed, "confirm", false, "accept a price change of more than 25%")
	return withExamples(allowCreateDatabase(cmd),
		"prices refresh --config llamada.toml", "prices refresh --config llamada.toml --confirm endpoints.json")
}

func (s *databaseSession) newPriceTable() (*pricing.Table, error) {
	if len(s.settings.Models) == 0 {
		return nil, errors.New("the config has no models; give one that has with --config")
	}
	rules, err := s.settings.CollectPriceRules()
	return &pricing.Table{DB: s.database, Rules: rules}, err
}

func (s *databaseSession) showPrices(table *pricing.Table) error {
	if err := table.Load(s.ctx); err != nil {
		return err
	}
	offers, err := table.ListOffers(s.ctx)
	if err != nil {
		return err
	}
	type modelPrice struct {
		Model  string          `json:"model"`
		Price  money.Price     `json:"price"`
		Offers []pricing.Offer `json:"mean_of,omitempty"`
	}
	prices := make([]modelPrice, len(s.settings.Models))
	for i, model := range s.settings.Models {
		prices[i].Model = model.Name
		prices[i].Price, prices[i].Offers, err = model.Price.Apply(offers)
		if err != nil {
			return err
		}
	}
	return s.printResult(prices, func(writeRow rowWriter) {
		writeRow("USD FOR 1M TOKENS", "INPUT", "CACHED", "OUTPUT")
		for _, entry := range prices {
			writeRow(entry.Model, entry.Price.Input.FormatShort(), entry.Price.CachedInput.FormatShort(), entry.Price.Output.FormatShort())
			for _, offer := range entry.Offers {
				label := fmt.Sprintf("  %q on %s", offer.Host, offer.At.Format(time.DateOnly))
				if offer.IsOutlier {
					label += " (outlier, excluded)"
				}
				writeRow(label, offer.Input.FormatShort(), offer.CachedInput.FormatShort(), offer.Output.FormatShort())
			}
		}
	})
}

func refreshPrices(s *databaseSession, sources []string, isConfirmed bool) error {
	table, err := s.newPriceTable()
	if err != nil {
		return err
	}
	if len(table.ListModelIDs()) == 0 {
		return errors.New(`no model has a price rule; write one as price = { mean_of = "qwen/qwen3-32b", discount = "5%" }`)
	}
	key := ""
	if len(sources) == 0 {
		key = os.Getenv(openRouterKeyVariable)
		for _, id := range table.ListModelIDs() {
			sources = append(sources, fmt.Sprintf(openRouterURLFormat, id))
		}
	}
	var offers []pricing.Offer
	for _, source := range sources {
		sourceOffers, err := readOffers(s.ctx, source, key)
		if err != nil {
			return fmt.Errorf("the prices at %s cannot be read, so nothing was changed: %w", source, err)
		}
		offers = append(offers, sourceOffers...)
	}
	if err := table.RefreshOffers(s.ctx, offers, time.Now(), isConfirmed); err != nil {
		return err
	}
	return s.showPrices(table)
}

func readOffers(ctx context.Context, source, key string) (offers []pricing.Offer, err error) {
	var list []byte
	host := strings.TrimSuffix(filepath.Base(source), filepath.Ext(source))
	if address, _ := url.Parse(source); address != nil && strings.HasPrefix(address.Scheme, "http") {
		host = address.Host
		list, err = downloadPriceList(ctx, source, key)
	} else {
		list, err = os.ReadFile(source)
	}
	if err == nil {
		list, err = textfile.Decode(list)
	}
	if err != nil {
		return nil, err
	}
	return pricing.ReadOffers(list, host)
}

func downloadPriceList(ctx context.Context, address, key string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("HTTP status %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, maxPriceListBytes))
}
