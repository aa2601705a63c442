package mask_test

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"flag"
	"math/rand/v2"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/schematest"
)

var roundCount = flag.Int("rounds", 1, "multiplies the number of random cases")

// A schemaGenerator builds schemas and values from a small alphabet, so that the values often satisfy the schemas.
type schemaGenerator struct{ *rand.Rand }

func chooseOption[T any](g schemaGenerator, options ...T) T { return options[g.IntN(len(options))] }

func (g schemaGenerator) generateName() string {
	return chooseOption(g, "a", "b", "ab", "c", "é", "", "a\"")
}

func (g schemaGenerator) generateNumber() any {
	return jsontext.Value(chooseOption(g, "0", "1", "2", "3", "-1", "10", "12", "100", "0.5", "1.5", "-2.25", "0.001", "255"))
}

func (g schemaGenerator) generateValue(depth int) any {
	switch kind := g.IntN(9); {
	case kind < 2:
		return g.generateNumber()
	case kind < 4:
		return chooseOption(g, g.generateName(), "aa", "abc", "1", "a-b", "2024-02-29", "\n")
	case kind < 5 || depth == 0:
		return chooseOption[any](g, nil, true, false)
	case kind < 7:
		return generateList(g, 0, func() any { return g.generateValue(depth - 1) })
	default:
		return g.generateObject(func() any { return g.generateValue(depth - 1) })
	}
}

func generateList[T any](g schemaGenerator, minCount int, generateItem func() T) []T {
	items := make([]T, minCount+g.IntN(3))
	for i := range items {
		items[i] = generateItem()
	}
	return items
}

func (g schemaGenerator) generateObject(generateMember func() any) map[string]any {
	members := map[string]any{}
	for range g.IntN(4) {
		members[g.generateName()] = generateMember()
	}
	return members
}

func (g schemaGenerator) generatePattern() string {
	return chooseOption(g, "^a", "b$", "^[ab]$", "^(a|ab|c)$", "^[a-c]{2,3}$", "^.{0,50}$", `^\w+$`, `^\S*$`, "é", `^(?!a).*b`, `^(aa)+$`,
		`^[^"]?$`, `\bb`, `(a)\1`)
}

func (g schemaGenerator) generateSchema(depth int) any {
	if g.IntN(14) == 0 {
		return g.IntN(3) > 0
	}
	generateSubschema := func() any { return g.generateSchema(depth - 1) }
	generateType := func() string {
		return chooseOption(g, "null", "boolean", "integer", "number", "string", "array", "object", "object")
	}
	generateCount := func() any { return g.IntN(4) }
	keywords := map[string]func() any{}
	addKeywords := func(value func() any, names ...string) {
		for _, name := range names {
			keywords[name] = value
		}
	}
	addKeywords(func() any { return generateList(g, 1, func() any { return g.generateValue(1) }) }, "enum")
	addKeywords(func() any { return g.generateValue(2) }, "const")
	addKeywords(g.generateNumber, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
	addKeywords(func() any { return chooseOption(g, 2, 3, 0.5, 0.25, 10) }, "multipleOf")
	addKeywords(generateCount, "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
	addKeywords(func() any { return g.generatePattern() }, "pattern")
	addKeywords(func() any { return chooseOption(g, "date", "hostname", "json-pointer") }, "format")
	addKeywords(func() any { return true }, "uniqueItems", "nullable")
	addKeywords(func() any { return generateList(g, 1, g.generateName) }, "required")
	addKeywords(func() any { return g.generateObject(func() any { return generateList(g, 1, g.generateName) }) }, "dependentRequired")
	addKeywords(func() any { return chooseOption(g, "#", "#/$defs/d") }, "$ref")
	addKeywords(generateSubschema, "not", "if", "then", "else", "items", "contains", "additionalProperties", "propertyNames",
		"unevaluatedProperties", "unevaluatedItems")
	addKeywords(func() any { return generateList(g, 1, generateSubschema) }, "allOf", "anyOf", "oneOf", "prefixItems")
	addKeywords(func() any { return g.generateObject(generateSubschema) }, "properties", "dependentSchemas")
	addKeywords(func() any {
		return map[string]any{g.generatePattern(): generateSubschema(), g.generatePattern(): generateSubschema()}
	}, "patternProperties")

	// Keywords are sampled in groups that interact.
	groups := [][]string{
		{"enum", "const", "nullable"},
		{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
		{"minLength", "maxLength", "pattern", "pattern", "format"},
		{"required", "minProperties", "maxProperties", "dependentRequired"},
		{"minItems", "maxItems", "uniqueItems", "items", "items", "prefixItems", "contains", "unevaluatedItems"},
		{"properties", "properties", "required", "additionalProperties", "patternProperties", "propertyNames", "minProperties",
			"unevaluatedProperties", "dependentSchemas"},
		{"allOf", "anyOf", "oneOf", "oneOf", "not", "not", "$ref", "properties"},
		{"if", "if", "then", "else"},
	}
	types := []string{generateType(), chooseOption(g, "integer", "number"), "string", "object", "array", "object", generateType(),
		generateType()}
	if depth <= 0 {
		groups = groups[:4]
	}
	s := map[string]any{}
	for range 1 + g.IntN(2) {
		group := g.IntN(len(groups))
		if g.IntN(2) == 0 {
			s["type"] = chooseOption[any](g, types[group], types[group], []string{types[group], generateType()})
		}
		for range 1 + g.IntN(3) {
			name := chooseOption(g, groups[group]...)
			s[name] = keywords[name]()
		}
	}
	return s
}

func (g schemaGenerator) generateDocument() []byte {
	root, isObject := g.generateSchema(1 + g.IntN(3)).(map[string]any)
	if !isObject {
		return g.generateDocument()
	}
	root["$defs"] = map[string]any{"d": g.generateSchema(1)}
	return testutil.Must(json.Marshal(root, json.Deterministic(true)))
}

func TestRandomSchemasAgreeWithTheValidator(t *testing.T) {
	t.Parallel()
	validCount, rejectedCount := 0, 0
	for seed := range uint64(2500 * *roundCount) {
		g := schemaGenerator{rand.New(rand.NewPCG(seed, 1))}
		source := g.generateDocument()
		s := testutil.Must(schema.Parse(source))
		tree, err := grammar.JSON(s)
		for range 30 {
			text := testutil.Must(json.Marshal(g.generateValue(2), json.Deterministic(true)))
			isValid, accepted := s.Validate(text) == nil, err == nil && isAccepted(tree, string(text))
			switch {
			case accepted && !isValid && len(tree.UnenforcedKeywords()) == 0:
				t.Fatalf("%s accepts %s, expected it to be rejected", source, text)
			case isValid && err != nil:
				t.Fatalf("%s: got %v, expected no error since %s is valid", source, err, text)
			case isValid && !accepted:
				rejectedCount++
				t.Logf("%s rejects %s", source, text)
			case isValid:
				validCount++
			}
		}
	}
	// A oneOf with too many cases omits a few unusual values.
	if rejectedCount*1000 > validCount {
		t.Errorf("%d valid values were rejected and %d accepted, expected at most 1 in 1000 rejected", rejectedCount, validCount)
	}
}

// checkWalks validates the output of walkCount random walks, and returns how many completed.
func checkWalks(t *testing.T, w randomWalk, source []byte, compileSchema func(*schema.Schema) (*grammar.Tree, error),
	walkCount int) (completeCount int) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("the schema: %.2000s", source)
		}
	}()
	s, err := schema.Parse(source)
	if err != nil || s.Check() != nil {
		return 0
	}
	tree, err := compileSchema(s)
	for i := 0; i < walkCount && err == nil; i++ {
		text, isFinished := w.run(t, tree)
		if !isFinished {
			continue
		}
		completeCount++
		if !jsontext.Value(text).IsValid() {
			t.Fatalf("generated %s, expected valid JSON without duplicate keys", text)
		}
		if err := s.Validate([]byte(text)); err != nil && len(tree.UnenforcedKeywords()) == 0 {
			t.Fatalf("generated %s: got %#v, expected a valid value", text, err)
		}
	}
	return completeCount
}

func TestWalksUnderRandomSchemasEndInValidValues(t *testing.T) {
	t.Parallel()
	schemaCount, completeCount := 800**roundCount, 0
	for seed := range uint64(schemaCount) {
		g := schemaGenerator{rand.New(rand.NewPCG(seed, 2))}
		w := randomWalk{testVocab: boundaryVocab(), random: g.Rand, comparesWithAllows: seed%5 == 0}
		completeCount += checkWalks(t, w, g.generateDocument(), chooseOption(g, grammar.JSON, grammar.JSON, grammar.JSONObject), 4)
	}
	if completeCount < 2*schemaCount {
		t.Errorf("%d walks completed, expected at least %d", completeCount, 2*schemaCount)
	}
}

func TestWalksUnderBuiltinSchemasEndInValidValues(t *testing.T) {
	t.Parallel()
	checkWalksOfCases(t, schematest.LoadBuiltin())
}

func TestWalksUnderMaskBenchSchemasEndInValidValues(t *testing.T) {
	t.Parallel()
	checkWalksOfCases(t, schematest.LoadExternal(t, "maskbench-sample.jsonl.gz"))
}

func checkWalksOfCases(t *testing.T, records []schematest.Case) {
	t.Helper()
	completeCount := 0
	for i, record := range records {
		w := randomWalk{testVocab: boundaryVocab(), random: rand.New(rand.NewPCG(uint64(i), 3)), comparesWithAllows: i%60 == 0}
		completeCount += checkWalks(t, w, record.Schema, grammar.JSON, *roundCount) +
			checkWalks(t, w, record.Schema, grammar.JSONObject, *roundCount)
	}
	if completeCount < len(records)*3/2 {
		t.Errorf("%d walks completed, expected at least %d", completeCount, len(records)*3/2)
	}
}

func FuzzSchema(f *testing.F) {
	for seed := range uint64(20) {
		f.Add(schemaGenerator{rand.New(rand.NewPCG(seed, 4))}.generateDocument(), seed)
	}
	f.Fuzz(func(t *testing.T, source []byte, seed uint64) {
		checkWalks(t, randomWalk{testVocab: boundaryVocab(), random: rand.New(rand.NewPCG(seed, 0))}, source, grammar.JSON, 2)
	})
}
