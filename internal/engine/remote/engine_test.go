package remote_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

func TestLlamaServerTokensAreRecoveredAtAnyEventSize(t *testing.T) {
	fragments := []string{"a", " b", "東", "🌊", "é", "\n", "<tool_call>", "</tool_call>", "<|im_start|>"}
	random := rand.New(rand.NewPCG(1, 2))
	var handler atomic.Pointer[http.HandlerFunc]
	e, _ := newEngine(t, remote.LlamaServer, func(w http.ResponseWriter, r *http.Request) { (*handler.Load())(w, r) })
	for range 200 {
		var output string
		for range 12 {
			output += fragments[random.IntN(len(fragments))]
		}
		tokensPerEvent := 1 + random.IntN(6)
		handler.Store(new(newOutputHandler(newLlamaServerWriter(tokensPerEvent), output+endMarker)))
		var ids []token.ID
		for _, chunk := range testutil.Must(collectChunks(t.Context(), e, newEngineRequest(20))) {
			ids = append(ids, chunk.Tokens...)
		}
		if expected := encodeText(output); !slices.Equal(ids, expected) {
			t.Fatalf("%q at %d tokens per event: got %v, expected %v", output, tokensPerEvent, ids, expected)
		}
	}
}

func TestPromptIsUncomputedUntilTheFirstToken(t *testing.T) {
	const promptLength = 20
	for kind, writeStream := range streamWriters {
		ctx, cancel := context.WithCancel(t.Context())
		e, _ := newEngine(t, kind, func(_ http.ResponseWriter, r *http.Request) {
			cancel()
			<-r.Context().Done()
		})
		chunks, err := collectChunks(ctx, e, newEngineRequest(promptLength))
		if len(chunks) != 1 || chunks[0].UncomputedPromptTokens != promptLength || !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %+v, %v, expected a cancellation with %d uncomputed tokens", kind.Name, chunks, err, promptLength)
		}

		e, _ = newEngine(t, kind, newOutputHandler(writeStream, "abc"+endMarker))
		for _, chunk := range testutil.Must(collectChunks(t.Context(), e, newEngineRequest(promptLength))) {
			if chunk.UncomputedPromptTokens != 0 {
				t.Errorf("%s: got %+v, expected 0 uncomputed tokens", kind.Name, chunk)
			}
		}
	}
}

func TestErrorChunkHasThePrefillProgress(t *testing.T) {
	e, _ := newEngine(t, remote.LlamaServer, func(w http.ResponseWriter, _ *http.Request) {
		writeEvent(w, object{"prompt_progress": object{"cache": 5, "processed": 12}})
	})
	chunks, err := collectChunks(t.Context(), e, newEngineRequest(20))
	if err == nil || chunks[0].CachedTokens != 5 || chunks[0].UncomputedPromptTokens != 8 {
		t.Errorf("got %+v, %v, expected an error with 5 cached and 8 uncomputed tokens", chunks, err)
	}
}

// getInitialCachedTokens returns the cached token count that is billed if the caller disconnects at once.
func getInitialCachedTokens(t *testing.T, e *remote.Engine, request engine.Request) int {
	for chunk, err := range e.Generate(t.Context(), request) {
		return testutil.Must(chunk, err).CachedTokens
	}
	panic("Generate yielded nothing")
}

func TestCachedTokensAreOnTheFirstChunk(t *testing.T) {
	for _, kind := range []*remote.Kind{remote.LlamaServer, remote.SGLang} {
		e, _ := newEngine(t, kind, newOutputHandler(streamWriters[kind], "abc"+endMarker))
		if actual := getInitialCachedTokens(t, e, newEngineRequest(20)); actual != cachedTokenCount {
			t.Errorf("%s: got %d cached tokens, expected %d", kind.Name, actual, cachedTokenCount)
		}
	}
}

func TestVLLMCachedTokensAreEstimatedUntilReported(t *testing.T) {
	e, _ := newEngine(t, remote.VLLM, func(w http.ResponseWriter, r *http.Request) {
		writeEvent(w, object{"choices": []object{{"token_ids": newEngineRequest(120).Prompt[100:]}}})
		<-r.Context().Done()
	})
	for _, step := range []struct {
		name, scope            string
		promptLength, expected int
	}{
		{"first request", "a", 100, 0},
		{"same prompt", "a", 100, 96},
		{"another scope", "b", 100, 0},
		{"prefix whose last token is always computed", "a", 48, 32},
		{"prompt with the earlier output", "a", 200, 112},
	} {
		request := newEngineRequest(step.promptLength)
		request.CacheScope = step.scope
		if actual := getInitialCachedTokens(t, e, request); actual != step.expected {
			t.Errorf("%s: got %d cached tokens, expected %d", step.name, actual, step.expected)
		}
	}
}

func TestVLLMReportReplacesTheEstimate(t *testing.T) {
	var details atomic.Pointer[any]
	e, _ := newEngine(t, remote.VLLM, func(w http.ResponseWriter, _ *http.Request) {
		newVLLMWriter(*details.Load())(w, encodeText("abc"+endMarker))
	})
	for _, step := range []struct {
		name     string
		details  any
		expected int
	}{
		{"first request", nil, 0},
		{"replica that has never reported a count", nil, 96},
		{"count below the estimate", object{"cached_tokens": 32}, 32},
		{"count omitted because it is 0", nil, 0},
	} {
		details.Store(&step.details)
		chunks := testutil.Must(collectChunks(t.Context(), e, newEngineRequest(100)))
		if actual := chunks[len(chunks)-1].CachedTokens; actual != step.expected {
			t.Errorf("%s: got %d cached tokens, expected %d", step.name, actual, step.expected)
		}
	}
}

func TestRequestThatMayHaveCrashedAReplicaIsRetriedOnce(t *testing.T) {
	newStatusHandler := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
	}
	for name, test := range map[string]struct {
		fail          http.HandlerFunc
		expectedCount int32
		expectedKind  llamada.ErrorKind
	}{
		"closed connection": {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, 2, llamada.KindEngine},
		"empty stream":      {newStatusHandler(http.StatusOK), 2, llamada.KindEngine},
		"status 500":        {newStatusHandler(http.StatusInternalServerError), 2, llamada.KindEngine},
		"status 404":        {newStatusHandler(http.StatusNotFound), 4, llamada.KindEngine},
		"status 503":        {newStatusHandler(http.StatusServiceUnavailable), 4, llamada.KindOverloaded},
	} {
		var requestCount atomic.Int32
		handler := func(w http.ResponseWriter, r *http.Request) {
			requestCount.Add(1)
			test.fail(w, r)
		}
		e, _ := newEngine(t, remote.VLLM, handler, handler, handler, handler)
		_, err := collectChunks(t.Context(), e, newEngineRequest(20))
		if requestCount.Load() != test.expectedCount || getErrorKind(err) != test.expectedKind {
			t.Errorf("%s: got %#v after %d requests, expected %s after %d",
				name, err, requestCount.Load(), test.expectedKind, test.expectedCount)
		}
	}
}

func TestEngineErrorsAreClassified(t *testing.T) {
	const abortEvent = `data: {"meta_info": {"finish_reason": {"type": "abort", "status_code": %s, "message": %q}}}` + "\n\n"
	const tokenEvent = `data: {"output_ids": [9], "meta_info": {"completion_tokens": 1}}` + "\n\n"
	const overflowMessage = "The input is longer than the model's context length."
	for _, test := range []struct {
		status   int
		body     string
		expected llamada.ErrorKind
	}{
		{400, `{"error": {"type": "exceed_context_size_error"}}`, llamada.KindOverflow},
		{400, `{"error": {"message": "The prompt is longer than the maximum model length of 9.", "code": 400}}`, llamada.KindOverflow},
		{200, `data: {"error": {"message": "` + overflowMessage + `"}}`, llamada.KindOverflow},
		{400, `{"error": {"message": "logit_bias is unsupported with speculative decoding: ` + secretText + `"}}`, llamada.KindInvalid},
		{400, `{"error": {"message": "unknown grammar backend"}}`, llamada.KindEngine},
		{200, fmt.Sprintf(abortEvent, "503", "The request queue is full."), llamada.KindOverloaded},
		{200, tokenEvent + fmt.Sprintf(abortEvent, "503", "Preempted."), llamada.KindOverloaded},
		{200, fmt.Sprintf(abortEvent, "400", overflowMessage), llamada.KindOverflow},
		{200, fmt.Sprintf(abortEvent, "null", "Aborted"), llamada.KindEngine},
	} {
		e, _ := newEngine(t, remote.SGLang, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, test.body, test.status) })
		_, err := collectChunks(t.Context(), e, newEngineRequest(20))
		if getErrorKind(err) != test.expected || strings.Contains(err.Error(), secretText) {
			t.Errorf("%s: got %#v, expected the kind %s without the engine's message", test.body, err, test.expected)
		}
	}
}

func TestDisconnectCancelsTheEngineRequest(t *testing.T) {
	for _, hasOutput := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		disconnected := make(chan struct{})
		e, log := newEngine(t, remote.VLLM, func(w http.ResponseWriter, r *http.Request) {
			if hasOutput {
				writeEvent(w, object{"choices": []object{{"token_ids": encodeText("a")}}})
			} else {
				cancel()
			}
			<-r.Context().Done()
			close(disconnected)
		})
		for _, err := range e.Generate(ctx, newEngineRequest(20)) {
			if err != nil && !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, expected a chunk or a cancellation", err)
			}
			break
		}
		<-disconnected
		if log.Len() > 0 {
			t.Errorf("got the log %s, expected none", log)
		}
	}
}
