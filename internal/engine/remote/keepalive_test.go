package remote_test

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/engine/remote/replica"
)

// A pausedTransport is a llama-server that sends one token, then pingCount pings 30 seconds apart, then the end of the stream.
// It uses no socket, so that it runs on synctest's clock.
type pausedTransport struct{ pingCount int }

func (p pausedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	reader, writer := io.Pipe()
	go func() {
		fmt.Fprintf(writer, "data: {\"content\": \"a\", \"tokens\": %v}\n\n", encodeText("a"))
		for range p.pingCount {
			select {
			case <-time.After(30 * time.Second):
				fmt.Fprint(writer, ":\n\n")
			case <-request.Context().Done():
				writer.CloseWithError(request.Context().Err())
				return
			}
		}
		fmt.Fprint(writer, "data: {\"stop_type\": \"eos\"}\n\n")
		writer.CloseWithError(io.EOF)
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: reader}, nil
}

func TestPingsExtendTheStallTimeoutUpToALimit(t *testing.T) {
	originalTransport := remote.HTTPClient.Transport
	t.Cleanup(func() { remote.HTTPClient.Transport = originalTransport })
	for pingCount, expectedKind := range map[int]llamada.ErrorKind{10: "", 1000: llamada.KindEngine} {
		remote.HTTPClient.Transport = pausedTransport{pingCount}
		synctest.Test(t, func(t *testing.T) {
			options := replica.Options{URLs: []string{"http://127.0.0.1"}, StallTimeout: time.Minute, Log: slog.New(slog.DiscardHandler)}
			e := &remote.Engine{Kind: remote.LlamaServer, Replicas: replica.New(t.Context(), options), Tokenizer: tokenizer}
			_, err := collectChunks(t.Context(), e, newEngineRequest(20))
			if getErrorKind(err) != expectedKind || expectedKind == "" && err != nil {
				t.Errorf("%d pings: got %#v, expected the error kind %q", pingCount, err, expectedKind)
			}
		})
	}
}
