// Package remote generates completions on llama-server, vLLM or SGLang. It sends
// token IDs and an exported grammar, and receives token IDs.
//
// An engine's error message may quote the prompt, so it never leaves this package.
package remote

import (
	"context"
	"encoding/binary"
	"encoding/json/jsontext"
	"iter"
	"net/http"
	"sync"
	"weak"

	"github.com/llamada/llamada/internal/base/ttlcache"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/remote/replica"
	"github.com/llamada/llamada/internal/model/token"
)

// An Engine is an [engine.Engine] that runs on the replicas of one model.
type Engine struct {
	Kind      *Kind
	Replicas  *replica.Pool
	APIKey    APIKey
	Tokenizer *token.Tokenizer
	EndTokens []token.ID // the end-of-turn tokens

	exportedGrammars ttlcache.Cache[weak.Pointer[grammar.Tree], jsontext.Value]
	cacheEstimators  sync.Map // from a replica's URL to its *cacheEstimator
}

// Enforces implements [engine.GrammarChecker].
func (e *Engine) Enforces(tree *grammar.Tree) bool {
	return len(e.Kind.grammarTarget.UnenforcedKeywords(tree)) == 0
}

// Generate implements [engine.Engine]. A request counts as accepted at its first
// token, since until then it can fail over to another replica.
func (e *Engine) Generate(ctx context.Context, request engine.Request) iter.Seq2[engine.Chunk, error] {
	// Encoding runs on the caller's stack, which has already grown. The iterator may get a new one.
	body, encodeErr := e.encodeRequest(request)
	return func(yield func(engine.Chunk, error) bool) {
		// promptUsage holds the prompt token counts of the latest attempt, and no tokens.
		initialUsage := engine.Chunk{UncomputedPromptTokens: len(request.Prompt)}
		promptUsage := initialUsage
		if encodeErr != nil {
			yield(promptUsage, encodeErr)
			return
		}
		routing := replica.Request{Account: request.Account, PromptTokens: len(request.Prompt), AffinityKey: func() []byte {
			key, _ := binary.Append([]byte(request.CacheScope), binary.LittleEndian, request.Prompt) // cannot fail for fixed-size IDs
			return key
		}}
		send := func(ctx context.Context, attempt *replica.Attempt) iter.Seq2[engine.Chunk, error] {
			promptUsage = initialUsage
			return func(yield func(engine.Chunk, error) bool) {
				decoder := &streamDecoder{Engine: e, request: &request, attempt: attempt, promptUsage: &promptUsage, yield: yield}
				err := decoder.probeCache(ctx)
				if err == nil {
					err = e.streamCompletion(ctx, body, decoder)
				}
				if err != nil && decoder.flushTokens() {
					yield(engine.Chunk{}, err)
				}
			}
		}
		isAccepted := false
		for chunk, err := range replica.Stream(ctx, e.Replicas, routing, send) {
			if err != nil {
				yield(promptUsage, err)
				return
			}
			if !isAccepted && !yield(promptUsage, nil) || !yield(chunk, nil) {
				return
			}
			isAccepted = true
		}
	}
}

// streamCompletion posts body to the replica of decoder's attempt, and passes the response to decoder.
func (e *Engine) streamCompletion(ctx context.Context, body []byte, decoder *streamDecoder) error {
	response, err := e.APIKey.sendRequest(ctx, http.MethodPost, decoder.attempt.URL()+e.Kind.route, body, e.Kind.closesConnection)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	decoder.body = response.Body
	return decoder.decodeEvents()
}
