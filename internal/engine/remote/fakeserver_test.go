package remote_test

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/engine/remote/replica"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// These tests use fake servers, to inject faults. The e2e tests run the real llama-server and vLLM.

var tokenizer = testutil.Must(token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{Markers: true})))

type object = map[string]any

const (
	endMarker        = "<|im_end|>"
	cachedTokenCount = 7
	stallTimeout     = 300 * time.Millisecond
)

func writeEvent(w http.ResponseWriter, event object) {
	fmt.Fprintf(w, "data: %s\n\n", testutil.Must(json.Marshal(event)))
	w.(http.Flusher).Flush()
}

func encodeText(text string) []token.ID { return tokenizer.Encode(tokenizer.Split(text)...) }

// A streamWriter writes ids in the stream format of one engine. The last ID ends the turn.
type streamWriter func(w http.ResponseWriter, ids []token.ID)

// newLlamaServerWriter returns a streamWriter that lists up to tokensPerEvent IDs in each event.
func newLlamaServerWriter(tokensPerEvent int) streamWriter {
	return func(w http.ResponseWriter, ids []token.ID) {
		writeEvent(w, object{"tokens": []int{0}, "tokens_predicted": 999, "prompt_progress": object{"cache": cachedTokenCount}})
		var text string
		var listedIDs []token.ID
		for i, id := range ids {
			if piece := tokenizer.Piece(id); !strings.HasPrefix(piece.Text, "<|") {
				text += piece.Text
			}
			if !utf8.ValidString(text) {
				continue
			}
			listedIDs = append(listedIDs, id)
			if len(listedIDs) == tokensPerEvent || i == len(ids)-1 {
				writeEvent(w, object{"content": text, "tokens": listedIDs, "tokens_predicted": i + 1})
				text, listedIDs = "", nil
			}
		}
		timings := object{"cache_n": cachedTokenCount}
		writeEvent(w, object{"stop": true, "stop_type": "eos", "tokens_predicted": len(ids), "timings": timings})
	}
}

var writeLlamaServerStream = newLlamaServerWriter(1)

// newVLLMWriter returns a streamWriter whose usage event has details as its prompt_tokens_details.
func newVLLMWriter(details any) streamWriter {
	return func(w http.ResponseWriter, ids []token.ID) {
		writeEvent(w, object{"choices": []object{{"token_ids": ids[:1], "finish_reason": nil}}})
		writeEvent(w, object{"choices": []object{{"token_ids": ids[1:], "finish_reason": "stop"}}})
		usage := object{"completion_tokens": len(ids), "prompt_tokens_details": details}
		writeEvent(w, object{"choices": []object{}, "usage": usage})
		fmt.Fprint(w, "data: [DONE]\n\n")
	}
}

var writeVLLMStream = newVLLMWriter(object{"cached_tokens": cachedTokenCount})

func newSGLangWriter(isCumulative bool) streamWriter {
	return func(w http.ResponseWriter, ids []token.ID) {
		for i := range ids {
			listedIDs := ids[i : i+1]
			if isCumulative {
				listedIDs = ids[:i+1]
			}
			metadata := object{"completion_tokens": i + 1, "cached_tokens": cachedTokenCount, "finish_reason": nil}
			if i == len(ids)-1 {
				metadata["finish_reason"] = object{"type": "stop"}
			}
			writeEvent(w, object{"output_ids": listedIDs, "meta_info": metadata})
		}
		fmt.Fprint(w, "data: [DONE]\n\n")
	}
}

var streamWriters = map[*remote.Kind]streamWriter{
	remote.LlamaServer: writeLlamaServerStream, remote.VLLM: writeVLLMStream, remote.SGLang: newSGLangWriter(false),
}

func newOutputHandler(writeStream streamWriter, output string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { writeStream(w, encodeText(output)) }
}

// newEngine returns an engine with one replica for each handler, and its log.
func newEngine(t *testing.T, kind *remote.Kind, handlers ...http.HandlerFunc) (*remote.Engine, *bytes.Buffer) {
	log := new(bytes.Buffer)
	options := replica.Options{StallTimeout: stallTimeout, Log: slog.New(slog.NewTextHandler(log, nil))}
	for _, handler := range handlers {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// net/http detects a disconnect only after the body has been read.
			r.Body = io.NopCloser(bytes.NewReader(testutil.Must(io.ReadAll(r.Body))))
			handler(w, r)
		}))
		t.Cleanup(server.Close)
		options.URLs = append(options.URLs, server.URL)
	}
	pool := replica.New(t.Context(), options)
	return &remote.Engine{Kind: kind, Replicas: pool, Tokenizer: tokenizer, EndTokens: encodeText(endMarker)}, log
}

// newEngineRequest returns a request whose prompt is the IDs 0 to promptLength-1.
func newEngineRequest(promptLength int) engine.Request {
	prompt := make([]token.ID, promptLength)
	for i := range prompt {
		prompt[i] = token.ID(i)
	}
	return engine.Request{Prompt: prompt, Grammar: grammar.Token(1), MaxTokens: 500}
}

// collectChunks returns every chunk of a completion, including one that comes with an error.
func collectChunks(ctx context.Context, e *remote.Engine, request engine.Request) (chunks []engine.Chunk, err error) {
	for chunk, chunkErr := range e.Generate(ctx, request) {
		chunks, err = append(chunks, chunk), chunkErr
	}
	return chunks, err
}
