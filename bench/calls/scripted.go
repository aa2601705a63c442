package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/llamada/llamada/internal/cli/eval"
	"github.com/llamada/llamada/internal/engine/backend/llamacpp"
	"github.com/llamada/llamada/internal/testutil/ggufmodel"
)

var modelShapes = map[string]ggufmodel.Shape{
	"dense": ggufmodel.Dense8B, "gpt-oss": ggufmodel.GPTOSS20B, "hybrid": ggufmodel.Hybrid9B,
	"tiny": ggufmodel.TinyQwen3, "tiny-gpt-oss": ggufmodel.TinyGPTOSS, "tiny-hybrid": ggufmodel.TinyQwen35,
}

// chatTemplate has no tool syntax, so the model's family is the generic one.
const chatTemplate = "{% for message in messages %}{{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}" +
	"{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"

const (
	// With --swa-full the peer reuses any prefix of a sliding-window model, as we do.
	gpuPeerFlags = "--n-gpu-layers all --swa-full"

	// A GPU verifies a long draft in little more time than one token.
	gpuDraftFlags = "--spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 8 --spec-draft-n-max 8"
)

// runScripted runs models with random weights, whose answers the shim scripts on both sides.
func runScripted(ctx context.Context, cases []eval.Case) error {
	names := strings.Split(*shapeNames, ",")
	for _, name := range names {
		if _, ok := modelShapes[name]; !ok {
			return fmt.Errorf("-shapes has the unknown shape %q; see -help", name)
		}
	}
	scenarios, err := buildScriptedScenarios(cases)
	if err != nil {
		return err
	}
	runner := scenarioRunner{warmUpRequest: newWarmUpRequest(), report: newScenarioReport()}
	runner.warmUpRequest.scriptedAnswer = "Hello"
	requests := append(listRequests(scenarios), runner.warmUpRequest)
	scenarios, err = filterScenarios(scenarios)
	if err != nil {
		return err
	}
	corpus, err := buildCorpus(ctx, requests)
	if err != nil {
		return err
	}
	var errs []error
	for _, name := range names {
		runner.namePrefix = name + ": "
		m, err := prepareRandomModel(ctx, modelShapes[name], corpus, requests)
		if err == nil {
			err = m.runScriptedScenarios(ctx, runner, scenarios, requests)
		}
		errs = append(errs, err)
	}
	runner.report.printResults("Random weights and scripted answers")
	return errors.Join(errs...)
}

// buildCorpus returns the text of all prompts and answers, from which the vocabulary is built.
func buildCorpus(ctx context.Context, requests []*request) (string, error) {
	m, err := prepareRandomModel(ctx, ggufmodel.TinyQwen3, "", requests)
	if err != nil {
		return "", err
	}
	var corpus strings.Builder
	for _, r := range requests {
		corpus.WriteString(formatTokens(m.pipeline.Tokenizer, r.tokens) + r.scriptedAnswer + "\t")
	}
	return corpus.String(), nil
}

// prepareRandomModel writes the model unless it is cached, and renders the requests with its tokenizer.
func prepareRandomModel(ctx context.Context, shape ggufmodel.Shape, corpus string, requests []*request) (*model, error) {
	description := ggufmodel.Model{Shape: shape, ChatTemplate: chatTemplate, Corpus: corpus}
	digest := sha256.Sum256(fmt.Append(nil, description))
	m := &model{source: getCachePath(fmt.Sprintf("random-%s-%x.gguf", shape.Architecture, digest[:4]))}
	if _, err := os.Stat(m.source); err != nil {
		log.Print("Writing ", m.source)
		partialPath := m.source + ".partial"
		defer os.Remove(partialPath)
		if err := description.WriteFile(partialPath); err != nil {
			return nil, err
		}
		if err := os.Rename(partialPath, m.source); err != nil {
			return nil, err
		}
	}
	if err := m.loadPipeline(ctx); err != nil {
		return nil, err
	}
	return m, m.renderPrompts(requests...)
}

func (m *model) runScriptedScenarios(ctx context.Context, runner scenarioRunner, scenarios []scenario, requests []*request) error {
	scriptPath := getCachePath("script.bin")
	if err := os.WriteFile(scriptPath, encodeScript(m.pipeline.Tokenizer, requests), 0o600); err != nil {
		return err
	}
	byteCount, tokenCount := 0, 0
	for _, r := range requests {
		byteCount += len(r.scriptedAnswer)
		tokenCount += len(m.pipeline.Tokenizer.EncodeContinuation(r.scriptedAnswer))
	}
	log.Printf("%sthe answers have %.1f bytes a token", runner.namePrefix, float64(byteCount)/float64(tokenCount))

	runner.newServers = func(peerFlags string) []*server {
		servers := []*server{
			m.newLlamadaServer(),
			newPeerServer("peer_plain", m.source, gpuPeerFlags, peerFlags),
			newPeerServer("peer_ngram", m.source, gpuPeerFlags, gpuDraftFlags, peerFlags),
		}
		for _, s := range servers {
			shimVariable := llamacpp.DirectoryVariable + "=" + filepath.Dir(*shimPath)
			if s.isPeer() {
				shimVariable = "LD_PRELOAD=" + *shimPath
			}
			s.env = []string{shimVariable, "BENCH_SCRIPT=" + scriptPath}
		}
		return servers
	}
	return runner.runScenarios(ctx, scenarios)
}
