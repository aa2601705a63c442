package schema

import (
	"errors"
	"strings"
	"testing"
)

func TestDuplicateKeyIsRejected(t *testing.T) {
	schemas := list{`true`, `{}`, `{"properties":{"cents":{"maximum":100}}}`, `{"not":false}`,
		`{"$dynamicRef":"#a","$defs":{"a":{"$dynamicAnchor":"a"}}}`}
	for instance, expectedDetail := range map[string]string{
		`{"cents":999999,"cents":5}`:                  `at '': the key "cents" appears twice`,
		`{"cents":5,"other":null,"cents":5}`:          `at '': the key "cents" appears twice`,
		`{"cents":999999,"c\u0065nts":5}`:             `at '': the key "cents" appears twice`,
		`{"/":null,"\/":null}`:                        `at '': the key "/" appears twice`,
		`{"🌊":1,"\uD83C\udf0a":2}`:                    `at '': the key "🌊" appears twice`,
		`[0,{"a/b":[{"":1,"":2}]}]`:                   `at '/1/a~1b/0': the key "" appears twice`,
		"{" + joinNumbered(100, `"@":0`) + `,"42":0}`: `at '': the key "42" appears twice`,
	} {
		for _, source := range schemas {
			err := mustParse(t, source).Validate([]byte(instance))
			mismatch, ok := errors.AsType[*Mismatch](err)
			if !ok || mismatch.Keyword != UniqueKeys || mismatch.Detail != expectedDetail {
				t.Errorf("schema %s, instance %.40s: got %#v, expected the mismatch %s", source, instance, err, expectedDetail)
			} else if strings.Contains(err.Error(), "cents") {
				t.Errorf("got the error %q, expected one without the key", err)
			}
		}
	}
}

func TestEqualKeysInDifferentObjectsAreAccepted(t *testing.T) {
	for _, instance := range (list{`{"a":{"a":1},"b":{"a":1}}`, `[{"a":1},{"a":1}]`, `{"a":1,"A":1,"a ":1}`, `["a","a"]`}) {
		if err := mustParse(t, `true`).Validate([]byte(instance)); err != nil {
			t.Errorf("%s: got %v, expected no error", instance, err)
		}
	}
}
