package transformer

import (
	"math"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
)

// scratchBuffers is one thread's scratch memory.
type scratchBuffers struct {
	sums        activationMatrix[kernel.Vec] // one head, or one tile each of the gate and up projections
	float16Rows [maxBatchTokens]kernel.Float16Vec
	factors     [maxBatchTokens]float32
	attentionBuffers
}

func newScratchBuffers(c *Config) *scratchBuffers {
	return &scratchBuffers{sums: newActivationMatrix[kernel.Vec](max(2, countChunks(c.headDim))), attentionBuffers: newAttentionBuffers(c)}
}

// runTasks runs taskCount tasks on the thread pool, and passes each its thread's buffers, sized for rowCount rows.
func (m *Model) runTasks(taskCount, rowCount int, runTask func(scratch *scratchBuffers, task int)) {
	if rowCount == 0 {
		return
	}
	m.pool.run(taskCount, func(thread, task int) {
		scratch := m.scratch[thread]
		scratch.sums.rowCount = rowCount
		runTask(scratch, task)
	})
}

// forwardBatch runs the model on rows. Each step processes the first rowCount rows of the batch.
func (m *Model) forwardBatch(rows []batchRow) {
	b, w := &m.batch, m.weights
	logitRowCount, rowCount := b.load(rows), len(rows)
	m.embedTokens()
	for i := range w.layers {
		l := &w.layers[i]
		m.applyRMSNorm(l.attentionNorm, rowCount)
		if i == len(w.layers)-1 {
			rowCount = logitRowCount // for the other rows, only keys and values are needed
		}
		m.projectQKV(i, rowCount)
		m.computeAttention(i, rowCount)
		m.addToResidual(&l.output, b.attentionOutput, rowCount)
		m.applyRMSNorm(l.mlpNorm, rowCount)
		m.computeSwiGLU(l, rowCount)
		m.addToResidual(&l.down, b.intermediate, rowCount)
	}
	m.applyRMSNorm(w.finalNorm, rowCount)
	m.runTasks(countChunks(m.config.VocabSize), rowCount, func(scratch *scratchBuffers, tile int) {
		logits := scratch.sums.chunk(0)
		w.output.multiply(logits, tile, b.normalized)
		for t := range logits {
			copy(b.rows[t].logits[tile*kernel.Width:], logits[t][:])
		}
	})
}

func (m *Model) embedTokens() {
	b := &m.batch
	m.runTasks(len(b.rows), len(b.rows), func(_ *scratchBuffers, t int) {
		id := int(b.rows[t].token)
		blocks := m.weights.embedding.tile(id / kernel.Width)
		for i := range blocks {
			blocks[i].DequantizeRow(&b.residual.chunk(i)[t], id%kernel.Width)
		}
		for i := range countChunks(m.config.headDim) {
			m.config.computeAngles(&b.ropeAngles.chunk(i)[t], i, b.rows[t].position)
		}
	})
}

// applyRMSNorm normalizes the residual stream, and quantizes it to batch.normalized.
func (m *Model) applyRMSNorm(weights []kernel.Vec, rowCount int) {
	const rowsPerTask = 8
	b := &m.batch
	m.runTasks((rowCount+rowsPerTask-1)/rowsPerTask, rowCount, func(scratch *scratchBuffers, task int) {
		start, end := task*rowsPerTask, min(rowCount, (task+1)*rowsPerTask)
		factors := scratch.computeInverseRMS(b.residual, start, end, m.config.hiddenSize, m.config.epsilon)
		scaled := scratch.sums.chunk(0)[:end-start]
		for i := range weights {
			kernel.Scale(scaled, b.residual.chunk(i)[start:end], &weights[i], factors)
			kernel.Quantize(b.normalized.chunk(i)[start:end], scaled)
		}
	})
}

// computeInverseRMS returns the inverse root mean square of the rows from start to end, which each have length values.
func (s *scratchBuffers) computeInverseRMS(activations activationMatrix[kernel.Vec], start, end, length int, epsilon float32) []float32 {
	factors := s.factors[:end-start]
	clear(factors)
	for i := range countChunks(length) {
		kernel.AddSquares(factors, activations.chunk(i)[start:end])
	}
	for t, sum := range factors {
		factors[t] = float32(1 / math.Sqrt(float64(sum/float32(length)+epsilon)))
	}
	return factors
}

// projectQKV computes the queries of rowCount rows, and caches the keys and values of all rows.
func (m *Model) projectQKV(layer, rowCount int) {
	c, b, l := m.config, &m.batch, &m.weights.layers[layer]
	chunksPerHead, queriesPerKVHead := countChunks(c.headDim), c.headCount/c.kvHeadCount
	// Tasks are ordered by KV head, so that each thread's task range reads three contiguous ranges of weights.
	m.runTasks(c.kvHeadCount*(queriesPerKVHead+2), len(b.rows), func(scratch *scratchBuffers, task int) {
		kvHead, indexInGroup := task/(queriesPerKVHead+2), task%(queriesPerKVHead+2)
		if indexInGroup < queriesPerKVHead {
			head := kvHead*queriesPerKVHead + indexInGroup
			queries := activationMatrix[kernel.Vec]{b.queries.data[head*chunksPerHead*b.queries.rowCount:], b.queries.rowCount}
			m.projectHeadWithRoPE(scratch, queries, &l.query, l.queryNorm, head, rowCount)
			return
		}
		storeInPage := (*kernel.Page).SetKey
		if indexInGroup == queriesPerKVHead {
			m.projectHeadWithRoPE(scratch, scratch.sums, &l.key, l.keyNorm, kvHead, len(b.rows))
		} else {
			storeInPage = (*kernel.Page).SetValue
			for i := range chunksPerHead {
				l.value.multiply(scratch.sums.chunk(i), kvHead*chunksPerHead+i, b.normalized)
			}
		}
		for i := range chunksPerHead {
			kernel.ConvertToFloat16(scratch.float16Rows[:], scratch.sums.chunk(i))
			for t, r := range b.rows {
				storeInPage(m.cache.locatePage(r.pageIndex(), c.cacheChunkIndex(layer, kvHead)+i), r.position, &scratch.float16Rows[t])
			}
		}
	})
}

// projectHeadWithRoPE sets dst to one head of queries or keys, after the optional head norm and RoPE.
func (m *Model) projectHeadWithRoPE(
	scratch *scratchBuffers, dst activationMatrix[kernel.Vec], w *matrix, norm []kernel.Vec, head, rowCount int,
) {
	chunksPerHead := countChunks(m.config.headDim)
	for i := range chunksPerHead {
		w.multiply(dst.chunk(i)[:rowCount], head*chunksPerHead+i, m.batch.normalized)
	}
	if norm != nil {
		factors := scratch.computeInverseRMS(dst, 0, rowCount, m.config.headDim, m.config.epsilon)
		for i := range norm {
			kernel.Scale(dst.chunk(i), dst.chunk(i)[:rowCount], &norm[i], factors)
		}
	}
	for i := range chunksPerHead {
		kernel.ApplyRoPE(dst.chunk(i)[:rowCount], m.batch.ropeAngles.chunk(i))
	}
}

// computeSwiGLU applies the gate and up projections of the MLP, and sets batch.intermediate.
func (m *Model) computeSwiGLU(l *layer, rowCount int) {
	b := &m.batch
	m.runTasks(countChunks(m.config.intermediateSize), rowCount, func(scratch *scratchBuffers, tile int) {
		gates, values := scratch.sums.chunk(0), scratch.sums.chunk(1)
		l.gate.multiply(gates, tile, b.normalized)
		l.up.multiply(values, tile, b.normalized)
		kernel.SwiGLU(gates, values)
		kernel.Quantize(b.intermediate.chunk(tile), gates)
	})
}

func (m *Model) addToResidual(w *matrix, x activationMatrix[kernel.QuantizedVec], rowCount int) {
	m.runTasks(countChunks(m.config.hiddenSize), rowCount, func(_ *scratchBuffers, tile int) {
		dst := m.batch.residual.chunk(tile)[:rowCount]
		if w.bias != nil {
			for t := range dst {
				for i, bias := range &w.bias[tile] {
					dst[t][i] += bias
				}
			}
		}
		kernel.MatMul(dst, w.tile(tile), x.data, x.rowCount)
	})
}

// multiply sets dst to the product of one tile of the matrix and the first rows of x, plus the bias.
func (w *matrix) multiply(dst []kernel.Vec, tile int, x activationMatrix[kernel.QuantizedVec]) {
	if w.bias == nil {
		clear(dst)
	} else {
		for t := range dst {
			dst[t] = w.bias[tile]
		}
	}
	kernel.MatMul(dst, w.tile(tile), x.data, x.rowCount)
}
