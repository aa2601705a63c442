// Package ggufmodel writes GGUF files that libllama loads and runs: tiny ones for tests, and full-size ones for benchmarks.
// Their weights are random, so their output is meaningless.
package ggufmodel

import (
	"bufio"
	"encoding/json/v2"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// A Model describes a file. Equal models always produce identical files.
type Model struct {
	Shape Shape

	// Family names the model family whose control tokens are added, as in [tinymodel.Options].
	Family string

	ChatTemplate string

	// Corpus is a text whose words each get a token, so that similar text has about as many tokens as with a real vocabulary.
	Corpus string
}

// Write writes a file of the given shape to a temporary directory, which is removed when the test ends.
// It has the control tokens and the chat template that options.Markers and options.Family give a tinymodel.
func Write(tb testing.TB, shape Shape, options tinymodel.Options) (path string) {
	tb.Helper()
	dir := tinymodel.Write(tb, options)
	var config struct {
		ChatTemplate string `json:"chat_template"`
	}
	if err := json.Unmarshal(testutil.Must(os.ReadFile(filepath.Join(dir, "tokenizer_config.json"))), &config); err != nil {
		tb.Fatal(err)
	}
	model := Model{Shape: shape, Family: options.Family, ChatTemplate: config.ChatTemplate}
	if options.Markers {
		model.Family = "qwen3"
	}
	path = filepath.Join(tb.TempDir(), shape.Architecture+".gguf")
	if err := model.WriteFile(path); err != nil {
		tb.Fatal(err)
	}
	return path
}

// WriteFile writes the model to path.
func (m Model) WriteFile(path string) error {
	vocabulary := buildVocabulary(m.Family, m.Corpus, m.Shape.VocabularySize)
	b := &builder{Shape: m.Shape}
	b.VocabularySize = len(vocabulary.tokens)
	b.addVocabulary(vocabulary, m.ChatTemplate)
	if err := b.addArchitecture(); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	writer := bufio.NewWriterSize(file, 1<<20)
	b.writeTo(writer)
	return errors.Join(writer.Flush(), file.Close())
}
