// Package apitest provides fixtures and assertions for the tests of all dialects.
package apitest

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

// Usage is the usage of every turn from NewTurn.
var Usage = llamada.Usage{Input: 10, CachedInput: 200, Reasoning: 3, Output: 40}

// Parts for NewTurn.
var (
	ReasoningPart = llamada.Part{Kind: llamada.PartReasoning, Text: "Tides first."}
	TextPart      = llamada.Part{Kind: llamada.PartText, Text: "I will <look>."}
	FirstCall     = llamada.Part{Kind: llamada.PartCall, CallID: "call_1", Tool: "tide", Text: `{"port": "Faro", "m": 2.50}`}
	SecondCall    = llamada.Part{Kind: llamada.PartCall, CallID: "call_2", Tool: "tide", Text: `{"port": "Sines"}`}
	TruncatedCall = llamada.Part{Kind: llamada.PartCall, CallID: "call_3", Tool: "tide", Text: `{"port": "Vi`, Incomplete: true}
)

// NewTurn streams parts, each in two deltas. If ending is empty, an internal error follows them.
func NewTurn(ending llamada.Ending, parts ...llamada.Part) llamada.Stream {
	events := []llamada.Event{{Kind: llamada.EventStart, Model: "m"}}
	for _, part := range parts {
		newEvent := func(kind llamada.EventKind, text string) llamada.Event {
			return llamada.Event{Kind: kind, Part: llamada.Part{Kind: part.Kind, CallID: part.CallID, Tool: part.Tool, Text: text}}
		}
		events = append(events, newEvent(llamada.EventOpen, ""))
		if half := len(part.Text) / 2; half > 0 {
			events = append(events, newEvent(llamada.EventDelta, part.Text[:half]), newEvent(llamada.EventDelta, part.Text[half:]))
		}
		events = append(events, llamada.Event{Kind: llamada.EventClose, Part: part})
	}
	return func(yield func(llamada.Event, error) bool) {
		for _, event := range events {
			if !yield(event, nil) {
				return
			}
		}
		if ending == "" {
			yield(llamada.Event{}, errors.New("a secret cause"))
		} else {
			yield(llamada.Event{Kind: llamada.EventFinish, Ending: ending, Usage: Usage}, nil)
		}
	}
}

// DecodeRequest decodes body, and fails the test on an error.
func DecodeRequest(t *testing.T, dialect api.Dialect, body string) *llamada.Request {
	t.Helper()
	request, _, err := dialect.Decode([]byte(body))
	if err != nil {
		t.Fatalf("%s: %v", body, err)
	}
	return request
}

// EncodeReply decodes body, and returns the response body that its encoder writes for turn.
func EncodeReply(t *testing.T, dialect api.Dialect, body string, turn llamada.Stream) string {
	t.Helper()
	_, encode, err := dialect.Decode([]byte(body))
	w := httptest.NewRecorder()
	if err != nil {
		t.Fatalf("%s: %v", body, err)
	}
	if err := encode(w, turn); err != nil {
		t.Fatal(err)
	}
	return w.Body.String()
}

// AssertRejected asserts that each body, a key of fields, is rejected with an error that names the corresponding field.
func AssertRejected(t *testing.T, dialect api.Dialect, fields map[string]string) {
	t.Helper()
	for body, field := range fields {
		_, _, err := dialect.Decode([]byte(body))
		clientError, ok := errors.AsType[*llamada.Error](err)
		if !ok || clientError.Kind != llamada.KindInvalid || clientError.Field != field || !strings.HasPrefix(clientError.Message, field) {
			t.Errorf("%s: got %v, expected a KindInvalid error for %q", body, err, field)
		}
	}
}

// AssertHistory asserts a request's messages, each formatted as its role and its parts.
func AssertHistory(t *testing.T, request *llamada.Request, expected ...string) {
	t.Helper()
	lines := make([]string, len(request.Messages))
	for i, message := range request.Messages {
		lines[i] = string(message.Role) + ": "
		for _, part := range message.Parts {
			lines[i] += formatPart(part)
		}
	}
	if actual, expected := strings.Join(lines, "\n"), strings.Join(expected, "\n"); actual != expected {
		t.Errorf("history: got\n%s\nexpected\n%s", actual, expected)
	}
}

func formatPart(part llamada.Part) string {
	text := part.Text
	for _, media := range part.Media {
		text += fmt.Sprintf("<%s %s>", media.Kind, media.URL)
	}
	if part.Found != nil {
		text += fmt.Sprintf("<found %v>", part.Found)
	}
	if part.Failed {
		text += "<failed>"
	}
	if part.Kind == llamada.PartText || part.Kind == llamada.PartMedia {
		return text
	}
	return "(" + strings.TrimSpace(cmp.Or(part.Tool, string(part.Kind))+" "+part.CallID) + ": " + text + ")"
}

// ParseEvents returns the data of an SSE stream's events as one JSON array. It asserts that each event's name equals its
// type.
func ParseEvents(t *testing.T, stream string) string {
	t.Helper()
	var events []string
	for frame := range strings.SplitSeq(stream, "\n\n") {
		head, data, _ := strings.Cut(frame, "data: ")
		if !jsontext.Value(data).IsValid(jsontext.AllowDuplicateNames(true)) {
			continue
		}
		if kind := gjson.Get(data, "type").Str; kind != "" && head != "event: "+kind+"\n" || kind == "" && strings.TrimSpace(head) != "" {
			t.Errorf("got the frame %q, expected its event name to equal its type", frame)
		}
		events = append(events, data)
	}
	return "[" + strings.Join(events, ",") + "]"
}

// AssertJSON asserts the JSON values at gjson paths, given as path and value pairs. An absent value is "".
func AssertJSON(t *testing.T, body string, pathsAndValues ...string) {
	t.Helper()
	for i := 0; i < len(pathsAndValues); i += 2 {
		if actual := gjson.Get(body, pathsAndValues[i]).Raw; actual != pathsAndValues[i+1] {
			t.Errorf("%s: got %s, expected %s, in %.2000s", pathsAndValues[i], actual, pathsAndValues[i+1], body)
		}
	}
}

// FuzzDialect asserts that every body is either rejected with KindInvalid, or gives a working encoder.
func FuzzDialect(f *testing.F, dialect api.Dialect, seeds ...string) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		_, encode, err := dialect.Decode(body)
		if err != nil {
			if api.ToClientError(err).Kind != llamada.KindInvalid {
				t.Fatalf("got %#v, expected a KindInvalid error", err)
			}
			return
		}
		if err := encode(httptest.NewRecorder(), NewTurn(llamada.EndCalls, ReasoningPart, TextPart, FirstCall)); err != nil {
			t.Fatal(err)
		}
		for _, path := range []llamada.Path{
			llamada.MessagePath(0, "content"), llamada.MessagePath(1, ""), llamada.ToolPath(0, "function.parameters"),
		} {
			if encode(httptest.NewRecorder(), llamada.Fail(llamada.InvalidAt(path, "is invalid"))) == nil {
				t.Fatal("the encoder returned nil, expected the stream's error")
			}
		}
	})
}
