// Package client implements [llamada.Model] for any endpoint with OpenAI's
// Chat Completions API: llamada itself, Ollama or a public host.
//
// It reports what the endpoint sent, and does not validate tool calls against their
// schemas. A llamada server returns only valid calls.
package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api/chat"
	"github.com/llamada/llamada/internal/base/retry"
)

// A Client is a [llamada.Model] at a Chat endpoint. It is safe for concurrent use.
//
// An error response of the endpoint is a [*llamada.Error]. No other error quotes the request.
type Client struct {
	BaseURL string // usually ends in /v1
	Key     string

	// Model, when set, overrides the request's model.
	Model string

	// Tries is the maximum number of attempts. A request is retried, before any output has arrived,
	// if the endpoint is unreachable or responds with 429 or 5xx. Zero means 3.
	Tries int

	// HTTP is nil for [http.DefaultClient].
	HTTP *http.Client
}

const (
	initialRetryDelay = 500 * time.Millisecond
	maxRetryDelay     = 15 * time.Second
	maxRetryAfter     = 30 * time.Second // a response with a longer Retry-After is not retried

	maxErrorBytes = 64 << 10
)

// Stream implements [llamada.Model]. The stream starts with the first output.
func (c *Client) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		if err := c.stream(ctx, *request, yield); err != nil {
			yield(llamada.Event{}, err)
		}
	}
}

func (c *Client) stream(ctx context.Context, request llamada.Request, yield func(llamada.Event, error) bool) error {
	baseURL, err := url.Parse(c.BaseURL)
	if err != nil || baseURL.Host == "" || baseURL.Scheme != "http" && baseURL.Scheme != "https" {
		return errors.New("BaseURL must be an HTTP URL such as http://127.0.0.1:8080/v1")
	}
	if request.Prefill != "" {
		return llamada.Invalid("messages", "a Chat endpoint cannot continue a prefilled assistant message")
	}
	request.Model = cmp.Or(c.Model, request.Model)
	body, err := chat.EncodeRequest(&request, getMaxTokensField(baseURL.Hostname()))
	if err != nil {
		return &llamada.Error{Kind: llamada.KindInvalid,
			Message: "A schema, or another part of the request, is not valid JSON: " + err.Error()}
	}
	backoff := retry.Backoff{Initial: initialRetryDelay, Max: maxRetryDelay}
	for attempt := 1; ; attempt++ {
		isRetryable, retryAfter, err := c.sendRequest(ctx, baseURL.JoinPath("chat/completions").String(), body, yield)
		if !isRetryable || attempt >= cmp.Or(c.Tries, 3) || retryAfter > maxRetryAfter {
			return err
		}
		if err := backoff.Wait(ctx, retryAfter); err != nil {
			return err
		}
	}
}

// getMaxTokensField returns the name of the token limit field for host. OpenAI's reasoning models reject
// max_tokens, and many other hosts ignore max_completion_tokens.
func getMaxTokensField(host string) string {
	if strings.HasSuffix(host, ".openai.com") || strings.HasSuffix(host, ".azure.com") {
		return "max_completion_tokens"
	}
	return "max_tokens"
}

// transientKinds are the kinds of an in-stream error that a retry may resolve. A server fails over from a failed engine.
var transientKinds = []llamada.ErrorKind{llamada.KindOverloaded, llamada.KindEngine, llamada.KindInternal}

// sendRequest makes one attempt. With an error it reports whether a retry may succeed, and the Retry-After delay.
func (c *Client) sendRequest(
	ctx context.Context, endpointURL string, body []byte, yield func(llamada.Event, error) bool,
) (isRetryable bool, retryAfter time.Duration, err error) {
	httpRequest, err := http.NewRequestWithContext(ctx, http.MethodPost, endpointURL, bytes.NewReader(body))
	if err != nil {
		return false, 0, err
	}
	httpRequest.Header.Set("Content-Type", "application/json")
	httpRequest.Header.Set("User-Agent", "llamada")
	if c.Key != "" {
		httpRequest.Header.Set("Authorization", "Bearer "+c.Key)
	}
	response, err := cmp.Or(c.HTTP, http.DefaultClient).Do(httpRequest)
	if err != nil {
		return ctx.Err() == nil, 0, err
	}
	defer response.Body.Close()
	if status := response.StatusCode; status != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // after a read error, the status alone determines the kind
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
		apiErr := chat.DecodeError(status, text)
		isRetryable = status == http.StatusTooManyRequests || status >= http.StatusInternalServerError && apiErr.Kind != llamada.KindInvalid
		return isRetryable, time.Duration(seconds) * time.Second, apiErr
	}
	hasOutput := false
	for event, err := range chat.DecodeStream(response.Body) {
		if apiErr, ok := errors.AsType[*llamada.Error](err); ok {
			return !hasOutput && slices.Contains(transientKinds, apiErr.Kind), 0, err
		} else if err != nil {
			return !hasOutput && ctx.Err() == nil, 0, err
		}
		hasOutput = true
		if !yield(event, nil) {
			break
		}
	}
	return false, 0, nil
}
