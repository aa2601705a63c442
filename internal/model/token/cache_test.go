package token_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/model/token"
)

// The prompt is appended to, truncated at the front and edited, as an agent's prompt is.
func TestEncodeCachedMatchesEncode(t *testing.T) {
	prependFirst := `"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}`
	choices := []token.Piece{
		{Text: "<s>", IsControl: true}, {Text: "<s>", IsControl: true}, {Text: "<s>"}, {Text: "<c>", IsControl: true},
		{Text: "a"}, {Text: " "}, {Text: strings.Repeat("a", 600)}, {Text: strings.Repeat("a a", 90)},
	}
	random := rand.New(rand.NewPCG(3, 4))
	for _, tokenizer := range []*token.Tokenizer{
		mustParse(t, buildTokenizerJSON(byteLevel, "", letters, []string{"a a", "Ġ a", "> a"}, bosToken)),
		mustParse(t, buildTokenizerJSON(byteLevel, "", letters, nil, bosToken+`, "rstrip": true`)),
		mustParse(t, buildTokenizerJSON(prependFirst, byteFallback, appendByteTokens("▁", "a"), []string{"▁ a", "a a"}, bosToken)),
	} {
		var prompt []token.Piece
		for range 1500 {
			switch piece := choices[random.IntN(len(choices))]; {
			case len(prompt) > 12:
				prompt = prompt[random.IntN(12):]
			case len(prompt) > 0 && random.IntN(4) == 0:
				prompt[random.IntN(len(prompt))] = piece
			default:
				prompt = append(prompt, piece)
			}
			actual := tokenizer.EncodeCached("", prompt)
			if expected := tokenizer.Encode(prompt...); !slices.Equal(actual, expected) {
				t.Fatalf("%v: got %v, expected %v", prompt, actual, expected)
			}
			clear(actual) // the caller owns the result, so this must not corrupt the cache
		}
	}
}
