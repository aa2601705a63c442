package console

import (
	"errors"
	"net/url"
	"strconv"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/money"
)

func showAccount(p *pageRequest) error { return p.renderAccountPage(nil) }

func (p *pageRequest) renderAccountPage(formError error) (err error) {
	var page struct {
		account.Account
		Keys []account.Key
		Form url.Values // the submitted values, which repopulate the form after an error
	}
	page.Keys, page.Form = []account.Key{p.Caller.Key}, p.r.PostForm
	page.Account, err = p.Billing.Accounts.Get(p.r.Context(), p.Caller.Account)
	if err != nil {
		return err
	}
	if p.IsOwner() {
		page.Keys, err = p.Billing.Accounts.ListKeys(p.r.Context(), p.Caller.Account)
		if err != nil {
			return err
		}
	}
	return p.renderPage("account", page, formError)
}

var errKeyNotConfirmed = &llamada.Error{
	Kind:    llamada.KindForbidden,
	Message: "To make or revoke a key, enter the API key that you signed in with.",
}

// requireKeyConfirmation parses the form, and calls next only if it holds the session's API key. Browsers send the session
// cookie to every port of the host, so the cookie alone must not yield a key or lock the owner out.
func requireKeyConfirmation(next pageHandler) pageHandler {
	return requireOwner(func(p *pageRequest) error {
		form, err := p.parseForm()
		if err != nil {
			return err
		}
		caller, err := p.Authenticate(p.r.Context(), strings.TrimSpace(form.Get("key")))
		form.Del("key") // it is no part of the idempotency key
		if errors.Is(err, account.ErrUnknownKey) || err == nil && caller.ID != p.Caller.ID {
			err = errKeyNotConfirmed
		}
		if err != nil {
			return p.renderAccountPage(err)
		}
		return next(p)
	})
}

func addKey(p *pageRequest) error {
	form := p.r.PostForm
	limits, err := parseKeyLimits(form)
	if err != nil {
		return p.renderAccountPage(err)
	}
	idempotencyKey, err := getIdempotencyKey(form)
	if err != nil {
		return p.renderAccountPage(err)
	}
	key, err := p.Billing.Accounts.AddKeyOnce(p.r.Context(), p.Caller.Account, limits, idempotencyKey)
	if err != nil {
		return p.renderAccountPage(err)
	}
	return p.renderPage("key", key, nil)
}

func parseKeyLimits(form url.Values) (limits account.Limits, err error) {
	if text := strings.TrimSpace(form.Get("cap")); text != "" {
		amount, err := money.Parse(text)
		if err != nil {
			return limits, llamada.Invalid("cap", "%v", err)
		}
		limits.Cap = &amount
	}
	if text := strings.TrimSpace(form.Get("requests_per_minute")); text != "" {
		rate, err := strconv.Atoi(text)
		if err != nil {
			return limits, llamada.Invalid("requests_per_minute", "is %q, and must be an integer", text)
		}
		limits.PerMinute = &rate
	}
	return limits, nil
}

// revokeKey treats a key that does not exist as revoked, because a double tap posts the form twice.
func revokeKey(p *pageRequest) error {
	err := p.Billing.Accounts.Revoke(p.r.Context(), p.Caller.Account, p.r.PathValue("id"), false)
	if err != nil && !errors.Is(err, account.ErrNoSuchKey) {
		return p.renderAccountPage(err)
	}
	return p.redirect("/account")
}
