package eval

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/llamada/llamada/internal/base/retry"
)

const (
	maxResponseBytes = 64 << 20
	maxRetries       = 5 // after status 429 or 503
	maxRetryDelay    = time.Minute
)

// An Endpoint is a model behind the Chat Completions API.
type Endpoint struct {
	URL     string // ends in /v1
	Model   string
	Key     string
	Timeout time.Duration // for one response; zero means none

	// Fields are added to each request, and override the defaults: greedy sampling, reasoning
	// off, tool_choice auto and 512 tokens. A nil value omits a field.
	Fields map[string]any
}

var defaultFields = map[string]any{
	"temperature":          0,
	"max_tokens":           512,
	"tool_choice":          "auto",
	"parallel_tool_calls":  true, // off by default in llama-server
	"reasoning_effort":     "none",
	"chat_template_kwargs": map[string]any{"enable_thinking": false},
}

// An Answer is an endpoint's response to one case.
type Answer struct {
	Text         string  `json:"text"`
	Calls        []Call  `json:"calls"`
	FinishReason string  `json:"finish_reason"`
	InputTokens  int     `json:"input_tokens"`
	CachedTokens int     `json:"cached_tokens"` // part of InputTokens
	OutputTokens int     `json:"output_tokens"`
	Milliseconds float64 `json:"ms"` // from sending the request to the reply's last byte
}

// A Call is a tool call as the endpoint returned it.
type Call struct {
	Tool      string `json:"tool"`
	Arguments string `json:"arguments"`
}

// A caseError affects only one request. Any other error would recur on every case.
type caseError struct{ error }

// UnsupportedFieldError is the error for a request field that the endpoint does not support.
type UnsupportedFieldError struct {
	Name string
	err  error
}

func (r *UnsupportedFieldError) Error() string { return r.err.Error() }

// Run sends one case and scores the answer. A failure of this request alone is
// a failed Result; an error means that the other cases would fail too.
func (e Endpoint) Run(ctx context.Context, c Case) (Result, error) {
	answer, err := e.SendCase(ctx, c)
	if errors.As(err, new(caseError)) {
		return Result{ID: c.ID, Category: c.Category, Answer: answer, ExpectsCall: len(c.ExpectedCalls) > 0, WrongReason: err.Error(),
			Failed: true}, nil
	}
	if err != nil {
		return Result{}, err
	}
	return Score(c, answer), nil
}

// SendCase sends one case. It retries with backoff while the endpoint is overloaded, and
// measures the latency of the last attempt only.
func (e Endpoint) SendCase(ctx context.Context, c Case) (Answer, error) {
	fields := maps.Clone(defaultFields)
	maps.Copy(fields, e.Fields)
	maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil })
	fields["model"], fields["messages"], fields["tools"] = e.Model, c.Messages, c.Tools
	request, err := json.Marshal(fields, inputOptions, json.Deterministic(true), jsontext.PreserveRawStrings(true))
	if err != nil {
		return Answer{}, err
	}

	backoff := retry.Backoff{Initial: 2 * time.Second, Max: maxRetryDelay}
	for attempt := 0; ; attempt++ {
		start := time.Now()
		r, err := e.post(ctx, request)
		latency := time.Since(start)
		var answer Answer
		switch {
		case err != nil:
		case r.status == http.StatusOK:
			answer, err = parseAnswer(r.body)
		case r.isOverloaded() && attempt < maxRetries:
			err = backoff.Wait(ctx, min(r.retryAfter, maxRetryDelay))
			if err == nil {
				continue
			}
		default:
			err = r.toError(fields)
		}
		answer.Milliseconds = float64(latency.Microseconds()) / 1000
		return answer, err
	}
}

type httpResponse struct {
	status     int
	retryAfter time.Duration
	body       []byte
}

func (e Endpoint) post(ctx context.Context, body []byte) (httpResponse, error) {
	url := strings.TrimRight(e.URL, "/") + "/chat/completions"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return httpResponse{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	if e.Key != "" {
		request.Header.Set("Authorization", "Bearer "+e.Key)
	}
	var r httpResponse
	response, err := (&http.Client{Timeout: e.Timeout}).Do(request)
	if err == nil {
		defer func() { _ = response.Body.Close() }()
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		r.status, r.retryAfter = response.StatusCode, time.Duration(seconds)*time.Second
		r.body, err = io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = caseError{fmt.Errorf("no response within %v", e.Timeout)}
	}
	return r, err
}

func (r httpResponse) isOverloaded() bool {
	return r.status == http.StatusTooManyRequests || r.status == http.StatusServiceUnavailable
}

func (r httpResponse) toError(sentFields map[string]any) error {
	var response struct{ Error struct{ Message string } }
	_ = json.Unmarshal(r.body, &response, inputOptions) // any other body is quoted whole
	message := cmp.Or(response.Error.Message, string(r.body))
	err := fmt.Errorf("the endpoint answered %d: %.300q", r.status, strings.TrimSpace(message))
	switch r.status {
	case http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed:
		return err
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		// Only these names are unambiguous: an error that names temperature, for example, may be about a tool's argument.
		for _, name := range []string{"chat_template_kwargs", "reasoning_effort", "parallel_tool_calls"} {
			if sentFields[name] != nil && strings.Contains(message, name) {
				return &UnsupportedFieldError{Name: name, err: err}
			}
		}
	}
	return caseError{err}
}

// A completion holds the fields of a Chat response that scoring needs. Content and arguments may be of any
// JSON type, and a count may have a fraction, since not every endpoint follows the API.
type completion struct {
	Choices []struct {
		FinishReason string `json:"finish_reason"`
		Message      *struct {
			Content   jsontext.Value
			ToolCalls []struct {
				Function struct{ Name, Arguments jsontext.Value }
			} `json:"tool_calls"`
		}
	}
	Usage struct {
		PromptTokens     float64 `json:"prompt_tokens"`
		CompletionTokens float64 `json:"completion_tokens"`
		PromptDetails    struct {
			CachedTokens float64 `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

func parseAnswer(body []byte) (Answer, error) {
	var response completion
	if json.Unmarshal(body, &response, inputOptions) != nil || len(response.Choices) == 0 || response.Choices[0].Message == nil {
		return Answer{}, caseError{fmt.Errorf("the response is not a chat completion: %.300q", body)}
	}
	choice, usage := response.Choices[0], response.Usage
	answer := Answer{
		Text:         formatScalar(choice.Message.Content),
		Calls:        []Call{},
		FinishReason: choice.FinishReason,
		InputTokens:  int(usage.PromptTokens),
		CachedTokens: int(usage.PromptDetails.CachedTokens),
		OutputTokens: int(usage.CompletionTokens),
	}
	for _, call := range choice.Message.ToolCalls {
		answer.Calls = append(answer.Calls, Call{Tool: formatScalar(call.Function.Name), Arguments: formatScalar(call.Function.Arguments)})
	}
	return answer, nil
}
