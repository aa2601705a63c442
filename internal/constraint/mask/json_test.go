package mask_test

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"math/big"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

type stringList = []string

func TestMaskEnforcesKeywords(t *testing.T) {
	for name, c := range map[string]struct {
		schema           string
		accepts, rejects stringList
	}{
		"keys come in any order, once each": {
			`{"properties":{"a":{},"b":{},"ab":{}},"required":["b"]}`,
			stringList{`{"b":1,"a":1}`, `{"x":1,"ab":1,"b":1,"xy":1}`, `{"b":1,"\u0078":1}`},
			stringList{`{"a":1}`, `{"b":1,"b":1}`, `{"b":1,"x":1,"x":1}`, `{"b":1,"x":1,"\u0078":1}`, `{"b":1,"\u0062":1}`,
				`{"b":1,"é":1,"\u00e9":1}`},
		},
		"strings are valid Unicode": {
			`{"type":"string"}`,
			stringList{`"é🌊"`, `"\ud83c\udf0a"`, `"\/\b\u0000"`},
			stringList{`"\ud83c"`, `"\udf0a"`, `"\ud83cx"`, "\"\xed\xa0\x80\"", "\"\xc0\x80\"", "\"\xf4\x90\x80\x80\"", "\"\xc3\"",
				"\"\n\""},
		},
		"listed strings": {
			`{"enum":["Zürich","a\"b\n","🌊",""]}`,
			stringList{`"Zürich"`, `"Z\u00FCrich"`, `"a\"b\n"`, `"\ud83c\udf0a"`, `""`}, stringList{`"Z"`, `"\u005aürich"`, `1`},
		},
		"listed containers": {
			`{"enum":[{"a":[1,null],"b":2},[],1.5]}`,
			stringList{`{"b":2,"a":[1,null]}`, `[]`, `1.5`}, stringList{`{"b":2}`, `{"a":[1,null],"b":2,"c":3}`, `[1]`},
		},
		"integers keep every digit": {
			`{"type":"integer","minimum":18446744073709551615,` +
				`"maximum":115792089237316195423570985008687907853269984665640564039457584007913129639935}`,
			stringList{`18446744073709551615`, `115792089237316195423570985008687907853269984665640564039457584007913129639935`},
			stringList{`18446744073709551614`, `115792089237316195423570985008687907853269984665640564039457584007913129639936`, `1e20`},
		},
		"exponents": {
			`{"items":[{"type":"number"},{"exclusiveMinimum":0,"maximum":1}]}`,
			stringList{`[-12.5E+300,1e-05]`, `[0e0,1]`, `[6.02e23,1e-300]`},
			stringList{`[1e309]`, `[1e]`, `[01]`, `[1.]`, `[0,1e1]`, `[0,0e1]`, `[0,5e-1]`},
		},
		"digits do not run away": {`{}`, stringList{strings.Repeat("9", 100)},
			stringList{strings.Repeat("9", 101), "0." + strings.Repeat("0", 99)}},
		"multiples": {`{"multipleOf":0.05,"maximum":2}`, stringList{`-0.15`, `2.00`, `1.1`},
			stringList{`0.151`, `0.16`, `2.05`}},
		"nesting has a limit": {
			`{}`, stringList{strings.Repeat("[", 64) + strings.Repeat("]", 64)}, stringList{strings.Repeat("[", 65) + strings.Repeat("]",
				65)},
		},
		"recursion": {
			`{"type":"object","properties":{"kids":{"type":"array","items":{"$ref":"#"}}},"additionalProperties":false}`,
			stringList{`{"kids":[{"kids":[{}]},{}]}`}, stringList{`{"kids":[{"kid":[]}]}`},
		},
		"oneOf refuses what fits twice": {
			`{"type":"object","oneOf":[{"required":["a"]},{"required":["b"]}]}`,
			stringList{`{"a":1}`, `{"c":1,"b":1}`}, stringList{`{}`, `{"a":1,"b":1}`},
		},
		"conditions": {
			`{"if":{"properties":{"k":{"const":1}}},"then":{"required":["a"]},"else":{"required":["b"]},"dependentRequired":{"a":["c"]}}`,
			stringList{`{"a":0,"c":0,"k":1}`, `{"k":2,"b":0}`}, stringList{`{"k":1,"b":0}`, `{"a":0,"k":1}`},
		},
		"names": {
			`{"patternProperties":{"^x":{"type":"integer"},"y$":{"minimum":5}},` +
				`"additionalProperties":false,"propertyNames":{"maxLength":2}}`,
			stringList{`{"x":1,"xy":5,"y":"s"}`}, stringList{`{"xy":4}`, `{"xy":5.5}`, `{"z":1}`, `{"xxx":1}`},
		},
		"unevaluated properties": {
			`{"allOf":[{"properties":{"a":{}}}],"properties":{"b":{}},"unevaluatedProperties":false}`, stringList{`{"a":1,"b":1}`},
			stringList{`{"c":1}`},
		},
		"unique strings": {
			`{"items":{"type":"string"},"uniqueItems":true}`, stringList{`["a","ab",""]`}, stringList{`["a","b","a"]`, `["a","\u0061"]`},
		},
		"leading lookaheads": {
			`{"pattern":"^(?!-)(?!.*--)[a-z\\d-]+$"}`, stringList{`"red-oak-12"`}, stringList{`"-a"`, `"a--b"`, `"A"`},
		},
		"a pattern with lengths": {
			`{"pattern":"^(ab)+$","minLength":3,"maxLength":7}`, stringList{`"abab"`, `"ababab"`}, stringList{`"ab"`, `"abababab"`},
		},
		"many patterns": {
			`{"type":"string","anyOf":[` + joinNumbered(40, `{"pattern":"^k@-[a-z]+$"}`) + `]}`, stringList{`"k0-a"`, `"k39-ab"`},
			stringList{`"k40-a"`, `"k1-"`},
		},
		"dates": {
			`{"format":"date"}`, stringList{`"2000-02-29"`, `"2024-12-31"`}, stringList{`"1900-02-29"`, `"2023-04-31"`, `"2023-1-01"`},
		},
		"nullable and capitals": {`{"type":"STRING","enum":["a"],"nullable":true}`, stringList{`"a"`, `null`}, stringList{`"b"`}},
		"old drafts": {
			`{"$schema":"http://json-schema.org/draft-04/schema#","required":null,` +
				`"properties":{"n":{"minimum":1,"exclusiveMinimum":true,"required":true}}}`,
			stringList{`{"n":1.5}`}, stringList{`{"n":1}`, `{}`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			tree := compileJSON(c.schema)
			if unenforced := tree.UnenforcedKeywords(); len(unenforced) > 0 {
				t.Errorf("got the unenforced keywords %v, expected none", unenforced)
			}
			checkLanguage(t, tree, c.accepts, c.rejects)
			checkWalks(t, randomWalk{boundaryVocab(), rand.New(rand.NewPCG(1, 6)), true}, []byte(c.schema), grammar.JSON, 3)
		})
	}
}

func TestCommonWhitespaceStylesAreAccepted(t *testing.T) {
	const compact = `{"a":[1,{"b":[]},"c"],"d":{}}`
	texts := stringList{compact, `{"a": [1, {"b": []}, "c"], "d": {}}`, `{ "a": [ 1 ], "d": { } }`}
	for _, indent := range (stringList{"  ", "    ", "\t"}) {
		indented := jsontext.Value(compact)
		testutil.Must(0, indented.Indent(jsontext.WithIndent(indent)))
		texts = append(texts, string(indented), strings.ReplaceAll(string(indented), "\n", "\r\n"))
	}
	for _, tree := range []*grammar.Tree{compileJSON(`{}`), compileArguments(`{}`)} {
		checkLanguage(t, tree, texts, stringList{` {}`, `{} `, `{  }`, "{\n\n}", "{\r}", "{\n" + strings.Repeat(" ", 13) + "}", `{"a":1,}`})
	}
}

func TestMaskRejectsDeadEndPrefixes(t *testing.T) {
	for _, c := range []struct{ schema, prefix string }{
		{`{"properties":{"a":{"type":"integer","minimum":2,"maximum":1},"b":{}},"additionalProperties":false}`, `{"a`},
		{`{"properties":{"a":{"type":"object","required":["a"],"properties":{"a":{"$ref":"#/properties/a"}}}},` +
			`"additionalProperties":false}`, `{"`},
		{`{"properties":{"a":{}},"additionalProperties":false}`, `{"a":1,`},
		{`{"properties":{"a":{},"b":{}},"required":["b"],"maxProperties":1}`, `{"a`},
		{`{"patternProperties":{"^[ab]$":{}},"additionalProperties":false}`, `{"a":1,"b":1,`},
		{`{"items":{"enum":["ab","ac"]},"uniqueItems":true}`, `["ab","ab`},
		{`{"type":"integer","minimum":200,"maximum":299}`, `1`},
		{`{"type":"integer","minimum":0}`, `-`},
		{`{"pattern":"^[a-z]+@x$","maxLength":4}`, `"abc`},
		{`{"enum":["é"]}`, `"\u01`},
	} {
		if boundaryVocab().matchPrefix(compileJSON(c.schema), c.prefix) != nil {
			t.Errorf("%s accepts the prefix %s, expected it to be rejected", c.schema, c.prefix)
		}
		if shorterPrefix := c.prefix[:len(c.prefix)-1]; boundaryVocab().matchPrefix(compileJSON(c.schema), shorterPrefix) == nil {
			t.Errorf("%s rejects the prefix %s, expected it to be accepted", c.schema, shorterPrefix)
		}
	}
}

func TestArgumentsHaveOnlyDeclaredKeys(t *testing.T) {
	const tool = `{"properties":{"a":{"properties":{"x":{}}},"free":{"type":"object","properties":{}},
		"open":{"properties":{"x":{}},"additionalProperties":true}},"required":["named"]}`
	checkLanguage(t, compileArguments(tool),
		stringList{`{"named":1,"a":{"x":1},"free":{"y":1},"open":{"y":1}}`},
		stringList{`{"named":1,"b":1}`, `{"named":1,"a":{"y":1}}`, `1`})
	checkLanguage(t, compileJSON(tool), stringList{`{"named":1,"b":1,"a":{"y":1}}`, `1`}, nil)
	checkLanguage(t, compileArguments(`{"type":"object","properties":{}}`), stringList{`{}`}, stringList{`{"a":1}`})
	checkLanguage(t, compileArguments(`{"type":"object"}`), stringList{`{"a":1}`}, stringList{`[]`})
	checkLanguage(t, compileArguments(`{"allOf":[{"properties":{"a":{}}},{"properties":{"b":{}}}]}`), stringList{`{"b":1,"a":1}`},
		stringList{`{"c":1}`})
}

func TestAnswersHaveOnlyDeclaredKeys(t *testing.T) {
	compileAnswer := func(source string) *grammar.Tree { return testutil.Must(grammar.JSONAnswer(mustParse([]byte(source)))) }
	checkLanguage(t, compileAnswer(`{"items":{"properties":{"a":{}}}}`), stringList{`[{"a":{"b":1}}]`, `1`},
		stringList{`[{"properties":1}]`})
	checkLanguage(t, compileAnswer(`{"properties":{"a":{}},"additionalProperties":true}`), stringList{`{"b":1}`}, nil)
	checkLanguage(t, compileAnswer(`{"type":"object","properties":{}}`), stringList{`{"b":1}`}, stringList{`1`})
}

func TestNumberRangesMatchExactArithmetic(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 7))
	generateNumber := func() string {
		return big.NewRat(random.Int64N(2400)-1200, []int64{1, 10, 100, 1000}[random.IntN(4)]).FloatString(random.IntN(4))
	}
	for range 300 * *roundCount {
		bounds := stringList{generateNumber(), generateNumber()}
		source := fmt.Sprintf(`{"type":"number",%q:%s,%q:%s%s}`, stringList{"minimum", "exclusiveMinimum"}[random.IntN(2)], bounds[0],
			stringList{"maximum", "exclusiveMaximum", "other"}[random.IntN(3)], bounds[1],
			stringList{"", "", `,"multipleOf":0.25`, `,"multipleOf":7`}[random.IntN(4)])
		s := testutil.Must(schema.Parse([]byte(source)))
		tree, err := grammar.JSON(s)
		for i := range 40 {
			text := generateNumber()
			if i < len(bounds) {
				text = bounds[i]
			}
			if strings.Trim(text, "-0.") == "" {
				text = "0"
			}
			if valid := s.Validate([]byte(text)) == nil; valid != (err == nil && isAccepted(tree, text)) {
				t.Fatalf("%s: the mask accepts %s: %t, expected %t", source, text, !valid, valid)
			}
		}
		checkWalks(t, randomWalk{testVocab: boundaryVocab(), random: random}, []byte(source), grammar.JSON, 5)
	}
}

func TestWalksInEveryFormatAreValid(t *testing.T) {
	for i, format := range strings.Fields(`date-time date time duration email idn-email hostname idn-hostname ipv4 ipv6 uri
		uri-reference iri iri-reference uri-template uuid json-pointer relative-json-pointer`) {
		source := `{"type":"string","format":"` + format + `"}`
		w := randomWalk{testVocab: boundaryVocab(), random: rand.New(rand.NewPCG(uint64(i), 8))}
		completeCount := checkWalks(t, w, []byte(source), grammar.JSON, 60**roundCount)
		w.comparesWithAllows = true
		if completeCount+checkWalks(t, w, []byte(source), grammar.JSON, 1) < 30 || len(compileJSON(source).UnenforcedKeywords()) > 0 {
			t.Errorf("%s: got %d complete walks and the unenforced keywords %v, expected 30 and none", format, completeCount,
				compileJSON(source).UnenforcedKeywords())
		}
	}
}

func TestNestedUnionsAreNotExponential(t *testing.T) {
	var visitSubtrees stringList
	for i := range 20 {
		visitSubtrees = append(visitSubtrees,
			fmt.Sprintf(`{"type":"object","properties":{"in":{"$ref":"#"},"kind":{"const":%d}},"required":["kind"]}`, i))
	}
	source := `{"oneOf":[` + strings.Join(visitSubtrees, ",") + `]}`
	text := strings.Repeat(`{"in":`, 40) + `{"kind":3}` + strings.Repeat(`,"kind":19}`, 40)
	invalid := strings.Replace(text, "3", "20", 1)
	checkLanguage(t, compileJSON(source), stringList{text}, stringList{invalid})
	if s := mustParse([]byte(source)); s.Validate([]byte(text)) != nil || s.Validate([]byte(invalid)) == nil {
		t.Errorf("the validator returns %v and %v, expected nil and a mismatch", s.Validate([]byte(text)), s.Validate([]byte(invalid)))
	}
}

// A fieldInput is the input of a case in the repository's testdata/field-cases.jsonl.
type fieldInput struct {
	Schema         jsontext.Value
	Accept, Reject stringList
	Tools          []tool
	Request        struct{ Tools []tool }
}

type tool struct {
	Function struct{ Parameters jsontext.Value }
}

func loadFieldInput(t *testing.T, id string) (input fieldInput) {
	t.Helper()
	for line := range bytes.Lines(testutil.Must(os.ReadFile("../../../testdata/field-cases.jsonl"))) {
		var record struct {
			ID    string         `json:"id"`
			Input jsontext.Value `json:"input"`
		}
		testutil.Must(0, json.Unmarshal(line, &record, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)))
		if record.ID == id {
			testutil.Must(0, json.Unmarshal(record.Input, &input, json.MatchCaseInsensitiveNames(true)))
			return input
		}
	}
	t.Fatalf("found no field case, expected one with the ID %s", id)
	return input
}

func TestFieldCases(t *testing.T) {
	escapes := loadFieldInput(t, "schema-bounded-string-escapes")
	checkLanguage(t, compileJSON(string(escapes.Schema)), escapes.Accept, escapes.Reject)

	checkLanguage(t, compileArguments(string(loadFieldInput(t, "schema-argument-order").Tools[0].Function.Parameters)),
		stringList{`{"take": 25, "book": "2031-spring", "skip": 100}`}, stringList{`{"take": 25}`, `{"book": "a", "take": 1, "take": 1}`})

	checkLanguage(t, compileArguments(string(loadFieldInput(t, "schema-lookahead-pattern").Request.Tools[1].Function.Parameters)),
		stringList{`{"label": "red-oak-12"}`}, stringList{`{"label": "red--oak"}`})

	largeSchema := string(loadFieldInput(t, "schema-large-bounds").Request.Tools[0].Function.Parameters)
	smallSchema := strings.NewReplacer("120000", "2", "4000", "2", "500", "2", "200", "2").Replace(largeSchema)
	countAllocations := func(source string) float64 { return testing.AllocsPerRun(3, func() { compileArguments(source) }) }
	if countAllocations(largeSchema) > countAllocations(smallSchema) {
		t.Errorf("large bounds take %v allocations, expected at most the %v of small ones", countAllocations(largeSchema),
			countAllocations(smallSchema))
	}
	buildBody := func(n int) string { return `{"sections":[{"body":"` + strings.Repeat("é", n) + `"}]}` }
	checkLanguage(t, compileArguments(largeSchema), stringList{buildBody(120000)}, stringList{buildBody(120001)})

	checkWhitespaceEnds(t, loadFieldInput(t, "json-endless-whitespace").Schema)
}

// checkWhitespaceEnds simulates a model that writes whitespace wherever the mask allows it outside a string.
func checkWhitespaceEnds(t *testing.T, source []byte) {
	t.Helper()
	v, text := boundaryVocab(), ""
	m := v.NewMatcher(compileJSON(string(source)))
	for !m.MustEnd() && len(text) < 200 {
		preferredBytes := "\n },\":1{"
		if strings.Count(text, `"`)%2 == 1 {
			preferredBytes = `"abcdefghijklmnopqrstuvwxyz`
		}
		b := preferredBytes[strings.IndexFunc(preferredBytes, func(r rune) bool {
			return m.Allows(token.ID(r)) && (r != '1' || !strings.HasSuffix(text, "1"))
		})]
		testutil.Must(0, m.Accept(token.ID(b)))
		text += string(b)
	}
	if err := testutil.Must(schema.Parse(source)).Validate([]byte(text)); err != nil {
		t.Errorf("%q: got %v, expected a valid value", text, err)
	}
}
