package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/api"
)

var requestCounter atomic.Int64

// newTransport returns a transport that keeps all its idle connections.
func newTransport() *http.Transport {
	return &http.Transport{MaxIdleConnsPerHost: 1 << 16, DisableCompression: true}
}

// generateLoad sends requests on connectionCount concurrent connections for duration, and returns the latency of each.
func (s *testedServer) generateLoad(ctx context.Context, connectionCount int, duration time.Duration) ([]time.Duration, error) {
	client := &http.Client{Transport: newTransport()}
	defer client.CloseIdleConnections()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	latencies := make([][]time.Duration, connectionCount)
	var workers sync.WaitGroup
	deadline := time.Now().Add(duration)
	for i := range connectionCount {
		workers.Go(func() {
			for ctx.Err() == nil && time.Now().Before(deadline) {
				elapsed, err := s.timeRequest(ctx, client)
				if err != nil {
					cancel(fmt.Errorf("%s: %w", s.name, err))
				}
				latencies[i] = append(latencies[i], elapsed)
			}
		})
	}
	workers.Wait()
	return slices.Concat(latencies...), context.Cause(ctx)
}

// timeRequest returns the latency of one request, up to the last byte of its response.
func (s *testedServer) timeRequest(ctx context.Context, client *http.Client) (time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+chatRoute,
		bytes.NewReader(buildRequestBody(requestCounter.Add(1))))
	if err != nil {
		return 0, err
	}
	request.Header = s.header
	start := time.Now()
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	elapsed := time.Since(start)
	switch {
	case err != nil:
	case response.StatusCode == http.StatusServiceUnavailable:
		err = fmt.Errorf("the server is not ready: %.2000s", body)
	case !isExpectedCall(body):
		err = fmt.Errorf("%w: %s %.2000s", errUnexpectedResponse, response.Status, body)
	default:
		s.responseCount.Add(1)
	}
	return elapsed, err
}

var errUnexpectedResponse = errors.New("the response is not the complete expected call")

func isExpectedCall(body []byte) bool {
	var name, argumentText []byte
	var finishReason string
	var isDone bool
	for data, err := range api.ReadEvents(bytes.NewReader(body)) {
		if err != nil {
			return false
		}
		isDone = string(data) == "[DONE]"
		function := gjson.GetBytes(data, "choices.0.delta.tool_calls.0.function")
		name, argumentText = append(name, function.Get("name").Str...), append(argumentText, function.Get("arguments").Str...)
		if !function.Exists() {
			finishReason += gjson.GetBytes(data, "choices.0.finish_reason").Str
		}
	}
	return isDone && finishReason == "tool_calls" && string(name) == calledTool && string(argumentText) == arguments
}
