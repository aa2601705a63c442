package hosted_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/client"
	"github.com/llamada/llamada/internal/testutil"
)

func TestRejectedParameterIsRemoved(t *testing.T) {
	type predicate = func(*llamada.Request) bool
	request := decodeRequest(t, `"max_tokens": 32000, "top_k": 64, "reasoning_effort": "low", "temperature": 0.5, `+
		formatMessages(userMessage, `{"reasoning": "Hm.", `+callsMessage[1:], resultB, resultA))
	hasMaxTokens := func(r *llamada.Request) bool { return r.MaxTokens > 0 }
	predicatesByError := map[string]predicate{
		`{"error": {"message": "This model's maximum context length is 9 tokens."}}`: hasMaxTokens,
		`{"error": {"message": "max_tokens is too large: 32000."}}`:                  hasMaxTokens,

		`{"error": {"message": "property 'top_k' is unsupported"}}`: func(r *llamada.Request) bool { return r.Sampling.TopK != nil },
		`{"error": {"message": "\"m\" does not support thinking"}}`: func(r *llamada.Request) bool { return r.Effort != "" },
		`{"message": {"detail": [{"loc": ["reasoning_content"]}]}}`: func(r *llamada.Request) bool { return len(r.Messages[1].Parts) > 2 },
		`{"message": "Tool call id was a but must have a length of 9."}`: func(r *llamada.Request) bool {
			id := r.Messages[1].Calls()[1].CallID
			return len(id) != 9 || r.Messages[2].Parts[1].CallID != id
		},
	}
	for body, isRejected := range predicatesByError {
		host := newFakeHost([]llamada.Part{newText("Ok")})
		host.getErrorBody = func(r *llamada.Request) string { return map[bool]string{true: body}[isRejected(r)] }
		if _, err := collectReply(t.Context(), host, request); err != nil || len(host.requests) != 2 {
			t.Fatalf("%s: got %v after %d requests, expected no error after 2", body, err, len(host.requests))
		}
		isChanged := func(p predicate) bool { return !p(&host.requests[1]) }
		unchanged := slices.DeleteFunc(slices.Collect(maps.Values(predicatesByError)), isChanged)
		if len(unchanged) < len(predicatesByError)-2 {
			t.Errorf("%s: the host received %+v, expected only the rejected parameter to change", body, host.requests[1])
		}

		host.getErrorBody = func(*llamada.Request) string { return body }
		if _, err := collectReply(t.Context(), host, request); err == nil {
			t.Errorf("%s: got no error, expected the host's", body)
		}
	}
}

func TestImageInResultIsOmittedForTextOnlyHost(t *testing.T) {
	for message, status := range map[string]int{
		"image input is not supported - hint: provide the mmproj": 500,
		"m is not a multimodal model":                             400,
		"No endpoints found that support image input":             404,
	} {
		var bodies []string
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body := string(testutil.Must(io.ReadAll(r.Body)))
			bodies = append(bodies, body)
			if strings.Contains(body, "AAAA") {
				http.Error(w, `{"error": {"message": "`+message+`"}}`, status)
			} else {
				fmt.Fprint(w, "data: [DONE]\n\n")
			}
		}))
		defer server.Close()
		sendMessages := func(messages ...string) error {
			_, err := collectReply(t.Context(), &client.Client{BaseURL: server.URL}, decodeRequest(t, formatMessages(messages...)))
			return err
		}
		err := sendMessages(userMessage, callsMessage, resultA, strings.Replace(resultB, `"calm"`, imageContent, 1))
		if err != nil || len(bodies) != 2 || !strings.Contains(bodies[1], "[image omitted") {
			t.Errorf("got %v after %q, expected a second request without the image", err, bodies)
		}
		err = sendMessages(imageMessage)
		if actual, ok := errors.AsType[*llamada.Error](err); !ok || actual.Kind != llamada.KindInvalid {
			t.Errorf("an image in the last user message: got %#v, expected KindInvalid", err)
		}
	}
}
