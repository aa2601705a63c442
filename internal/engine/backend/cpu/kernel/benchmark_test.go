package kernel

import (
	"fmt"
	"testing"
)

// BenchmarkMatMul measures one core on weights that fit in its cache.
func BenchmarkMatMul(b *testing.B) {
	weights := make([]Block, 32)
	for _, set := range supportedSets {
		for _, tokenCount := range []int{1, 6, 8, 16, 20, 48, 96} {
			b.Run(fmt.Sprint(set.name, "/", tokenCount), func(b *testing.B) {
				dst, x := make([]Vec, tokenCount), make([]QuantizedVec, tokenCount*len(weights))
				for b.Loop() {
					set.runMatMul(dst, weights, x, tokenCount)
				}
				reportThroughput(b, tokenCount*len(weights))
			})
		}
	}
}

// BenchmarkAttention measures one core on a KV tile that fits in its cache.
func BenchmarkAttention(b *testing.B) {
	var tile KVTile
	for i := range tile {
		tile[i] = new(Page)
	}
	for _, set := range supportedSets {
		for _, queryCount := range []int{1, 16, 48} {
			b.Run(fmt.Sprint(set.name, "/", queryCount), func(b *testing.B) {
				queries, scores, results := make([]Vec, queryCount), make([]Vec, queryCount), make([]Vec, queryCount)
				state := make([]SoftmaxState, queryCount)
				for b.Loop() {
					clear(scores)
					set.computeScores(scores, queries, &tile)
					set.updateSoftmax(scores, state, 1)
					set.accumulateValues(results, scores, state, &tile)
				}
				reportThroughput(b, 2*queryCount)
			})
		}
	}
}

// reportThroughput reports multiply-adds per second. blockCount is the number of 64 by 64 matrix-vector products per iteration.
func reportThroughput(b *testing.B, blockCount int) {
	b.ReportMetric(float64(b.N)*float64(blockCount*Width*Width)/float64(b.Elapsed().Nanoseconds()), "Gmadd/s")
}
