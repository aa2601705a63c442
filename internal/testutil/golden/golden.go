// Package golden stores the results of Hugging Face's tokenizers and transformers libraries in golden files, so that unit tests
// compare with them without Python.
//
// To regenerate the files, install e2e/reference/requirements.txt in a virtual environment, and run:
//
//	GOLDEN_PYTHON=/absolute/path/to/venv/bin/python go test -count=1 -run Golden ./internal/model/... ./internal/engine/backend/...
package golden

import (
	"bytes"
	_ "embed" // for the script
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/llamada/llamada/internal/testutil"
)

//go:embed generate.py
var script string

// Load returns the reference result of each of inputs, from testdata/KIND.golden.json. kind selects a function of generate.py:
// "tokens", "prompts" or "logits". If $GOLDEN_PYTHON is set, Load first regenerates the file with that interpreter.
func Load[Result, Input any](tb testing.TB, kind string, inputs []Input) []Result {
	tb.Helper()
	path := filepath.Join("testdata", kind+".golden.json")
	if interpreter := os.Getenv("GOLDEN_PYTHON"); interpreter != "" {
		command := exec.CommandContext(tb.Context(), interpreter, "-c", script, kind, path)
		command.Stdin = bytes.NewReader(testutil.Must(json.Marshal(inputs)))
		if output, err := command.CombinedOutput(); err != nil {
			tb.Fatalf("regenerating %s: %v\n%s", path, err, output)
		}
	}
	var file struct {
		Results []Result `json:"results"`
	}
	if err := json.Unmarshal(testutil.Must(os.ReadFile(path)), &file); err != nil {
		tb.Fatalf("%s: %v", path, err)
	}
	if len(file.Results) != len(inputs) {
		tb.Fatalf("%s has %d results, expected %d: regenerate it as package golden describes", path, len(file.Results), len(inputs))
	}
	return file.Results
}
