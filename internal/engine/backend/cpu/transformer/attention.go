package transformer

import (
	"math"
	"slices"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
)

// Bounds on the number of queries that share one read of the KV cache.
const (
	maxQueriesPerTask = 48 // their vectors, scores and outputs fit in the L1 cache with one KV tile
	minQueriesPerTask = 12 // below this, attention is memory-bound
)

// attentionBuffers is one thread's scratch memory for the queries of one task.
type attentionBuffers struct {
	queries, outputs activationMatrix[kernel.Vec]
	scores           []kernel.Vec
	softmaxStates    []kernel.SoftmaxState
	kvTiles          []kernel.KVTile // one for each chunk of the head
}

func newAttentionBuffers(c *Config) attentionBuffers {
	maxQueryCount, chunksPerHead := max(maxQueriesPerTask, c.headCount/c.kvHeadCount), countChunks(c.headDim)
	return attentionBuffers{
		queries:       activationMatrix[kernel.Vec]{data: make([]kernel.Vec, chunksPerHead*maxQueryCount)},
		outputs:       activationMatrix[kernel.Vec]{data: make([]kernel.Vec, chunksPerHead*maxQueryCount)},
		scores:        make([]kernel.Vec, maxQueryCount),
		softmaxStates: make([]kernel.SoftmaxState, maxQueryCount),
		kvTiles:       make([]kernel.KVTile, chunksPerHead),
	}
}

var (
	ones         = kernel.Vec(slices.Repeat([]float32{1}, kernel.Width))
	maskedScores = kernel.Vec(slices.Repeat([]float32{float32(math.Inf(-1))}, kernel.Width))
)

// computeAttention sets batch.attentionOutput for the first rowCount rows. A task is one KV head for a range of rows of one span.
func (m *Model) computeAttention(layer, rowCount int) {
	c, rows := m.config, m.batch.rows
	queriesPerKVHead := c.headCount / c.kvHeadCount
	queriesPerTask := maxQueriesPerTask
	if c.kvHeadCount%m.pool.threadCount != 0 { // the KV heads alone do not divide evenly among the threads
		queriesPerTask = min(queriesPerTask, max(minQueriesPerTask, (rowCount+m.pool.threadCount-1)/m.pool.threadCount*queriesPerKVHead))
	}
	maxRowsPerTask := max(1, queriesPerTask/queriesPerKVHead)
	rangeStarts := make([]int, 1, maxBatchTokens+1)
	for t := 1; t <= rowCount; t++ {
		if t == rowCount || rows[t].span != rows[t-1].span || t-rangeStarts[len(rangeStarts)-1] == maxRowsPerTask {
			rangeStarts = append(rangeStarts, t)
		}
	}
	rangeCount := len(rangeStarts) - 1
	m.runTasks(c.kvHeadCount*rangeCount, rowCount, func(scratch *scratchBuffers, task int) {
		m.computeAttentionRange(scratch, layer, task/rangeCount, rangeStarts[task%rangeCount], rangeStarts[task%rangeCount+1])
	})
}

// computeAttentionRange iterates over the KV cache in tiles that start at multiples of 64. A tile that is fully masked for a row
// leaves that row's sums bit-identical, so the row's result does not depend on the range.
func (m *Model) computeAttentionRange(scratch *scratchBuffers, layer, kvHead, startRow, endRow int) {
	c, b := m.config, &m.batch
	rows, chunksPerHead, queriesPerKVHead := b.rows[startRow:endRow], countChunks(c.headDim), c.headCount/c.kvHeadCount
	queryCount := queriesPerKVHead * len(rows) // ordered by head, then row
	scratch.queries.rowCount, scratch.outputs.rowCount = queryCount, queryCount
	scores, state := scratch.scores[:queryCount], scratch.softmaxStates[:queryCount]
	for i := range chunksPerHead {
		for h := range queriesPerKVHead {
			copy(scratch.queries.chunk(i)[h*len(rows):], b.queries.chunk((kvHead*queriesPerKVHead+h)*chunksPerHead + i)[startRow:endRow])
		}
		clear(scratch.outputs.chunk(i))
	}
	for q := range state {
		state[q] = kernel.NewSoftmaxState()
	}

	minPosition, maxPosition := rows[0].position, rows[0].position
	for _, r := range rows {
		minPosition, maxPosition = min(minPosition, r.position), max(maxPosition, r.position)
	}
	pages, factor := rows[0].span.Pages[:maxPosition/PageTokens+1], float32(1/math.Sqrt(float64(c.headDim)))
	for tileStart := 0; tileStart <= maxPosition; tileStart += kernel.Width {
		clear(scores)
		for i := range scratch.kvTiles {
			m.cache.loadTile(&scratch.kvTiles[i], pages[tileStart/PageTokens:], c.cacheChunkIndex(layer, kvHead)+i)
			kernel.ComputeScores(scores, scratch.queries.chunk(i), &scratch.kvTiles[i])
		}
		if minPosition < tileStart+kernel.Width {
			applyCausalMask(scores, rows, tileStart)
		}
		kernel.UpdateSoftmax(scores, state, factor)
		for i := range scratch.kvTiles {
			kernel.AccumulateValues(scratch.outputs.chunk(i), scores, state, &scratch.kvTiles[i])
		}
	}

	factors := scratch.factors[:len(rows)]
	for h := range queriesPerKVHead {
		for t := range rows {
			factors[t] = 1 / state[h*len(rows)+t].Sum
		}
		for i := range chunksPerHead {
			outputs := scratch.outputs.chunk(i)[h*len(rows):][:len(rows)]
			kernel.Scale(outputs, outputs, &ones, factors)
			kernel.Quantize(b.attentionOutput.chunk((kvHead*queriesPerKVHead+h)*chunksPerHead + i)[startRow:endRow], outputs)
		}
	}
}

// applyCausalMask sets to -Inf each query's scores for the positions after its own, in the tile that begins at tileStart.
func applyCausalMask(scores []kernel.Vec, rows []batchRow, tileStart int) {
	for q := range scores {
		if visibleCount := rows[q%len(rows)].position + 1 - tileStart; visibleCount < kernel.Width {
			copy(scores[q][max(0, visibleCount):], maskedScores[:])
		}
	}
}
