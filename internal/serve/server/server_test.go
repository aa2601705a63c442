package server_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada"
	wire "github.com/llamada/llamada/internal/api/apitest"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/serve/server"
)

// A modelFunc is a fake model, for injecting errors and delays.
type modelFunc func(context.Context, *llamada.Request) llamada.Stream

func (f modelFunc) Stream(ctx context.Context, r *llamada.Request) llamada.Stream { return f(ctx, r) }

func newFixedModel(stream llamada.Stream) gateway.Model {
	model := modelFunc(func(context.Context, *llamada.Request) llamada.Stream { return stream })
	return gateway.Model{Name: "org/m", Context: 99, Tools: true, Model: model}
}

func newServer(log io.Writer, model gateway.Model) *server.Server {
	s := server.New(slog.New(slog.NewTextHandler(log, nil)))
	s.SetGateway(&gateway.Gateway{Models: []gateway.Model{model}})
	return s
}

// sendRequest takes requestLine as a method and a path, and headers as pairs of name and value.
func sendRequest(s http.Handler, requestLine, body string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(requestLine, " ")
	r := httptest.NewRequest(method, "http://127.0.0.1:8080"+path, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		if r.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w
}

// expectResponse checks a response's status, and its JSON against pairs of path and expected value.
func expectResponse(t *testing.T, w *httptest.ResponseRecorder, status int, pathsAndValues ...string) {
	t.Helper()
	if w.Code != status {
		t.Errorf("got %d, expected %d: %s", w.Code, status, w.Body)
	}
	wire.AssertJSON(t, w.Body.String(), pathsAndValues...)
}

const (
	postChat      = "POST /v1/chat/completions"
	postResponses = "POST /v1/responses"
	postMessages  = "POST /v1/messages?beta=true"
	postGemini    = "POST /v1beta/models/scripted:generateContent"
)

func TestRoutesAndTheirErrors(t *testing.T) {
	s := newServer(t.Output(), newFixedModel(wire.NewTurn(llamada.EndTurn, wire.TextPart)))
	for _, base := range []string{"/v1", "/api/v1"} {
		expectResponse(t, sendRequest(s, "POST "+base+"/chat/completions", "{}"), 200, "choices.0.message.content", `"I will <look>."`)
		expectResponse(t, sendRequest(s, "GET "+base+"/models", ""),
			200, "data.#.id", `["org/m"]`, "data.0.context_length", "99", "data.0.abilities.tools", "true")
		expectResponse(t, sendRequest(s, "GET "+base+"/models/org/m", ""), 200, "id", `"org/m"`)
		expectResponse(t, sendRequest(s, "GET "+base+"/models/other", ""), 404, "error.code", `"model_not_found"`)
	}
	expectResponse(t, sendRequest(s, "HEAD /healthz", ""), 200)
	expectResponse(t, sendRequest(s, "POST /chat/completions", "{}"), 404, "error.code", `"unknown_url"`)
	for path, hint := range map[string]string{"/v1/v1/messages": "base URL", "/responses": "base URL", "/v1/embeddings": "no embeddings"} {
		if w := sendRequest(s, "POST "+path, "{}"); !strings.Contains(w.Body.String(), hint) {
			t.Errorf("%s: got %s, expected %q", path, w.Body, hint)
		}
	}
	response := sendRequest(s, "GET /v1/chat/completions", "")
	if expectResponse(t, response, 405); response.Header().Get("Allow") != http.MethodPost {
		t.Errorf("got %v, expected Allow: POST", response.Header())
	}
}

func TestUnavailableWhileLoading(t *testing.T) {
	for _, line := range []string{"GET /healthz", "GET /v1/models", postChat} {
		w := sendRequest(server.New(slog.Default()), line, "{}")
		if expectResponse(t, w, 503, "error.code", `"overloaded"`); w.Header().Get("Retry-After") == "" {
			t.Errorf("%s: got %v, expected Retry-After", line, w.Header())
		}
	}
}

func TestForeignHostAndOriginAreRejected(t *testing.T) {
	s := newServer(t.Output(), newFixedModel(wire.NewTurn(llamada.EndTurn)))
	for header, status := range map[string]int{
		"Host localhost:8080": 200, "Host [::1]:8080": 200, "Host LOCALHOST": 200, "Origin http://127.0.0.1:8080": 200,
		"Host example.com:8080": 403, "Host localhost.example.com": 403, "Host 127.0.0.1.example.com": 403, "Host 0.0.0.0:8080": 403,
		"Origin https://example.com": 403, "Origin null": 403, "Origin http://127.0.0.1:3000": 403,
	} {
		if w := sendRequest(s, postChat, "{}", strings.Fields(header)...); w.Code != status {
			t.Errorf("%s: got %d, expected %d", header, w.Code, status)
		}
	}
}

func TestListensOnLoopbackOnly(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "8080"} {
		if _, err := server.Listen(address, false); err == nil || !strings.Contains(err.Error(), "127.0.0.1:8080") {
			t.Errorf("%s: got %v, expected an error that suggests a loopback address", address, err)
		}
	}
	listener, err := server.Listen("127.0.0.1:0", false)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if _, err := server.Listen(listener.Addr().String(), false); err == nil || !strings.Contains(err.Error(), "--listen") {
		t.Errorf("a port in use gave %v, expected an error that suggests --listen", err)
	}
}

func TestBodySizeAndEncodingAreValidated(t *testing.T) {
	s := newServer(t.Output(), newFixedModel(wire.NewTurn(llamada.EndTurn)))
	expectResponse(t, sendRequest(s, postChat, "{}"+strings.Repeat(" ", 16<<20-1)), 413, "error.code", `"request_too_large"`)
	expectResponse(t, sendRequest(s, postChat, "\xef\xbb\xbf{}"), 200)
	expectResponse(t, sendRequest(s, postChat, "\xff\xfe{\x00}\x00"), 200)
	expectResponse(t, sendRequest(s, postChat, "{\"model\": \"caf\xe9\"}"),
		400, "error.message", `"The request's body is not valid UTF-8."`)
	expectResponse(t, sendRequest(s, postChat, `{"stream": true, "top_p": "high"}`), 400,
		"error",
		`{"message":"top_p: must be a number, not a string","type":"invalid_request_error","param":"top_p","code":"invalid_request"}`)
}

func TestNoTextInLogs(t *testing.T) {
	const privateText = "Rumpelstiltskin"
	for expected, stream := range map[string]llamada.Stream{
		"":                   llamada.Fail(llamada.Invalid("messages", privateText)),
		"the engine is gone": llamada.Fail(errors.New("the engine is gone")),
		"a request panicked": func(func(llamada.Event, error) bool) { panic(privateText) },
	} {
		var log bytes.Buffer
		func() {
			defer func() { _ = recover() }() // as net/http does
			w := sendRequest(newServer(&log, newFixedModel(stream)), postChat+"?key="+privateText,
				`{"messages": [{"role": "user", "content": "`+privateText+`"}]}`, "Authorization", privateText)
			if strings.Contains(w.Body.String(), "engine") {
				t.Errorf("got the response %s, expected no internal error text", w.Body)
			}
		}()
		if actual := log.String(); strings.Contains(actual, privateText) || !strings.Contains(actual, expected) {
			t.Errorf("got the log %s, expected %q and no request text", actual, expected)
		}
	}
}

func TestDisconnectCancelsModel(t *testing.T) {
	for _, body := range []string{`{}`, `{"stream": true}`} {
		ctx, cancel := context.WithCancel(t.Context())
		stopped := make(chan struct{})
		var log bytes.Buffer
		httpServer := httptest.NewServer(newServer(&log,
			gateway.Model{Model: modelFunc(func(ctx context.Context, _ *llamada.Request) llamada.Stream {
				return func(yield func(llamada.Event, error) bool) {
					yield(llamada.Event{Kind: llamada.EventStart}, nil)
					cancel()
					<-ctx.Done()
					close(stopped)
					yield(llamada.Event{}, ctx.Err())
				}
			})}))
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, httpServer.URL+"/v1/chat/completions", strings.NewReader(body))
		if response, err := httpServer.Client().Do(request); err == nil {
			response.Body.Close()
		}
		select {
		case <-stopped:
		case <-time.After(time.Minute):
			t.Fatalf("%s: timeout waiting for the cancellation of the model", body)
		}
		if httpServer.Close(); log.Len() > 0 {
			t.Errorf("got the log %s after a disconnect, expected none", &log)
		}
	}
}
