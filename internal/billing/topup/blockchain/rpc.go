package blockchain

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/icholy/digest"

	"github.com/llamada/llamada/internal/base/retry"
)

const (
	callTimeout      = time.Minute
	maxResponseBytes = 64 << 20

	maxRateLimitedAttempts = 6
	maxRetryAfter          = time.Minute
)

// ErrRateLimited means that the node has answered 429 to every attempt of a call.
var ErrRateLimited = errors.New("the node's rate limit is exceeded (HTTP status 429)")

// An RPC is a JSON-RPC client for one node. Its errors are safe to log.
type RPC struct {
	node   Node
	client http.Client

	usesDigest bool
	digestMu   sync.Mutex // serializes calls, since Monero binds a Digest nonce to one connection
}

// NewBasicRPC returns a client that uses HTTP Basic authentication, if the node has credentials.
func (n Node) NewBasicRPC() *RPC {
	return &RPC{node: n, client: http.Client{
		Timeout:       callTimeout,
		Transport:     http.DefaultTransport.(*http.Transport).Clone(),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// NewDigestRPC returns a client that answers HTTP Digest authentication challenges.
func (n Node) NewDigestRPC() *RPC {
	rpc := n.NewBasicRPC()
	rpc.usesDigest = true
	rpc.client.Transport = &digest.Transport{Username: n.User, Password: n.Password, Transport: rpc.client.Transport}
	return rpc
}

// An RPCError is the error object of a JSON-RPC response.
type RPCError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *RPCError) Error() string {
	return fmt.Sprintf("the node returned error %d: %.200s", e.Code, Redact(e.Message))
}

// GetErrorCode returns the code of an [RPCError], and 0 for any other err.
func GetErrorCode(err error) int {
	if rpcError, ok := errors.AsType[*RPCError](err); ok {
		return rpcError.Code
	}
	return 0
}

var sensitivePattern = regexp.MustCompile(`\w+://\S+|[\w-]{16,}`)

// Redact removes anything that may be a URL, a key or an address from text.
func Redact(text string) string { return sensitivePattern.ReplaceAllString(text, "[...]") }

// Call decodes the result of method into result, or discards it if result is nil. It retries a 429 with backoff.
func (r *RPC) Call(ctx context.Context, method string, params, result any) error {
	if r.usesDigest {
		r.digestMu.Lock()
		defer r.digestMu.Unlock()
	}
	body, err := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
	if err == nil {
		err = r.sendWithRetries(ctx, body, result)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", method, err)
	}
	return nil
}

func (r *RPC) sendWithRetries(ctx context.Context, body []byte, result any) error {
	backoff := retry.Backoff{Initial: 100 * time.Millisecond, Max: 2 * time.Second}
	for attempt := 1; ; attempt++ {
		response, err := r.sendRequest(ctx, body)
		if err != nil {
			return err
		}
		err = decodeResponse(response, result)
		_ = response.Body.Close() // the result has been read
		if !errors.Is(err, ErrRateLimited) || attempt == maxRateLimitedAttempts {
			return err
		}
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16) // 0 if absent or a date
		if backoff.Wait(ctx, min(time.Duration(seconds)*time.Second, maxRetryAfter)) != nil {
			return err
		}
	}
}

func (r *RPC) sendRequest(ctx context.Context, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.node.URL, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New(Redact(err.Error()))
	}
	request.Header.Set("Content-Type", "application/json")
	if err := r.setBasicAuth(request); err != nil {
		return nil, err
	}
	response, err := r.client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("the node cannot be reached: %s", Redact(errors.Unwrap(err).Error()))
	}
	return response, nil
}

// lenientJSON tolerates defects in fields that are not read, such as a wallet's labels.
var lenientJSON = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func decodeResponse(response *http.Response, result any) error {
	var reply struct {
		Result jsontext.Value `json:"result"`
		Error  *RPCError      `json:"error"`
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	err = cmp.Or(err, json.Unmarshal(body, &reply, lenientJSON))
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		return errors.New("the node rejected the login credentials")
	case response.StatusCode == http.StatusTooManyRequests, reply.Error != nil && reply.Error.Code == http.StatusTooManyRequests:
		return ErrRateLimited
	case err == nil && reply.Error != nil:
		return reply.Error
	case err != nil || response.StatusCode != http.StatusOK:
		return fmt.Errorf("the node's response is not JSON-RPC, and has HTTP status %d", response.StatusCode)
	case result != nil && (reply.Result.Kind() == 'n' || json.Unmarshal(reply.Result, result, lenientJSON) != nil):
		return errors.New("the node's result is empty, or has an unexpected type")
	}
	return nil
}

// setBasicAuth rereads the cookie file for each request, since the node replaces it when it restarts.
func (r *RPC) setBasicAuth(request *http.Request) error {
	user, password := r.node.User, r.node.Password
	if r.node.Cookie != "" {
		cookie, err := os.ReadFile(r.node.Cookie)
		if err != nil {
			return err
		}
		user, password, _ = strings.Cut(strings.TrimSpace(string(cookie)), ":")
	}
	if user != "" && !r.usesDigest {
		request.SetBasicAuth(user, password)
	}
	return nil
}
