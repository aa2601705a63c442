package server

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/billing/account"
)

// Limits bound the resources that requests may use. A zero field selects its default.
type Limits struct {
	MaxBodyBytes      int
	MaxTotalBodyBytes int // of all requests in flight
	MaxRequestsPerKey int
	MaxConnections    int
}

// accountShareDivisor limits one account to this fraction of the total body limit.
const accountShareDivisor = 4

func (l Limits) bodyLimit() int { return cmp.Or(l.MaxBodyBytes, 16<<20) }

func (l Limits) totalBodyLimit() int {
	return max(l.MaxTotalBodyBytes, accountShareDivisor*(l.bodyLimit()+1))
}

// inFlightCounters tracks the requests in flight and the sizes of their bodies.
type inFlightCounters struct {
	mu             sync.Mutex
	requestsByKey  map[string]int // by key id
	bytesByAccount map[string]int
	totalBytes     int
}

func addCount(counts map[string]int, name string, delta int) {
	counts[name] += delta
	if counts[name] == 0 {
		delete(counts, name)
	}
}

// A reservation is one request's share of the in-flight counters. It wraps the request's body,
// and counts the bytes as they arrive, because Content-Length is untrusted.
type reservation struct {
	*Server
	caller        *account.Caller // nil without billing
	body          io.Reader
	reservedBytes int
}

func (s *Server) admitRequest(caller *account.Caller, body io.Reader) (*reservation, error) {
	if caller != nil {
		if err := s.Billing.Admit(*caller); err != nil {
			return nil, err
		}
		s.inFlight.mu.Lock()
		defer s.inFlight.mu.Unlock()
		if maxRequests := cmp.Or(s.Limits.MaxRequestsPerKey, 256); s.inFlight.requestsByKey[caller.ID] >= maxRequests {
			return nil, &llamada.Error{Kind: llamada.KindRateLimited, Message: fmt.Sprintf(
				"This key is at its limit of %d requests at a time.", maxRequests)}
		}
		s.inFlight.requestsByKey[caller.ID]++
	}
	return &reservation{Server: s, caller: caller, body: body}, nil
}

func (r *reservation) release() {
	r.inFlight.mu.Lock()
	defer r.inFlight.mu.Unlock()
	if r.reserveBytes(-r.reservedBytes); r.caller != nil {
		addCount(r.inFlight.requestsByKey, r.caller.ID, -1)
	}
}

// reserveBytes adds size, which may be negative, and returns the total of the caller's account.
// All accounts without funds share one total, because anyone can create any number of them.
func (r *reservation) reserveBytes(size int) int {
	r.reservedBytes += size
	r.inFlight.totalBytes += size
	if r.caller == nil {
		return 0
	}
	accountID := r.caller.Account
	if r.caller.Balance == 0 {
		accountID = ""
	}
	addCount(r.inFlight.bytesByAccount, accountID, size)
	return r.inFlight.bytesByAccount[accountID]
}

// bytesPerJSONValue is added to a body's size for each JSON value, because a short value
// uses twenty times its length in memory once it is parsed.
const bytesPerJSONValue = 4

func (r *reservation) Read(buffer []byte) (int, error) {
	n, err := r.body.Read(buffer)
	size := n
	for _, delimiter := range []string{",", "[", "{"} {
		size += bytesPerJSONValue * bytes.Count(buffer[:n], []byte(delimiter))
	}
	size = min(size, r.Limits.bodyLimit()+1-r.reservedBytes) // so that a single body within the limit always fits
	r.inFlight.mu.Lock()
	defer r.inFlight.mu.Unlock()
	switch maxTotalBytes := r.Limits.totalBodyLimit(); {
	case r.reserveBytes(size) > maxTotalBytes/accountShareDivisor:
		err = &llamada.Error{Kind: llamada.KindRateLimited, Message: fmt.Sprintf(
			"This account's requests in flight exceed their limit of %d MiB in total.", maxTotalBytes/accountShareDivisor>>20)}
	case r.inFlight.totalBytes > maxTotalBytes:
		err = &llamada.Error{Kind: llamada.KindOverloaded, Message: fmt.Sprintf(
			"The server's requests in flight are at their limit of %d MiB in total. Try again shortly.", maxTotalBytes>>20)}
	default:
		return n, err
	}
	r.reserveBytes(-r.reservedBytes) // release immediately, so that other requests can finish
	return n, err
}

// readSmallBody reads the body of an account or top-up request. No reservation counts it, so its limit is small.
func readSmallBody(r *http.Request) ([]byte, error) {
	return readLimitedBody(4<<10, r.Body, r.ContentLength)
}

func formatBytes(size int) string {
	if size < 1<<20 {
		return fmt.Sprintf("%d KiB", size>>10)
	}
	return fmt.Sprintf("%d MiB", size>>20)
}

func readLimitedBody(maxBytes int, body io.Reader, contentLength int64) (_ []byte, err error) {
	data := bytes.NewBuffer(make([]byte, 0, min(contentLength, int64(maxBytes), 64<<10)+bytes.MinRead))
	if contentLength <= int64(maxBytes) {
		_, err = data.ReadFrom(io.LimitReader(body, int64(maxBytes)+1))
	}
	_, isClientError := errors.AsType[*llamada.Error](err)
	switch {
	case contentLength > int64(maxBytes) || data.Len() > maxBytes:
		return nil, &llamada.Error{Kind: llamada.KindTooLarge,
			Message: "The request's body exceeds the limit of " + formatBytes(maxBytes) + "."}
	case isClientError:
		return nil, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, &llamada.Error{Kind: llamada.KindInvalid, Message: fmt.Sprintf(
			"The request did not arrive within the limit of %.0f seconds.", requestTimeout.Seconds())}
	case err != nil:
		return nil, &llamada.Error{Kind: llamada.KindInvalid, Message: "The request's body is truncated."}
	}
	return api.DecodeBodyText(data.Bytes())
}
