// Package console is the web UI of a server. Its pages are rendered on the server.
package console

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/topup"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/gateway"
)

// An Environment is the server's state at the time of one request.
type Environment struct {
	Site    config.Site
	Gateway *gateway.Gateway // nil while the models load
	Billing *billing.Service // nil without [billing]
	TopUps  *topup.Service   // nil without a payment method

	ServerKey           string // the API key of a server without billing, if it has one
	IsRequestLogEnabled bool

	Origin        *url.URL // the server's, as the browser sees it
	ClientAddress netip.Addr

	// Authenticate checks an API key as the API does. The caller is nil without billing.
	Authenticate func(ctx context.Context, key string) (*account.Caller, error)

	// ServeChat handles a Chat Completions request of a caller that is already authenticated.
	ServeChat func(http.ResponseWriter, *http.Request, *account.Caller)
}

type console struct {
	getEnvironment func(*http.Request) Environment
	usageCache     ledger.UsageCache
	lintQueue      *lintQueue
	signingKeys    signingKeyCache
}

// A pageRequest is one request to the console. Templates use its exported fields and methods.
type pageRequest struct {
	Environment
	w http.ResponseWriter
	r *http.Request

	sessions     sessionStore    // nil if the server requires no key
	sessionToken string          // empty unless signed in
	sessionError error           // why the cookie could not be checked, such as a database outage
	Caller       *account.Caller // nil unless signed in with billing
}

// A pageHandler returns an error only if it has written nothing.
type pageHandler func(*pageRequest) error

// Mount adds the console's routes to mux.
func Mount(mux *http.ServeMux, getEnvironment func(*http.Request) Environment) {
	c := &console{getEnvironment: getEnvironment, lintQueue: newLintQueue()}
	mux.HandleFunc("GET /static/{name}", serveStatic)
	for pattern, handler := range map[string]pageHandler{
		"GET /{$}":     showHome,
		"GET /terms":   newTemplateHandler("terms"),
		"GET /privacy": newTemplateHandler("privacy"),

		"GET /signin":   showSignInForm,
		"POST /signin":  signIn,
		"POST /signout": signOut,
		"GET /signup":   requireBilling(newTemplateHandler("signup")),
		"POST /signup":  requireBilling(signUp),

		"GET /playground":        requireSession(newTemplateHandler("playground")),
		"POST /playground/check": requireSession(c.lintTools),
		"POST /playground/chat":  requireSession(forwardChat),

		"GET /account":                   requireBilling(requireSession(showAccount)),
		"GET /account/keys":              requireBilling(requireSession(showAccount)), // the browser's URL after the form is posted
		"POST /account/keys":             requireKeyConfirmation(addKey),
		"POST /account/keys/{id}/revoke": requireKeyConfirmation(revokeKey),
		"GET /usage":                     requireOwner(c.showUsage),
		"GET /usage.csv":                 requireOwner(exportUsage),

		"GET /topup":      requireTopUps(showTopUpForm),
		"POST /topup":     requireTopUps(openTopUp),
		"GET /topup/{id}": requireTopUps(showTopUp),
	} {
		mux.Handle(pattern, c.newHTTPHandler(handler))
	}
}

func (c *console) newHTTPHandler(handler pageHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		setSecurityHeaders(w.Header())
		p := &pageRequest{Environment: c.getEnvironment(r), w: w, r: r}
		if p.Billing != nil {
			p.sessions = databaseSessions{p.Billing}
		} else if p.ServerKey != "" {
			p.sessions = signedSessions{p.ServerKey, &c.signingKeys}
		}
		err := p.checkOrigin()
		if err == nil {
			p.loadSession()
			err = handler(p)
		}
		if err != nil {
			p.writeError(err)
		}
	}
}

func newTemplateHandler(templateName string) pageHandler {
	return func(p *pageRequest) error { return p.renderPage(templateName, nil, nil) }
}

func requireBilling(next pageHandler) pageHandler {
	return func(p *pageRequest) error {
		if p.Billing == nil {
			return &llamada.Error{Kind: llamada.KindNoRoute, Message: "This server has no accounts."}
		}
		return next(p)
	}
}

// RequiresKey reports whether the server authenticates its clients.
func (p *pageRequest) RequiresKey() bool { return p.sessions != nil }

// IsAuthorized reports whether the client may use the models.
func (p *pageRequest) IsAuthorized() bool { return !p.RequiresKey() || p.sessionToken != "" }

func requireSession(next pageHandler) pageHandler {
	return func(p *pageRequest) error {
		switch {
		case p.IsAuthorized():
			return next(p)
		case p.sessionError != nil:
			return p.sessionError
		case p.r.Method == http.MethodPost:
			return &llamada.Error{Kind: llamada.KindUnauthorized, Message: "You are signed out. Sign in again."}
		default:
			return p.redirect("/signin?" + url.Values{"next": {p.r.URL.Path}}.Encode())
		}
	}
}

// IsOwner reports whether the client signed in with a key without limits, and so may manage the account.
func (p *pageRequest) IsOwner() bool { return p.Caller != nil && !p.Caller.HasLimits() }

func requireOwner(next pageHandler) pageHandler {
	return requireBilling(requireSession(func(p *pageRequest) error {
		if !p.IsOwner() {
			return account.ErrLimitedKey
		}
		return next(p)
	}))
}

func (p *pageRequest) redirect(path string) error {
	http.Redirect(p.w, p.r, path, http.StatusSeeOther)
	return nil
}
