package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
)

var errMissingKey = &llamada.Error{
	Kind:    llamada.KindUnauthorized,
	Message: `This server needs an API key. Give it to your SDK, or send it as "Authorization: Bearer KEY".`,
}

// extractKeys returns the API keys from every header and query parameter that SDKs use. Some clients send two.
func extractKeys(r *http.Request) []string {
	keys := []string{"", r.Header.Get("X-Api-Key"), r.Header.Get("X-Goog-Api-Key"), r.URL.Query().Get("key")}
	if scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		keys[0] = strings.TrimSpace(key)
	}
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" })
}

func (s *Server) requiresKey() bool { return s.Billing != nil || s.Key != "" }

// authenticate succeeds if any of the request's keys is valid. The caller is nil without billing.
func (s *Server) authenticate(r *http.Request) (*account.Caller, error) {
	if caller, isFromConsole := r.Context().Value(consoleCallerKey{}).(*account.Caller); isFromConsole || !s.requiresKey() {
		return caller, nil
	}
	keys := extractKeys(r)
	if len(keys) == 0 {
		return nil, errMissingKey
	}
	for _, key := range keys {
		if caller, err := s.authenticateKey(r.Context(), key); !errors.Is(err, account.ErrUnknownKey) {
			return caller, err
		}
	}
	return nil, account.ErrUnknownKey
}

// authenticateKey returns [account.ErrUnknownKey] for an invalid key. The caller is nil without billing.
func (s *Server) authenticateKey(ctx context.Context, key string) (*account.Caller, error) {
	if s.Billing != nil {
		caller, err := s.Billing.Accounts.Identify(ctx, key)
		return &caller, s.Billing.ToClientError(err)
	}
	if sha256.Sum256([]byte(key)) != sha256.Sum256([]byte(s.Key)) { // hashing first prevents a timing attack on s.Key
		return nil, account.ErrUnknownKey
	}
	return nil, nil
}
