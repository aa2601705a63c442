package server

import (
	"bytes"
	"encoding/json/jsontext"
	"net/http"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/serve/gateway"
)

func (s *Server) addTopUpRoutes(prefix string) {
	s.addRoute(prefix+"/v1/topups", methodHandlers{
		http.MethodGet:  s.requireTopUps(s.requireOwner(s.listTopUps)),
		http.MethodPost: s.requireTopUps(s.requireOwner(s.openTopUp)),
	})
	s.addRoute(prefix+"/v1/topups/methods", methodHandlers{http.MethodGet: s.requireTopUps(s.requireBilling(s.listPaymentMethods))})
	s.addRoute(prefix+"/v1/topups/{id}", methodHandlers{http.MethodGet: s.requireTopUps(s.requireOwner(s.showTopUp))})
}

func (s *Server) requireTopUps(handle handler) handler {
	return func(w http.ResponseWriter, r *http.Request, models *gateway.Gateway) error {
		if s.TopUps == nil {
			return &llamada.Error{Kind: llamada.KindNoRoute, Message: "This server accepts no top-ups. Ask its operator for credit."}
		}
		return handle(w, r, models)
	}
}

func (s *Server) listPaymentMethods(w http.ResponseWriter, _ *http.Request) error {
	return writeResult(w, api.Object{"data": s.TopUps.Methods()}, nil)
}

func (s *Server) openTopUp(w http.ResponseWriter, r *http.Request, caller account.Caller) error {
	body, err := readSmallBody(r)
	if err != nil {
		return err
	}
	var request struct {
		Method string         `json:"method"`
		Amount jsontext.Value `json:"amount"` // a number or a string
	}
	if err := decodeStrictJSON(body, &request); err != nil {
		return llamada.Invalid("body", `%v; write it as {"method": %q, "amount": "20.00"}`, err, s.TopUps.Methods()[0].ID)
	}
	var amount money.Amount
	if request.Amount != nil && request.Amount.Kind() != 'n' {
		amount, err = money.Parse(string(bytes.Trim(request.Amount, `"`)))
		if err != nil {
			return llamada.Invalid("amount", "%v", err)
		}
	}
	topUp, err := s.TopUps.OpenOnce(r.Context(), caller.Account, request.Method, amount, "")
	return writeResult(w, topUp, err)
}

func (s *Server) showTopUp(w http.ResponseWriter, r *http.Request, caller account.Caller) error {
	topUp, err := s.TopUps.Get(r.Context(), caller.Account, r.PathValue("id"))
	return writeResult(w, topUp, err)
}

func (s *Server) listTopUps(w http.ResponseWriter, r *http.Request, caller account.Caller) error {
	topUps, err := s.TopUps.List(r.Context(), caller.Account)
	return writeResult(w, api.Object{"data": topUps}, err)
}
