package console

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/billing"
	"github.com/llamada/llamada/internal/billing/account"
)

// A sessionStore issues the tokens for the session cookie. Browsers send a cookie to every port of a host,
// so a token is not an API key and does not reveal one. It is valid on every gateway and across restarts,
// until it expires or its key is revoked.
type sessionStore interface {
	createSession(ctx context.Context, caller *account.Caller) (token string, err error)
	// identifySession returns [account.ErrUnknownKey] for an invalid token. The caller is nil without billing.
	identifySession(ctx context.Context, token string) (*account.Caller, error)
	deleteSession(ctx context.Context, token string)
}

// databaseSessions is the store of a server with billing. The database holds a hash of each token.
type databaseSessions struct{ billing *billing.Service }

func (s databaseSessions) createSession(ctx context.Context, caller *account.Caller) (string, error) {
	return s.billing.Accounts.CreateSession(ctx, caller.Key)
}

func (s databaseSessions) identifySession(ctx context.Context, token string) (*account.Caller, error) {
	caller, err := s.billing.Accounts.IdentifySession(ctx, token)
	return &caller, err
}

// deleteSession only logs a database error, because signing out must work during an outage too.
func (s databaseSessions) deleteSession(ctx context.Context, token string) {
	_ = s.billing.ToClientError(s.billing.Accounts.DeleteSession(context.WithoutCancel(ctx), token))
}

// signedSessions is the store of a server with one key and no database. A token is an expiry time and its HMAC.
type signedSessions struct {
	serverKey   string
	signingKeys *signingKeyCache
}

const signedSessionTTL = 7 * 24 * time.Hour

func (s signedSessions) createSession(context.Context, *account.Caller) (string, error) {
	return s.formatToken(time.Now().Add(signedSessionTTL).Unix()), nil
}

func (s signedSessions) identifySession(_ context.Context, token string) (*account.Caller, error) {
	timestamp, _, _ := strings.Cut(token, ".")
	expiresAt, err := strconv.ParseInt(timestamp, 10, 64)
	if err != nil || expiresAt <= time.Now().Unix() || !hmac.Equal([]byte(token), []byte(s.formatToken(expiresAt))) {
		return nil, account.ErrUnknownKey
	}
	return nil, nil
}

// deleteSession does nothing, because the server keeps no state for a signed token.
func (signedSessions) deleteSession(context.Context, string) {}

func (s signedSessions) formatToken(expiresAt int64) string {
	mac := hmac.New(sha256.New, s.signingKeys.deriveKey(s.serverKey))
	mac.Write(strconv.AppendInt(nil, expiresAt, 10))
	return fmt.Sprintf("%d.%x", expiresAt, mac.Sum(nil))
}

// A signingKeyCache holds the HMAC key that was last derived from a server key.
type signingKeyCache struct {
	mu         sync.Mutex
	serverKey  string
	signingKey []byte
}

func (c *signingKeyCache) deriveKey(serverKey string) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.serverKey != serverKey {
		c.serverKey, c.signingKey = serverKey, api.DeriveKey(serverKey, "llamada console session")
	}
	return c.signingKey
}
