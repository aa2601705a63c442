package api

import (
	"errors"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/panics"
)

// An echoStreamer writes each event as its part's kind and two copies of its text.
type echoStreamer struct{ onHeartbeat func() }

func (e echoStreamer) WriteEvent(out *Frames, event llamada.Event) {
	out.WriteData([]any{event.Part.Kind, event.Part.Text, event.Part.Text})
}
func (e echoStreamer) WriteError(out *Frames, err *llamada.Error) { out.WriteData(err.Message) }
func (e echoStreamer) WriteHeartbeat(out *Frames)                 { e.onHeartbeat(); out.WriteString(":\n\n") }

func newDelta(kind llamada.PartKind, text string) llamada.Event {
	return llamada.Event{Kind: llamada.EventDelta, Part: llamada.Part{Kind: kind, Text: text}}
}

// A flushRecorder sends the response body to a channel at each flush.
type flushRecorder struct {
	*httptest.ResponseRecorder
	flushed chan string
}

func (w flushRecorder) Flush() { w.flushed <- w.Body.String() }

func TestEventsAreFlushedWithoutDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, startTime := flushRecorder{httptest.NewRecorder(), make(chan string, 9)}, time.Now()
		err := NewSSEEncoder(echoStreamer{func() {}}, &llamada.Request{})(w, func(yield func(llamada.Event, error) bool) {
			for _, word := range []string{"one", "two"} {
				yield(newDelta(llamada.PartText, word), nil)
				if flushed := <-w.flushed; !strings.Contains(flushed, word) || time.Since(startTime) > 0 {
					t.Errorf("got %q after %v, expected %q without delay", flushed, time.Since(startTime), word)
				}
			}
			if flushed := <-w.flushed; !strings.HasSuffix(flushed, "\n:\n\n") || time.Since(startTime) != heartbeatInterval {
				t.Errorf("got %q after %v, expected a heartbeat after %v", flushed, time.Since(startTime), heartbeatInterval)
			}
			yield(llamada.Event{Kind: llamada.EventFinish, Part: llamada.Part{Text: "end"}}, nil)
			time.Sleep(3 * heartbeatInterval)
		})
		if err != nil || !strings.HasSuffix(w.Body.String(), `"end"]`+"\n\n") {
			t.Errorf("got %q and %v, expected the finish event last and no error", w.Body, err)
		}
	})
}

func TestHeartbeatPanicPropagatesToHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		encode := NewSSEEncoder(echoStreamer{func() { panic("at a heartbeat") }}, &llamada.Request{})
		err := panics.Catch(func() error {
			return encode(httptest.NewRecorder(), func(yield func(llamada.Event, error) bool) {
				for yield(newDelta(llamada.PartText, "word"), nil) {
					time.Sleep(2 * heartbeatInterval)
				}
			})
		})
		if _, ok := errors.AsType[*panics.Error](err); !ok {
			t.Errorf("got %v, expected a recovered panic", err)
		}
	})
}

func TestDeltaTemplatePreservesBytes(t *testing.T) {
	var expected, actual Frames
	templated := WithDeltaTemplate(echoStreamer{})
	for _, kind := range []llamada.PartKind{llamada.PartText, llamada.PartCall} {
		events := []llamada.Event{{Kind: llamada.EventOpen}}
		for _, text := range []string{"plain", "", "\"\\\n\x00<&>", "é\u2028", "\xff", placeholder} {
			events = append(events, newDelta(kind, text))
		}
		for _, event := range events {
			echoStreamer{}.WriteEvent(&expected, event)
			templated.WriteEvent(&actual, event)
		}
	}
	if actual.String() != expected.String() || !strings.Contains(actual.String(), `<&>`) || strings.Contains(actual.String(), "\u2028") {
		t.Errorf("got %s\nexpected %s", &actual, &expected)
	}
}

// A startStreamer writes each event's kind and model.
type startStreamer struct{ echoStreamer }

func (startStreamer) WriteEvent(out *Frames, event llamada.Event) {
	out.WriteData([]any{event.Kind, event.Model})
}

func TestSlowStreamStartsAfterTimeout(t *testing.T) {
	const earlyStart, finish = "data: [0,\"requested\"]\n\n", "data: [4,\"\"]\n\n"
	overloaded := &llamada.Error{Kind: llamada.KindOverloaded, Message: "busy"}
	for _, test := range []struct {
		delay                      time.Duration
		streamError, expectedError error
		expectedBody               string
	}{
		{startTimeout - 1, nil, nil, "data: [0,\"actual\"]\n\n" + finish},
		{startTimeout - 1, overloaded, overloaded, ""},
		{startTimeout + heartbeatInterval + 1, nil, nil, earlyStart + ":\n\n" + finish},
		{startTimeout + 1, overloaded, nil, earlyStart + "data: \"busy\"\n\n"},
	} {
		synctest.Test(t, func(t *testing.T) {
			recorder := httptest.NewRecorder()
			encode := NewSSEEncoder(startStreamer{echoStreamer{func() {}}}, &llamada.Request{Model: "requested"})
			err := encode(recorder, func(yield func(llamada.Event, error) bool) {
				time.Sleep(test.delay)
				if yield(llamada.Event{Kind: llamada.EventStart, Model: "actual"}, test.streamError) {
					yield(llamada.Event{Kind: llamada.EventFinish}, nil)
				}
			})
			time.Sleep(time.Minute) // the timer must not write after the encoder returned
			if !errors.Is(err, test.expectedError) || recorder.Body.String() != test.expectedBody {
				t.Errorf("delay %v: got %q, %v; expected %q, %v", test.delay, recorder.Body, err, test.expectedBody, test.expectedError)
			}
		})
	}
}
