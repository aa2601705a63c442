package topup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/topup/blockchain"
	"github.com/llamada/llamada/internal/billing/topup/rates"
)

// A Service issues addresses and credits the payments to them. Its client errors are *llamada.Error, and any other error comes
// from the database. [Service.Run] must be running while it is in use.
type Service struct {
	config           Config
	ledger           ledger.Ledger
	rates            map[string]*rates.Source
	watchers         []*watcher
	log              *slog.Logger
	warningThrottles sync.Map // a *rate.Sometimes per message, so that one warning cannot suppress another

	unfundedLimiter *rate.Limiter // of new addresses for accounts that have never had a credit
}

// New returns the service for a validated config. It calls no node.
func New(config Config, accountLedger ledger.Ledger, getenv func(string) string, log *slog.Logger) (*Service, error) {
	for configPath, node := range config.Nodes() {
		if err := node.ReadEnv(getenv); err != nil {
			return nil, fmt.Errorf("%s: %w", configPath, err)
		}
	}
	chains, err := config.newChains()
	if err != nil {
		return nil, err
	}
	return newService(config.withDefaults(), chains, accountLedger, log)
}

func newService(config Config, chains []blockchain.Chain, accountLedger ledger.Ledger, log *slog.Logger) (s *Service, err error) {
	perHour := int(config.NewAddressesPerHour)
	s = &Service{
		config: config, ledger: accountLedger, log: log,
		unfundedLimiter: rate.NewLimiter(rate.Every(time.Hour/time.Duration(perHour)), perHour),
	}
	for _, chain := range chains {
		s.watchers = append(s.watchers, &watcher{Service: s, chain: chain, params: chain.Params(), scanSize: chain.Params().MaxScanBlocks})
	}
	s.rates, err = config.newRateSources(chains)
	return s, err
}

const verifyTimeout = 3 * time.Second

// Verify fails if a node or wallet responds and does not match the config. An unreachable one does not stop the server from
// serving models, and is checked at every poll.
func (s *Service) Verify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	mismatches := make([]error, len(s.watchers))
	var checks sync.WaitGroup
	for i, w := range s.watchers {
		checks.Go(func() {
			if _, err := w.chain.FetchTipHeight(ctx); errors.As(err, new(blockchain.MismatchError)) {
				mismatches[i] = fmt.Errorf("top-ups on %s: %w", w.params.Network, err)
			}
		})
	}
	checks.Wait()
	return errors.Join(mismatches...)
}

// Run polls every chain until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	schedule := func(task func()) {
		tasks.Go(func() {
			for tick := time.Tick(s.config.Poll.Duration); ctx.Err() == nil; {
				task()
				select {
				case <-tick:
				case <-ctx.Done():
				}
			}
		})
	}
	for _, w := range s.watchers {
		schedule(func() { w.pollAndLog(ctx) })
	}
	schedule(func() { s.logWarning(ctx, "debts could not be collected", s.ledger.CollectDebts(ctx)) })
	tasks.Wait()
}

func (s *Service) logWarning(ctx context.Context, message string, err error) {
	if err != nil && ctx.Err() == nil {
		throttle, _ := s.warningThrottles.LoadOrStore(message, &rate.Sometimes{Interval: time.Minute})
		throttle.(*rate.Sometimes).Do(func() { s.log.Warn(message, "cause", err) })
	}
}

// Methods lists the payment methods.
func (s *Service) Methods() (methods []Method) {
	for _, w := range s.watchers {
		for _, coin := range w.params.Coins {
			methods = append(methods, Method{
				ID: coin.Method, Label: coin.Label, Coin: coin.Symbol, Network: w.params.Network, Minimum: coin.Minimum,
				Confirmations: w.params.Confirmations, WaitMinutes: int64(w.params.ConfirmationTime.Minutes()), Available: w.isAvailable(),
			})
		}
	}
	return methods
}

var errNoTopUp = &llamada.Error{Kind: llamada.KindNoRoute, Message: "This account has no top-up with that id."}

// Get returns one of an account's top-ups.
func (s *Service) Get(ctx context.Context, accountID, id string) (TopUp, error) {
	if !idPattern.MatchString(id) {
		return TopUp{}, errNoTopUp
	}
	topUps, err := s.readTopUps(ctx, `account = $1 AND id = $2`, accountID, id)
	switch {
	case err != nil:
		return TopUp{}, err
	case len(topUps) == 0:
		return TopUp{}, errNoTopUp
	}
	return topUps[0], nil
}

// List returns an account's latest 100 top-ups, newest first.
func (s *Service) List(ctx context.Context, accountID string) ([]TopUp, error) {
	return s.readTopUps(ctx, `account = $1 ORDER BY serial DESC LIMIT 100`, accountID)
}

func (s *Service) readTopUps(ctx context.Context, condition string, args ...any) (topUps []TopUp, err error) {
	err = s.ledger.DB.Read(ctx, func(tx *db.Tx) (err error) {
		topUps, err = db.QueryRows[TopUp](tx, `SELECT id, created, method, coin, network, address, uri, amount, coins, rate, quote_ends
			FROM topups WHERE `+condition, args...)
		for i := 0; i < len(topUps) && err == nil; i++ {
			topUps[i].Payments, err = db.QueryRows[Payment](tx, `SELECT tx, state, seen, method, coin, coins,
					CASE WHEN height = 0 THEN 0 WHEN summit - height < needed THEN summit - height + 1 ELSE needed END, needed, amount
				FROM payments JOIN chains ON chains.id = chain WHERE topup = $1 ORDER BY seen, payments.id`, topUps[i].ID)
			topUps[i].deriveState(s.ledger.Now())
		}
		return err
	})
	return topUps, err
}
