package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
)

// passCounters are a server's own measurements of its forward passes.
type passCounters struct {
	ForwardPasses int     `json:"forward_passes"`
	BackendMS     float64 `json:"backend_ms,omitzero"` // the peer does not report it
}

// countPasses runs action, and returns the increase of the server's counters.
func (s *server) countPasses(ctx context.Context, action func() error) (passCounters, error) {
	initialCounters, err := s.readCounters(ctx)
	if err != nil {
		return passCounters{}, err
	}
	if err := action(); err != nil {
		return passCounters{}, err
	}
	finalCounters, err := s.readCounters(ctx)
	return passCounters{finalCounters.ForwardPasses - initialCounters.ForwardPasses,
		finalCounters.BackendMS - initialCounters.BackendMS}, err
}

func (s *server) readCounters(ctx context.Context) (passCounters, error) {
	metrics, err := sendHTTP(ctx, http.MethodGet, s.metricsURL, nil)
	if err != nil {
		return passCounters{}, err
	}
	if s.isPeer() {
		passCount, err := parseMetric(metrics, "llamacpp:n_decode_total") // includes the passes that verify drafts
		return passCounters{ForwardPasses: int(passCount)}, err
	}
	passCount, passErr := parseMetric(metrics, "llamada_forward_passes_total")
	seconds, secondsErr := parseMetric(metrics, "llamada_forward_seconds_total")
	return passCounters{int(passCount), 1000 * seconds}, errors.Join(passErr, secondsErr)
}

// parseMetric returns the first sample of the named metric, in Prometheus's text format.
func parseMetric(metrics []byte, name string) (float64, error) {
	match := regexp.MustCompile(`(?m)^` + name + `(?:\{.*\})? (\S+)$`).FindSubmatch(metrics)
	if match == nil {
		return 0, fmt.Errorf("/metrics has no %s", name)
	}
	return strconv.ParseFloat(string(match[1]), 64)
}
