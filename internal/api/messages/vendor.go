package messages

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

const statusOverloaded = 529

var errorTypes = map[int]string{
	http.StatusBadRequest:            "invalid_request_error",
	http.StatusMethodNotAllowed:      "invalid_request_error",
	http.StatusUnauthorized:          "authentication_error",
	http.StatusPaymentRequired:       "billing_error",
	http.StatusTooManyRequests:       "rate_limit_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusServiceUnavailable:    "overloaded_error",
}

func newErrorBody(err *llamada.Error) object {
	message := err.Message
	// Claude Code compacts its history when it matches this wording, and parses the two numbers.
	if err.Kind == llamada.KindOverflow && err.Tokens > 0 {
		message = fmt.Sprintf("prompt is too long: %d tokens > %d maximum", err.Tokens, err.Context-1)
	} else if err.Kind == llamada.KindOverflow {
		message = "prompt is too long: " + message
	}
	wireError := object{"type": cmp.Or(errorTypes[api.GetHTTPStatus(err)], "api_error"), "message": message}
	code := api.UpstreamErrorCodes[err.Kind]
	if err.Field == "thread" {
		code = "thread_unsupported_request" // tells the client to resend the whole conversation
	}
	if code != "" {
		wireError["details"] = object{"error_code": code}
	}
	return object{"type": "error", "request_id": nil, "error": wireError}
}

// WriteError implements [api.Vendor].
func (Dialect) WriteError(w http.ResponseWriter, err *llamada.Error) {
	status := api.GetHTTPStatus(err)
	if err.Kind == llamada.KindOverloaded {
		status = statusOverloaded
	}
	api.WriteJSON(w, status, newErrorBody(err))
}

// DescribeModel implements [api.Vendor].
func (Dialect) DescribeModel(model api.ModelInfo) any {
	return model.WithPrice(object{
		"type": "model", "id": model.Name, "display_name": model.Name, "created_at": model.Created.UTC().Format(time.RFC3339),
		"lifecycle": "active", "max_input_tokens": model.Context, "max_tokens": model.Context,
	})
}

// ListModels implements [api.Vendor].
func (d Dialect) ListModels(models []api.ModelInfo) any {
	page := object{"data": api.DescribeModels(d, models), "has_more": false, "first_id": nil, "last_id": nil}
	if len(models) > 0 {
		page["first_id"], page["last_id"] = models[0].Name, models[len(models)-1].Name
	}
	return page
}
