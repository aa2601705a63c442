// Package server serves a gateway over HTTP: routing, authentication and request limits.
package server

import (
	"cmp"
	"crypto/rand"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/cors"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/billing"
	"github.com/llamada/llamada/internal/billing/topup"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/serve/metrics"
)

// A Server is an [http.Handler]. It responds with 503 until it is given a gateway.
// Set its fields before it serves.
type Server struct {
	// With Billing, clients need an account's key and are charged. With Key, they need
	// that key. With neither, they must connect over loopback.
	Billing *billing.Service
	Key     string

	TopUps *topup.Service // nil without a payment method
	Site   config.Site

	PublicURL      *url.URL // nil derives the origin from each request
	TrustedProxies []netip.Prefix
	Limits         Limits
	LogRequests    bool
	Metrics        *metrics.Metrics

	log                    *slog.Logger
	sealer                 *api.Sealer
	routes                 *http.ServeMux
	cors                   *cors.Cors // nil if no cross-origin request is allowed
	inFlight               inFlightCounters
	unfundedCountSemaphore chan struct{} // serializes the token counting of accounts without funds
	gateway                atomic.Pointer[gateway.Gateway]
	generationLock         atomic.Pointer[sync.RWMutex] // read-locked by the requests that started since the last SetGateway
}

// A handler returns an error only if it has written nothing.
type handler func(http.ResponseWriter, *http.Request, *gateway.Gateway) error

// New returns a server that logs its internal errors, and never a request's text.
func New(log *slog.Logger) *Server {
	s := &Server{Metrics: metrics.New(), log: log, routes: http.NewServeMux()}
	s.sealer = api.NewSealer(s.getSealSecret)
	s.unfundedCountSemaphore = make(chan struct{}, 1)
	s.inFlight.requestsByKey, s.inFlight.bytesByAccount = map[string]int{}, map[string]int{}
	s.generationLock.Store(new(sync.RWMutex))
	s.addRoutes()
	return s
}

// getSealSecret returns a secret that is the same after a restart, and on the other gateways. It is empty on a server
// without authentication, whose clients are all local.
func (s *Server) getSealSecret() string {
	if s.Billing != nil {
		return s.Billing.SealSecret
	}
	return s.Key
}

// SetGateway sets the gateway for new requests. The function that it returns
// waits for the requests that started between the previous call and this one.
func (s *Server) SetGateway(models *gateway.Gateway) (wait func()) {
	s.gateway.Store(models)
	return s.generationLock.Swap(new(sync.RWMutex)).Lock
}

const requestIDHeader = "X-Request-Id"

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	lock := s.generationLock.Load()
	for !lock.TryRLock() {
		lock = s.generationLock.Load()
	}
	defer lock.RUnlock()
	defer getConnection(r).trackRequest()()

	// A client's request id is ignored, because it would put untrusted text in the log.
	id := []string{"req_" + rand.Text()}
	w.Header()[requestIDHeader], w.Header()["Request-Id"] = id, id // Anthropic's SDKs read Request-Id
	recorder := &statusRecorder{ResponseWriter: w, controller: *http.NewResponseController(w)}
	s.Metrics.RecordRequestStart()
	defer s.finishRequest(recorder, r, time.Now())
	switch err := s.checkLoopbackOrigin(r); {
	case err != nil:
		writeError(recorder, r, err)
	case s.cors != nil && isAPIRequest(r):
		s.cors.ServeHTTP(recorder, r, s.routes.ServeHTTP)
	default:
		s.routes.ServeHTTP(recorder, r)
	}
}

// statusClientClosedRequest is nginx's status for a client that disconnected before the response started.
const statusClientClosedRequest = 499

// finishRequest records a request's metrics and recovers from its panic. The recovery in net/http would log
// the panic's value, which may quote the request.
func (s *Server) finishRequest(w *statusRecorder, r *http.Request, startTime time.Time) {
	id, route := w.Header().Get(requestIDHeader), cmp.Or(r.Pattern, "/")
	if value := recover(); value != nil {
		if value != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			s.log.Error("a request panicked", "request", id, "cause", panics.NewError(value))
		}
		if w.status == 0 {
			writeError(w, r, api.ToClientError(nil))
		} else {
			defer panic(http.ErrAbortHandler) // so that the client does not treat the response as complete
		}
	}
	status, elapsed := cmp.Or(w.status, http.StatusOK), time.Since(startTime)
	if status == http.StatusInternalServerError && r.Context().Err() != nil {
		status = statusClientClosedRequest
	}
	s.Metrics.RecordRequestEnd(route, status, elapsed)
	if s.LogRequests {
		s.log.Info("request", "request", id, "route", route, "status", status, "ms", elapsed.Milliseconds())
	}
}

func writeError(w http.ResponseWriter, r *http.Request, err error) {
	clientError := api.ToClientError(err)
	switch clientError.Kind {
	case llamada.KindOverloaded, llamada.KindRateLimited:
		w.Header().Set("Retry-After", strconv.Itoa(max(1, int(clientError.RetryAfter.Seconds()))))
	case llamada.KindNoFunds:
		w.Header().Set("X-Should-Retry", "false")
	case llamada.KindUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	detectVendor(r).WriteError(w, clientError)
}
