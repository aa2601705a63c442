package tinymodel_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

func TestVocabularyHasTokensThatCrossJSONBoundaries(t *testing.T) {
	tokenizer, err := token.Parse(tinymodel.TokenizerJSON(tinymodel.Options{}))
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{`",`, `":`, ` "`, `"}`, `{"`, `":"`, `>[`, "name"} {
		if ids := tokenizer.EncodeContinuation(text); len(ids) != 1 {
			t.Errorf("%q: got %d tokens, expected 1", text, len(ids))
		}
	}
}

func TestWeightsAreDeterministic(t *testing.T) {
	var files [2][]byte
	for i := range files {
		files[i] = testutil.Must(os.ReadFile(filepath.Join(tinymodel.Write(t, tinymodel.Options{}), "model.safetensors")))
	}
	if !bytes.Equal(files[0], files[1]) {
		t.Error("got different weights from equal options, expected identical files")
	}
}
