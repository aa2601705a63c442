package ggufmodel

import (
	"encoding/binary"
	"testing"

	"github.com/llamada/llamada/internal/model/gguf"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

func TestCorpusWordsAreTokensOfPaddedVocabulary(t *testing.T) {
	model := Model{Shape: TinyQwen35, Corpus: "Zebras juggle quinces"}
	model.Shape.VocabularySize = 2000
	path := t.TempDir() + "/model.gguf"
	if err := model.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	metadata := testutil.Must(gguf.Open(path))
	if metadata.VocabularySize() != 2000 {
		t.Errorf("the vocabulary has %d tokens, expected 2000", metadata.VocabularySize())
	}
	tokenizer := testutil.Must(token.Parse(testutil.Must(metadata.ReadFile("tokenizer.json"))))
	if ids := tokenizer.Encode(token.Piece{Text: model.Corpus}); len(ids) != 3 {
		t.Errorf("the corpus is encoded as %v, expected 3 tokens", ids)
	}
}

func TestFullSizeShapesHaveSizeOfRealFiles(t *testing.T) {
	for shape, expectedGB := range map[Shape]float64{Dense8B: 5.0, GPTOSS20B: 12.1, Hybrid9B: 5.6} {
		b := &builder{Shape: shape}
		if err := b.addArchitecture(); err != nil {
			t.Fatal(err)
		}
		actualGB := 0.0
		for _, tensor := range b.tensors {
			actualGB += float64(tensor.byteCount()) / 1e9
		}
		if actualGB < 0.97*expectedGB || actualGB > 1.03*expectedGB {
			t.Errorf("%s has %.2f GB of weights, expected %.1f", shape.Architecture, actualGB, expectedGB)
		}
	}
}

func TestFloat16Encoding(t *testing.T) {
	for value, expected := range map[float64]uint16{1: 0x3C00, 0.375: 0x3600, 0x1p-14: 0x0400, 0x1p-16: 0x0100} {
		data := make([]byte, 2)
		putFloat16(data, value)
		if actual := binary.LittleEndian.Uint16(data); actual != expected {
			t.Errorf("%g is encoded as %#x, expected %#x", value, actual, expected)
		}
	}
}
