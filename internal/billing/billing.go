// Package billing charges for requests: it holds funds while a request runs, settles it exactly once, and rate-limits
// the work that is not charged.
package billing

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/pricing"
)

// A Service is one gateway's billing state. [Service.Run] must be running while it is in use.
type Service struct {
	Accounts account.Store
	Ledger   ledger.Ledger
	Prices   *pricing.Table

	// SealSecret encrypts the opaque fields of replies. All gateways of a database have the same one.
	SealSecret string

	log         *slog.Logger
	logThrottle rate.Sometimes
	limits      *rateLimits

	mu           sync.Mutex
	renewalTimes map[ledger.Request]time.Time // when each active hold was last renewed
	pendingVoids []ledger.Request             // requests whose settlement failed: their callers got an error, so they must be free
}

// Options are the billing settings from the config.
type Options struct {
	Prices map[string]pricing.Rule

	// SignupsPerMinute limits account creation by unauthenticated clients. Zero disables it.
	SignupsPerMinute int
}

// New returns a service with its prices loaded.
func New(ctx context.Context, database *db.DB, options Options, log *slog.Logger) (*Service, error) {
	s := &Service{
		Accounts:     account.Store{DB: database},
		Ledger:       ledger.Ledger{DB: database, Now: time.Now},
		Prices:       &pricing.Table{DB: database, Rules: options.Prices},
		log:          log,
		logThrottle:  rate.Sometimes{Interval: time.Second},
		limits:       newRateLimits(options.SignupsPerMinute),
		renewalTimes: map[ledger.Request]time.Time{},
	}
	if err := s.loadSealSecret(ctx); err != nil {
		return nil, err
	}
	return s, s.Prices.Load(ctx)
}

// loadSealSecret creates the secret if the database has none.
func (s *Service) loadSealSecret(ctx context.Context) error {
	return s.Ledger.DB.Write(ctx, "", func(tx *db.Tx) error {
		if _, err := tx.Exec(`INSERT INTO secrets (name, value) VALUES ('seal', $1) ON CONFLICT DO NOTHING`, rand.Text()); err != nil {
			return err
		}
		return tx.QueryRow(`SELECT value FROM secrets WHERE name = 'seal'`, nil, &s.SealSecret)
	})
}

var errDatabaseUnavailable = &llamada.Error{Kind: llamada.KindOverloaded,
	Message: "The server cannot reach its database. Nothing was charged. Try again shortly."}

// ToClientError returns a client error unchanged. It logs any other error as a database failure, and replaces it with a 503.
func (s *Service) ToClientError(err error) error {
	if err == nil || isClientError(err) {
		return err
	}
	if !errors.Is(err, context.Canceled) {
		s.logThrottle.Do(func() { s.log.Error("the database failed", "cause", err) })
	}
	return errDatabaseUnavailable
}

// isClientError reports whether err is an error that may be sent to the client.
func isClientError(err error) bool {
	_, ok := errors.AsType[*llamada.Error](err)
	return ok
}

// getErrorKind returns the kind of a [llamada.Error], and "" for any other err.
func getErrorKind(err error) llamada.ErrorKind {
	if clientError, ok := errors.AsType[*llamada.Error](err); ok {
		return clientError.Kind
	}
	return ""
}

// CheckReady returns an error if the database cannot be read.
func (s *Service) CheckReady(ctx context.Context) error {
	return s.ToClientError(s.Ledger.DB.LookupRow(ctx, `SELECT COUNT(*) FROM migrations`, nil, new(int)))
}

func (s *Service) withLock(update func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	update()
}
