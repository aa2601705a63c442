package account

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
)

func newStore(t *testing.T) (Store, NewKey) {
	store := Store{DB: dbtest.Open(t, dbtest.CreateSource(t))}
	return store, testutil.Must(store.Create(t.Context()))
}

func expectError(t *testing.T, actual, expected error) {
	t.Helper()
	if !errors.Is(actual, expected) {
		t.Errorf("got error %v, expected %v", actual, expected)
	}
}

func getError[T any](_ T, err error) error { return err }

func TestOnlySecretAuthenticates(t *testing.T) {
	store, key := newStore(t)
	if caller, err := store.Identify(t.Context(), key.Secret); err != nil || caller.Key != key.Key {
		t.Errorf("got %+v and error %v, expected %+v", caller.Key, err, key.Key)
	}
	for _, secret := range []string{"", key.ID, key.Account, hashSecret(key.Secret), strings.ToLower(key.Secret)} {
		expectError(t, getError(store.Identify(t.Context(), secret)), ErrUnknownKey)
	}
}

func TestFailedExtraChangeRollsBackAccount(t *testing.T) {
	store, _ := newStore(t)
	errChange := errors.New("injected failure")
	expectError(t, getError(store.Create(t.Context(), func(*db.Tx, string) error { return errChange })), errChange)
	if accounts := testutil.Must(store.List(t.Context())); len(accounts) != 1 {
		t.Errorf("got %d accounts, expected 1", len(accounts))
	}
}

func TestSuspensionIsReportedToCaller(t *testing.T) {
	store, key := newStore(t)
	for _, expected := range []bool{true, false} {
		expectError(t, store.Suspend(t.Context(), key.Account, expected), nil)
		if actual := testutil.Must(store.Identify(t.Context(), key.Secret)).Suspended; actual != expected {
			t.Errorf("got Suspended %t, expected %t", actual, expected)
		}
	}
	expectError(t, store.Suspend(t.Context(), "acct_unknown", true), ErrUnknownAccount)
	expectError(t, getError(store.Get(t.Context(), "acct_unknown")), ErrUnknownAccount)
}

func TestRevocationRules(t *testing.T) {
	store, key := newStore(t)
	other := testutil.Must(store.Create(t.Context()))
	testutil.Must(store.AddKey(t.Context(), key.Account, Limits{Cap: new(money.Dollar)}))
	expectError(t, store.Revoke(t.Context(), key.Account, other.ID, true), ErrNoSuchKey)
	expectError(t, store.Revoke(t.Context(), key.Account, key.ID, false), ErrLastKey)
	expectError(t, store.Revoke(t.Context(), key.Account, key.ID, true), nil)
	expectError(t, getError(store.Identify(t.Context(), key.Secret)), ErrUnknownKey)
}

func TestKeyCountIsLimited(t *testing.T) {
	store, key := newStore(t)
	var requests sync.WaitGroup
	for range MaxKeys + 10 {
		requests.Go(func() {
			if _, err := store.AddKey(t.Context(), key.Account, Limits{}); err != nil {
				expectError(t, err, ErrTooManyKeys)
			}
		})
	}
	requests.Wait()
	if keys := testutil.Must(store.ListKeys(t.Context(), key.Account)); len(keys) != MaxKeys {
		t.Errorf("got %d keys, expected %d", len(keys), MaxKeys)
	}
}

func TestKeyWithLimitsHasOwnCacheScope(t *testing.T) {
	store, key := newStore(t)
	keyCounts := map[string]int{}
	for _, limits := range []Limits{{}, {}, {Cap: new(money.Dollar)}, {Cap: new(money.Dollar)}, {PerMinute: new(1)}} {
		secret := testutil.Must(store.AddKey(t.Context(), key.Account, limits)).Secret
		keyCounts[testutil.Must(store.Identify(t.Context(), secret)).CacheScope()]++
	}
	if len(keyCounts) != 4 || keyCounts[key.Account] != 2 {
		t.Errorf("got key counts by scope %v, expected 2 in the account's scope and 1 in each of 3 others", keyCounts)
	}
}

func TestSessionTokenIsNotAnAPIKey(t *testing.T) {
	store, key := newStore(t)
	token := testutil.Must(store.CreateSession(t.Context(), key.Key))
	if caller, err := store.IdentifySession(t.Context(), token); err != nil || caller.Key != key.Key {
		t.Errorf("got %+v and error %v, expected %+v", caller.Key, err, key.Key)
	}
	expectError(t, getError(store.Identify(t.Context(), token)), ErrUnknownKey)
	expectError(t, getError(store.IdentifySession(t.Context(), key.Secret)), ErrUnknownKey)
}

func TestSessionEnds(t *testing.T) {
	store, owner := newStore(t)
	for name, endSession := range map[string]func(key NewKey, token string) error{
		"deletion":   func(_ NewKey, token string) error { return store.DeleteSession(t.Context(), token) },
		"revocation": func(key NewKey, _ string) error { return store.Revoke(t.Context(), key.Account, key.ID, false) },
		"cleanup":    func(NewKey, string) error { return store.DeleteExpired(t.Context(), time.Now().Add(sessionTTL)) },
		"expiry": func(NewKey, string) error {
			return store.DB.Write(t.Context(), "", func(tx *db.Tx) error {
				return getError(tx.Exec(`UPDATE sessions SET expires = $1`, time.Now().Unix()))
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			key := testutil.Must(store.AddKey(t.Context(), owner.Account, Limits{}))
			token := testutil.Must(store.CreateSession(t.Context(), key.Key))
			expectError(t, store.DeleteExpired(t.Context(), time.Now()), nil)
			expectError(t, getError(store.IdentifySession(t.Context(), token)), nil)
			expectError(t, endSession(key, token), nil)
			expectError(t, getError(store.IdentifySession(t.Context(), token)), ErrUnknownKey)
		})
	}
}

func TestSessionCountIsLimited(t *testing.T) {
	store, key := newStore(t)
	for range maxSessionsPerKey + 5 {
		token := testutil.Must(store.CreateSession(t.Context(), key.Key))
		expectError(t, getError(store.IdentifySession(t.Context(), token)), nil)
	}
	var count int
	if err := store.DB.LookupRow(t.Context(), `SELECT COUNT(*) FROM sessions`, nil, &count); err != nil || count != maxSessionsPerKey {
		t.Errorf("got %d sessions and error %v, expected %d", count, err, maxSessionsPerKey)
	}
}

func TestConcurrentRepeatsCreateOneKey(t *testing.T) {
	source := dbtest.CreateSource(t)
	stores := []Store{{DB: dbtest.Open(t, source)}, {DB: dbtest.Open(t, source)}}
	firstKeys, secondKeys := make([]NewKey, 10), make([]NewKey, 10)
	var requests sync.WaitGroup
	for i := range firstKeys {
		requests.Go(func() {
			firstKeys[i] = testutil.Must(stores[i%2].CreateOnce(t.Context(), "form"))
			secondKeys[i] = testutil.Must(stores[i%2].AddKeyOnce(t.Context(), firstKeys[i].Account, Limits{}, "form"))
		})
	}
	requests.Wait()
	for i := range firstKeys {
		if firstKeys[i] != firstKeys[0] || secondKeys[i] != secondKeys[0] {
			t.Errorf("request %d: got %+v and %+v, expected %+v and %+v", i, firstKeys[i], secondKeys[i], firstKeys[0], secondKeys[0])
		}
	}
	accounts := testutil.Must(stores[0].List(t.Context()))
	if keys := testutil.Must(stores[0].ListKeys(t.Context(), accounts[0].ID)); len(accounts) != 1 || len(keys) != 2 {
		t.Errorf("got %d accounts and %d keys, expected 1 and 2", len(accounts), len(keys))
	}
	expectError(t, getError(stores[0].Identify(t.Context(), secondKeys[0].Secret)), nil)
}

func TestIdempotencyKeyIsScopedAndCannotRestoreRevokedKey(t *testing.T) {
	store, owner := newStore(t)
	other := testutil.Must(store.Create(t.Context()))
	key := testutil.Must(store.AddKeyOnce(t.Context(), owner.Account, Limits{}, "form"))
	if actual := testutil.Must(store.AddKeyOnce(t.Context(), other.Account, Limits{}, "form")).Account; actual != other.Account {
		t.Errorf("got a key of %s, expected one of %s", actual, other.Account)
	}
	expectError(t, store.Revoke(t.Context(), owner.Account, key.ID, false), nil)
	expectError(t, getError(store.AddKeyOnce(t.Context(), owner.Account, Limits{}, "form")), errCreatedKeyRevoked)
}
