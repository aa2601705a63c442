package mask_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/testutil"
)

// joinNumbered joins count copies of template, replacing @ in each with its index and § with the next index.
func joinNumbered(count int, template string) string {
	entries := make(stringList, count)
	for i := range entries {
		entries[i] = strings.NewReplacer("@", fmt.Sprint(i), "§", fmt.Sprint(i+1)).Replace(template)
	}
	return strings.Join(entries, ",")
}

func buildNested(depth int, prefix, innermost, suffix string) string {
	return strings.Repeat(prefix, depth) + innermost + strings.Repeat(suffix, depth)
}

func buildRefChain(length int, definition, last string) string {
	return fmt.Sprintf(`{"$ref":"#/$defs/0","$defs":{%s,"%d":%s}}`, joinNumbered(length, `"@":`+definition), length, last)
}

// expensiveSchemas can come from a schema generator by accident. Each has its expected error, if it is rejected.
var expensiveSchemas = map[string]struct{ schema, expectedError string }{
	"huge counts":       {schema: `{"maxLength":1e30,"minItems":2,"maxItems":2147483648,"maxProperties":9007199254740991}`},
	"huge minimums":     {schema: `{"minLength":1000000,"minItems":1000000,"minProperties":1000000}`},
	"long pattern run":  {schema: `{"type":"string","pattern":"^[a-z]{1,100000}$"}`},
	"long with pattern": {schema: `{"type":"string","pattern":"^[a-z]+$","minLength":100000}`},
	"nested counts":     {schema: `{"type":"string","pattern":"^((a{1,100}b){1,100}c){1,100}$"}`},
	"exponential DFA":   {schema: `{"properties":{` + joinNumbered(200, `"p@":{"pattern":"a[ab]{30}@$"}`) + `}}`},
	"unicode classes":   {schema: `{"properties":{` + joinNumbered(300, `"p@":{"pattern":"^[\\p{L}\\p{N}]{1,30}-@$"}`) + `}}`},
	"float bounds": {schema: `{"properties":{` +
		joinNumbered(500, `"p@":{"minimum":-1.79769313486231@e308,"maximum":1.7976931348623157e308}`) + `}}`},
	"tiny steps": {schema: `{"minimum":1e-900,"maximum":1e900,"multipleOf":1e-300}`},
	"many properties": {schema: `{"type":"object","properties":{` + joinNumbered(10000, `"p@":{"type":"string"}`) + `},"required":[` +
		joinNumbered(20, `"p@"`) + `]}`},
	"long enum":        {schema: `{"enum":[` + joinNumbered(50000, `"v@"`) + `]}`},
	"long number enum": {schema: `{"enum":[` + joinNumbered(20000, `@`) + `]}`},
	"object enum":      {schema: `{"enum":[` + joinNumbered(3000, `{"a":@}`) + `]}`},
	"titled numbers":   {schema: `{"oneOf":[` + joinNumbered(3000, `{"const":@,"title":"t"}`) + `]}`},
	"wide oneOf": {schema: `{"oneOf":[` +
		joinNumbered(1000, `{"type":"object","properties":{"k":{"const":"k@"},"v@":{}},"required":["k"]}`) + `]}`},
	"wide anyOf": {schema: `{"anyOf":[` +
		joinNumbered(1000, `{"type":"object","properties":{"k":{"const":"k@"},"v@":{}},"required":["k"]}`) + `]}`},
	"anyOf of patterns": {schema: `{"type":"string","anyOf":[` + joinNumbered(500, `{"pattern":"^.*x@$"}`) + `]}`},
	"product of unions": {schema: `{"type":"object","allOf":[` + joinNumbered(60, `{"anyOf":[{"required":["a@"]},{"required":["b@"]}]}`) +
		`]}`},
	"many conditions": {schema: `{"type":"object","allOf":[` +
		joinNumbered(300, `{"if":{"properties":{"k":{"const":@}}},"then":{"required":["a@"]}}`) + `]}`},
	"many dependencies": {schema: `{"dependentRequired":{` + joinNumbered(500, `"a@":["a§"]`) + `}}`},
	"many name rules":   {schema: `{"patternProperties":{` + joinNumbered(200, `"x@":{"minimum":@}`) + `}}`},
	"long allOf":        {schema: `{"allOf":[` + joinNumbered(5000, `{"properties":{"p@":{"type":"string"}}}`) + `]}`},
	"deep optional":     {schema: buildNested(120, `{"type":"object","properties":{"a":`, `{}`, `}}`)},
	"deep negation":     {schema: buildNested(200, `{"not":`, `{"type":"string"}`, `}`)},
	"deep oneOf":        {schema: buildNested(40, `{"oneOf":[{"required":["x"]},{"properties":{"a":`, `{}`, `}}]}`)},
	"long chain":        {schema: buildRefChain(5000, `{"$ref":"#/$defs/§"}`, `{"type":"string"}`)},
	"chain of objects":  {schema: buildRefChain(5000, `{"type":"object","properties":{"a":{"$ref":"#/$defs/§"}}}`, `{}`)},
	"doubling members": {schema: buildRefChain(60,
		`{"allOf":[{"properties":{"a":{"$ref":"#/$defs/§"},"b":{"$ref":"#/$defs/0"}}},{"properties":{"b":{"$ref":"#/$defs/§"}}}]}`, `{}`)},
	"subsets": {schema: `{"allOf":[` + joinNumbered(24, `{"$ref":"#/$defs/@"}`) + `],"$defs":{` +
		joinNumbered(24, `"@":{"properties":{"k@":true},"additionalProperties":{"$ref":"#/$defs/@"}}`) + `}}`},
	"doubling allOf": {buildRefChain(60, `{"allOf":[{"$ref":"#/$defs/§"},{"$ref":"#/$defs/§"}]}`, `{"minLength":1}`),
		"apply to one value"},
	"doubling anyOf": {buildRefChain(60, `{"anyOf":[{"$ref":"#/$defs/§"},{"$ref":"#/$defs/§"}]}`, `{"minLength":1}`),
		"apply to one value"},
	"deep required": {buildNested(70, `{"type":"object","required":["a"],"properties":{"a":`, `{}`, `}}`), "levels deep"},
	"too deep":      {buildNested(5000, `{"items":`, `{}`, `}`), "levels deep"},
	"too many":      {`{"properties":{` + joinNumbered(60000, `"p@":{}`) + `}}`, "subschemas"},
}

func compileChecked(source string) (*grammar.Tree, error) {
	s, err := schema.Parse([]byte(source))
	if err != nil {
		return nil, err
	}
	tree, err := grammar.JSON(s)
	if err != nil {
		return nil, err
	}
	return tree, s.Check()
}

func measureAllocatedBytes(operation func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	operation()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestExpensiveSchemasStayWithinBudget(t *testing.T) {
	const maxBytes = 200 << 20
	for name, c := range expensiveSchemas {
		t.Run(name, func(t *testing.T) {
			var tree *grammar.Tree
			var err error
			if bytes := measureAllocatedBytes(func() { tree, err = compileChecked(c.schema) }); bytes > maxBytes {
				t.Errorf("compiling allocated %d MB, expected at most %d", bytes>>20, maxBytes>>20)
			}
			if (err == nil) != (c.expectedError == "") || err != nil && !strings.Contains(err.Error(), c.expectedError) {
				t.Fatalf("got %.300v, expected %q", err, c.expectedError)
			}
			if err == nil {
				randomWalk{testVocab: trainedVocab(), random: rand.New(rand.NewPCG(1, 11))}.run(t, tree)
			}
		})
	}
}

func TestUnionMaskAllocatesLinearly(t *testing.T) {
	const branchCount = 1000
	tree := compileJSON(`{"anyOf":[` + joinNumbered(branchCount,
		`{"type":"object","properties":{"k":{"const":"k@"},"s":{"type":"string"}},"required":["k"]}`) + `]}`)
	m, set := boundaryVocab().matchPrefix(tree, `{"s": "a`), boundaryVocab().NewBits()
	if bytes := measureAllocatedBytes(func() { testutil.Must(0, m.ComputeMask(set)) }); bytes > branchCount*8<<10 {
		t.Errorf("one mask allocated %d KB, expected at most %d", bytes>>10, branchCount*8)
	}
}
