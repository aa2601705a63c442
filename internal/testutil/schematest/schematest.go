// Package schematest loads the schemas and instances that the tests of the constraint packages share.
package schematest

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/llamada/llamada/internal/testutil"
)

// A Case is a schema with instances, in the format of the JSON Schema Test Suite.
type Case struct {
	Name   string         `json:"name"`
	Schema jsontext.Value `json:"schema"`
	Tests  []Instance     `json:"tests"`
}

// An Instance is a JSON value with its expected validity.
type Instance struct {
	IsValid bool           `json:"valid"`
	Data    jsontext.Value `json:"data"`
	Outcome string         `json:"outcome"` // in a built-in case, "validator" if the mask alone does not reject Data
}

//go:embed cases.jsonl
var builtinCases []byte

// LoadBuiltin returns the project's own cases.
func LoadBuiltin() []Case { return parseCases(builtinCases) }

// LoadExternal returns the cases of a third-party data set that is stored beside the repository, or skips the test if it is absent.
// It must be called from a package directly under internal/constraint.
func LoadExternal(tb testing.TB, fileName string) []Case {
	tb.Helper()
	compressed, err := os.ReadFile(filepath.Join("../../../../shared/schemas", fileName))
	if errors.Is(err, fs.ErrNotExist) {
		tb.Skipf("../shared/schemas/%s is absent", fileName)
	}
	reader := testutil.Must(gzip.NewReader(bytes.NewReader(testutil.Must(compressed, err))))
	return parseCases(testutil.Must(io.ReadAll(reader)))
}

func parseCases(jsonLines []byte) (cases []Case) {
	for line := range bytes.Lines(jsonLines) {
		var c Case
		testutil.Must(0, json.Unmarshal(line, &c, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)))
		cases = append(cases, c)
	}
	return cases
}
