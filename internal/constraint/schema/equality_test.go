package schema

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/llamada/llamada/internal/testutil"
)

// A scalingCase is a schema and a valid instance that both have a given number of entries.
type scalingCase struct{ schema, instance string }

func newScalingCases(size int) map[string]scalingCase {
	newCase := func(keyword, entry, item string) scalingCase {
		return scalingCase{`{"items":{"` + keyword + `":[` + joinNumbered(size, entry) + `]}}`, "[" + joinNumbered(size, item) + "]"}
	}
	// The library's hash ignores signs, so these arrays all collide in it.
	signs := make(list, size)
	for i := range signs {
		signs[i] = "[" + strings.NewReplacer("0", "-1,", "1", "1,").Replace(fmt.Sprintf("%016b", i)) + "0]"
	}
	integers := newCase("enum", `@`, `@`)
	return map[string]scalingCase{
		"integers":        integers,
		"number literals": newCase("enum", `@.50`, `@.5e0`),
		"strings":         newCase("enum", `"s@"`, `"\u0073@"`),
		"objects":         newCase("enum", `{"a":@,"b":[1]}`, `{"b":[1.0],"a":@}`),
		"anyOf const":     newCase("anyOf", `{"const":@}`, `@`),
		"oneOf const":     newCase("oneOf", `{"type":"string","const":"@","title":"@"}`, `"@"`),
		"oneOf enum":      newCase("oneOf", `{"enum":["@",@]}`, `@`),
		"uniqueItems":     {`{"uniqueItems":true}`, "[" + strings.Join(signs, ",") + "]"},
		"dynamic":         {`{"$dynamicRef":"#a","$defs":{"a":{"$dynamicAnchor":"a",` + integers.schema[1:] + `}}`, integers.instance},
		"oneOf $ref": {
			`{"items":{"oneOf":[` + joinNumbered(size, `{"$ref":"#/$defs/@"}`) + `]},"$defs":{` + joinNumbered(size, `"@":{"const":@}`) +
				`}}`,
			integers.instance,
		},
	}
}

func TestEqualityKeywordsAllocateLinearly(t *testing.T) {
	countAllocations := func(c scalingCase) float64 {
		s := mustParse(t, c.schema)
		return testing.AllocsPerRun(1, func() {
			if err := s.Validate([]byte(c.instance)); err != nil {
				t.Fatalf("%.40s: got %v, expected no error", c.schema, err)
			}
		})
	}
	largeCases := newScalingCases(200)
	for name, smallCase := range newScalingCases(50) {
		if ratio := countAllocations(largeCases[name]) / countAllocations(smallCase); ratio > 6 {
			t.Errorf("%s: 4 times the entries take %.1f times the allocations, expected at most 6", name, ratio)
		}
	}
}

// Comparing strings allocates nothing, so this test checks that the library has no list left to search.
func TestStringEnumIsNotSearchedByLibrary(t *testing.T) {
	v := testutil.Must(mustParse(t, newScalingCases(50)["strings"].schema).getValidator())
	if enum := v.root.Items2020.Enum; enum != nil {
		t.Errorf("the library has an enum of %d values, expected none", len(enum.Values))
	}
}

func TestEqualityKeywordsAgreeWithLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(24, 0))
	scalars := strings.Fields(`0 -0 0.0 0e5 1 -1 1.0 10e-1 0.1E+1 10 1e1 100 0.01 1e-2 1.5 15 "1" "" "a" "\u0061" "a\",\"" true false null`)
	var generateValue func(depth int) string
	generateValue = func(depth int) string {
		template := list{`[]`, `{}`, `[X]`, `[X,Y]`, `{"a":X}`, `{"a":X,"b":Y}`, `{"b":X,"a":Y}`}[random.IntN(7)]
		if depth == 0 || random.IntN(3) > 0 {
			return scalars[random.IntN(len(scalars))]
		}
		return strings.NewReplacer("X", generateValue(depth-1), "Y", generateValue(depth-1)).Replace(template)
	}
	generateList := func(length int, templates ...string) string {
		entries := make(list, length)
		for i := range entries {
			entries[i] = strings.Replace(templates[random.IntN(len(templates))], "X", generateValue(2), 1)
		}
		return "[" + strings.Join(entries, ",") + "]"
	}
	branches := list{`{"const":X}`, `{"enum":[X,1,1.0]}`, `{"const":X,"type":"number"}`, `{"const":X}`, `{"type":"boolean"}`}
	for range 20 {
		for _, source := range (list{
			`{"items":{"enum":` + generateList(20, "X") + `,"format":"email"}}`, `{"items":{"enum":` + generateList(20, "X") + `}}`,
			`{"items":{"anyOf":` + generateList(20, branches...) + `}}`, `{"items":{"oneOf":` + generateList(20, branches...) + `}}`,
			`{"uniqueItems":true}`,
		}) {
			compiler := jsonschema.NewCompiler()
			compiler.AssertFormat()
			testutil.Must(0, compiler.AddResource(documentURI, testutil.Must(jsonschema.UnmarshalJSON(strings.NewReader(source)))))
			reference, s := compiler.MustCompile(documentURI), mustParse(t, source)
			for range 40 {
				instance := generateList(1+random.IntN(3), "X")
				expected := reference.Validate(testutil.Must(jsonschema.UnmarshalJSON(strings.NewReader(instance))))
				if err := s.Validate([]byte(instance)); (err == nil) != (expected == nil) {
					t.Fatalf("schema %s, instance %s: got %v, expected %v", source, instance, err, expected)
				}
			}
		}
	}
}

func TestEqualityMismatchNamesKeywordAndLocation(t *testing.T) {
	s := mustParse(t, `{"properties":{"a":{"enum":["x","y"]},"b":{"uniqueItems":true},"c":{"oneOf":[`+joinNumbered(20,
		`{"const":@}`)+`]}}}`)
	for instance, expected := range map[string]Mismatch{
		`{"a":"z"}`:       {"enum", `at '/a': value must be one of 'x', 'y'`},
		`{"b":[1,2,1.0]}`: {"uniqueItems", `at '/b': items at 0 and 2 are equal`},
		`{"c":20}`:        {"oneOf", `at '/c': 'oneOf' failed, none matched`},
	} {
		if actual, ok := errors.AsType[*Mismatch](s.Validate([]byte(instance))); !ok || *actual != expected {
			t.Errorf("%s: got %#v, expected %#v", instance, actual, expected)
		}
	}
}

// BenchmarkValidateEnum validates n values against n alternatives. The time per value must not grow with n.
func BenchmarkValidateEnum(b *testing.B) {
	for _, size := range []int{100, 1000} {
		for name, c := range newScalingCases(size) {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				s, instance := testutil.Must(Parse([]byte(c.schema))), []byte(c.instance)
				testutil.Must(0, s.Validate(instance))
				for b.Loop() {
					testutil.Must(0, s.Validate(instance))
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size), "ns/value")
			})
		}
	}
}
