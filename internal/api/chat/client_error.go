package chat

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// overflowPattern matches the messages of servers that have no error code for a context overflow.
var overflowPattern = regexp.MustCompile(`(?i)context (length|window)|maximum (model|allowed) length|prompt is too long`)

// TextOnlyErrorPattern matches the messages of hosts whose model accepts only text. They occur with any HTTP status.
var TextOnlyErrorPattern = regexp.MustCompile(`(?i)not (a )?multi-?modal|support (images|vision|multi-?modal)|(image|audio) input|` +
	`image_url is only|variant .image_url|content.? must be a string`)

// DecodeError decodes the body of a response with an error status, or an error event in a stream.
func DecodeError(status int, body []byte) *llamada.Error {
	details := findErrorObject(body)
	err := &llamada.Error{
		Kind:  llamada.KindInternal,
		Field: formatValue(details.Get("param")),
		Message: cmp.Or(formatValue(details.Get("message")), formatValue(details.Get("detail")), getString(details),
			"The endpoint answered with an error: "+http.StatusText(status)),
	}
	switch code := getString(details.Get("code")); {
	case code == "context_length_exceeded", getString(details.Get("type")) == "exceed_context_size_error",
		status == http.StatusBadRequest && overflowPattern.MatchString(err.Message):
		err.Kind = llamada.KindOverflow
	case status == http.StatusBadRequest, status == http.StatusUnprocessableEntity, TextOnlyErrorPattern.MatchString(err.Message):
		err.Kind = llamada.KindInvalid
	case status == http.StatusUnauthorized:
		err.Kind = llamada.KindUnauthorized
	case status == http.StatusPaymentRequired, code == "insufficient_quota":
		err.Kind = llamada.KindNoFunds
	case status == http.StatusForbidden:
		err.Kind = llamada.KindForbidden
	case status == http.StatusNotFound:
		err.Kind = llamada.KindUnknownModel
	case status == http.StatusRequestEntityTooLarge:
		err.Kind = llamada.KindTooLarge
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable, code == "overloaded":
		err.Kind = llamada.KindOverloaded
	case code == errorCodes[llamada.KindGeneration].code:
		err.Kind = llamada.KindGeneration
	case code == errorCodes[llamada.KindEngine].code:
		err.Kind = llamada.KindEngine
	}
	return err
}

// findErrorObject returns the member "error" of the body or of its first array element, and otherwise the body itself.
func findErrorObject(body []byte) jsonvalue.Value {
	root, _ := jsonvalue.Parse(body) // nil if the body is not JSON
	if strings.HasPrefix(root.Raw(), "[") && len(root) > 1 {
		for _, firstElement := range root.All() {
			return firstElement.Get("error")
		}
	}
	if details := root.Get("error"); details != nil {
		return details
	}
	return root
}

// getString returns the content of a JSON string, and "" for any other value.
func getString(value jsonvalue.Value) string {
	if !strings.HasPrefix(value.Raw(), `"`) {
		return ""
	}
	return value.Text()
}

// formatValue returns the content of a JSON string, and the JSON text of any other value.
func formatValue(value jsonvalue.Value) string {
	if !strings.HasPrefix(value.Raw(), `"`) {
		return value.Raw()
	}
	return value.Text()
}
