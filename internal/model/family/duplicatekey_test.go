package family

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/testutil"
)

// formatCall returns a call of the tool "f" in format, with one numeric argument for each key and value in pairs.
func formatCall(format *Format, pairs ...string) string {
	var members []string
	opener, separator, closer := "{", ",", "}"
	for pair := range slices.Chunk(pairs, 2) {
		switch codec := format.Arguments.(type) {
		case taggedCodec:
			opener, separator, closer = "", "", ""
			members = append(members, codec.Key.Open+pair[0]+codec.Key.Close+codec.Value.Open+pair[1]+codec.Value.Close+codec.Suffix)
		case gemmaCodec:
			members = append(members, pair[0]+":"+pair[1])
		}
	}
	arguments := opener + strings.Join(members, separator) + closer
	return format.Section.Open + format.Call.Open + "f" + format.AfterName + arguments + format.Call.Close + format.Section.Close
}

func listNonJSONFormats() []*Format {
	return slices.DeleteFunc(slices.Clone(Formats), func(format *Format) bool { return format.Arguments == jsonCodec{} })
}

// checkValidatorSeesDuplicate checks that output parses to expected, which the validator rejects for its duplicate key.
func checkValidatorSeesDuplicate(t *testing.T, f *Family, schemaJSON, output, expected string) {
	t.Helper()
	rules := Rules{Stage: AtAnswer, HasTools: true, MaxCalls: 1, CallableTools: []CallableTool{f.newCallable("f", schemaJSON)}}
	for _, pieces := range listChunkings(f.tokenizer.Split(output)) {
		parts, err := parseOutput(t, f, rules, pieces, io.EOF)
		if err != nil || len(parts) != 1 || parts[0].Kind != llamada.PartCall || parts[0].Text != expected {
			t.Fatalf("%q: got %+v, %v, expected a call with %s", output, parts, err, expected)
		}
	}
	err := testutil.Must(schema.Parse([]byte(schemaJSON))).Validate([]byte(expected))
	if mismatch, ok := errors.AsType[*schema.Mismatch](err); !ok || mismatch.Keyword != schema.UniqueKeys {
		t.Errorf("%s: got %v, expected a %s mismatch", expected, err, schema.UniqueKeys)
	}
}

func TestDuplicateKeyReachesTheValidator(t *testing.T) {
	const schemaJSON = `{"properties": {"cents": {"type": "integer", "maximum": 100}, "item": {"type": "object"}}}`
	for _, format := range listNonJSONFormats() {
		t.Run(format.Name, func(t *testing.T) {
			f := newTinyFamily(format, "")
			checkValidatorSeesDuplicate(t, f, schemaJSON, formatCall(format, "cents", "5", "cents", "999"), `{"cents": 5, "cents": 999}`)
			nested := `{"n": 1, "n": 2}`
			if format == Gemma4 {
				nested = `{n:1,<|"|>n<|"|>:2}`
			}
			checkValidatorSeesDuplicate(t, f, schemaJSON, formatCall(format, "item", nested), `{"item": {"n": 1, "n": 2}}`)
		})
	}
}

// The pipeline buffers a call, and resamples it if it is invalid, only when the grammar reports an unenforced keyword.
func TestGrammarRejectsDuplicateKeysOrReportsThem(t *testing.T) {
	const properties = `"a": {"const": 1}, "b": {"const": 1}, "c": {"const": 1}, "d": {"const": 1}, "e": {"const": 1}`
	for _, c := range []struct {
		name, schemaJSON, key string
		allowsDuplicate       bool
	}{
		{"five optional keys", `{"properties": {` + properties + `}}`, "a", false},
		{"six optional keys", `{"properties": {` + properties + `, "f": {"const": 1}}}`, "a", true},
		{"additional properties", `{"properties": {` + properties + `}, "additionalProperties": {"const": 1}}`, "z", true},
		{"no properties", `{"type": "object"}`, "z", true},
	} {
		for _, format := range listNonJSONFormats() {
			f := newTinyFamily(format, "")
			tool := f.newCallable("f", c.schemaJSON)
			rules := Rules{Stage: AtAnswer, HasTools: true, MustCall: true, MaxCalls: 1, CallableTools: []CallableTool{tool}}
			if !isAcceptedByGrammar(f, rules, formatCall(format, c.key, "1")) {
				t.Errorf("%s, %s: got a rejection of one key, expected the grammar to accept it", format.Name, c.name)
			}
			isAccepted := isAcceptedByGrammar(f, rules, formatCall(format, c.key, "1", c.key, "1"))
			isReported := slices.Contains(listUnenforcedKeywords(tool), schema.UniqueKeys)
			if isAccepted != c.allowsDuplicate || isReported != c.allowsDuplicate {
				t.Errorf("%s, %s: got accepted %t and reported %t, expected both %t",
					format.Name, c.name, isAccepted, isReported, c.allowsDuplicate)
			}
		}
	}
}

func listUnenforcedKeywords(tool CallableTool) (keywords []string) {
	for _, unenforced := range tool.Arguments.UnenforcedKeywords() {
		keywords = append(keywords, unenforced.Keyword)
	}
	return keywords
}
