package token_test

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil/golden"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// goldenTexts has inputs on the boundaries of the split patterns, of normalization and of added tokens.
var goldenTexts = []string{
	"",
	"We'll ship it; they'RE sure it's Ana’s.",
	"  two leading,   three inner, one trailing ",
	"tab\there\r\nCRLF\n\n\n  indent \n",
	"1234567 items at 12.50, x2 \u00bd \u0663\u0664",
	`{"path":"a/b.go","n":[1,-20]}` + "\n/",
	"parseHTTPHeader snake_case MiXeD",
	"caf\u00e9 cafe\u0301 a\u0301\u0323 \u212b \u1100\u1161\u11a8",
	"\u4f60\u597d, \u304b\u306a \u041c\u0438\u0440 \U0001F469\u200d\U0001F680",
	"no\u00a0break\u2028line\u3000wide\x00\x7f",
	"<s>first<s> second <s><s",
	"a<b>bold<i>\u2581 x<|im_end|><tool_call>",
}

const (
	plainByteLevel = `{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}`
	regexByteLevel = `{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true}`

	// casedWordPattern compiles to a DFA, and the lookahead in digitGroupPattern needs the backtracking splitter.
	casedWordPattern  = `\p{Lu}*[\p{Ll}\p{M}]+(?i:'s|'re|'ll)?|\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	digitGroupPattern = `\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\w+`
)

func formatSequence(preTokenizers ...string) string {
	return `"pre_tokenizer": {"type": "Sequence", "pretokenizers": [` + strings.Join(preTokenizers, ", ") + `]}`
}

func formatRegexSplit(pattern string) string {
	return fmt.Sprintf(`{"type": "Split", "pattern": {"Regex": %q}, "behavior": "Isolated", "invert": false}`, pattern)
}

func formatMetaspace(prependScheme string, split bool) string {
	return fmt.Sprintf(`"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": %q, "split": %t}`,
		prependScheme, split)
}

func formatAddedToken(content string, isSpecial, isNormalized bool) string {
	return fmt.Sprintf(`"content": %q, "special": %t, "normalized": %t, "lstrip": false, "rstrip": false, "single_word": false`,
		content, isSpecial, isNormalized)
}

// buildNGramMerges returns a merge rule for each distinct n-gram of 2 to 4 symbols in goldenTexts. Every position of those texts
// is then inside some rule, so a misplaced word boundary changes the token IDs.
func buildNGramMerges(encodeText func(string) string, alphabet []string) (merges []string) {
	isToken := map[string]bool{}
	for _, symbol := range alphabet {
		isToken[symbol] = true
	}
	for length := 2; length <= 4; length++ {
		for _, text := range goldenTexts {
			symbols := []rune(encodeText(text))
			for start := 0; start+length <= len(symbols); start++ {
				middle := start + (length+1)/2
				left, right := string(symbols[start:middle]), string(symbols[middle:start+length])
				if isToken[left] && isToken[right] && !isToken[left+right] && !strings.Contains(left+right, "<") {
					isToken[left+right] = true
					merges = append(merges, left+" "+right)
				}
			}
		}
	}
	return merges
}

func buildByteLevelTokenizer(components, options string) []byte {
	var alphabet []string
	for b := range 256 {
		alphabet = append(alphabet, token.EncodeByteLevel(string([]byte{byte(b)})))
	}
	return buildTokenizerJSON(components, `"type": "BPE",`+options, alphabet, buildNGramMerges(token.EncodeByteLevel, alphabet),
		formatAddedToken("<s>", true, false), formatAddedToken("<b>", false, false), formatAddedToken("<i>", false, true))
}

// buildMetaspaceTokenizer has tokens for the printable ASCII characters and é. Other characters use byte fallback.
func buildMetaspaceTokenizer(components string) []byte {
	alphabet := []string{"▁", "\u00e9"}
	for r := '!'; r <= '~'; r++ {
		alphabet = append(alphabet, string(r))
	}
	merges := buildNGramMerges(func(text string) string { return strings.ReplaceAll(" "+text, " ", "▁") }, alphabet)
	return buildTokenizerJSON(components, `"type": "BPE",`+byteFallback, appendByteTokens(alphabet...), merges,
		formatAddedToken("<s>", true, false), formatAddedToken("<b>", false, false))
}

func TestTokenIDsMatchGoldenFile(t *testing.T) {
	type testInput struct {
		Name      string         `json:"name"`
		Tokenizer jsontext.Value `json:"tokenizer"`
		Texts     []string       `json:"texts"`
	}
	var inputs []testInput
	addTokenizer := func(name string, tokenizerJSON []byte) {
		inputs = append(inputs, testInput{name, tokenizerJSON, goldenTexts})
	}
	addByteLevel := func(name string, preTokenizers ...string) {
		addTokenizer(name, buildByteLevelTokenizer(formatSequence(preTokenizers...), ""))
	}
	const spaceSplit = `"pre_tokenizer": {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": false}`

	addTokenizer("tiny model", tinymodel.TokenizerJSON(tinymodel.Options{Markers: true}))
	addByteLevel("ByteLevel without regex", plainByteLevel)
	addByteLevel("ByteLevel with regex", regexByteLevel)
	addByteLevel("individual Digits", `{"type": "Digits", "individual_digits": true}`, plainByteLevel)
	addByteLevel("contiguous Digits", `{"type": "Digits", "individual_digits": false}`, plainByteLevel)
	addByteLevel("Split by DFA", formatRegexSplit(casedWordPattern), plainByteLevel)
	addByteLevel("Split by backtracking", formatRegexSplit(digitGroupPattern), plainByteLevel)
	addByteLevel("two Splits", formatRegexSplit(`\p{N}{1,2}`), formatRegexSplit(casedWordPattern), plainByteLevel)
	addTokenizer("NFC", buildByteLevelTokenizer(formatSequence(regexByteLevel)+`, "normalizer": {"type": "NFC"}`, ""))
	addTokenizer("ignore_merges", buildByteLevelTokenizer(formatSequence(regexByteLevel), `"ignore_merges": true,`))
	addTokenizer("Prepend and Replace", buildMetaspaceTokenizer(legacyMetaspace))
	addTokenizer("Replace and Split", buildMetaspaceTokenizer(`"normalizer": `+replaceSpaces+", "+spaceSplit))
	addTokenizer("Metaspace first", buildMetaspaceTokenizer(formatMetaspace("first", false)))
	addTokenizer("Metaspace always", buildMetaspaceTokenizer(formatMetaspace("always", true)))
	addTokenizer("Metaspace never", buildMetaspaceTokenizer(formatMetaspace("never", true)))

	results := golden.Load[[][]token.ID](t, "tokens", inputs)
	for i, input := range inputs {
		t.Run(input.Name, func(t *testing.T) {
			isSameResult := func(other [][]token.ID) bool { return slices.EqualFunc(other, results[i], slices.Equal) }
			if firstIndex := slices.IndexFunc(results, isSameResult); firstIndex != i {
				t.Errorf("got the same reference IDs as %q, expected goldenTexts to distinguish the two", inputs[firstIndex].Name)
			}
			tokenizer := mustParse(t, input.Tokenizer)
			for j, text := range goldenTexts {
				actual, expected := tokenizer.Encode(tokenizer.Split(text)...), results[i][j]
				if !slices.Equal(actual, expected) {
					t.Errorf("%+q\ngot      %v %+q\nexpected %v %+q",
						text, actual, formatTokens(tokenizer, actual), expected, formatTokens(tokenizer, expected))
				}
			}
		})
	}
}
