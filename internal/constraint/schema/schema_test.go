package schema

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
)

type list = []string

func mustParse(t *testing.T, source string) *Schema {
	t.Helper()
	s, err := Parse([]byte(source))
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return s
}

var validationCases = map[string]struct {
	schema         string
	valid, invalid list
}{
	"draft 4 bounds":   {`{"minimum":1,"exclusiveMinimum":true}`, list{`1.5`}, list{`1`}},
	"draft 3 required": {`{"properties":{"a":{"required":true}}}`, list{`{"a":1}`}, list{`{}`}},
	"old tuples":       {`{"items":[{"type":"string"}],"additionalItems":false}`, list{`["a"]`}, list{`[1]`, `["a","b"]`}},
	"old $ref hides": {`{"$schema":"http://json-schema.org/draft-07/schema#","$ref":"#/definitions/a","maximum":1,` +
		`"definitions":{"a":{"type":"integer"}}}`, list{`2`}, list{`1.5`}},
	"new $ref does not": {`{"$ref":"#/$defs/a","maximum":1,"$defs":{"a":{"type":"integer"}}}`, list{`1`}, list{`2`, `0.5`}},
	"Gemini":            {`{"type":"ARRAY","maxItems":"1","nullable":true}`, list{`null`, `[1]`}, list{`[1,2]`}},
	"unset fields":      {`{"type":"object","required":null,"properties":[],"enum":null}`, list{`{}`}, list{`1`}},
	"stamped ids": {`{"properties":{"a":{"$id":"a.json","items":{"$ref":"#/$defs/n"}}},"$defs":{"n":{"type":"null"}}}`,
		list{`{"a":[null]}`}, list{`{"a":[1]}`}},
	"unused definitions": {`{"type":"null","$defs":{"a":{"$ref":"other.json"}}}`, list{`null`}, list{`1`}},
	"exact numbers": {`{"maximum":9007199254740992,"multipleOf":0.01}`, list{`19.99`, `9007199254740992`},
		list{`9007199254740993`, `0.001`}},
	"formats": {`{"items":[{"format":"date"},{"format":"colour"}]}`, list{`["2024-02-29","x"]`}, list{`["2023-02-29"]`}},
	"two dependencies": {`{"dependencies":{"a":["b"]},"dependentRequired":{"a":["c"]}}`, list{`{"a":1,"b":1,"c":1}`},
		list{`{"a":1,"b":1}`, `{"a":1,"c":1}`}},
	"the metaschema": {`{"$ref":"http://json-schema.org/draft-07/schema#"}`, list{`{"type":"null"}`}, list{`{"type":1}`}},
	"a member used whole": {`{"properties":{"a":{"properties":{"b":true}}},"$ref":"#/properties/a","unevaluatedProperties":false}`,
		list{`{"a":1,"b":1}`}, list{`{"c":1}`}},
	"odd names": {`{"properties":{"a/b~ %25#?é":{"type":"null"},"":{"type":"null"}},"patternProperties":{"^\\d+%$":false}}`,
		list{`{"a/b~ %25#?é":null,"1":1}`}, list{`{"a/b~ %25#?é":1}`, `{"":1}`, `{"1%":1}`}},
	"members that recurse": {`{"type":"array","items":{"anyOf":[{"$ref":"#"},{"const":1}]}}`, list{`[[],[[1]],1]`},
		list{`[[],[[2]]]`, `[[1],{}]`}},
}

func TestValidateSupportsEveryDraft(t *testing.T) {
	for name, c := range validationCases {
		s := mustParse(t, c.schema)
		var group sync.WaitGroup
		for _, text := range c.valid {
			group.Go(func() {
				if err := s.Validate([]byte(text)); err != nil {
					t.Errorf("%s: %s: got %v, expected no error", name, text, err)
				}
			})
		}
		for _, text := range c.invalid {
			group.Go(func() {
				if err := s.Validate([]byte(text)); !errors.As(err, new(*Mismatch)) {
					t.Errorf("%s: %s: got %v, expected a mismatch", name, text, err)
				}
			})
		}
		group.Wait()
	}
}

func TestSchemaErrorNamesTheKeyword(t *testing.T) {
	for source, expected := range map[string]string{
		`{"properties":{"a/b":{"type":"str"}}}`:              `/properties/a~1b/type: "str" is not a type`,
		`{"items":{"$ref":"#/$defs/missing"}}`:               `/items/$ref: "#/$defs/missing" does not resolve`,
		`{"$ref":"file:///schema.json"}`:                     `/$ref: "file:///schema.json" is outside this schema`,
		`{"$ref":"#/$defs/a","$defs":{"a":{"pattern":"("}}}`: `/$defs/a/pattern: invalid regular expression`,
		`{"anyOf":[{"minLength":-1}]}`:                       `/anyOf/0/minLength: must be a non-negative integer, not -1`,
		`{"multipleOf":0}`:                                   `/multipleOf: must be more than zero`,
		`{"required":"a"}`:                                   `/required: must be a list`,
		`{"properties":{"a":"string"}}`:                      `/properties/a: a schema must be an object`,
		`{"a":}`:                                             `the text is not valid JSON: missing value after object name (at byte 6)`,
	} {
		if _, err := Parse([]byte(source)); !errors.As(err, new(*Error)) || !strings.HasPrefix(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %s", source, err, expected)
		}
	}
}

func TestMismatchErrorOmitsTheValue(t *testing.T) {
	s := mustParse(t, `{"properties":{"kids":{"items":{"$ref":"#"}},"name":{"pattern":"^a"}}}`)
	var m *Mismatch
	if err := s.Validate([]byte(`{"kids":[{},{"kids":[{"name":"secret"}]}]}`)); !errors.As(err, &m) {
		t.Fatal(err)
	}
	if m.Keyword != "pattern" || strings.Contains(m.Error(), "secret") || !strings.Contains(m.Detail, "/kids/1/kids/0/name") {
		t.Errorf("got %v with the detail %s, expected a pattern mismatch at /kids/1/kids/0/name that omits the value", m, m.Detail)
	}
}

func TestMatchTimeoutIsNotAMismatch(t *testing.T) {
	s := mustParse(t, `{"not":{"pattern":"^(a+)+\\1b$"}}`)
	if err := s.Validate(fmt.Appendf(nil, `"%sc"`, strings.Repeat("a", 60))); !errors.Is(err, errMatchTimeout) {
		t.Errorf("got %v, expected %v", err, errMatchTimeout)
	}
}

// joinNumbered joins count copies of template, replacing @ in each with its index.
func joinNumbered(count int, template string) string {
	entries := make(list, count)
	for i := range entries {
		entries[i] = strings.ReplaceAll(template, "@", fmt.Sprint(i))
	}
	return strings.Join(entries, ",")
}

func TestOversizedSchemaErrorNamesTheKeyword(t *testing.T) {
	for source, expected := range map[string]string{
		`{"$dynamicRef":"#","enum":[` + joinNumbered(maxDynamicValues, "@") +
			`]}`: "/$dynamicRef: a schema with dynamic references",
		`{"anyOf":[` + joinNumbered(500, `{"pattern":"@`+strings.Repeat(`\\p{L}-`, 20)+`"}`) +
			`]}`: "/pattern: the schema's regular expressions",
	} {
		s, err := Parse([]byte(source))
		if err == nil {
			err = s.Check()
		}
		if !errors.As(err, new(*Error)) || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

// BenchmarkValidator shows whether the time to build a validator is linear in the size of the schema.
func BenchmarkValidator(b *testing.B) {
	for _, n := range []int{5_000, 20_000} {
		for name, source := range map[string]string{
			"properties": `{"properties":{"self":{"$ref":"#"},` + joinNumbered(n, `"p@":{"type":"string"}`) + `}}`,
			"references": `{"anyOf":[` + joinNumbered(n, `{"$ref":"#/$defs/@"}`) + `],"$defs":{` + joinNumbered(n, `"@":{"const":@}`) +
				`}}`,
		} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				for b.Loop() {
					s, err := Parse([]byte(source))
					if err != nil || s.Validate([]byte("1")) != nil {
						b.Fatal("got an error, expected 1 to be valid")
					}
				}
			})
		}
	}
}

// FuzzParse checks that Validate returns no schema error for a schema that passes Check.
func FuzzParse(f *testing.F) {
	for _, c := range validationCases {
		f.Add(c.schema, c.invalid[0])
	}
	f.Fuzz(func(t *testing.T, source, instance string) {
		s, err := Parse([]byte(source))
		if err != nil || s.Check() != nil {
			return
		}
		if err := s.Validate([]byte(instance)); errors.As(err, new(*Error)) {
			t.Fatal(err)
		}
	})
}
