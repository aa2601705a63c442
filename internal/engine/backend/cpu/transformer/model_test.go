package transformer

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

var architectures = []string{"qwen3", "qwen2", "llama"}

// modelFiles holds the config and the file paths of a tiny model.
type modelFiles struct {
	config                  *Config
	weightsPath, packedPath string
}

func newTinyModel(tb testing.TB, architecture string) modelFiles {
	tb.Helper()
	return packModel(tb, tinymodel.Write(tb, tinymodel.Options{Architecture: architecture}))
}

func packModel(tb testing.TB, directory string) modelFiles {
	tb.Helper()
	c := testutil.Must(ParseConfig(testutil.Must(os.ReadFile(filepath.Join(directory, "config.json")))))
	files := modelFiles{c, filepath.Join(directory, "model.safetensors"), filepath.Join(directory, "packed")}
	if err := Pack(tb.Context(), c, []string{files.weightsPath}, files.packedPath); err != nil {
		tb.Fatal(err)
	}
	return files
}

const testPages = 70

func (files modelFiles) open(tb testing.TB, threadCount int) *Model {
	return closeOnCleanup(tb, testutil.Must(Open(files.config, files.packedPath, Options{ThreadCount: threadCount, PageCount: testPages})))
}

func closeOnCleanup(tb testing.TB, m *Model) *Model {
	tb.Cleanup(func() {
		if err := m.Close(); err != nil {
			tb.Error(err)
		}
	})
	return m
}

func makeRange(n int) []int {
	indexes := make([]int, n)
	for i := range indexes {
		indexes[i] = i
	}
	return indexes
}

func newRandomTokens(random *rand.Rand, c *Config, n int) []token.ID {
	tokens := make([]token.ID, n)
	for i := range tokens {
		tokens[i] = token.ID(random.IntN(c.VocabSize))
	}
	return tokens
}

// forwardUnbatched returns the logits of each token, with a batch size of 1.
func forwardUnbatched(m *Model, tokens []token.ID) (logits [][]float32) {
	for i := range tokens {
		span := Span{Tokens: tokens[i : i+1], Start: i, Pages: makeRange(testPages), LogitIndexes: []int{0}}
		logits = append(logits, slices.Clone(m.Forward([]Span{span})[0]))
	}
	return logits
}

// Three sequences on non-contiguous pages advance by random step sizes, with rejected draft tokens that are rolled back, and with
// logits requested at random indexes.
func TestLogitsAreBatchInvariant(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(5))
	const length, sequenceCount, pagesPerSequence = 260, 3, testPages / 3
	for _, architecture := range architectures {
		files, random := newTinyModel(t, architecture), rand.New(rand.NewPCG(1, 2))
		var tokens [sequenceCount][]token.ID
		var unbatched [sequenceCount][][]float32
		for i := range sequenceCount {
			tokens[i] = newRandomTokens(random, files.config, length)
			unbatched[i] = forwardUnbatched(files.open(t, 1), tokens[i])
		}
		for _, threadCount := range []int{1, 2, 5} {
			m := files.open(t, threadCount)
			for _, maxStepSize := range []int{3, 20, length} {
				pages := random.Perm(testPages)
				for positions := [sequenceCount]int{}; slices.Min(positions[:]) < length; {
					var spans []Span
					var expected [][]float32
					for _, i := range random.Perm(sequenceCount) {
						n := min(random.IntN(maxStepSize+1), length-positions[i])
						span := Span{
							Tokens: slices.Concat(tokens[i][positions[i]:][:n], newRandomTokens(random, files.config, random.IntN(4))),
							Start:  positions[i], Pages: pages[i*pagesPerSequence:][:pagesPerSequence],
						}
						for index := range n {
							if random.IntN(3) == 0 {
								span.LogitIndexes = append(span.LogitIndexes, index)
								expected = append(expected, unbatched[i][positions[i]+index])
							}
						}
						spans, positions[i] = append(spans, span), positions[i]+n
					}
					if !slices.EqualFunc(m.Forward(spans), expected, slices.Equal) {
						t.Fatalf("%s, %d threads, steps up to %d: got other logits before positions %v, expected the unbatched ones",
							architecture, threadCount, maxStepSize, positions)
					}
				}
			}
		}
	}
}

func TestPagesCanBeSharedCopiedAndCleared(t *testing.T) {
	files := newTinyModel(t, "qwen3")
	m, tokens := files.open(t, 2), newRandomTokens(rand.New(rand.NewPCG(1, 2)), files.config, PageTokens+5)
	last := len(tokens) - 1
	expected := forwardUnbatched(m, tokens)[last]
	hasExpectedLogits := func(pages ...int) bool {
		return slices.Equal(m.Forward([]Span{{Tokens: tokens[last:], Start: last, Pages: pages, LogitIndexes: []int{0}}})[0], expected)
	}
	m.CopyPage(40, 1)
	m.ClearPage(1)
	if !hasExpectedLogits(0, 40) {
		t.Error("got different logits from a copied page, expected the original ones")
	}
	if hasExpectedLogits(0, 1) {
		t.Error("got the original logits from a cleared page, expected different ones")
	}
	for _, page := range []int{0, 1, 40} {
		m.ClearPage(page)
	}
	if maxByte := slices.Max(m.cache.memory); maxByte != 0 {
		t.Errorf("got the byte %d in the cleared KV cache, expected only zeros", maxByte)
	}
}

func capturePanic(run func()) (cause any) {
	defer func() { cause = recover() }()
	run()
	return nil
}

func TestInvalidSpansPanicWithoutSideEffects(t *testing.T) {
	files := newTinyModel(t, "llama")
	m, tokens := files.open(t, 2), []token.ID{1, 2}
	expected := forwardUnbatched(m, tokens)
	for name, span := range map[string]Span{
		"too few pages":            {Tokens: tokens, Start: PageTokens - 1, Pages: []int{0}},
		"page out of range":        {Tokens: tokens, Pages: []int{testPages}},
		"negative start":           {Tokens: tokens, Start: -1, Pages: []int{0}},
		"token out of range":       {Tokens: []token.ID{token.ID(files.config.VocabSize)}, Pages: []int{0}},
		"logit index out of range": {Tokens: tokens, Pages: []int{0}, LogitIndexes: []int{2}},
		"duplicate logit index":    {Tokens: tokens, Pages: []int{0}, LogitIndexes: []int{1, 1}},
	} {
		if capturePanic(func() { m.Forward([]Span{span}) }) == nil {
			t.Errorf("%s: got no panic, expected one", name)
		}
	}
	if !slices.EqualFunc(forwardUnbatched(m, tokens), expected, slices.Equal) {
		t.Error("got different logits after the invalid spans, expected the original ones")
	}
}
