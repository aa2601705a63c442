package pipeline_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/engine/backend/cpu"
	"github.com/llamada/llamada/internal/engine/backend/cpu/transformer"
	"github.com/llamada/llamada/internal/engine/local"
	"github.com/llamada/llamada/internal/model/token"
)

// newLocalEngine returns the real decode loop on a fakeBackend, with a KV cache of contextTokens.
// computeLogits returns the logits that follow history, which is the text of a sequence's tokens.
func newLocalEngine(t *testing.T, vocab *mask.Vocab, computeLogits func(history string) []float32) engine.Engine {
	backend := &fakeBackend{tokenizer: vocab.Tokenizer(), computeLogits: computeLogits}
	localEngine := local.New(cpu.New(backend, len(backend.pages), time.Minute), vocab, local.Options{})
	t.Cleanup(localEngine.Close)
	return localEngine
}

// A fakeBackend replaces only the transformer. Its pages hold token IDs instead of keys and values.
type fakeBackend struct {
	tokenizer     *token.Tokenizer
	computeLogits func(history string) []float32
	pages         [contextTokens / transformer.PageTokens][transformer.PageTokens]token.ID
}

func (b *fakeBackend) CopyPage(dst, src int) { b.pages[dst] = b.pages[src] }
func (b *fakeBackend) Close() error          { return nil }
func (b *fakeBackend) ClearPage(int)         {}

func (b *fakeBackend) Forward(spans []transformer.Span) (rows [][]float32) {
	for _, span := range spans {
		var history strings.Builder
		for position := range span.Start + len(span.Tokens) {
			slot := &b.pages[span.Pages[position/transformer.PageTokens]][position%transformer.PageTokens]
			if position >= span.Start {
				*slot = span.Tokens[position-span.Start]
			}
			history.WriteString(b.tokenizer.Piece(*slot).Text)
			if slices.Contains(span.LogitIndexes, position-span.Start) {
				rows = append(rows, b.computeLogits(history.String()))
			}
		}
	}
	return rows
}
