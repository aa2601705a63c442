package transformer

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
	"github.com/llamada/llamada/internal/model/hub"
	"github.com/llamada/llamada/internal/testutil"
)

var (
	benchModel   = flag.String("model", "", "the model directory or repository for BenchmarkModel")
	benchContext = flag.Int("context", 512, "BenchmarkModel's prompt length in tokens; each batch follows the prompt")
	benchThreads = flag.Int("threads", 0, "BenchmarkModel's thread count; 0 means all")
)

// BenchmarkModel measures prefill, and then batches that follow the prompt. Batches of up to 32 tokens request all their logits, as
// speculative decoding does, and the batch of 1 is plain decoding. "read" only reads the weights, which is the lower bound on the
// time of a batch.
//
//	go test ./internal/engine/backend/cpu/transformer -run '^$' -bench Model -model HuggingFaceTB/SmolLM2-360M-Instruct
func BenchmarkModel(b *testing.B) {
	if *benchModel == "" {
		b.Skip("the -model flag is not set")
	}
	source := testutil.Must(hub.FromEnv(os.Getenv).Open(b.Context(), *benchModel))
	c := testutil.Must(ParseConfig(testutil.Must(source.ReadFile(b.Context(), "config.json"))))
	packed := filepath.Join(b.TempDir(), "packed")
	if err := Pack(b.Context(), c, testutil.Must(source.FetchWeights(b.Context())), packed); err != nil {
		b.Fatal(err)
	}
	const maxBatchSize = 256
	tokens := newRandomTokens(rand.New(rand.NewPCG(1, 2)), c, *benchContext+maxBatchSize)
	pages := makeRange(len(tokens)/PageTokens + 1)
	m := closeOnCleanup(b, testutil.Must(Open(c, packed, Options{ThreadCount: *benchThreads, PageCount: len(pages)})))
	b.Log("kernel:", m.Kernel())

	read := func() {
		file := kernel.Cast[float32](m.file)
		m.pool.run(m.pool.threadCount, func(_, i int) {
			kernel.Max(file[i*len(file)/m.pool.threadCount : (i+1)*len(file)/m.pool.threadCount])
		})
	}
	read()
	b.Run("read", func(b *testing.B) {
		b.SetBytes(c.PackedBytes())
		for b.Loop() {
			read()
		}
	})
	benchmarkForward := func(name string, start, n int) {
		span := Span{Tokens: tokens[start:][:n], Start: start, Pages: pages, LogitIndexes: []int{n - 1}}
		if n <= 32 {
			span.LogitIndexes = makeRange(n)
		}
		b.Run(fmt.Sprint(name, "=", n), func(b *testing.B) {
			for b.Loop() {
				m.Forward([]Span{span})
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1000*b.Elapsed().Seconds()/float64(b.N), "ms/op")
			b.ReportMetric(float64(n*b.N)/b.Elapsed().Seconds(), "tokens/s")
		})
	}
	benchmarkForward("prompt", 0, *benchContext)
	for _, n := range []int{1, 2, 4, 8, 12, 16, 32, maxBatchSize} {
		benchmarkForward("batch", *benchContext, n)
	}
}
