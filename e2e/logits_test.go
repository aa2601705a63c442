//go:build e2e

package e2e

import (
	"encoding/json/v2"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
	"github.com/llamada/llamada/internal/engine/backend/cpu/transformer"
	"github.com/llamada/llamada/internal/model/token"
)

func TestLogitsOfARealModel(t *testing.T) {
	interpreter, directory := installPython(t, "reference"), downloadModel(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	tokenizer := parseTokenizer(t, filepath.Join(directory, "tokenizer.json"))
	var ids []token.ID
	for _, file := range []string{"../internal/testutil/tinymodel/corpus.txt", "testdata/conversations.json"} {
		text, err := os.ReadFile(file)
		requireNoError(t, err)
		ids = append(ids, tokenizer.Encode(token.Piece{Text: string(text)})[:500]...)
	}
	compareLogits(t, interpreter, directory, ids, 1, 0.96)
}

// Random weights lack the outliers on which llamada's quantization beats Q8_0, so its larger block size gives a slightly higher
// divergence. The top logits of random weights are also often nearly tied.
func TestLogitsOfEachArchitecture(t *testing.T) {
	interpreter, directory := installPython(t, "reference"), t.TempDir()
	runCommand(t, nil, interpreter, "reference/logits.py", "make", directory)
	random, ids := rand.New(rand.NewPCG(1, 2)), make([]token.ID, 300)
	for i := range ids {
		ids[i] = token.ID(random.IntN(1000))
	}
	maxRatio := 1.4
	if kernel.InstructionSet() == "avx2" {
		maxRatio *= 1.3 // the AVX2 kernel's reduced activation range increases the variance of a dot product
	}
	for _, name := range []string{"qwen3", "qwen3-biased", "qwen2", "llama3", "llama-biased"} {
		t.Run(name, func(t *testing.T) { compareLogits(t, interpreter, filepath.Join(directory, name), ids, maxRatio, 0.88) })
	}
}

// compareLogits checks that the KL divergence from float32 is at most maxRatio times that of Q8_0, and that the top token matches at
// least the fraction minAgreement of the positions.
func compareLogits(t *testing.T, interpreter, directory string, ids []token.ID, maxRatio, minAgreement float64) {
	t.Helper()
	input, err := json.Marshal(ids)
	requireNoError(t, err)
	actual := computeLogits(t, directory, ids)
	output := kernel.Cast[float32](runCommand(t, input, interpreter, "reference/logits.py", "run", directory))
	rows := slices.Collect(slices.Chunk(output, len(actual[0])))
	if len(rows) != 2*len(ids) {
		t.Fatalf("the reference returned %d rows, expected %d", len(rows), 2*len(ids))
	}
	reference := rows[:len(ids)]
	actualDivergence, agreement := computeDivergence(reference, actual)
	peerDivergence, peerAgreement := computeDivergence(reference, rows[len(ids):])
	t.Logf("mean KL divergence %.5f and the same top token %.1f%% of the time; with Q8_0's rounding %.5f and %.1f%%",
		actualDivergence, 100*agreement, peerDivergence, 100*peerAgreement)
	if !(actualDivergence <= maxRatio*peerDivergence) || agreement < minAgreement {
		t.Errorf("expected a divergence of at most %.5f and an agreement of at least %.1f%%", maxRatio*peerDivergence, 100*minAgreement)
	}
}

// computeLogits returns the logits at every position of ids.
func computeLogits(t *testing.T, directory string, ids []token.ID) [][]float32 {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(directory, "config.json"))
	requireNoError(t, err)
	config, err := transformer.ParseConfig(text)
	requireNoError(t, err)
	shards, err := filepath.Glob(filepath.Join(directory, "*.safetensors"))
	requireNoError(t, err)
	packedPath := filepath.Join(t.TempDir(), "packed")
	requireNoError(t, transformer.Pack(t.Context(), config, shards, packedPath))
	indexes := make([]int, len(ids))
	for i := range indexes {
		indexes[i] = i
	}
	model, err := transformer.Open(config, packedPath, transformer.Options{PageCount: len(ids)/transformer.PageTokens + 1})
	requireNoError(t, err)
	t.Cleanup(func() {
		if err := model.Close(); err != nil {
			t.Error(err)
		}
	})
	return model.Forward([]transformer.Span{{Tokens: ids, Pages: indexes, LogitIndexes: indexes}})
}

// computeDivergence returns the mean KL divergence, and the fraction of positions with the same top token.
func computeDivergence(reference, quantized [][]float32) (mean, agreement float64) {
	logSumExp := func(logits []float32) float64 {
		var sum float64
		for _, logit := range logits {
			sum += math.Exp(float64(logit))
		}
		return math.Log(sum)
	}
	for i, p := range reference {
		q := quantized[i]
		logP, logQ := logSumExp(p), logSumExp(q)
		for j := range p {
			mean += math.Exp(float64(p[j])-logP) * (float64(p[j]) - logP - float64(q[j]) + logQ)
		}
		if kernel.Argmax(p) == kernel.Argmax(q) {
			agreement++
		}
	}
	return mean / float64(len(reference)), agreement / float64(len(reference))
}
