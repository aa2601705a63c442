package account

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// MaxKeys is the maximum number of keys per account.
const MaxKeys = 100

const (
	maxRequestsPerMinute = 1_000_000

	secretPrefix = "sk-llamada-"
	secretLength = 26 // base32 characters, or 130 bits
)

// The client errors of creating and revoking keys.
var (
	ErrNoSuchKey   = &llamada.Error{Kind: llamada.KindNoRoute, Message: "The account has no key with that id."}
	ErrTooManyKeys = &llamada.Error{Kind: llamada.KindInvalid,
		Message: fmt.Sprintf("An account may have %d keys. Revoke one first.", MaxKeys)}
	ErrLastKey = &llamada.Error{Kind: llamada.KindInvalid,
		Message: "This is the account's last key without limits, and the account would be lost with it. Create another first."}
)

// Limits restrict a key. A nil field means no limit.
type Limits struct {
	Cap       *money.Amount `json:"cap"` // on the key's lifetime spending
	PerMinute *int          `json:"requests_per_minute"`
}

// HasLimits reports whether any limit is set.
func (l Limits) HasLimits() bool { return l.Cap != nil || l.PerMinute != nil }

// A Key is an API key's stored fields, except the hash of its secret.
type Key struct {
	ID      string  `json:"id"`
	Account string  `json:"account"`
	Created db.Time `json:"created"`
	Limits
	Spent *money.Amount `json:"spent,omitzero"` // nil unless Cap is set
}

// Columns implements [db.Record].
func (k *Key) Columns() []any {
	return []any{&k.ID, &k.Account, &k.Created, &k.Cap, &k.PerMinute, &k.Spent}
}

const keyColumns = `k.id, k.account, k.created, cap, per_minute, CASE WHEN cap IS NOT NULL THEN spent END`

// A NewKey is a key with its secret, which is not stored.
type NewKey struct {
	Secret string `json:"key"`
	Key
}

func newKey(accountID string, limits Limits) NewKey {
	key := Key{ID: newID("key_"), Account: accountID, Created: db.Time{Time: getStartOfDay()}, Limits: limits}
	return NewKey{Secret: secretPrefix + rand.Text(), Key: key}
}

// hashSecret needs no salt or key stretching, since a secret has 130 random bits.
func hashSecret(secret string) string {
	digest := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(digest[:])
}

func (k NewKey) insert(tx *db.Tx) error {
	_, err := tx.Exec(`INSERT INTO api_keys (hash, id, account, created, cap, per_minute) VALUES ($1, $2, $3, $4, $5, $6)`,
		hashSecret(k.Secret), k.ID, k.Account, k.Created.Unix(), (*int64)(k.Cap), k.PerMinute)
	return err
}

// A Caller is an authenticated key, with its account's state at the time of authentication.
type Caller struct {
	Key
	Suspended bool
	Balance   money.Amount
}

// CacheScope returns the scope in which the caller's requests share cached prefixes. A key with limits may go to a third party,
// so it has its own scope: cached token counts would otherwise reveal the prompts of the account's other keys.
func (c Caller) CacheScope() string {
	if c.HasLimits() {
		return c.Account + "/" + c.ID
	}
	return c.Account
}

// Identify returns the caller whose key has secret, or [ErrUnknownKey].
func (s Store) Identify(ctx context.Context, secret string) (Caller, error) {
	return s.findCaller(ctx, `k.hash = $1`, hashSecret(secret))
}

func (s Store) findCaller(ctx context.Context, condition string, args ...any) (caller Caller, err error) {
	err = s.DB.LookupRow(ctx,
		`SELECT `+keyColumns+`, suspended, balance FROM api_keys k JOIN accounts a ON a.id = k.account WHERE `+condition,
		args, append(caller.Columns(), &caller.Suspended, &caller.Balance)...)
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrUnknownKey
	}
	return caller, err
}

const selectKeys = `SELECT ` + keyColumns + ` FROM api_keys k WHERE account = $1 ORDER BY created, id`

// ListKeys returns an account's keys, oldest first.
func (s Store) ListKeys(ctx context.Context, accountID string) ([]Key, error) {
	return db.QueryList[Key](ctx, s.DB, selectKeys, accountID)
}

// AddKey creates a key for an account.
func (s Store) AddKey(ctx context.Context, accountID string, limits Limits) (NewKey, error) {
	return s.AddKeyOnce(ctx, accountID, limits, "")
}

// AddKeyOnce is [Store.AddKey], except that repeating a non-empty idempotencyKey returns the first call's result.
func (s Store) AddKeyOnce(ctx context.Context, accountID string, limits Limits, idempotencyKey string) (key NewKey, err error) {
	if rate := limits.PerMinute; rate != nil && (*rate < 1 || *rate > maxRequestsPerMinute) {
		return NewKey{}, llamada.Invalid("requests_per_minute", "is %d, and must be from 1 to %d", *rate, maxRequestsPerMinute)
	}
	err = s.updateKeys(ctx, accountID, func(tx *db.Tx, keys []Key) (err error) {
		key, err = insertKeyOnce(tx, scopeIdempotencyKey(accountID, idempotencyKey), newKey(accountID, limits), func() error {
			if len(keys) >= MaxKeys {
				return ErrTooManyKeys
			}
			return nil
		})
		return err
	})
	return key, err
}

// Revoke deletes a key and its sessions. Deleting the account's last key without limits requires force.
func (s Store) Revoke(ctx context.Context, accountID, keyID string, force bool) error {
	return s.updateKeys(ctx, accountID, func(tx *db.Tx, keys []Key) error {
		switch {
		case !slices.ContainsFunc(keys, func(key Key) bool { return key.ID == keyID }):
			return ErrNoSuchKey
		case !force && !slices.ContainsFunc(keys, func(key Key) bool { return key.ID != keyID && !key.HasLimits() }):
			return ErrLastKey
		}
		if _, err := tx.Exec(`DELETE FROM sessions WHERE key_id = $1`, keyID); err != nil {
			return err
		}
		_, err := tx.Exec(`DELETE FROM api_keys WHERE id = $1`, keyID)
		return err
	})
}

// updateKeys calls update with the account's keys, under the account's lock.
func (s Store) updateKeys(ctx context.Context, accountID string, update func(*db.Tx, []Key) error) error {
	return s.DB.Write(ctx, accountID, func(tx *db.Tx) error {
		if err := Lock(tx, accountID); err != nil {
			return err
		}
		keys, err := db.QueryRows[Key](tx, selectKeys, accountID)
		if err != nil {
			return err
		}
		return update(tx, keys)
	})
}
