package schema

import (
	"encoding/json/jsontext"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

func TestParseValuePreservesOrderAndLiterals(t *testing.T) {
	v, err := ParseValue([]byte(`{"b": 1.50, "a": "\u00e9", "b": 1e2}`))
	if err != nil {
		t.Fatal(err)
	}
	if v.Items[0].Text != "1.50" || v.Items[1].Text != "é" || v.Get("b").Text != "1e2" || v.Get("c").Get("d") != nil {
		t.Errorf("got %+v, expected the members 1.50, é and 1e2 in source order", v)
	}
}

func TestValuesPastALimitAreRejected(t *testing.T) {
	deeplyNested := strings.Repeat("[", maxDepth+1) + strings.Repeat("]", maxDepth+1)
	// A later valid member must not hide the error.
	for _, text := range (list{deeplyNested, `1e1000`, strings.Repeat("1", maxNumberLength+1), "\"\xff\"", `[1e1000,"\n"]`}) {
		if _, err := ParseValue([]byte(text)); err == nil {
			t.Errorf("%.20s: got no error, expected one", text)
		}
	}
}

func FuzzParseValue(f *testing.F) {
	for _, text := range (list{` {"a\"" : [1, -2.5e+3, true, null, {}], "": "\ud83c\udf0a\\"} `, `[]`, `0`, `{"a":1,"a":2}`}) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		v, err := ParseValue([]byte(text))
		isJSON := jsontext.Value(text).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) &&
			utf8.ValidString(text)
		if err != nil || !isJSON {
			if err == nil || isJSON && !strings.Contains(err.Error(), "more than") {
				t.Fatalf("got the error %v, expected one only for invalid JSON or a limit (valid JSON: %t)", err, isJSON)
			}
			return
		}
		expected, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil || !reflect.DeepEqual(v.toAny(), expected) {
			t.Fatalf("got %#v, expected %#v (%v)", v.toAny(), expected, err)
		}
	})
}
