package shape

import (
	"fmt"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/constraint/schema"
)

// The mask package tests which values the shapes contain.

func lowerSource(t *testing.T, source string, mode Mode) (*Set, []UnenforcedKeyword, error) {
	t.Helper()
	s, err := schema.Parse([]byte(source))
	if err != nil {
		t.Fatal(err)
	}
	lowered, err := Lower(s, mode)
	return lowered.Values, lowered.UnenforcedKeywords, err
}

func TestUnsatisfiableSchemaErrorNamesTheKeyword(t *testing.T) {
	requireMember := func(member string) string {
		return `{"type":"object","required":["a"],"properties":{"a":` + member + `}}`
	}
	tooDeep := `{}`
	for range MaxDepth + 1 {
		tooDeep = requireMember(tooDeep)
	}
	for source, expected := range map[string]string{
		`{"type":"string"}`: "/type: a tool's arguments must be an object",
		`{"required":["a"],"additionalProperties":false}`:                          "/required: no value",
		requireMember(`{"type":"integer","minimum":2,"maximum":1}`):                "/properties/a/maximum: no value",
		requireMember(`{"type":"integer","minimum":1,"maximum":6,"multipleOf":7}`): "/properties/a/multipleOf: no value",
		requireMember(`{"type":"string","enum":[1]}`):                              "/properties/a/enum: no value",
		requireMember(`{"type":"string","format":"date","maxLength":9}`):           "/properties/a/format: no value",
		requireMember(`{"$ref":"#"}`):                                              "/required: every value would be infinitely recursive",
		tooDeep: "/required: every value would be " +
			"infinitely recursive, or nested more than 64",
	} {
		if _, _, err := lowerSource(t, source, ModeArguments); err == nil || !strings.HasPrefix(err.Error(), expected) {
			t.Errorf("%.100s: got %v, expected %s", source, err, expected)
		}
	}
}

func TestUnenforcedKeywordsAreReported(t *testing.T) {
	for source, expected := range map[string]string{
		`{"properties":{"a":{"pattern":"(a)\\1"}}}`:                       "[{/properties/a pattern}]",
		`{"items":{"type":"integer"},"uniqueItems":true}`:                 "[{ uniqueItems}]",
		`{"contains":{"const":1}}`:                                        "[{ contains}]",
		`{"multipleOf":86400}`:                                            "[{ multipleOf}]",
		`{"not":{"format":"date"}}`:                                       "[{ not}]",
		`{"format":"regex"}`:                                              "[{ format}]",
		`{"anyOf":[{"required":["a"]},{}],"unevaluatedProperties":false}`: "[{ unevaluatedProperties}]",
		`{"type":"string","contains":{"const":1}}`:                        "[]",
		`{"oneOf":[{"const":1},{"const":2.5},{"const":"a"}]}`:             "[]",
	} {
		if _, unenforced, err := lowerSource(t, source, ModeExact); err != nil || fmt.Sprint(unenforced) != expected {
			t.Errorf("%s: got %v and %v, expected %s", source, unenforced, err, expected)
		}
	}
}

func TestOneOfExcludesDuplicateConstants(t *testing.T) {
	set, _, err := lowerSource(t, `{"oneOf":[{"const":1},{"const":1.0},{"const":2}]}`, ModeExact)
	if err != nil || len(set.Shapes) != 1 || fmt.Sprint(set.Shapes[0].EnumValues) != "[2]" {
		t.Errorf("got %+v and %v, expected the single value 2", set, err)
	}
}

func TestUsesOfADefinitionShareOneSet(t *testing.T) {
	set, _, err := lowerSource(t, `{"properties":{"a":{"$ref":"#/$defs/d"},"b":{"$ref":"#/$defs/d"}},"$defs":{"d":{"type":"string"}}}`,
		ModeArguments)
	if err != nil {
		t.Fatal(err)
	}
	if props := set.Shapes[0].Properties; props[0].Value != props[1].Value {
		t.Errorf("got the sets %p and %p, expected one shared set", props[0].Value, props[1].Value)
	}
}
