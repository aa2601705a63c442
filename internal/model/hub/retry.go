package hub

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/llamada/llamada/internal/base/retry"
)

const (
	// maxAttempts is the number of consecutive requests that may fail with no progress.
	maxAttempts = 4

	// maxRetryAfter is the length of the hub's rate limit window.
	maxRetryAfter = 5 * time.Minute
)

// A transientError is a response with the status 408, 429 or 5xx.
type transientError struct {
	error
	retryAfter time.Duration // 0 if the response has none
}

// rateLimitResetPattern matches the seconds until the reset in a header such as RateLimit: "api";r=0;t=55.
var rateLimitResetPattern = regexp.MustCompile(`\bt=(\d+)`)

// markIfTransient returns err, as a transientError if a retry may get a different response.
func markIfTransient(response *http.Response, err error) error {
	status := response.StatusCode
	if status != http.StatusRequestTimeout && status != http.StatusTooManyRequests && status < http.StatusInternalServerError {
		return err
	}
	delayText := response.Header.Get("Retry-After")
	match := rateLimitResetPattern.FindStringSubmatch(response.Header.Get("RateLimit"))
	if match != nil && status == http.StatusTooManyRequests {
		delayText = cmp.Or(delayText, match[1])
	}
	seconds, _ := strconv.ParseUint(delayText, 10, 16) // 0 for a date, which leaves the delay to the backoff
	return transientError{err, min(time.Duration(seconds)*time.Second, maxRetryAfter)}
}

// waitForRetry sleeps for backoff's next delay, or for the delay that the response behind err requested.
func (c *Client) waitForRetry(ctx context.Context, backoff *retry.Backoff, err error) error {
	transient, _ := errors.AsType[transientError](err)
	if transient.retryAfter > 0 {
		c.printProgress("Waiting %v before retrying, as the hub requests\n", transient.retryAfter)
	}
	return backoff.Wait(ctx, transient.retryAfter)
}

// runWithRetries repeats a metadata request while it fails with a transientError. Each attempt has its own timeout.
func runWithRetries[T any](ctx context.Context, c *Client, send func(context.Context) (T, error)) (T, error) {
	backoff := c.backoff
	for attemptCount := 1; ; attemptCount++ {
		attemptCtx, cancel := context.WithTimeout(ctx, c.metadataTimeout)
		result, err := send(attemptCtx)
		cancel()
		if _, isTransient := errors.AsType[transientError](err); !isTransient || attemptCount == maxAttempts {
			return result, err
		}
		if err := c.waitForRetry(ctx, &backoff, err); err != nil {
			return result, err
		}
	}
}
