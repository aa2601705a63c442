package replica

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/llamada/llamada"
)

// Causes for the log.
var (
	errStalled   = errors.New("no output within the stall timeout")
	errUnhealthy = errors.New("the health check failed")
)

// Errors for the client.
var (
	errUnavailable = &llamada.Error{Kind: llamada.KindOverloaded, Message: "The model's engine is down or busy. Try again shortly."}

	errInterrupted = &llamada.Error{Kind: llamada.KindEngine, Message: "The model's engine failed in the middle of the answer. Try again."}

	errErrorResponse = &llamada.Error{Kind: llamada.KindEngine,
		Message: "The model's engine returned an error. The server's log has the cause."}

	errRepeatedFailure = &llamada.Error{Kind: llamada.KindEngine, Message: fmt.Sprintf(
		"%d replicas of the model's engine failed on this request, so it was not sent to the others.", maxSuspectedCrashes)}
)

// A StatusError is the HTTP status of an engine's error response. The body is dropped, since it may quote the prompt.
type StatusError int

func (s StatusError) Error() string {
	return fmt.Sprintf("HTTP status %d %s", int(s), http.StatusText(int(s)))
}

// getErrorKind returns "" if err is not a [llamada.Error].
func getErrorKind(err error) llamada.ErrorKind {
	if apiErr, ok := errors.AsType[*llamada.Error](err); ok {
		return apiErr.Kind
	}
	return ""
}

// isClientError reports whether every replica would reject the request.
func isClientError(err error) bool {
	kind := getErrorKind(err)
	return kind == llamada.KindInvalid || kind == llamada.KindOverflow || kind == llamada.KindTooLarge
}

// isBusy reports whether the replica responded that it is at capacity.
func isBusy(err error) bool {
	status, _ := errors.AsType[StatusError](err)
	return status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable || getErrorKind(err) == llamada.KindOverloaded
}

// isRejection reports whether the replica declined to run the request, which therefore cannot have crashed it.
func isRejection(err error) bool {
	if status, ok := errors.AsType[StatusError](err); ok && status < http.StatusInternalServerError {
		return true
	}
	switch getErrorKind(err) {
	case llamada.KindUnauthorized, llamada.KindForbidden, llamada.KindNoFunds, llamada.KindUnknownModel:
		return true
	default:
		return isBusy(err)
	}
}

// newAPIError returns the client's error for a replica's failure.
func newAPIError(err error, hasOutput bool) error {
	_, hasStatus := errors.AsType[StatusError](err)
	switch {
	case isBusy(err):
		return errUnavailable
	case hasOutput:
		return errInterrupted
	case hasStatus || getErrorKind(err) != "":
		return errErrorResponse
	default:
		return errUnavailable
	}
}

// reportFailure logs a failed attempt, and triggers a health check of its replica.
func (p *Pool) reportFailure(r *replica, err error) {
	select {
	case r.checkRequests <- struct{}{}:
	default:
	}
	cause := err.Error()
	if kind := getErrorKind(err); kind != "" { // its message may quote the request
		cause = "an error response of the kind " + string(kind)
	}
	p.Log.Warn("a replica failed a request", "url", r.url, "cause", cause)
}
