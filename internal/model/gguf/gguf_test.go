package gguf

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/llamada/llamada/internal/testutil"
)

// encodeHeader returns the header of a file. values start with the key count.
func encodeHeader(values ...any) []byte {
	file := []byte("GGUF\x03\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00")
	for _, value := range values {
		if text, ok := value.(string); ok {
			file = append(binary.LittleEndian.AppendUint64(file, uint64(len(text))), text...)
		} else {
			file = testutil.Must(binary.Append(file, binary.LittleEndian, value))
		}
	}
	return file
}

var validHeader = encodeHeader(uint64(3), "general.sampling.temp", uint32(typeFloat32), float32(0.6),
	"tokenizer.ggml.tokens", uint32(typeArray), uint32(typeString), uint64(2), "a", "</s>",
	"tokenizer.ggml.eot_token_id", uint32(typeInt16), int16(1))

func TestGenerationConfigHasTheStoredValues(t *testing.T) {
	const expected = `{"eos_token_id":[1],"temperature":0.6}`
	metadata := testutil.Must(decodeMetadata(bytes.NewReader(validHeader)))
	if actual := string(testutil.Must(metadata.ReadFile("generation_config.json"))); actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestCorruptFileIsRejected(t *testing.T) {
	files := [][]byte{
		[]byte("<html>"),
		encodeHeader(uint64(1), uint64(1<<62)),
		encodeHeader(uint64(1), "k", uint32(typeArray), uint32(typeUint8), uint64(1<<62)),
	}
	for offset := range validHeader {
		files = append(files, validHeader[:offset])
	}
	for _, file := range files {
		if _, err := decodeMetadata(bytes.NewReader(file)); err == nil {
			t.Errorf("%q: got no error, expected one", file)
		}
	}
}

func FuzzDecodeMetadata(f *testing.F) {
	f.Add(validHeader)
	f.Fuzz(func(t *testing.T, file []byte) {
		if m, err := decodeMetadata(bytes.NewReader(file)); err == nil {
			if _, err := m.ReadFile("tokenizer.json"); err == nil && m.VocabularySize() == 0 {
				t.Error("got a tokenizer.json from 0 tokens, expected an error")
			}
		}
	})
}
