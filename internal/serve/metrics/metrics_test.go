package metrics_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/serve/metrics"
)

func scrapeMetrics(m *metrics.Metrics) string {
	recorder := httptest.NewRecorder()
	m.Handler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return recorder.Body.String()
}

// expectSamples takes each sample as a line of the text format, without the llamada_ prefix.
func expectSamples(t *testing.T, m *metrics.Metrics, samples ...string) {
	t.Helper()
	exposition := scrapeMetrics(m)
	for _, sample := range samples {
		if !strings.Contains(exposition, "\nllamada_"+sample+"\n") {
			t.Errorf("expected the sample %s in\n%s", sample, exposition)
		}
	}
}

func TestRequestsAreCountedByRouteAndStatus(t *testing.T) {
	m := metrics.New()
	for range 3 {
		m.RecordRequestStart()
	}
	m.RecordRequestEnd("/v1/messages", 200, 2*time.Second)
	m.RecordRequestEnd("/v1/messages", 429, 250*time.Millisecond)
	expectSamples(t, m, "requests_open 1",
		`requests_total{route="/v1/messages",status="200"} 1`, `requests_total{route="/v1/messages",status="429"} 1`,
		`request_seconds_bucket{route="/v1/messages",le="1"} 1`, `request_seconds_sum{route="/v1/messages"} 2.25`)
}

// newStream returns a stream that emits an event each second: a start, two parts, and then the finish or err.
func newStream(err error) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		for _, kind := range []llamada.EventKind{llamada.EventStart, llamada.EventOpen, llamada.EventOpen} {
			time.Sleep(time.Second)
			if !yield(llamada.Event{Kind: kind}, nil) {
				return
			}
		}
		if err != nil {
			yield(llamada.Event{}, err)
			return
		}
		usage := llamada.Usage{Input: 7, CachedInput: 5, Reasoning: 3, Output: 2}
		yield(llamada.Event{Kind: llamada.EventFinish, Ending: llamada.EndTurn, Usage: usage}, nil)
	}
}

func TestRepliesAreCountedByEnding(t *testing.T) {
	streamError := errors.New("injected error")
	for name, test := range map[string]struct {
		err            error
		isDisconnected bool
		maxEventCount  int
		expectedEnding string
	}{
		"finished":                   {nil, false, 9, string(llamada.EndTurn)},
		"consumer stops at finish":   {nil, false, 4, string(llamada.EndTurn)},
		"consumer stops early":       {nil, false, 3, "hang_up"},
		"error":                      {streamError, false, 4, "error"},
		"error caused by disconnect": {streamError, true, 4, "hang_up"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m, eventCount := metrics.New(), 0
				for _, err := range m.InstrumentStream("m", newStream(test.err), func() bool { return test.isDisconnected }) {
					if err != nil && !errors.Is(err, test.err) {
						t.Errorf("got %v, expected %v", err, test.err)
					}
					eventCount++
					if eventCount == test.maxEventCount {
						break
					}
				}
				expectSamples(t, m, `replies_total{ending="`+test.expectedEnding+`",model="m"} 1`,
					`first_output_seconds_count{model="m"} 1`, `first_output_seconds_sum{model="m"} 2`)
				if test.expectedEnding == string(llamada.EndTurn) {
					expectSamples(t, m, `tokens_total{kind="input",model="m"} 7`, `tokens_total{kind="cached_input",model="m"} 5`,
						`tokens_total{kind="reasoning",model="m"} 3`, `tokens_total{kind="output",model="m"} 2`)
				} else if exposition := scrapeMetrics(m); strings.Contains(exposition, "llamada_tokens_total") {
					t.Errorf("expected no token counts for an unfinished reply in\n%s", exposition)
				}
			})
		})
	}
}

type fixedLoad engine.Load

func (l fixedLoad) Load() engine.Load { return engine.Load(l) }

func TestModelMetricsAreReadAtEachScrape(t *testing.T) {
	m, isReady := metrics.New(), false
	var invalidCount atomic.Int64
	load := fixedLoad{Running: 2, Waiting: 3, DraftTokens: 11, AcceptedDraftTokens: 7}
	m.SetModels([]metrics.Model{
		{Name: "a", IsReady: func() bool { return isReady }, Engine: load, InvalidCount: &invalidCount},
		{Name: "b", Engine: fixedLoad{}, InvalidCount: new(atomic.Int64)},
	})
	expectSamples(t, m, `model_up{model="a"} 0`, `model_up{model="b"} 1`, `engine_running{model="a"} 2`, `engine_waiting{model="a"} 3`,
		`draft_tokens_total{model="a"} 11`, `draft_hits_total{model="a"} 7`, `invalid_calls_total{model="a"} 0`)
	isReady = true
	invalidCount.Add(4)
	expectSamples(t, m, `model_up{model="a"} 1`, `invalid_calls_total{model="a"} 4`)

	m.SetModels(nil)
	if exposition := scrapeMetrics(m); strings.Contains(exposition, `model="a"`) {
		t.Errorf("expected no samples of a removed model in\n%s", exposition)
	}
}
