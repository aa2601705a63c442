// Package metrics exports a server's Prometheus metrics. Every label is a name
// from the code or the config, never from a request.
package metrics

import (
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/llamada/llamada"
)

const namePrefix = "llamada_"

var durationBuckets = []float64{.001, .005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 180, 600}

// Metrics holds the metrics of one server.
type Metrics struct {
	registry *prometheus.Registry
	models   atomic.Pointer[[]Model]

	openRequests               prometheus.Gauge
	requests, replies, tokens  *prometheus.CounterVec
	latency, timeToFirstOutput *prometheus.HistogramVec
}

// New returns metrics with their own Prometheus registry.
func New() *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry()}
	factory := promauto.With(m.registry)
	newCounter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: namePrefix + name, Help: help}, labels)
	}
	newHistogram := func(name, help, label string) *prometheus.HistogramVec {
		return factory.NewHistogramVec(prometheus.HistogramOpts{Name: namePrefix + name, Help: help, Buckets: durationBuckets},
			[]string{label})
	}
	m.openRequests = factory.NewGauge(prometheus.GaugeOpts{Name: namePrefix + "requests_open", Help: "Requests in flight."})
	m.requests = newCounter("requests_total", "Requests that have ended.", "route", "status")
	m.latency = newHistogram("request_seconds", "Time from a request's headers to the end of its reply.", "route")
	m.timeToFirstOutput = newHistogram("first_output_seconds", "Time from a decoded request to its first output.", "model")
	m.replies = newCounter("replies_total", "Replies, by how they ended.", "model", "ending")
	m.tokens = newCounter("tokens_total", "Tokens of finished replies. The kinds are disjoint.", "model", "kind")
	m.SetModels(nil)
	m.registry.MustRegister(modelCollector{m}, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Handler returns a handler that serves /metrics.
func (m *Metrics) Handler() http.Handler {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	return routes
}

// RecordRequestStart counts a request as in flight until RecordRequestEnd.
func (m *Metrics) RecordRequestStart() { m.openRequests.Inc() }

// RecordRequestEnd records a request's status and duration. route is the mux pattern, not the path, which is untrusted.
func (m *Metrics) RecordRequestEnd(route string, status int, elapsed time.Duration) {
	m.openRequests.Dec()
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	m.latency.WithLabelValues(route).Observe(elapsed.Seconds())
}

// InstrumentStream returns stream, and records its ending, its usage and its time to first output.
// isDisconnected reports whether the client has disconnected.
func (m *Metrics) InstrumentStream(model string, stream llamada.Stream, isDisconnected func() bool) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		startTime, isFirstOutput, ending := time.Now(), true, "error"
		defer func() { m.replies.WithLabelValues(model, ending).Inc() }()
		for event, err := range stream {
			switch {
			case err != nil && isDisconnected():
				ending = "hang_up"
			case event.Kind == llamada.EventFinish:
				ending = string(event.Ending)
				m.addUsage(model, event.Usage)
			case event.Kind == llamada.EventOpen && isFirstOutput:
				isFirstOutput = false
				m.timeToFirstOutput.WithLabelValues(model).Observe(time.Since(startTime).Seconds())
			}
			if !yield(event, err) {
				if err == nil && event.Kind != llamada.EventFinish {
					ending = "hang_up"
				}
				return
			}
		}
	}
}

func (m *Metrics) addUsage(model string, usage llamada.Usage) {
	addTokens := func(kind string, tokenCount int) {
		m.tokens.WithLabelValues(model, kind).Add(float64(max(0, tokenCount)))
	}
	addTokens("input", usage.Input)
	addTokens("cached_input", usage.CachedInput)
	addTokens("reasoning", usage.Reasoning)
	addTokens("output", usage.Output)
}
