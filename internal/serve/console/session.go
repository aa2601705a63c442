package console

import (
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/llamada/llamada/internal/billing/account"
)

// newSessionCookie returns the cookie for token. An empty token gives a cookie that deletes the browser's.
func (p *pageRequest) newSessionCookie(token string) *http.Cookie {
	cookie := &http.Cookie{Name: "llamada", Value: token, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode}
	cookie.Secure = strings.HasPrefix(p.r.Header.Get("Origin"), "https:") // a TLS proxy may not send X-Forwarded-Proto
	if p.Origin.Scheme == "https" {
		// The prefix prevents session fixation by a sibling domain, whose account the user might then top up.
		cookie.Name, cookie.Secure = "__Host-"+cookie.Name, true
	}
	if token == "" {
		cookie.MaxAge = -1
	}
	return cookie
}

// loadSession signs the client in if its cookie holds a valid token, and deletes a cookie that does not.
func (p *pageRequest) loadSession() {
	emptyCookie := p.newSessionCookie("")
	cookie, err := p.r.Cookie(emptyCookie.Name)
	if err != nil || !p.RequiresKey() {
		return
	}
	switch caller, err := p.sessions.identifySession(p.r.Context(), cookie.Value); {
	case err == nil:
		p.sessionToken, p.Caller = cookie.Value, caller
	case errors.Is(err, account.ErrUnknownKey):
		http.SetCookie(p.w, emptyCookie)
	default:
		p.sessionError = err
	}
}

// replaceSession ends the current session, if any, and sets the cookie to token, which may be empty.
func (p *pageRequest) replaceSession(token string) {
	if p.sessionToken != "" {
		p.sessions.deleteSession(p.r.Context(), p.sessionToken)
	}
	p.w.Header().Set("Set-Cookie", p.newSessionCookie(token).String())
}

func showSignInForm(p *pageRequest) error {
	if !p.RequiresKey() {
		return p.redirect("/")
	}
	return p.renderPage("signin", p.r.URL.Query().Get("next"), nil)
}

// localPathPattern matches the redirect targets that stay on this site.
var localPathPattern = regexp.MustCompile(`^(/\w+)+$`)

func signIn(p *pageRequest) error {
	form, err := p.parseForm()
	if err != nil {
		return err
	}
	key, nextPath := strings.TrimSpace(form.Get("key")), form.Get("next")
	if !p.RequiresKey() {
		return p.renderPage("signin", nextPath, account.ErrUnknownKey)
	}
	caller, err := p.Authenticate(p.r.Context(), key)
	if err != nil {
		return p.renderPage("signin", nextPath, err)
	}
	token, err := p.sessions.createSession(p.r.Context(), caller)
	if err != nil {
		return p.renderPage("signin", nextPath, err)
	}
	p.replaceSession(token)
	switch {
	case localPathPattern.MatchString(nextPath):
		return p.redirect(nextPath)
	case caller != nil:
		return p.redirect("/account")
	default:
		return p.redirect("/")
	}
}

func signOut(p *pageRequest) error {
	p.replaceSession("")
	return p.redirect("/")
}

// signUp creates no session. The user signs in by confirming that the key is saved.
func signUp(p *pageRequest) error {
	form, err := p.parseForm()
	if err != nil {
		return err
	}
	idempotencyKey, err := getIdempotencyKey(form)
	if err != nil && p.Billing.IsSignUpEnabled() {
		return p.renderPage("signup", nil, err)
	}
	key, err := p.Billing.SignUpOnce(p.r.Context(), p.ClientAddress, idempotencyKey)
	if err != nil {
		return p.renderPage("signup", nil, err)
	}
	return p.renderPage("welcome", key, nil)
}
