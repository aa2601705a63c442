package account

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/llamada/llamada/internal/billing/db"
)

const (
	sessionTTL        = 7 * day
	maxSessionsPerKey = 100
)

// CreateSession returns a token that authenticates as key in [Store.IdentifySession], and is not valid as an API key.
// Past maxSessionsPerKey, it evicts the key's session that expires first.
func (s Store) CreateSession(ctx context.Context, key Key) (token string, err error) {
	token = rand.Text()
	return token, s.DB.Write(ctx, key.Account, func(tx *db.Tx) error {
		if err := Lock(tx, key.Account); err != nil {
			return err
		}
		if _, err := tx.Exec(`DELETE FROM sessions WHERE key_id = $1
			AND hash NOT IN (SELECT hash FROM sessions WHERE key_id = $1
				ORDER BY expires DESC LIMIT $2)`, key.ID, maxSessionsPerKey-1); err != nil {
			return err
		}
		_, err := tx.Exec(`INSERT INTO sessions (hash, key_id, expires) VALUES ($1, $2, $3)`,
			hashSecret(token), key.ID, getStartOfDay().Add(sessionTTL).Unix())
		return err
	})
}

// IdentifySession returns the caller of a session, or [ErrUnknownKey] if token is unknown or expired, or its key is revoked.
func (s Store) IdentifySession(ctx context.Context, token string) (Caller, error) {
	return s.findCaller(ctx, `k.id = (SELECT key_id FROM sessions WHERE sessions.hash = $1 AND expires > $2)`,
		hashSecret(token), time.Now().Unix())
}

// DeleteSession ends a session. An unknown token is not an error.
func (s Store) DeleteSession(ctx context.Context, token string) error {
	return s.DB.Write(ctx, "", func(tx *db.Tx) error {
		_, err := tx.Exec(`DELETE FROM sessions WHERE hash = $1`, hashSecret(token))
		return err
	})
}
