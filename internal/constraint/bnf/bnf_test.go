package bnf_test

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/llamada/llamada/internal/constraint/bnf"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/schematest"
)

func compileSchema(source string) *grammar.Tree {
	return testutil.Must(grammar.JSON(testutil.Must(schema.Parse([]byte(source)))))
}

// buildObjectSchema returns an object schema with propertyCount properties, of which the first requiredCount are required.
func buildObjectSchema(propertyCount, requiredCount int) string {
	var propertySchemas, names []string
	for i := range propertyCount {
		propertySchemas, names = append(propertySchemas, fmt.Sprintf(`"p%d": {"const": %d}`, i, i)), append(names, fmt.Sprintf(`"p%d"`, i))
	}
	return fmt.Sprintf(`{"type": "object", "properties": {%s}, "required": [%s]}`, strings.Join(propertySchemas, ","),
		strings.Join(names[:requiredCount], ","))
}

// listSchemaKeywords returns the keywords that the GBNF export of tree does not enforce, apart from schema.UniqueKeys.
func listSchemaKeywords(tree *grammar.Tree) []string {
	return slices.DeleteFunc(bnf.GBNF.UnenforcedKeywords(tree), func(keyword string) bool { return keyword == schema.UniqueKeys })
}

// dropDuplicateKeys keeps the last member of each name, so that the other keywords can be validated.
func dropDuplicateKeys(text string) []byte {
	return testutil.Must(json.Marshal(testutil.Must(jsonschema.UnmarshalJSON(strings.NewReader(text)))))
}

// checkSamples validates sampleCount random strings of the export of tree, and returns how many were complete.
func checkSamples(t *testing.T, s *schema.Schema, tree *grammar.Tree, sampleCount int) (completeCount int) {
	t.Helper()
	rules := parseRules(t, testutil.Must(bnf.GBNF.Export(tree)))
	allowsDuplicates := slices.Contains(bnf.GBNF.UnenforcedKeywords(tree), schema.UniqueKeys)
	for seed := range uint64(sampleCount) {
		if text, ok := rules.sample(rand.New(rand.NewPCG(seed, 0))); ok {
			err := s.Validate([]byte(text))
			mismatch, _ := errors.AsType[*schema.Mismatch](err)
			if allowsDuplicates && mismatch != nil && mismatch.Keyword == schema.UniqueKeys {
				err = s.Validate(dropDuplicateKeys(text))
			}
			if err != nil {
				t.Fatalf("%q: got %v (%+v), expected a valid value", text, err, mismatch)
			}
			completeCount++
		}
	}
	return completeCount
}

func TestExportGeneratesOnlyValidValues(t *testing.T) {
	for _, source := range []string{
		`{}`, buildObjectSchema(3, 1), buildObjectSchema(6, 6), buildObjectSchema(9, 0), buildObjectSchema(9, 3), buildObjectSchema(9, 7),
		buildObjectSchema(7, 7),
		`{"type": "string", "minLength": 2, "maxLength": 4}`, `{"type": "string", "minLength": 3}`,
		`{"type": "string", "pattern": "^[\\]\\\\^\"\\n-]+é?[^a-z]$", "maxLength": 5}`, `{"type": "string", "format": "date-time"}`,
		`{"enum": ["a\"\\\n<é🌊", 1.50, null, [1, {"a": false}]]}`, `{"type": "number", "minimum": -3.5, "exclusiveMaximum": 1200}`,
		`{"type": "integer", "multipleOf": 7}`, `{"type": "array", "maxItems": 0}`,
		`{"type": "array", "prefixItems": [{"const": 1}, {"type": "null"}, {"const": 3}], "items": false, "minItems": 2}`,
		`{"type": "array", "prefixItems": [{"const": 1}], "items": {"type": "boolean"}, "minItems": 3, "maxItems": 4}`,
		`{"type": "object", "properties": {"a": {"const": 1}, "b": {"const": 2}, "c": {"const": 3}, "d": false}, ` +
			`"minProperties": 2, "maxProperties": 2}`,
		`{"type": "object", "properties": {"a": {"const": 1}}, "propertyNames": {"pattern": "^[ab]$"}, ` +
			`"additionalProperties": {"const": 2}}`,
		`{"$defs": {"n": {"type": "object", "properties": {"next": {"$ref": "#/$defs/n"}}}}, "$ref": "#/$defs/n"}`,
	} {
		tree := compileSchema(source)
		if unenforced := listSchemaKeywords(tree); len(unenforced) > 0 {
			t.Errorf("%s: got the unenforced keywords %v, expected none", source, unenforced)
		}
		if completeCount := checkSamples(t, testutil.Must(schema.Parse([]byte(source))), tree, 100); completeCount < 50 {
			t.Errorf("%s: got %d samples, expected at least 50", source, completeCount)
		}
	}
}

func TestExportsOfBuiltinSchemasAreValid(t *testing.T) {
	checkExports(t, schematest.LoadBuiltin(), 1)
}

func TestExportsOfMaskBenchSchemasAreValid(t *testing.T) {
	checkExports(t, schematest.LoadExternal(t, "maskbench-sample.jsonl.gz"), 4)
}

// checkExports validates samples from the export of one in every stride cases.
func checkExports(t *testing.T, cases []schematest.Case, stride int) {
	t.Helper()
	schemaCount, enforcedCount := 0, 0
	for i := 0; i < len(cases); i += stride {
		s, err := schema.Parse(cases[i].Schema)
		if err != nil {
			continue
		}
		if tree, err := grammar.JSON(s); err == nil && s.Check() == nil && len(tree.UnenforcedKeywords()) == 0 {
			schemaCount++
			if len(listSchemaKeywords(tree)) == 0 {
				enforcedCount++
				checkSamples(t, s, tree, 5)
			}
		}
	}
	t.Logf("the export enforces every keyword of %d schemas in %d", enforcedCount, schemaCount)
	if enforcedCount < schemaCount*2/3 || schemaCount == 0 {
		t.Errorf("got %d fully enforced schemas of %d, expected at least two thirds", enforcedCount, schemaCount)
	}
}

func TestUnenforcedKeywordsAreReported(t *testing.T) {
	for source, expected := range map[string]string{
		`{"type": "string", "maxLength": 120000}`:              "maxLength",
		`{"type": "string", "minLength": 1000}`:                "minLength",
		`{"type": "array", "maxItems": 500}`:                   "maxItems",
		`{"items": {"enum": ["a", "b"]}, "uniqueItems": true}`: "uniqueItems",
		`{"type": "object", "minProperties": 2}`:               "minProperties",
		`{"type": "object", "maxProperties": 2}`:               "maxProperties",
		`{"type": "string", "pattern": "^(a[bc]){400}$"}`:      "pattern",
		`{"type": "integer", "multipleOf": 997}`:               "multipleOf",
	} {
		tree := compileSchema(source)
		if actual := listSchemaKeywords(tree); !slices.Equal(actual, []string{expected}) {
			t.Errorf("%s: got the unenforced keywords %v, expected %s", source, actual, expected)
		}
		if size := len(testutil.Must(bnf.GBNF.Export(tree))); size > 20_000 {
			t.Errorf("%s: got %d bytes, expected at most 20000", source, size)
		}
	}
}

func TestStructuralTagOmitsLongLengthBounds(t *testing.T) {
	tree := compileSchema(`{"type": "string", "maxLength": 200}`)
	tag, gbnf := bnf.StructuralTag.UnenforcedKeywords(tree), bnf.GBNF.UnenforcedKeywords(tree)
	if len(gbnf) > 0 || !slices.Equal(tag, []string{"maxLength"}) {
		t.Errorf("got the unenforced keywords %v in the structural tag and %v in GBNF, expected maxLength and none", tag, gbnf)
	}
}

func TestKeysAreUniqueAndUnordered(t *testing.T) {
	rules, orders := parseRules(t, testutil.Must(bnf.GBNF.Export(compileSchema(buildObjectSchema(3, 1))))), map[string]bool{}
	for seed := range uint64(1000) {
		text, _ := rules.sample(rand.New(rand.NewPCG(seed, 0)))
		orders[strings.Join(regexp.MustCompile(`p\d`).FindAllString(text, -1), "")] = true
	}
	if len(orders) != 1+4+6 {
		t.Errorf("got the key orders %v, expected 11", orders)
	}
}

func TestExportReportsPossibleDuplicateKeys(t *testing.T) {
	for source, expected := range map[string]bool{
		`{"type": "object"}`: true,
		`{"type": "array"}`:  true,
		`{"type": "object", "properties": {"a": {"const": 1}}, "additionalProperties": {"const": 2}}`: true,
		buildObjectSchema(7, 0): true,
		buildObjectSchema(9, 7): true,
		buildObjectSchema(6, 0): false,
		buildObjectSchema(7, 7): false,
		buildObjectSchema(9, 9): false,
	} {
		tree := compileSchema(source)
		for _, target := range []bnf.Target{bnf.GBNF, bnf.StructuralTag} {
			if actual := slices.Contains(target.UnenforcedKeywords(tree), schema.UniqueKeys); actual != expected {
				t.Errorf("%s: %s is reported: %t, expected %t", source, schema.UniqueKeys, actual, expected)
			}
		}
		rules, s, hasDuplicate := parseRules(t, testutil.Must(bnf.GBNF.Export(tree))), testutil.Must(schema.Parse([]byte(source))), false
		for seed := uint64(0); seed < 300 && !hasDuplicate; seed++ {
			text, _ := rules.sample(rand.New(rand.NewPCG(seed, 0)))
			mismatch, _ := errors.AsType[*schema.Mismatch](s.Validate([]byte(text)))
			hasDuplicate = mismatch != nil && mismatch.Keyword == schema.UniqueKeys
		}
		if hasDuplicate != expected {
			t.Errorf("%s: the export generates a duplicate key: %t, expected %t", source, hasDuplicate, expected)
		}
	}
}

func TestLeftRecursionIsRewrittenOrRejected(t *testing.T) {
	rules := parseRules(t, testutil.Must(bnf.GBNF.Export(testutil.Must(grammar.Lark("start: sum\nsum: sum \"+\" \"1\" | \"2\"")))))
	for seed := range uint64(20) {
		if text, _ := rules.sample(rand.New(rand.NewPCG(seed, 0))); !regexp.MustCompile(`^2(\+1)*$`).MatchString(text) {
			t.Errorf("sampled %q, expected 2 followed by any number of +1", text)
		}
	}
	if _, err := bnf.GBNF.Export(testutil.Must(grammar.Lark("start: a\na: b \"x\" | \"y\"\nb: a \"z\" | \"w\""))); err == nil {
		t.Error("indirect left recursion was exported, expected an error")
	}
}
