package mask_test

import (
	"math/rand/v2"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
)

func TestMaskRejectsDuplicateKeys(t *testing.T) {
	for i, source := range (stringList{
		`true`, `{}`, `{"type":"object"}`, `{"properties":{"a":{}}}`, `{"additionalProperties":{"type":["integer","object"]}}`,
		`{"patternProperties":{"^[abé]{1,2}$":{}},"additionalProperties":false}`, `{"propertyNames":{"enum":["a","b","é"]}}`,
		`{"anyOf":[{"properties":{"a":{}}},{"properties":{"b":{}}},{"propertyNames":{"maxLength":1}}]}`,
		`{"properties":{` + joinNumbered(70, `"A@":{}`) + `,"a":{},"b":{},"é":{}},"additionalProperties":false}`,
	}) {
		tree := compileJSON(source)
		checkLanguage(t, tree, stringList{`{"a":1,"b":1,"é":1}`, `{"a":{"a":1}}`}, stringList{
			`{"a":1,"a":1}`, `{"a":1,"b":1,"a":1}`, `{"a":1,"\u0061":1}`, `{"\u0061":1,"a":1}`, `{"é":1,"\u00E9":1}`,
			`{"b":{"a":1,"a":1}}`, `{"a":{"b":1},"a":1}`,
		})
		// The vocabulary has tokens that span a key's closing quote and the next key.
		v, allowed := boundaryVocab(), boundaryVocab().NewBits()
		for _, prefix := range (stringList{`{"`, `{"a":1`, `{"a":1,`, `{"a":1,"`, `{"a":1,"a`, `{"é":1,"`}) {
			m := v.matchPrefix(tree, prefix)
			if m == nil {
				continue // no other key of this schema has the prefix
			}
			if err := m.ComputeMask(allowed); err != nil {
				t.Fatalf("%s after %s: got %v, expected a mask", source, prefix, err)
			}
			for _, id := range listTokens(allowed) {
				if text := prefix + v.tokenizer.Piece(id).Text; v.matchPrefix(tree, text) == nil {
					t.Errorf("%s: the mask allows %q, expected it to be rejected", source, text)
				}
			}
		}
		checkWalks(t, randomWalk{testVocab: v, random: rand.New(rand.NewPCG(uint64(i), 9))}, []byte(source), grammar.JSONObject, 20)
	}
}
