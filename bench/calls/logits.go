package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/engine/backend/cpu/kernel"
	"github.com/llamada/llamada/internal/engine/backend/cpu/transformer"
	"github.com/llamada/llamada/internal/model/token"
)

// compareLogits runs some prose and some JSON through each side and through
// transformers in float32.
func compareLogits(ctx context.Context) error {
	m, err := prepareModel(ctx)
	if err != nil {
		return err
	}
	tempDirectory, err := os.MkdirTemp(getCachePath(""), "logits")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tempDirectory)
	text, ids, err := m.buildSampleText()
	if err != nil {
		return err
	}
	log.Printf("Running %d tokens through transformers", len(ids))
	reference, err := runCommand(ctx, jsonvalue.Marshal(ids), getCachePath("venv/bin/python"),
		filepath.Join(*rootDirectory, "e2e/reference/logits.py"), "run", m.source)
	if err != nil {
		return err
	}
	referenceLogits := kernel.Cast[float32](reference[:len(reference)/2]) // the second half simulates the peer's quantization

	rows, summary := [][]any{{"", "tokens", "mean KL divergence", "standard error", "same top token"}}, object{}
	for _, s := range m.newServers("") {
		log.Print("Running them through ", s.name)
		var quantized []float32
		if s.isPeer() {
			quantized, err = computePeerLogits(ctx, s.ggufPath, tempDirectory, text, ids, len(referenceLogits))
		} else {
			quantized, err = m.computeLlamadaLogits(ctx, tempDirectory, ids)
		}
		if err != nil {
			return err
		}
		mean, standardError, agreement := computeDivergence(referenceLogits, quantized, len(ids))
		rows = append(rows, []any{s.name, len(ids), fmt.Sprintf("%.5f", mean), fmt.Sprintf("%.5f", standardError),
			fmt.Sprintf("%.1f%%", 100*agreement)})
		summary[s.name] = object{"tokens": len(ids), "kl_mean": mean, "kl_standard_error": standardError, "same_top_token": agreement}
	}
	printReport(formatModelTitle(), rows, summary)
	return nil
}

func (m *model) buildSampleText() (string, []token.ID, error) {
	var text string
	for _, name := range []string{"internal/testutil/tinymodel/corpus.txt", "examples/cases.jsonl"} {
		content, err := os.ReadFile(filepath.Join(*rootDirectory, name))
		if err != nil {
			return "", nil, err
		}
		text += strings.ToValidUTF8(string(content[:min(len(content), 1600)]), "")
	}
	return text, m.pipeline.Tokenizer.Encode(token.Piece{Text: text}), nil
}

func (m *model) computeLlamadaLogits(ctx context.Context, tempDirectory string, ids []token.ID) ([]float32, error) {
	configJSON, err := os.ReadFile(filepath.Join(m.source, "config.json"))
	if err != nil {
		return nil, err
	}
	config, err := transformer.ParseConfig(configJSON)
	if err != nil {
		return nil, err
	}
	packedPath := filepath.Join(tempDirectory, "packed")
	if err := transformer.Pack(ctx, config, m.weightPaths, packedPath); err != nil {
		return nil, err
	}
	weights, err := transformer.Open(config, packedPath,
		transformer.Options{ThreadCount: *threadCount, PageCount: len(ids)/transformer.PageTokens + 1})
	if err != nil {
		return nil, err
	}
	defer weights.Close()
	indexes := make([]int, len(ids))
	for i := range indexes {
		indexes[i] = i
	}
	return slices.Concat(weights.Forward([]transformer.Span{{Tokens: ids, Pages: indexes, LogitIndexes: indexes}})...), nil
}

// computePeerLogits reads the file that llama-results writes: a header, the tokens and then the logits.
func computePeerLogits(ctx context.Context, ggufPath, tempDirectory, text string, ids []token.ID, logitCount int) ([]float32, error) {
	path := filepath.Join(tempDirectory, "results")
	_, err := runCommand(ctx, nil, filepath.Join(*llamaCppDirectory, "llama-results"), "--model", ggufPath,
		"--prompt", text, "--output", path, "--threads", strconv.Itoa(*threadCount), "--ctx-size", "2048", "--flash-attn", "on")
	if err != nil {
		return nil, err
	}
	results, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	start := max(0, len(results)-4*logitCount)
	if !bytes.Contains(results[:start], kernel.Cast[byte](ids)) {
		return nil, errors.New("llama.cpp's tokens for the sample text differ from ours")
	}
	return kernel.Cast[float32](results[start:]), nil
}

// computeDivergence returns the mean KL divergence over the positions, and the fraction of them at which the top tokens agree.
func computeDivergence(referenceLogits, quantized []float32, tokenCount int) (mean, standardError, agreement float64) {
	logSumExp := func(logits []float32) (sum float64) {
		for _, logit := range logits {
			sum += math.Exp(float64(logit))
		}
		return math.Log(sum)
	}
	vocabSize, n, meanSquare := len(referenceLogits)/tokenCount, float64(tokenCount), 0.0
	for i := range tokenCount {
		p, q := referenceLogits[i*vocabSize:][:vocabSize], quantized[i*vocabSize:][:vocabSize]
		logP, logQ, kl := logSumExp(p), logSumExp(q), 0.0
		for j := range p {
			kl += math.Exp(float64(p[j])-logP) * (float64(p[j]) - logP - float64(q[j]) + logQ)
		}
		mean, meanSquare = mean+kl/n, meanSquare+kl*kl/n
		agreement += float64(boolToInt(kernel.Argmax(p) == kernel.Argmax(q))) / n
	}
	return mean, math.Sqrt((meanSquare - mean*mean) / (n - 1)), agreement
}
