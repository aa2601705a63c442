package account

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/base32"
	"errors"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/db"
)

const idempotencyTTL = 2 * day

var errCreatedKeyRevoked = &llamada.Error{Kind: llamada.KindInvalid, Message: "The key that this request created has since been revoked."}

// scopeIdempotencyKey separates the idempotency keys of different accounts. A sign-up has an empty accountID.
func scopeIdempotencyKey(accountID, idempotencyKey string) string {
	if idempotencyKey == "" {
		return ""
	}
	return accountID + "/" + idempotencyKey
}

// deriveSecret returns an API key's secret, which can be recovered neither from the database nor from the request alone.
// The salt is the HMAC key: HMAC replaces a long key with its SHA-256 hash, and the database stores that of scopedKey.
func deriveSecret(scopedKey, salt string) string {
	mac := hmac.New(sha256.New, []byte(salt))
	mac.Write([]byte(scopedKey))
	return secretPrefix + base32.StdEncoding.EncodeToString(mac.Sum(nil))[:secretLength]
}

// insertKeyOnce calls prepare and inserts key. If scopedKey has been used before, it returns the key created then instead.
func insertKeyOnce(tx *db.Tx, scopedKey string, key NewKey, prepare func() error) (NewKey, error) {
	if scopedKey != "" {
		salt := rand.Text()
		isNew, err := tx.Exec(`INSERT INTO idempotency_keys (hash, salt, expires) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`,
			hashSecret(scopedKey), salt, getStartOfDay().Add(idempotencyTTL).Unix())
		if err != nil {
			return NewKey{}, err
		}
		if !isNew {
			return findCreatedKey(tx, scopedKey)
		}
		key.Secret = deriveSecret(scopedKey, salt)
	}
	if err := prepare(); err != nil {
		return NewKey{}, err
	}
	return key, key.insert(tx)
}

func findCreatedKey(tx *db.Tx, scopedKey string) (key NewKey, err error) {
	var salt string
	if err := tx.QueryRow(`SELECT salt FROM idempotency_keys WHERE hash = $1`, db.Args(hashSecret(scopedKey)), &salt); err != nil {
		return NewKey{}, err
	}
	key.Secret = deriveSecret(scopedKey, salt)
	err = tx.QueryRow(`SELECT `+keyColumns+` FROM api_keys k WHERE hash = $1`, db.Args(hashSecret(key.Secret)), key.Columns()...)
	if errors.Is(err, sql.ErrNoRows) {
		return NewKey{}, errCreatedKeyRevoked
	}
	return key, err
}

// IsRepeatedSignUp reports whether [Store.CreateOnce] has created an account for idempotencyKey.
func (s Store) IsRepeatedSignUp(ctx context.Context, idempotencyKey string) (isRepeated bool, err error) {
	if idempotencyKey == "" {
		return false, nil
	}
	err = s.DB.LookupRow(ctx, `SELECT EXISTS (SELECT 1 FROM idempotency_keys WHERE hash = $1)`,
		db.Args(hashSecret(scopeIdempotencyKey("", idempotencyKey))), &isRepeated)
	return isRepeated, err
}
