package hosted

import (
	"errors"
	"reflect"
	"regexp"
	"slices"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/chat"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/pipeline/admission"
)

// fallbacks handle parameters that agents always send and some hosts reject. Each has a pattern for the error's kind and message,
// and the change to the request that avoids the error.
var fallbacks = []struct {
	errorPattern  *regexp.Regexp
	modifyRequest func(*llamada.Request)
}{
	// The host's own limit, which is lower, then applies.
	{regexp.MustCompile(`^overflow|max_\w*tokens.*(too large|less than|at most|exceed)`), func(r *llamada.Request) { r.MaxTokens = 0 }},
	{chat.TextOnlyErrorPattern, func(r *llamada.Request) {
		if messages, err := admission.ConvertToText(r.Messages); err == nil {
			r.Messages = messages
		}
	}},
	{regexp.MustCompile(`top_k`), func(r *llamada.Request) { r.Sampling.TopK = nil }},
	{regexp.MustCompile(`reasoning_content`), func(r *llamada.Request) { r.Messages = removeReasoning(r.Messages) }},
	{regexp.MustCompile(`(?i)reasoning|thinking`), func(r *llamada.Request) { r.Effort = "" }},
	{regexp.MustCompile(`(?i)(\b|_)ids?\b`), func(r *llamada.Request) { r.Messages = family.RenumberCallIDs(r.Messages) }},
}

// applyFallback modifies a request that a host rejected with err, and reports whether it changed.
func applyFallback(request *llamada.Request, err error) bool {
	clientError, ok := errors.AsType[*llamada.Error](err)
	if !ok || clientError.Kind != llamada.KindInvalid && clientError.Kind != llamada.KindOverflow {
		return false
	}
	rejectedRequest := *request
	for _, fallback := range fallbacks {
		if !fallback.errorPattern.MatchString(string(clientError.Kind) + " " + clientError.Message) {
			continue
		}
		fallback.modifyRequest(request)
		if !reflect.DeepEqual(*request, rejectedRequest) {
			return true
		}
	}
	return false
}

func removeReasoning(messages []llamada.Message) []llamada.Message {
	isReasoning := func(part llamada.Part) bool { return part.Kind == llamada.PartReasoning }
	messages = slices.Clone(messages)
	for i, message := range messages {
		messages[i].Parts = slices.DeleteFunc(slices.Clone(message.Parts), isReasoning)
	}
	return messages
}
