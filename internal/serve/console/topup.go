package console

import (
	"fmt"
	"html/template"
	"image/color"
	"slices"
	"strings"

	"github.com/boombuler/barcode/qr"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/billing/topup"
)

func requireTopUps(next pageHandler) pageHandler {
	return func(p *pageRequest) error {
		if p.TopUps == nil {
			return &llamada.Error{Kind: llamada.KindNoRoute, Message: "This server accepts no payments. Ask its operator for funds."}
		}
		return requireOwner(next)(p)
	}
}

func showTopUpForm(p *pageRequest) error { return p.renderTopUpForm("", "10", nil) }

// renderTopUpForm selects the first available method if methodID is empty.
func (p *pageRequest) renderTopUpForm(methodID, amountText string, formError error) error {
	history, err := p.TopUps.List(p.r.Context(), p.Caller.Account)
	if err != nil {
		return err
	}
	methods := p.TopUps.Methods()
	if index := slices.IndexFunc(methods, func(method topup.Method) bool { return method.Available }); methodID == "" && index >= 0 {
		methodID = methods[index].ID
	}
	page := map[string]any{"Methods": methods, "MethodID": methodID, "Amount": amountText, "History": history}
	return p.renderPage("topup", page, formError)
}

func openTopUp(p *pageRequest) error {
	form, err := p.parseForm()
	if err != nil {
		return err
	}
	methodID, amountText := form.Get("method"), strings.TrimSpace(form.Get("amount"))
	var amount money.Amount
	if amountText != "" {
		amount, err = money.Parse(amountText)
		if err != nil {
			return p.renderTopUpForm(methodID, amountText, llamada.Invalid("amount", "%v", err))
		}
	}
	idempotencyKey, err := getIdempotencyKey(form)
	if err != nil {
		return p.renderTopUpForm(methodID, amountText, err)
	}
	topUp, err := p.TopUps.OpenOnce(p.r.Context(), p.Caller.Account, methodID, amount, idempotencyKey)
	if err != nil {
		return p.renderTopUpForm(methodID, amountText, err)
	}
	return p.redirect("/topup/" + topUp.ID)
}

// A topUpView is the data of a top-up's page.
type topUpView struct {
	topup.TopUp
	Balance money.Amount
}

func showTopUp(p *pageRequest) error {
	topUp, err := p.TopUps.Get(p.r.Context(), p.Caller.Account, p.r.PathValue("id"))
	if err != nil {
		return err
	}
	// p.Caller.Balance was read before the top-up, and may not include its credit.
	owner, err := p.Billing.Accounts.Get(p.r.Context(), p.Caller.Account)
	if err != nil {
		return err
	}
	return p.renderPage("payment", topUpView{topUp, owner.Balance}, nil)
}

// ShouldPoll reports whether a payment may still arrive or become final.
func (v topUpView) ShouldPoll() bool { return v.State != topup.Credited }

// PaymentURL marks the URI as trusted, because html/template filters its scheme. The server built it, so it holds no user input.
func (v topUpView) PaymentURL() template.URL { return template.URL(v.URI) }

// An svgImage is a square image made of one SVG path.
type svgImage struct {
	Size int
	Path string
}

// RenderQRCode returns the URI as a QR code, with the quiet zone that scanners need.
func (v topUpView) RenderQRCode() (svgImage, error) {
	const quietZoneModules = 4
	code, err := qr.Encode(v.URI, qr.M, qr.Auto)
	if err != nil {
		return svgImage{}, err
	}
	var path strings.Builder
	size := code.Bounds().Dx()
	for y := range size {
		for x := range size {
			if code.At(x, y) == color.Black {
				fmt.Fprintf(&path, "M%d %dh1v1h-1z", quietZoneModules+x, quietZoneModules+y)
			}
		}
	}
	return svgImage{size + 2*quietZoneModules, path.String()}, nil
}
