package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/chat"
	"github.com/llamada/llamada/internal/engine/remote/replica"
)

// HTTPClient is the HTTP client for engines. It keeps an idle connection for each concurrent request.
// It follows no redirects, so that prompts go only to the configured URLs.
var HTTPClient = &http.Client{
	Transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		ForceAttemptHTTP2:   true,
		WriteBufferSize:     16 << 10, // a short prompt and its grammar take one write
		MaxIdleConnsPerHost: 1024,
		IdleConnTimeout:     4 * time.Second, // the engines close idle connections after 5 s
	},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// maxResponseBytes limits a response that is not streamed.
const maxResponseBytes = 64 << 20

// An APIKey is the bearer token for an engine. It is empty if the engine requires none.
type APIKey string

// TrimVersionSuffix returns an engine's URL without a trailing /v1.
func TrimVersionSuffix(url string) string {
	return strings.TrimSuffix(strings.TrimRight(url, "/"), "/v1")
}

// ErrUnauthorized is the error for a response with the status 401 or 403.
var ErrUnauthorized = errors.New("the API key is missing or invalid")

var errInvalidJSON = errors.New("the response is not the expected JSON")

// samplingParameterPattern matches the parameters that an engine may reject because of its own
// configuration. For example, vLLM rejects logit_bias and min_p under speculative decoding.
var samplingParameterPattern = regexp.MustCompile(`\b(logit_bias|temperature|top_k|top_p|min_p|(repetition|presence|frequency)_penalty)\b`)

// classifyError converts an engine's error response into an error that quotes none of body. status is 0 if it is unknown.
func classifyError(status int, body []byte) error {
	decoded := chat.DecodeError(cmp.Or(status, http.StatusBadRequest), body)
	parameter := samplingParameterPattern.FindString(decoded.Message)
	switch {
	case decoded.Kind == llamada.KindOverflow:
		return &llamada.Error{Kind: llamada.KindOverflow, Field: "messages",
			Message: "The messages, the tools and max_tokens exceed the maximum context length of the model's engine. Shorten them."}
	case status == http.StatusBadRequest && parameter != "":
		return llamada.Invalid(parameter, "this model's engine does not support the value")
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("%w: %w", replica.StatusError(status), ErrUnauthorized)
	default:
		return replica.StatusError(cmp.Or(status, http.StatusInternalServerError))
	}
}

// sendRequest returns a response only if its status is 200.
func (k APIKey) sendRequest(ctx context.Context, method, url string, body []byte, closeConnection bool) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Close = closeConnection
	request.Header.Set("Content-Type", "application/json")
	request.Header["Idempotency-Key"] = nil // makes net/http resend the request if an idle connection was closed
	if k != "" {
		request.Header.Set("Authorization", "Bearer "+string(k))
	}
	response, err := HTTPClient.Do(request)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	errorBody, _ := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes)) // after a read error, the status suffices
	return nil, classifyError(response.StatusCode, errorBody)
}

func (k APIKey) fetchBody(ctx context.Context, method, url string, body []byte) ([]byte, error) {
	response, err := k.sendRequest(ctx, method, url, body, false)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
}

// fetchJSON decodes the response from url into target. It sends a GET request if fields is nil, and otherwise posts them.
func (k APIKey) fetchJSON(ctx context.Context, url string, fields object, target any) error {
	method, requestBody := http.MethodGet, []byte(nil)
	if fields != nil {
		method = http.MethodPost
		requestBody, _ = json.Marshal(fields) // the fields are numbers and constant strings
	}
	body, err := k.fetchBody(ctx, method, url, requestBody)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, target, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)); err != nil {
		return fmt.Errorf("%w: %w", errInvalidJSON, err)
	}
	return nil
}

// NewHealthCheck returns a health check that requests route. A status below 500 is healthy, since a server may lack the route.
func (k APIKey) NewHealthCheck(route string) func(ctx context.Context, url string) error {
	return func(ctx context.Context, url string) error {
		_, err := k.fetchBody(ctx, http.MethodGet, url+route, nil)
		if status, ok := errors.AsType[replica.StatusError](err); ok && status < http.StatusInternalServerError {
			return nil
		}
		return err
	}
}
