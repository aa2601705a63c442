package billing

import (
	"context"
	"hash/maphash"
	"net/netip"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
)

// IsSignUpEnabled reports whether unauthenticated clients may create accounts.
func (s *Service) IsSignUpEnabled() bool { return s.limits.signups.Burst() > 0 }

// SignUpOnce creates an account for an unauthenticated client, whose address only selects a rate limiter in memory.
// Repeating a non-empty idempotencyKey returns the first call's key, and is exempt from the rate limits.
func (s *Service) SignUpOnce(ctx context.Context, client netip.Addr, idempotencyKey string) (account.NewKey, error) {
	if !s.IsSignUpEnabled() {
		return account.NewKey{}, &llamada.Error{Kind: llamada.KindForbidden,
			Message: "This server's operator makes the accounts. Ask them for a key."}
	}
	isRepeated, err := s.Accounts.IsRepeatedSignUp(ctx, idempotencyKey)
	if err == nil && !isRepeated {
		err = s.limits.admitSignUp(client.Unmap())
	}
	if err != nil {
		return account.NewKey{}, s.ToClientError(err)
	}
	key, err := s.Accounts.CreateOnce(ctx, idempotencyKey)
	return key, s.ToClientError(err)
}

// admitSignUp applies only the overall limit to a client address that is not public, since it may be a proxy's.
func (l *rateLimits) admitSignUp(client netip.Addr) error {
	if client.IsGlobalUnicast() && !client.IsPrivate() {
		network, _ := client.Prefix(min(client.BitLen(), 56)) // an IPv6 subscriber typically has a /56
		bucketIndex := maphash.Comparable(l.seed, network) % networkBucketCount
		if limiter := getLimiter(l, &l.byNetwork, bucketIndex, maxSignupsPerHourPerNetwork, time.Hour); !limiter.Allow() {
			return newRateLimitError(limiter, "Too many accounts have been made from your network.")
		}
	}
	if !l.signups.Allow() {
		return newRateLimitError(l.signups, "Too many accounts are being made.")
	}
	return nil
}
