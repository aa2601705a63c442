package pipeline_test

import (
	"context"
	"iter"

	"github.com/llamada/llamada/internal/constraint/bnf"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/token"
)

// An engineFunc is a fake engine that yields the returned chunks, and then the error if it is not nil.
// It ignores the grammar.
type engineFunc func(engine.Request) ([]engine.Chunk, error)

func (f engineFunc) Generate(_ context.Context, request engine.Request) iter.Seq2[engine.Chunk, error] {
	return func(yield func(engine.Chunk, error) bool) {
		chunks, err := f(request)
		last := engine.Chunk{UncomputedPromptTokens: len(request.Prompt)}
		for _, last = range chunks {
			if !yield(last, nil) {
				return
			}
		}
		if err != nil {
			yield(engine.Chunk{CachedTokens: last.CachedTokens, UncomputedPromptTokens: last.UncomputedPromptTokens}, err)
		}
	}
}

// newChunks returns the chunks of a complete turn with the given output.
func newChunks(tokenizer *token.Tokenizer, output string, cachedTokens int) []engine.Chunk {
	tokens := tokenizer.Encode(tokenizer.Split(output)...)
	return []engine.Chunk{{}, {Tokens: tokens, CachedTokens: cachedTokens, FinishReason: engine.FinishEndOfTurn}}
}

// newSequenceEngine returns an engine that generates one of outputs for each request, in order, and then repeats the last.
// It appends each request to requests.
func newSequenceEngine(tokenizer *token.Tokenizer, requests *[]engine.Request, outputs ...string) engineFunc {
	return func(request engine.Request) ([]engine.Chunk, error) {
		*requests = append(*requests, request)
		return newChunks(tokenizer, outputs[min(len(*requests), len(outputs))-1], 0), nil
	}
}

// An exportingEngine reports the same gaps in its constrained decoding as a remote engine.
type exportingEngine struct{ engineFunc }

func (exportingEngine) Enforces(tree *grammar.Tree) bool {
	return len(bnf.StructuralTag.UnenforcedKeywords(tree)) == 0
}

// A silentEngine cancels the request instead of accepting it, and yields the context's error with a zero chunk.
type silentEngine context.CancelFunc

func (cancel silentEngine) Generate(ctx context.Context, _ engine.Request) iter.Seq2[engine.Chunk, error] {
	return func(yield func(engine.Chunk, error) bool) {
		cancel()
		yield(engine.Chunk{}, ctx.Err())
	}
}
