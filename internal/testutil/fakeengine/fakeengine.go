// Package fakeengine is an engine for tests, whose output comes from a script.
// Everything above the engine is real: prompts, grammars, parsing and validation.
package fakeengine

import (
	"context"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/testutil"
)

// A Script returns the candidate outputs for a prompt, in order of preference.
// The engine generates the first one that the grammar allows.
type Script func(prompt string) []string

// An Engine implements [engine.Engine].
type Engine struct {
	script Script
	vocab  *mask.Vocab

	mu              sync.Mutex
	prompts         []string
	cachedSequences [][]token.ID // each prompt with its output
}

// NewModel returns a model named "scripted", with the tokenizer and chat template in directory.
// Its family is detected if familyName is empty.
func NewModel(t *testing.T, directory, familyName string, contextTokens int, script Script) (gateway.Model, *Engine) {
	t.Helper()
	readFile := func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(directory, name)) }
	tokenizer := testutil.Must(token.Parse(testutil.Must(readFile("tokenizer.json"))))
	modelFamily := testutil.Must(family.Load(familyName, readFile, tokenizer))
	e := &Engine{script: script, vocab: mask.NewVocab(tokenizer, modelFamily.EndTokens())}
	p := &pipeline.Pipeline{Name: "scripted", Tokenizer: tokenizer, Family: modelFamily, Engine: e, ContextTokens: contextTokens}
	return gateway.Model{Model: p, Name: p.Name, Context: contextTokens, Tools: true, JSON: true,
		Reasoning: modelFamily.SupportsReasoning}, e
}

// TakePrompts returns the prompts received since the previous call.
func (e *Engine) TakePrompts() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	prompts := e.prompts
	e.prompts = nil
	return prompts
}

// Generate implements [engine.Engine].
func (e *Engine) Generate(_ context.Context, request engine.Request) iter.Seq2[engine.Chunk, error] {
	return func(yield func(engine.Chunk, error) bool) {
		if !yield(engine.Chunk{UncomputedPromptTokens: len(request.Prompt)}, nil) {
			return
		}
		var prompt strings.Builder
		tokenizer := e.vocab.Tokenizer()
		for _, id := range request.Prompt {
			prompt.WriteString(tokenizer.Piece(id).Text)
		}
		candidates := e.script(prompt.String())
		for _, candidate := range candidates {
			output := tokenizer.Encode(tokenizer.Split(candidate)...)
			if !e.isAllowed(request, output) {
				continue
			}
			cachedTokens := e.recordRequest(prompt.String(), request.Prompt, output)
			chunk := engine.Chunk{Tokens: output, FinishReason: engine.FinishEndOfTurn, CachedTokens: cachedTokens}
			if len(output) >= request.MaxTokens {
				chunk.Tokens, chunk.FinishReason = output[:request.MaxTokens], engine.FinishLength
			}
			yield(chunk, nil)
			return
		}
		yield(engine.Chunk{}, fmt.Errorf("the grammar allows none of %q", candidates))
	}
}

func (e *Engine) isAllowed(request engine.Request, output []token.ID) bool {
	matcher := e.vocab.NewMatcher(request.Grammar)
	for _, id := range output {
		if matcher.Accept(id) != nil {
			return false
		}
	}
	for id := range token.ID(e.vocab.Size()) {
		if e.vocab.IsEnd(id) {
			return matcher.Allows(id)
		}
	}
	return false
}

// recordRequest stores a request, and returns the number of prompt tokens that an unbounded prefix cache would have reused.
func (e *Engine) recordRequest(promptText string, prompt, output []token.ID) (cachedTokens int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, sequence := range e.cachedSequences {
		prefixLength := 0
		for prefixLength < min(len(sequence), len(prompt)-1) && sequence[prefixLength] == prompt[prefixLength] {
			prefixLength++
		}
		cachedTokens = max(cachedTokens, prefixLength)
	}
	e.prompts = append(e.prompts, promptText)
	e.cachedSequences = append(e.cachedSequences, slices.Concat(prompt, output))
	return cachedTokens
}
