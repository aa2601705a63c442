package jsonvalue_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/base/jsonvalue"
)

func TestLimits(t *testing.T) {
	nestArrays := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	makeObject := func(valueCount int) string { return "{" + strings.Repeat(`"":0,`, valueCount-2) + `"":0}` }
	nestString := func(length int) string {
		return strings.Repeat("[", 100) + `"` + strings.Repeat("a", length) + `"` + strings.Repeat("]", 100)
	}
	for text, expected := range map[string]error{
		nestArrays(jsonvalue.MaxDepth): nil, nestArrays(jsonvalue.MaxDepth + 1): jsonvalue.ErrTooDeep,
		strings.Repeat("[", 16<<20): jsonvalue.ErrTooDeep,
		nestString(2_550_000):       nil, nestString(2_560_000): jsonvalue.ErrTooComplex,
		makeObject(jsonvalue.MaxValues): nil, makeObject(jsonvalue.MaxValues + 1): jsonvalue.ErrTooManyValues,
	} {
		if _, err := jsonvalue.Parse([]byte(text)); !errors.Is(err, expected) {
			t.Errorf("%d bytes: got %v, expected %v", len(text), err, expected)
		}
	}
}

func decodesTo(quoted gjson.Result, text string) bool {
	var expected string
	return json.Unmarshal([]byte(quoted.Raw), &expected) == nil && string([]rune(text)) == expected
}

func assertSameValue(t *testing.T, actual jsonvalue.Value, expected gjson.Result) {
	t.Helper()
	if actual.Raw() != strings.TrimSpace(expected.Raw) || expected.Type == gjson.String && !decodesTo(expected, actual.Text()) {
		t.Fatalf("got %s, expected %s", actual.Raw(), expected.Raw)
	}
	var keys, members []gjson.Result
	if expected.Type == gjson.JSON {
		for key, member := range expected.ForEach {
			keys, members = append(keys, key), append(members, member)
		}
	}
	for key, member := range actual.All() {
		if len(keys) == 0 || expected.IsObject() && !decodesTo(keys[0], key) {
			t.Fatalf("got the member %q, expected the next one of %s", key, expected.Raw)
		}
		assertSameValue(t, member, members[0])
		keys, members = keys[1:], members[1:]
	}
	if len(keys) > 0 {
		t.Fatalf("All omitted %d members of %s, expected none", len(keys), expected.Raw)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		` {"a\\":[1.5e3,"\"",{},[]], "\u0062" : null,"":{"c":true}} `, `"a":`, `["a":}`, `[{]:`, `"`, `1 2`, ``, `[1"]"]`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		v, err := jsonvalue.Parse([]byte(text))
		if isValid := json.Valid([]byte(text)); isValid != (err == nil) && !errors.Is(err, jsonvalue.ErrTooDeep) {
			t.Fatalf("Parse returned the error %v, but json.Valid returned %t", err, isValid)
		}
		if err == nil {
			assertSameValue(t, v, gjson.Parse(text))
		}
	})
}
