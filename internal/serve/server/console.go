package server

import (
	"context"
	"net/http"

	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/serve/console"
)

func (s *Server) addConsoleRoutes() {
	console.Mount(s.routes, func(r *http.Request) console.Environment {
		return console.Environment{
			Site: s.Site, Gateway: s.gateway.Load(), Billing: s.Billing, TopUps: s.TopUps,
			ServerKey: s.Key, IsRequestLogEnabled: s.LogRequests, Origin: s.getOrigin(r), ClientAddress: s.getClientAddress(r),
			Authenticate: s.authenticateKey, ServeChat: s.serveConsoleChat,
		}
	})
}

// consoleCallerKey is the context key for the *account.Caller of a request that a console session has authenticated.
type consoleCallerKey struct{}

// serveConsoleChat routes a playground request to Chat Completions, so that the API's limits and charges apply.
func (s *Server) serveConsoleChat(w http.ResponseWriter, r *http.Request, caller *account.Caller) {
	r = r.Clone(context.WithValue(r.Context(), consoleCallerKey{}, caller))
	r.URL.Path, r.URL.RawPath = "/v1/chat/completions", ""
	s.routes.ServeHTTP(w, r)
}
