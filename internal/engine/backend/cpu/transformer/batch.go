package transformer

import (
	"fmt"
	"slices"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
	"github.com/llamada/llamada/internal/model/token"
)

// A Span holds the next input tokens of one sequence.
type Span struct {
	Tokens       []token.ID
	Start        int   // the position of Tokens[0]; a smaller value than in the last call rolls the sequence back
	Pages        []int // the KV cache pages of all positions up to the last of Tokens
	LogitIndexes []int // ascending indexes of the Tokens for which Forward returns logits
}

// maxBatchTokens is the largest batch of one pass over the weights. At this size the pass is compute-bound, and a tile's
// accumulators still fit in the L1 cache.
const maxBatchTokens = 96

// A batchRow is one token of a batch.
type batchRow struct {
	token    token.ID
	position int
	span     *Span
	logits   []float32 // nil unless requested
}

func (r batchRow) pageIndex() int { return r.span.Pages[r.position/PageTokens] }

// A batch holds the tokens of one pass and their activations.
type batch struct {
	rows []batchRow

	residual, queries, ropeAngles             activationMatrix[kernel.Vec]
	normalized, attentionOutput, intermediate activationMatrix[kernel.QuantizedVec]
}

// An activationMatrix holds one vector for each row of a batch, in chunk-major order.
type activationMatrix[T any] struct {
	data     []T
	rowCount int
}

func newActivationMatrix[T any](chunkCount int) activationMatrix[T] {
	return activationMatrix[T]{data: make([]T, chunkCount*maxBatchTokens)}
}

// chunk returns chunk i of every row.
func (activations activationMatrix[T]) chunk(i int) []T {
	return activations.data[i*activations.rowCount:][:activations.rowCount]
}

func newBatch(c *Config) batch {
	chunksPerHead := countChunks(c.headDim)
	return batch{
		residual:        newActivationMatrix[kernel.Vec](countChunks(c.hiddenSize)),
		queries:         newActivationMatrix[kernel.Vec](c.headCount * chunksPerHead),
		ropeAngles:      newActivationMatrix[kernel.Vec](chunksPerHead),
		normalized:      newActivationMatrix[kernel.QuantizedVec](countChunks(c.hiddenSize)),
		attentionOutput: newActivationMatrix[kernel.QuantizedVec](c.headCount * chunksPerHead),
		intermediate:    newActivationMatrix[kernel.QuantizedVec](countChunks(c.intermediateSize)),
	}
}

// load starts a pass. It orders the rows with requested logits first, so that the last layer can skip the others, and returns
// their count.
func (b *batch) load(rows []batchRow) (logitRowCount int) {
	hasNoLogits := func(r batchRow) bool { return r.logits == nil }
	b.rows = slices.DeleteFunc(append(b.rows[:0], rows...), hasNoLogits)
	logitRowCount = len(b.rows)
	for _, r := range rows {
		if hasNoLogits(r) {
			b.rows = append(b.rows, r)
		}
	}
	rowCount := len(rows)
	b.residual.rowCount, b.queries.rowCount, b.ropeAngles.rowCount = rowCount, rowCount, rowCount
	b.normalized.rowCount, b.attentionOutput.rowCount, b.intermediate.rowCount = rowCount, rowCount, rowCount
	return logitRowCount
}

// Forward runs the model on spans and stores their keys and values in the KV cache. It returns one row of logits for each of the
// spans' LogitIndexes, in order. The rows are valid until the next call. It panics if a token, page or index is out of range.
func (m *Model) Forward(spans []Span) [][]float32 {
	logitRowCount, vocabSize := 0, m.config.VocabSize
	for i := range spans {
		m.validateSpan(&spans[i])
		logitRowCount += len(spans[i].LogitIndexes)
	}
	m.logits = resizeSlice(m.logits, logitRowCount*vocabSize)
	logits := slices.Collect(slices.Chunk(m.logits, vocabSize))

	var rows []batchRow
	unassignedLogits := logits
	for i := range spans {
		span, firstRow := &spans[i], len(rows)
		for t, id := range span.Tokens {
			rows = append(rows, batchRow{token: id, position: span.Start + t, span: span})
		}
		for _, t := range span.LogitIndexes {
			rows[firstRow+t].logits, unassignedLogits = unassignedLogits[0], unassignedLogits[1:]
		}
	}
	// Passes have equal sizes, since a small one would be memory-bound.
	for passCount := (len(rows) + maxBatchTokens - 1) / maxBatchTokens; passCount > 0; passCount-- {
		rowCount := len(rows) / passCount
		m.forwardBatch(rows[:rowCount])
		rows = rows[rowCount:]
	}
	return logits
}

func (m *Model) validateSpan(s *Span) {
	requiredPages := (s.Start + len(s.Tokens) + PageTokens - 1) / PageTokens
	switch {
	case s.Start < 0 || len(s.Pages) < requiredPages || !isInRange(s.Pages[:requiredPages], m.cache.pageCount):
		panic(fmt.Sprintf("transformer: a span with Start %d and %d Pages needs %d page indexes below %d, and a Start of at least 0",
			s.Start, len(s.Pages), requiredPages, m.cache.pageCount))
	case !isInRange(s.Tokens, token.ID(m.config.VocabSize)):
		panic(fmt.Sprintf("transformer: a span has a token ID outside the vocabulary of %d tokens", m.config.VocabSize))
	case !isInRange(s.LogitIndexes, len(s.Tokens)) || !isAscending(s.LogitIndexes):
		panic(fmt.Sprintf("transformer: a span's logit indexes are %v, and must be ascending and below %d", s.LogitIndexes, len(s.Tokens)))
	}
}

func isInRange[T int | token.ID](s []T, limit T) bool {
	return !slices.ContainsFunc(s, func(n T) bool { return n < 0 || n >= limit })
}

func isAscending(s []int) bool {
	for i := 1; i < len(s); i++ {
		if s[i] <= s[i-1] {
			return false
		}
	}
	return true
}
