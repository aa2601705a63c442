package client_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/client"
	"github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/api/chat"
)

type handlerTransport http.HandlerFunc

func (handle handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	handle(w, r)
	return w.Result(), nil
}

func newClient(handler http.HandlerFunc) *client.Client {
	return &client.Client{BaseURL: "http://host/v1/", Key: "key", HTTP: &http.Client{Transport: handlerTransport(handler)}}
}

func TestRoundTripThroughTheChatAPI(t *testing.T) {
	text := func(text string) llamada.Part { return llamada.Part{Kind: llamada.PartText, Text: text} }
	image := llamada.Part{Kind: llamada.PartMedia, Media: []llamada.Media{{Kind: llamada.MediaImage, URL: "data:image/png;base64,AAAA"}}}
	sentRequest := &llamada.Request{
		Model: "m", MaxTokens: 9, Stop: []string{"x"}, Effort: llamada.EffortLow,
		Sampling: llamada.Sampling{Temperature: new(0.0), Seed: new(int64(3)), LogitBias: map[int]float64{5: -1}},
		JSON:     &llamada.JSONOutput{Schema: []byte(`{"type":"object"}`)},
		Tools:    []llamada.Tool{{Name: "tide", Description: "<tides>", Parameters: []byte(`{"type":"object","required":[]}`)}},
		Choice:   llamada.ToolChoice{Mode: llamada.ChoiceRequired, Single: true},
		Messages: []llamada.Message{
			{Role: llamada.RoleUser, Parts: []llamada.Part{text("Look"), image}},
			{Role: llamada.RoleAssistant, Parts: []llamada.Part{apitest.ReasoningPart, apitest.FirstCall}},
			{Role: llamada.RoleTool, Parts: []llamada.Part{{Kind: llamada.PartResult, CallID: apitest.FirstCall.CallID, Text: "High"}}},
		},
	}
	turn := apitest.NewTurn(llamada.EndCalls, apitest.ReasoningPart, apitest.TextPart, apitest.FirstCall)
	actual, err := llamada.Collect(newClient(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		request, encode, err := chat.Dialect{}.Decode(body)
		if err != nil || r.URL.Path != "/v1/chat/completions" || r.Header.Get("Authorization") != "Bearer key" {
			t.Fatal(err, r)
		}
		request.Tools[0].Declaration = nil
		if !reflect.DeepEqual(request, sentRequest) {
			t.Errorf("got %+v\nexpected %+v", request, sentRequest)
		}
		_ = encode(w, turn)
	}).Stream(t.Context(), sentRequest))
	if expected, _ := llamada.Collect(turn); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v, %v\nexpected %+v", actual, err, expected)
	}
}

func formatChunk(delta string) string { return `data: {"choices": [{"delta": ` + delta + "}]}\r\n\r\n" }

func formatCallChunk(fields, name, arguments string) string {
	return formatChunk(fmt.Sprintf(`{"tool_calls": [{%s "function": {"name": %q, "arguments": %q}}]}`, fields, name, arguments))
}

func formatFinishChunk(reason string) string {
	return `data: {"choices": [{"finish_reason": "` + reason + `"}]}` + "\n\n"
}

func TestHostStreamVariantsAreDecoded(t *testing.T) {
	const first, second, twoCalls = `"index": 0,`, `"index": 1,`, `calls a{"x":1} b{}`
	interleaved := formatCallChunk(first, "a", `{"x"`) + formatCallChunk(second, "b", "{") + formatCallChunk(first,
		"", ":1}") + formatCallChunk(second, "", "}")
	reasoning := ": wait\n\n" + formatChunk(`{"reasoning": "hm"}`) + formatChunk(`{"content": "Hi"}`)
	for stream, expected := range map[string]string{
		interleaved + formatFinishChunk("tool_calls"): twoCalls,
		formatCallChunk(`"id": "1",`, "a", `{"x":1}`) + formatCallChunk(`"id": "2",`, "b", "") + formatFinishChunk("stop"): twoCalls,
		formatCallChunk("", "a", `{"x":1}`) + formatCallChunk("", "b", "{}") + "data: [DONE]":                              twoCalls,

		reasoning + formatFinishChunk("stop"):                                        "turn reasoninghm textHi",
		formatCallChunk(first, "a", `{"x"`) + formatFinishChunk("length"):            `length a{"x"...`,
		formatChunk(`{"content": "Hi"}`):                                             llamada.ErrTruncated.Error(),
		formatChunk(`{"content": "Hi"}`) + `data: {"error": {"message": "failure"}}`: "failure",
	} {
		model := newClient(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, stream) })
		reply, err := llamada.Collect(model.Stream(t.Context(), &llamada.Request{}))
		actual := fmt.Sprint(err)
		if err == nil {
			actual = string(reply.Ending)
			for _, part := range reply.Message.Parts {
				actual += " " + cmp.Or(part.Tool, string(part.Kind)) + part.Text + map[bool]string{true: "..."}[part.Incomplete]
			}
		}
		if actual != expected {
			t.Errorf("%s\ngot %s, expected %s", stream, actual, expected)
		}
	}
}

func TestRetries(t *testing.T) {
	for _, test := range []struct {
		statuses []int
		expected llamada.ErrorKind
	}{
		{[]int{429, 502, 200}, ""}, {[]int{503, 500, 429}, llamada.KindOverloaded},
		{[]int{400}, llamada.KindInvalid}, {[]int{401}, llamada.KindUnauthorized}, {[]int{402}, llamada.KindNoFunds},
	} {
		synctest.Test(t, func(t *testing.T) {
			attemptCount, start := 0, time.Now()
			_, err := llamada.Collect(newClient(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Retry-After", "7")
				w.WriteHeader(test.statuses[attemptCount])
				attemptCount++
				fmt.Fprint(w, formatFinishChunk("stop"))
			}).Stream(t.Context(), &llamada.Request{}))
			apiErr, _ := errors.AsType[*llamada.Error](err)
			if (err == nil) != (test.expected == "") || err != nil && apiErr.Kind != test.expected || attemptCount != len(test.statuses) ||
				time.Since(start) != time.Duration(attemptCount-1)*7*time.Second {
				t.Errorf("%v: got %v after %d attempts and %v, expected %q after one attempt per status, 7s apart",
					test.statuses, err, attemptCount, time.Since(start), test.expected)
			}
		})
	}
}

func TestEngineErrorIsRetriedOnlyBeforeOutput(t *testing.T) {
	const failure = `data: {"error": {"code": "engine_error", "message": "failure"}}` + "\n\n"
	for stream, expectedCount := range map[string]int{failure: 3, formatChunk(`{"content": "Hi"}`) + failure: 1} {
		synctest.Test(t, func(t *testing.T) {
			attemptCount := 0
			_, err := llamada.Collect(newClient(func(w http.ResponseWriter, _ *http.Request) {
				attemptCount++
				fmt.Fprint(w, stream)
			}).Stream(t.Context(), &llamada.Request{}))
			if apiErr, ok := errors.AsType[*llamada.Error](err); !ok || apiErr.Kind != llamada.KindEngine || attemptCount != expectedCount {
				t.Errorf("%q: got %v after %d attempts, expected KindEngine after %d", stream, err, attemptCount, expectedCount)
			}
		})
	}
}

func FuzzStream(f *testing.F) {
	f.Add(formatCallChunk(`"index": 1,`, "a", "{") + formatChunk(`{"content": "a"}`) + formatCallChunk(`"index": 1,`,
		"", "}") + formatFinishChunk("stop"))
	f.Fuzz(func(t *testing.T, stream string) {
		isOpen, deltas := false, ""
		for event, err := range chat.DecodeStream(strings.NewReader(stream)) {
			inPart := event.Kind == llamada.EventDelta || event.Kind == llamada.EventClose
			if err == nil && (isOpen != inPart || event.Kind == llamada.EventClose && deltas != event.Part.Text) {
				t.Fatalf("got %+v, expected events in the order open, deltas, close, with the deltas' text in the last", event)
			}
			isOpen, deltas = event.Kind == llamada.EventOpen || event.Kind == llamada.EventDelta, deltas+event.Part.Text
			if !isOpen {
				deltas = ""
			}
		}
	})
}
