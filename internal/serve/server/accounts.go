package server

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/serve/gateway"
)

func (s *Server) addAccountRoutes(prefix string) {
	s.addRoute(prefix+"/v1/accounts", methodHandlers{http.MethodPost: s.requireBilling(s.signUp)})
	s.addRoute(prefix+"/v1/account", methodHandlers{http.MethodGet: s.requireCaller(s.showAccount)})
	s.addRoute(prefix+"/v1/account/usage", methodHandlers{http.MethodGet: s.requireOwner(s.showUsage)})
	s.addRoute(prefix+"/v1/account/keys", methodHandlers{
		http.MethodGet: s.requireOwner(s.listKeys), http.MethodPost: s.requireOwner(s.addKey),
	})
	s.addRoute(prefix+"/v1/account/keys/{id}", methodHandlers{http.MethodDelete: s.requireOwner(s.revokeKey)})
}

// requireBilling responds with 404 on a server without billing.
func (s *Server) requireBilling(handle func(http.ResponseWriter, *http.Request) error) handler {
	return func(w http.ResponseWriter, r *http.Request, _ *gateway.Gateway) error {
		if s.Billing == nil {
			return &llamada.Error{Kind: llamada.KindNoRoute,
				Message: "This server has no accounts, since its config has no [billing] table."}
		}
		w.Header().Set("Cache-Control", "no-store")
		return s.Billing.ToClientError(handle(w, r))
	}
}

type accountHandler func(http.ResponseWriter, *http.Request, account.Caller) error

func (s *Server) requireCaller(handle accountHandler) handler {
	return s.requireBilling(func(w http.ResponseWriter, r *http.Request) error {
		caller, err := s.authenticate(r)
		if err != nil {
			return err
		}
		return handle(w, r, *caller)
	})
}

// requireOwner rejects a key with limits, whose holder could otherwise create a key without limits.
func (s *Server) requireOwner(handle accountHandler) handler {
	return s.requireCaller(func(w http.ResponseWriter, r *http.Request, caller account.Caller) error {
		if caller.HasLimits() {
			return account.ErrLimitedKey
		}
		return handle(w, r, caller)
	})
}

// writeResult writes body as JSON if err is nil, and returns err.
func writeResult(w http.ResponseWriter, body any, err error) error {
	if err == nil {
		api.WriteJSON(w, http.StatusOK, body)
	}
	return err
}

func (s *Server) signUp(w http.ResponseWriter, r *http.Request) error {
	key, err := s.Billing.SignUpOnce(r.Context(), s.getClientAddress(r), "")
	return writeResult(w, api.Object{"account": key.Account, "key": key.Secret}, err)
}

func (s *Server) showAccount(w http.ResponseWriter, r *http.Request, caller account.Caller) error {
	record, err := s.Billing.Accounts.Get(r.Context(), caller.Account)
	return writeResult(w, struct {
		account.Account
		Key account.Key `json:"this_key"`
	}{record, caller.Key}, err)
}

func (s *Server) listKeys(w http.ResponseWriter, r *http.Request, caller account.Caller) error {
	keys, err := s.Billing.Accounts.ListKeys(r.Context(), caller.Account)
	return writeResult(w, api.Object{"data": keys}, err)
}

// decodeStrictJSON rejects unknown fields, so that a misspelled "cap" does not create a key without one.
func decodeStrictJSON(body []byte, target any) error {
	decoder := jsontext.NewDecoder(bytes.NewReader(body), jsontext.AllowDuplicateNames(true))
	return json.UnmarshalDecode(decoder, target, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true))
}

func (s *Server) addKey(w http.ResponseWriter, r *http.Request, caller account.Caller) error {
	body, err := readSmallBody(r)
	if err != nil {
		return err
	}
	var limits account.Limits
	if len(bytes.TrimSpace(body)) > 0 {
		if err := decodeStrictJSON(body, &limits); err != nil {
			return llamada.Invalid("body", `%v; write it as {"cap": "5.00", "requests_per_minute": 60}, where each field is optional`, err)
		}
	}
	key, err := s.Billing.Accounts.AddKeyOnce(r.Context(), caller.Account, limits, "")
	return writeResult(w, key, err)
}

func (s *Server) revokeKey(w http.ResponseWriter, r *http.Request, caller account.Caller) error {
	err := s.Billing.Accounts.Revoke(r.Context(), caller.Account, r.PathValue("id"), false)
	return writeResult(w, api.Object{"id": r.PathValue("id"), "revoked": true}, err)
}

var recordIDPattern = regexp.MustCompile(`^[0-9a-f]*$`)

// showUsage streams the usage records, because an account may have millions.
func (s *Server) showUsage(w http.ResponseWriter, r *http.Request, caller account.Caller) (err error) {
	query, limit := r.URL.Query(), math.MaxInt
	if query.Has("limit") {
		limit, err = strconv.Atoi(query.Get("limit"))
		if err != nil || limit < 1 {
			return llamada.Invalid("limit", "is %.20q, and must be a positive integer", query.Get("limit"))
		}
	}
	if !recordIDPattern.MatchString(query.Get("after")) {
		return llamada.Invalid("after", "must be the id of a usage record")
	}
	w.Header().Set("Content-Type", "application/json")
	buffer, separator := bytes.NewBufferString(`{"data":[`), ""
	for records, err := range s.Billing.Ledger.ListRecordPages(r.Context(), caller.Account, query.Get("after"), limit) {
		if err != nil && separator == "" {
			return err
		} else if s.Billing.ToClientError(err) != nil {
			panic(http.ErrAbortHandler) // so that the client does not treat a truncated list as complete
		}
		for _, record := range records {
			buffer.WriteString(separator)
			buffer.Write(jsonvalue.Marshal(record))
			separator = ","
		}
		if _, err := buffer.WriteTo(w); err != nil {
			return nil
		}
	}
	_, _ = io.WriteString(w, "]}\n") // fails only if the client has disconnected
	return nil
}
