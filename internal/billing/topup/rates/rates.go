// Package rates provides a coin's exchange rate in US dollars: a fixed rate, or the lower of two feeds that agree.
package rates

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
)

// A Feed is a URL that returns JSON, and the GJSON path of the rate in it.
type Feed struct {
	URL  string `toml:"url"`
	Path string `toml:"path"`
}

func newKrakenFeed(pair string) Feed {
	return Feed{"https://api.kraken.com/0/public/Ticker?pair=" + pair, "result.*.c.0"}
}

func newCoinbaseFeed(coin string) Feed {
	return Feed{"https://api.coinbase.com/v2/prices/" + coin + "-USD/spot", "data.amount"}
}

// DefaultFeeds holds each coin's feeds, unless the config overrides them.
var DefaultFeeds = map[string][]Feed{
	"BTC":  {newKrakenFeed("XBTUSD"), newCoinbaseFeed("BTC")},
	"USDC": {newKrakenFeed("USDCUSD"), newCoinbaseFeed("USDC")},
	"USDT": {newKrakenFeed("USDTUSD"), newCoinbaseFeed("USDT")},
	"XMR":  {newKrakenFeed("XMRUSD"), {"https://api.coingecko.com/api/v3/simple/price?ids=monero&vs_currencies=usd", "monero.usd"}},
}

// maxStaleIntervals is the number of refresh intervals for which a cached rate is used during a feed's outage.
const maxStaleIntervals = 5

// A Source provides one coin's rate. It fetches from its feeds on demand.
type Source struct {
	Fixed           money.Amount
	Feeds           []Feed // two, unless the rate is fixed
	RefreshInterval time.Duration

	mu                     sync.Mutex
	rate                   *big.Rat
	err                    error
	fetchedAt, validatedAt time.Time
}

// GetRate returns the dollars per coin. Its errors are safe to log.
func (s *Source) GetRate(ctx context.Context) (*big.Rat, error) {
	if s.Fixed > 0 {
		return big.NewRat(int64(s.Fixed), int64(money.Dollar)), nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.fetchedAt) >= s.RefreshInterval {
		s.err = s.refreshRate(context.WithoutCancel(ctx)) // one caller's cancellation must not be cached for the next
		s.fetchedAt = time.Now()
	}
	if s.err != nil && time.Since(s.validatedAt) > maxStaleIntervals*s.RefreshInterval {
		return nil, s.err
	}
	return s.rate, nil
}

var maxFeedRatio = big.NewRat(102, 100)

func (s *Source) refreshRate(ctx context.Context) error {
	var rates [2]*big.Rat
	for i, feed := range s.Feeds {
		var err error
		rates[i], err = feed.fetchRate(ctx)
		if err != nil {
			return fmt.Errorf("feed %d: %w", i+1, err)
		}
	}
	low, high := rates[0], rates[1]
	if low.Cmp(high) > 0 {
		low, high = high, low
	}
	if high.Cmp(new(big.Rat).Mul(low, maxFeedRatio)) > 0 {
		s.validatedAt = time.Time{} // the price may have moved, so the cached rate is invalid
		return fmt.Errorf("the feeds differ by over 2%%: %s and %s", blockchain.FormatDecimal(rates[0]), blockchain.FormatDecimal(rates[1]))
	}
	s.rate, s.validatedAt = low, time.Now()
	return nil
}

const (
	fetchTimeout     = 10 * time.Second
	maxResponseBytes = 1 << 20
)

func (f Feed) fetchRate(ctx context.Context) (*big.Rat, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, f.URL, nil) // the config's validation has parsed f.URL
	// CoinGecko rejects requests without a descriptive User-Agent.
	request.Header.Set("User-Agent", "llamada (exchange rates for top-ups)")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, errors.New(blockchain.Redact(errors.Unwrap(err).Error()))
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if err != nil || response.StatusCode != http.StatusOK || !gjson.ValidBytes(body) {
		return nil, fmt.Errorf("the response has HTTP status %d and no JSON rate", response.StatusCode)
	}
	text := gjson.GetBytes(body, f.Path).String()
	if !decimalPattern.MatchString(text) || strings.Trim(text, "0.") == "" {
		return nil, errors.New("its reply has no rate at " + f.Path)
	}
	rate, _ := new(big.Rat).SetString(text) // decimalPattern has validated text
	return rate, nil
}

var decimalPattern = regexp.MustCompile(`^\d{1,9}(\.\d{1,24})?$`)
