package billing

import (
	"fmt"
	"hash/maphash"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/ttlcache"
	"github.com/llamada/llamada/internal/billing/account"
)

// Failed requests are free, so those that a caller causes are rate-limited per account.
const (
	maxFailuresPerMinute = 300
	rejectionWeight      = 1  // of a request that used no engine time
	engineTimeWeight     = 10 // of a request that used engine time

	// maxLockout bounds how long a burst of parallel failures blocks their account.
	maxLockout = time.Hour
)

// A reply that the engine interrupts is free, but a caller may know how to cause that. So each account has an allowance of such
// tokens, past which it pays for what it received. Nothing is rejected, so an outage blocks no request.
const (
	maxFreeTokensPerHour = 100_000
	inputTokensPerOutput = 10 // the number of uncached prompt tokens that count as one output token
)

const (
	maxSignupsPerHourPerNetwork = 10

	// networkBucketCount is small, so that a bucket's index identifies no network.
	networkBucketCount = 1 << 14

	maxTrackedLimiters = 1 << 18
)

// rateLimits holds one gateway's token buckets, in memory.
type rateLimits struct {
	mu       sync.Mutex
	byCaller ttlcache.Cache[string, *rate.Limiter] // requests by key id, failures by account id, and disconnects by account id and model

	freeTokens ttlcache.Cache[string, *rate.Limiter] // by account id

	signups   *rate.Limiter
	seed      maphash.Seed
	byNetwork ttlcache.Cache[uint64, *rate.Limiter]
}

func newRateLimits(signupsPerMinute int) *rateLimits {
	l := &rateLimits{signups: newLimiter(signupsPerMinute, time.Minute), seed: maphash.MakeSeed()}
	l.byCaller.TTL, l.freeTokens.TTL, l.byNetwork.TTL = maxLockout, time.Hour, time.Hour
	return l
}

func newLimiter(burst int, refillTime time.Duration) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(float64(burst)/refillTime.Seconds()), burst)
}

// getLimiter returns the limiter for key, and creates it if needed. One that has expired from cache would have refilled by now.
func getLimiter[K comparable](l *rateLimits, cache *ttlcache.Cache[K, *rate.Limiter], key K, burst int, refillTime time.Duration,
) *rate.Limiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	limiter, ok := cache.Get(key)
	if !ok {
		limiter = newLimiter(burst, refillTime)
		cache.Put(key, limiter, 1, maxTrackedLimiters)
	}
	return limiter
}

func newRateLimitError(limiter *rate.Limiter, reason string) error {
	seconds := max(0, 1-limiter.Tokens()) / float64(limiter.Limit())
	delay := time.Duration(seconds+1) * time.Second
	return &llamada.Error{Kind: llamada.KindRateLimited, RetryAfter: delay, Message: fmt.Sprintf("%s Try again in %v.", reason, delay)}
}

// countFailure takes weight tokens from the account's bucket, even if it is empty. Parallel requests are admitted before any of
// them fails, so only a negative token count holds their average rate to the limit.
func (l *rateLimits) countFailure(accountID string, weight int) {
	limiter := getLimiter(l, &l.byCaller, accountID, maxFailuresPerMinute, time.Minute)
	if limiter.Tokens() > -maxFailuresPerMinute*maxLockout.Minutes() {
		limiter.ReserveN(time.Now(), weight)
	}
}

// countDisconnect counts a client that disconnected while it waited for model's engine. The engine may have hung, so these
// are limited per model, and the token count never goes negative: the limit ends with the outage.
func (l *rateLimits) countDisconnect(accountID, model string) {
	getLimiter(l, &l.byCaller, accountID+"/"+model, maxFailuresPerMinute, time.Minute).Allow()
}

func (l *rateLimits) checkDisconnects(accountID, model string) error {
	if limiter, ok := l.byCaller.Get(accountID + "/" + model); ok && limiter.Tokens() < 1 {
		return newRateLimitError(limiter, "Too many of this account's requests to this model were canceled before it started.")
	}
	return nil
}

// takeFreeTokens deducts the usage of an interrupted reply from the account's allowance, and reports whether that covers it.
func (l *rateLimits) takeFreeTokens(accountID string, usage llamada.Usage) bool {
	tokenCount := min(maxFreeTokensPerHour, usage.Output+usage.Reasoning+usage.Input/inputTokensPerOutput)
	return getLimiter(l, &l.freeTokens, accountID, maxFreeTokensPerHour, time.Hour).AllowN(time.Now(), tokenCount)
}

// Admit returns an error if caller is suspended or past a rate limit.
func (s *Service) Admit(caller account.Caller) error {
	if caller.Suspended {
		return account.ErrSuspended
	}
	if limiter, ok := s.limits.byCaller.Get(caller.Account); ok && limiter.Tokens() < 1 {
		return newRateLimitError(limiter, "Too many of this account's requests have failed or gone unpaid.")
	}
	if maxTokens := caller.PerMinute; maxTokens != nil {
		if limiter := getLimiter(s.limits, &s.limits.byCaller, caller.ID, *maxTokens, time.Minute); !limiter.Allow() {
			return newRateLimitError(limiter, fmt.Sprintf("This key is past its rate limit of %d requests a minute.", *maxTokens))
		}
	}
	return nil
}

// CountUnpaid counts a free request that used server time, but no engine time, toward the account's limit on failures.
func (s *Service) CountUnpaid(caller account.Caller) {
	s.limits.countFailure(caller.Account, rejectionWeight)
}
