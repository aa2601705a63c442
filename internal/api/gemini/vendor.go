package gemini

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

var statusNames = map[int]string{
	http.StatusBadRequest:            "INVALID_ARGUMENT",
	http.StatusMethodNotAllowed:      "INVALID_ARGUMENT",
	http.StatusRequestEntityTooLarge: "INVALID_ARGUMENT",
	http.StatusUnauthorized:          "UNAUTHENTICATED",
	http.StatusPaymentRequired:       "FAILED_PRECONDITION",
	http.StatusTooManyRequests:       "RESOURCE_EXHAUSTED",
	http.StatusForbidden:             "PERMISSION_DENIED",
	http.StatusNotFound:              "NOT_FOUND",
	http.StatusServiceUnavailable:    "UNAVAILABLE",
}

func newErrorBody(err *llamada.Error) object {
	message, status := err.Message, api.GetHTTPStatus(err)
	if err.Kind == llamada.KindOverflow && err.Tokens > 0 {
		message = fmt.Sprintf("The input token count (%d) exceeds the maximum number of tokens allowed (%d).", err.Tokens, err.Context-1)
	} else if err.Kind == llamada.KindOverflow {
		message = "The input token count exceeds the maximum number of tokens allowed. " + message
	}
	wireError := object{"code": status, "message": message, "status": cmp.Or(statusNames[status], "INTERNAL")}
	if code := api.UpstreamErrorCodes[err.Kind]; code != "" {
		wireError["details"] = []object{
			{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": strings.ToUpper(code), "domain": "llamada"},
		}
	}
	return object{"error": wireError}
}

// WriteError implements [api.Vendor].
func (Dialect) WriteError(w http.ResponseWriter, err *llamada.Error) {
	api.WriteJSON(w, api.GetHTTPStatus(err), newErrorBody(err))
}

// DescribeModel implements [api.Vendor].
func (Dialect) DescribeModel(model api.ModelInfo) any {
	return model.WithPrice(object{
		"name": "models/" + model.Name, "displayName": model.Name, "inputTokenLimit": model.Context, "outputTokenLimit": model.Context,
		"supportedGenerationMethods": []string{"generateContent", "countTokens"}, "thinking": model.Reasoning,
	})
}

// ListModels implements [api.Vendor].
func (d Dialect) ListModels(models []api.ModelInfo) any {
	return object{"models": api.DescribeModels(d, models)}
}
