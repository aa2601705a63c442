package chat

import (
	"net/http"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

const (
	typeRequest = "invalid_request_error"
	typeServer  = "server_error"
)

var errorCodes = map[llamada.ErrorKind]struct{ kind, code string }{
	llamada.KindInvalid:      {typeRequest, "invalid_request"},
	llamada.KindOverflow:     {typeRequest, "context_length_exceeded"},
	llamada.KindTooLarge:     {typeRequest, "request_too_large"},
	llamada.KindUnknownModel: {typeRequest, "model_not_found"},
	llamada.KindNoRoute:      {typeRequest, "unknown_url"},
	llamada.KindWrongMethod:  {typeRequest, "method_not_allowed"},
	llamada.KindUnauthorized: {typeRequest, "invalid_api_key"},
	llamada.KindNoFunds:      {"insufficient_quota", "insufficient_quota"},
	llamada.KindRateLimited:  {"requests", "rate_limit_exceeded"},
	llamada.KindForbidden:    {typeRequest, "forbidden"},
	llamada.KindOverloaded:   {typeServer, "overloaded"},
	llamada.KindGeneration:   {typeServer, api.UpstreamErrorCodes[llamada.KindGeneration]},
	llamada.KindEngine:       {typeServer, api.UpstreamErrorCodes[llamada.KindEngine]},
	llamada.KindInternal:     {typeServer, "internal_error"},
}

// A WireError is the error object of all of OpenAI's APIs.
type WireError struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

// NewWireError converts err to OpenAI's error object.
func NewWireError(err *llamada.Error) WireError {
	entry := errorCodes[err.Kind]
	wireError := WireError{Message: err.Message, Type: entry.kind, Code: entry.code}
	if err.Field != "" {
		wireError.Param = &err.Field
	}
	if err.Field == "previous_response_id" {
		wireError.Code = "previous_response_not_found" // makes clients resend the whole history
	}
	return wireError
}

type errorBody struct {
	Error WireError `json:"error"`
}

func newErrorBody(err *llamada.Error) errorBody { return errorBody{NewWireError(err)} }

// WriteError implements [api.Vendor].
func (Dialect) WriteError(w http.ResponseWriter, err *llamada.Error) {
	api.WriteJSON(w, api.GetHTTPStatus(err), newErrorBody(err))
}
