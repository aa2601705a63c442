package token_test

import (
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

func mustParse(tb testing.TB, data []byte) *token.Tokenizer {
	tb.Helper()
	tokenizer, err := token.Parse(data)
	if err != nil {
		tb.Fatal(err)
	}
	return tokenizer
}

func newTinyTokenizer(tb testing.TB) *token.Tokenizer {
	tb.Helper()
	return mustParse(tb, tinymodel.TokenizerJSON(tinymodel.Options{Markers: true}))
}

// formatTokens joins the text of ids with dots, and encloses control tokens in braces.
func formatTokens(tokenizer *token.Tokenizer, ids []token.ID) string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = tokenizer.Piece(id).Text
		if tokenizer.Piece(id).IsControl {
			texts[i] = "{" + texts[i] + "}"
		}
	}
	return strings.Join(texts, "·")
}

// buildTokenizerJSON returns a tokenizer.json whose vocabulary is alphabet and the results of merges. The other arguments are
// JSON fragments.
func buildTokenizerJSON(components, options string, alphabet, merges []string, added ...string) []byte {
	vocab := map[string]int{}
	for _, tokenString := range slices.Concat(alphabet, merges) {
		vocab[strings.ReplaceAll(tokenString, " ", "")] = len(vocab)
	}
	for i, fields := range added {
		added[i] = fmt.Sprintf(`{"id": %d, %s}`, len(vocab)+i, fields)
	}
	return fmt.Appendf(nil, `{%s, "added_tokens": [%s], "model": {%s "vocab": %s, "merges": %s}}`,
		components, strings.Join(added, ","), options, testutil.Must(json.Marshal(vocab)), testutil.Must(json.Marshal(merges)))
}

const (
	byteLevel       = `"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}`
	replaceSpaces   = `{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}`
	legacyMetaspace = `"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, ` + replaceSpaces + `]}`
	byteFallback    = `"byte_fallback": true,`
	bosToken        = `"content": "<s>", "special": true`
)

var letters = strings.Fields("a b c s < > 1 2 e Ġ Ċ Ã © Ì ģ")

func appendByteTokens(alphabet ...string) []string {
	for b := range 256 {
		alphabet = append(alphabet, fmt.Sprintf("<0x%02X>", b))
	}
	return alphabet
}

func TestEncode(t *testing.T) {
	for _, c := range []struct {
		name           string
		file           []byte
		text, expected string
	}{
		{"lowest rank first", buildTokenizerJSON(byteLevel, "", letters, []string{"b c", "a b"}), "abc ab", "a·bc· ·ab"},
		{"leftmost first", buildTokenizerJSON(byteLevel, "", letters, []string{"a a", "aa aa"}), "aaaaaaa", "aaaa·aa·a"},
		{"the last space joins the word", buildTokenizerJSON(byteLevel, "", letters, []string{"Ġ Ġ", "Ġ a"}), "   a", "  · a"},
		{"a byte without a token", buildTokenizerJSON(byteLevel, "", letters, []string{"a b"}), "a\x04b", "a·b"},
		{"merges", buildTokenizerJSON(byteLevel, "", append(letters, "abc"), nil), "abc", "a·b·c"},
		{
			"ignore_merges", buildTokenizerJSON(byteLevel, `"ignore_merges": true,`, append(letters, "abc"), nil),
			"abc abc", "abc· ·a·b·c",
		},
		{"NFC", buildTokenizerJSON(byteLevel+`, "normalizer": {"type": "NFC"}`, "", letters, []string{"Ã ©"}), "e\u0301", "é"},
		{
			"digits",
			buildTokenizerJSON(`"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
			{"type": "ByteLevel"}]}`, "", letters, []string{"1 2", "Ċ Ċ"}), "\n\n12", "\n\n·1·2",
		},
		{
			"added tokens", buildTokenizerJSON(byteLevel, "", letters, nil, `"content": "<c>"`, `"content": "<b>"`, `"content": "  "`),
			"<c>  <b>", "{<c>}·  ·<b>",
		},
		{
			"a space before each run",
			buildTokenizerJSON(legacyMetaspace, byteFallback, appendByteTokens("▁", "a"), []string{"▁ a"}, bosToken),
			"a<s>a aé", " a·{<s>}· a· a·\xc3·\xa9",
		},
		{
			"a space before the first run",
			buildTokenizerJSON(`"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}`,
				byteFallback, appendByteTokens("▁", "a"), []string{"▁ a"}, bosToken), "a<s>a", " a·{<s>}·a",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			tokenizer := mustParse(t, c.file)
			if actual := formatTokens(tokenizer, tokenizer.Encode(tokenizer.Split(c.text)...)); actual != c.expected {
				t.Errorf("got %q, expected %q", actual, c.expected)
			}
		})
	}
}

func TestTextNeverMergesIntoAControlToken(t *testing.T) {
	data := string(buildTokenizerJSON(`"pre_tokenizer": {"type": "ByteLevel", "use_regex": false}`, `"ignore_merges": true,`,
		[]string{"<", "s", ">"}, []string{"< s", "<s >"}, bosToken))
	tokenizer := mustParse(t, []byte(strings.Replace(data, `"id": 5`, `"id": 4`, 1)))
	for _, ids := range [][]token.ID{tokenizer.Encode(token.Piece{Text: "<s"}, token.Piece{Text: ">"}),
		tokenizer.EncodeContinuation("<s>")} {
		if actual := formatTokens(tokenizer, ids); actual != "<s·>" {
			t.Errorf("got %q, expected %q", actual, "<s·>")
		}
	}
}

func TestControlTokenLookup(t *testing.T) {
	tokenizer := newTinyTokenizer(t)
	id, ok := tokenizer.LookupControl("<tool_call>")
	if !ok || tokenizer.Piece(id) != (token.Piece{Text: "<tool_call>", IsControl: true}) {
		t.Errorf("<tool_call>: got %v, expected a control piece", tokenizer.Piece(id))
	}
	for _, text := range []string{"", "a", "<tool_call", "<tool_call>x"} {
		if _, ok := tokenizer.LookupControl(text); ok {
			t.Errorf("%q: got a control token, expected none", text)
		}
	}
	if actual := tokenizer.Piece(-1).Text + tokenizer.Piece(token.ID(tokenizer.VocabSize())).Text; actual != "" {
		t.Errorf("out-of-range IDs: got %q, expected no text", actual)
	}
}

func checkContinuation(t *testing.T, tokenizer *token.Tokenizer, text string) {
	t.Helper()
	var actual strings.Builder
	for _, id := range tokenizer.EncodeContinuation(text) {
		if tokenizer.Piece(id).IsControl {
			t.Fatalf("%.99q: got the control token %d, expected only text", text, id)
		}
		actual.WriteString(tokenizer.Piece(id).Text)
	}
	if actual.String() != text {
		t.Fatalf("got %.99q, expected %.99q", actual.String(), text)
	}
}

func TestContinuationRoundTrips(t *testing.T) {
	fragments := []string{"a", " ", "▁", "▁▁", "<s>", "<|im_end|>", "e\u0301", "\xe4\xbd", "\xff", "\uFFFD", "\x00", "\n", `":`}
	random := rand.New(rand.NewPCG(1, 2))
	sentencePieceJSON := buildTokenizerJSON(legacyMetaspace, byteFallback, appendByteTokens("▁", "a", "\uFFFD"),
		[]string{"▁ a"}, bosToken, `"content": "▁▁"`)
	for _, tokenizer := range []*token.Tokenizer{newTinyTokenizer(t), mustParse(t, sentencePieceJSON)} {
		for range 2000 {
			text := ""
			for range random.IntN(8) {
				text += fragments[random.IntN(len(fragments))]
			}
			checkContinuation(t, tokenizer, text)
		}
	}
}

func TestContinuationStopsAtUnencodableByte(t *testing.T) {
	tokenizer := mustParse(t, buildTokenizerJSON(byteLevel, "", letters, nil))
	if actual := formatTokens(tokenizer, tokenizer.EncodeContinuation("a\x04b")); actual != "a" {
		t.Errorf("got %q, expected %q", actual, "a")
	}
}

// Quadratic merging would take hours on these inputs.
func TestLongWordsEncodeInSubquadraticTime(t *testing.T) {
	tokenizer := newTinyTokenizer(t)
	for _, unit := range []string{"the", " "} {
		checkContinuation(t, tokenizer, strings.Repeat(unit, 1<<20/len(unit)))
	}
}

func TestParseRejectsInvalidAndUnsupportedFiles(t *testing.T) {
	for expected, data := range map[string][]byte{
		"not valid JSON":   []byte(`{"model": {`),
		"may be truncated": []byte(`{"model": {"vocab": {"a": 0}, "merges": [["a", "`),
		"no vocab":         []byte(`{}`),
		"Unigram":          []byte(`{"model": {"type": "Unigram", "vocab": [["a", -1.5]]}}`),
		"dropout":          buildTokenizerJSON(byteLevel, `"dropout": 0.1,`, letters, nil),
		"unknown token":    buildTokenizerJSON(byteLevel, `"unk_token": "a",`, letters, nil),
		"Lowercase":        buildTokenizerJSON(byteLevel+`, "normalizer": {"type": "Lowercase"}`, "", letters, nil),
		"Whitespace":       buildTokenizerJSON(`"pre_tokenizer": {"type": "Whitespace"}`, "", letters, nil),
		"add_prefix_space": buildTokenizerJSON(`"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": true}`, "", letters, nil),
		"Removed":          buildTokenizerJSON(formatSplit("a", "Removed"), "", letters, nil),
		"pattern":          buildTokenizerJSON(formatSplit("(", "Isolated"), "", letters, nil),
		"byte fallback":    buildTokenizerJSON(legacyMetaspace, "", letters, nil),
		"lstrip":           buildTokenizerJSON(byteLevel, "", letters, nil, bosToken+`, "lstrip": true`),
		"not in the vocab": buildTokenizerJSON(byteLevel, "", letters, []string{"x y"}),
		"is out of range":  []byte(`{` + byteLevel + `, "model": {"vocab": {"a": 1e12}, "merges": []}}`),
		"ID -1":            []byte(`{` + byteLevel + `, "added_tokens": [{"id": -1}], "model": {"vocab": {}, "merges": []}}`),
	} {
		if _, err := token.Parse(data); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error containing %q", err, expected)
		}
	}
}

func formatSplit(pattern, behavior string) string {
	return fmt.Sprintf(`"pre_tokenizer": {"type": "Split", "pattern": {"Regex": %q}, "behavior": %q}`, pattern, behavior)
}

func FuzzParse(f *testing.F) {
	f.Add(buildTokenizerJSON(byteLevel+`, "normalizer": {"type": "NFC"}`, "", letters, []string{"a b"}, bosToken), "ab e\u0301<s>")
	f.Add(buildTokenizerJSON(legacyMetaspace, byteFallback, []string{"▁", "a", "<0x0A>"}, []string{"▁ a"}, bosToken), "a a\n")
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		tokenizer, err := token.Parse(data)
		if err != nil {
			return
		}
		for _, id := range append(tokenizer.Encode(token.Piece{Text: text}), tokenizer.EncodeContinuation(text)...) {
			if id < 0 || int(id) >= tokenizer.VocabSize() || tokenizer.Piece(id).IsControl {
				t.Fatalf("got the token %d, expected a non-control token in the vocabulary", id)
			}
		}
	})
}

// readBenchmarkTokenizer returns the tokenizer.json at the path $TOKENIZER, or the tiny model's if that is unset.
func readBenchmarkTokenizer(b *testing.B) []byte {
	b.Helper()
	if os.Getenv("TOKENIZER") == "" {
		return tinymodel.TokenizerJSON(tinymodel.Options{})
	}
	data, err := os.ReadFile(os.Getenv("TOKENIZER"))
	if err != nil {
		b.Fatal(err)
	}
	return data
}

func BenchmarkParse(b *testing.B) {
	data := readBenchmarkTokenizer(b)
	for b.Loop() {
		mustParse(b, data)
	}
}

func BenchmarkEncode(b *testing.B) {
	tokenizer := mustParse(b, readBenchmarkTokenizer(b))
	prose, err := os.ReadFile("../../testutil/tinymodel/corpus.txt")
	if err != nil {
		b.Fatal(err)
	}
	for name, text := range map[string]string{
		"prompt": string(prose), "word": strings.Repeat("ab", 1<<20), "spaces": strings.Repeat(" ", 2<<20),
		"marks": "a" + strings.Repeat("\u0301\u0316", 1<<19),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				tokenizer.Encode(token.Piece{Text: text})
			}
		})
	}
}
