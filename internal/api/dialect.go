// Package api defines the interface between the server and each vendor's API dialect, and the request decoding and
// response encoding that the dialects share.
package api

import (
	"errors"
	"net/http"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/billing/money"
)

// A Dialect is one API's request and response format.
type Dialect interface {
	// Decode parses a request body, and returns the encoder for its response.
	Decode(body []byte) (*llamada.Request, Encoder, error)
}

// A Vendor encodes the responses that all of one vendor's APIs share.
type Vendor interface {
	// WriteError writes an error response. Nothing may have been written before.
	WriteError(http.ResponseWriter, *llamada.Error)

	// DescribeModel and ListModels return the response bodies for one model and for a list of models.
	DescribeModel(ModelInfo) any
	ListModels([]ModelInfo) any
}

// A ModelInfo is the public description of a model.
type ModelInfo struct {
	Name    string
	Aliases []string
	Created time.Time
	Context int

	Tools, JSON, Reasoning bool

	Price *money.Price // nil without billing
}

// WithPrice adds the model's price, if it has one, to its entry.
func (l ModelInfo) WithPrice(entry Object) Object {
	if l.Price != nil {
		entry["price"] = l.Price
	}
	return entry
}

// WithCost adds a reply's cost, if nonzero, to its usage object.
func WithCost(usage llamada.Usage, counts Object) Object {
	if usage.Cost != 0 {
		counts["cost"] = money.Amount(usage.Cost)
	}
	return counts
}

// DescribeModels returns the entries of a model list.
func DescribeModels(vendor Vendor, models []ModelInfo) []any {
	entries := make([]any, len(models))
	for i, model := range models {
		entries[i] = vendor.DescribeModel(model)
	}
	return entries
}

// An Object is a JSON object in a response.
type Object = map[string]any

// An Encoder writes a turn as an HTTP response. An error that occurs before the status is sent is returned for the
// server to write. A later error is written into the response.
type Encoder func(http.ResponseWriter, llamada.Stream) error

// WriteJSON writes a response with a JSON body.
func WriteJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(jsonvalue.Marshal(body), '\n')) // fails only if the client disconnected
}

// ToClientError returns err if it is a [llamada.Error], and otherwise a generic internal error that is safe to send to a
// client.
func ToClientError(err error) *llamada.Error {
	if clientError, ok := errors.AsType[*llamada.Error](err); ok {
		return clientError
	}
	return &llamada.Error{Kind: llamada.KindInternal, Message: "The server could not finish the request. Its log has the cause."}
}

// NewTokenCountEncoder returns the encoder for a token count, which is a turn without parts whose Usage.Input is the
// count.
func NewTokenCountEncoder(buildBody func(tokenCount int) Object) Encoder {
	return NewJSONEncoder(func(reply *llamada.Reply) any { return buildBody(reply.Usage.Input) })
}

// NewJSONEncoder returns an encoder that collects the turn and writes it as one JSON value.
func NewJSONEncoder(buildBody func(*llamada.Reply) any) Encoder {
	return func(w http.ResponseWriter, stream llamada.Stream) error {
		reply, err := llamada.Collect(stream)
		if err == nil {
			WriteJSON(w, http.StatusOK, buildBody(reply))
		}
		return err
	}
}

// UpstreamErrorCodes distinguishes the error kinds that share status 502, with the same code in every dialect.
var UpstreamErrorCodes = map[llamada.ErrorKind]string{llamada.KindGeneration: "no_valid_output", llamada.KindEngine: "engine_error"}

// GetHTTPStatus returns the HTTP status for an error's kind.
func GetHTTPStatus(err *llamada.Error) int {
	switch err.Kind {
	case llamada.KindInvalid, llamada.KindOverflow:
		return http.StatusBadRequest
	case llamada.KindTooLarge:
		return http.StatusRequestEntityTooLarge
	case llamada.KindUnknownModel, llamada.KindNoRoute:
		return http.StatusNotFound
	case llamada.KindWrongMethod:
		return http.StatusMethodNotAllowed
	case llamada.KindUnauthorized:
		return http.StatusUnauthorized
	case llamada.KindNoFunds:
		return http.StatusPaymentRequired
	case llamada.KindRateLimited:
		return http.StatusTooManyRequests
	case llamada.KindForbidden:
		return http.StatusForbidden
	case llamada.KindOverloaded:
		return http.StatusServiceUnavailable
	case llamada.KindGeneration, llamada.KindEngine:
		return http.StatusBadGateway
	default:
		return http.StatusInternalServerError
	}
}
