package gguf

import (
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/model/template"
	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil"
)

func TestMergesAreDerivedFromScores(t *testing.T) {
	m := Metadata{
		"tokenizer.ggml.model":      "llama",
		"tokenizer.ggml.tokens":     []string{"</s>", "▁", "a", "b", "▁a", "ab", "<0x21>"},
		"tokenizer.ggml.token_type": []float64{tokenControl, 1, 1, 1, 1, 1, 6},
		"tokenizer.ggml.scores":     []float64{0, -9, -9, -9, -2, -1, 0},
	}
	m.SetTemplate("{{ messages[0].content }}{{ eos_token }}", "", "</s>")
	tokenizer := testutil.Must(token.Parse(testutil.Must(m.ReadFile("tokenizer.json"))))
	chatTemplate := testutil.Must(template.Load(m.ReadFile, tokenizer))
	prompt := testutil.Must(chatTemplate.Render(template.Input{Messages: []template.Message{{Role: "user", Content: "ab a!"}}}))
	if actual, expected := tokenizer.Encode(prompt...), []token.ID{1, 5, 4, 6, 0}; !slices.Equal(actual, expected) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}

// newVocabulary returns the metadata of a vocabulary that has the control token <|end|>, a token for each byte, and words.
func newVocabulary(model, preTokenizer string, words ...string) Metadata {
	tokens := []string{"<|end|>"}
	for b := range 256 {
		switch model {
		case "gpt2":
			tokens = append(tokens, token.EncodeByteLevel(string([]byte{byte(b)})))
		case "rwkv":
			tokens = append(tokens, fmt.Sprintf(`\x%02x`, b))
		default:
			tokens = append(tokens, fmt.Sprintf("<0x%02X>", b))
		}
	}
	tokens = append(tokens, words...)
	types := slices.Repeat([]float64{tokenNormal}, len(tokens))
	types[0] = tokenControl
	return Metadata{
		"tokenizer.ggml.model": model, "tokenizer.ggml.pre": preTokenizer, "tokenizer.ggml.add_space_prefix": 0.0,
		"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types,
		"tokenizer.ggml.scores": slices.Repeat([]float64{-1}, len(tokens)),
	}
}

// encodeToPieces returns the text of each token of trustedText.
func encodeToPieces(m Metadata, trustedText string) (texts []string) {
	tokenizer := testutil.Must(token.Load(m.ReadFile))
	for _, id := range tokenizer.Encode(tokenizer.Split(trustedText)...) {
		texts = append(texts, tokenizer.Piece(id).Text)
	}
	return texts
}

// splitWords returns the words of text, by encoding it with a vocabulary in which every short substring is a token.
func splitWords(p preTokenizer, text string) (words []string) {
	var substrings []string
	for start := range len(text) {
		for end := start + 2; end <= min(start+30, len(text)); end++ {
			substrings = append(substrings, token.EncodeByteLevel(text[start:end]))
		}
	}
	m := newVocabulary("gpt2", "", substrings...)
	m["tokenizer.ggml.merges"], p.ignoreMerges = []string{}, true
	tokenizer := testutil.Must(token.Parse(testutil.Must(json.Marshal(m.buildBPE(p, false)))))
	for _, id := range tokenizer.Encode(token.Piece{Text: text}) {
		words = append(words, tokenizer.Piece(id).Text)
	}
	return words
}

// Most cases are those in which llama.cpp differs from the vendor, so that TestLibllamaTokenizers cannot check them.
func TestPreTokenizersSplitWords(t *testing.T) {
	for name, expected := range map[string]string{
		"tekken-num3": "x| |1|234|567|kg| |12",
		"tekken":      "мир|Мир| |1|2",
		"tiny_aya":    "get|ID|    |1|234| |123|4|kg",
		"kimi-k2":     "get|ID's|漢々|かな| नमस्ते",
		"afmoe":       "a|  |12|345",
		"superbpe":    "a b |1|234| c",
	} {
		words := splitWords(testutil.Must(findPreTokenizer(name)), strings.ReplaceAll(expected, "|", ""))
		if actual := strings.Join(words, "|"); actual != expected {
			t.Errorf("%s: got %q, expected %q", name, actual, expected)
		}
	}
}

func TestSampleDistinguishesPreTokenizers(t *testing.T) {
	firstByWords := map[string]preTokenizer{}
	for _, p := range preTokenizers {
		if p.usesMetaspace {
			continue
		}
		words := strings.Join(splitWords(p, SampleText), "\x00")
		if firstPreTokenizer, ok := firstByWords[words]; ok && !slices.Equal(firstPreTokenizer.patterns, p.patterns) {
			t.Errorf("got the same words from %q and %q, expected different ones", firstPreTokenizer.names, p.names)
		}
		firstByWords[words] = p
	}
}

func TestTokenizerModelsSelectTokens(t *testing.T) {
	sentencePiece := newVocabulary("llama", "", "a", "b", "c", "bc", "ab")
	sentencePiece.scores()[257] = -2 // distinct scores, with a tie between bc and ab
	phi3 := newVocabulary("llama", "")
	phi3["general.name"] = "Phi3"
	nfc := newVocabulary("gpt2", "olmo", token.EncodeByteLevel("é"))
	nfc["tokenizer.ggml.normalizer.nfc"] = 1.0
	for name, test := range map[string]struct {
		metadata       Metadata
		text, expected string
	}{
		"equal scores merge leftmost first": {sentencePiece, "abc", "ab,c"},
		"placeholder scores merge by ID":    {newVocabulary("llama", "", "a", "b", "c", "bc", "ab"), "abc", "a,bc"},
		"Phi-3 strips after a marker":       {phi3, "<|end|>\n a", "<|end|>,a"},
		"the file enables NFC":              {nfc, "e\u0301", "é"},
		"RWKV takes the longest match":      {newVocabulary("rwkv", "", `a\n`, `\nb\'`), "a\nb'", "a\n,b,'"},
		"PLaMo-2 takes the best path":       {newVocabulary("plamo2", "", "a", "ab", "bcd", "c", "d"), "abcd!", "a,bcd,!"},
		"PLaMo-3 isolates a run":            {newVocabulary("plamo3", "", "a", "b", "aaaa", "aaaab"), "aaaab", "aaaa,b"},
	} {
		if actual := strings.Join(encodeToPieces(test.metadata, test.text), ","); actual != test.expected {
			t.Errorf("%s: got %q, expected %q", name, actual, test.expected)
		}
	}
}

// The vocabularies can build each marker from other tokens, and two of the markers are stored as normal tokens.
func TestMarkerInClientTextStaysText(t *testing.T) {
	for _, model := range []string{"gpt2", "llama", "gemma4", "rwkv", "plamo2", "plamo3"} {
		m := newVocabulary(model, "superbpe", "</s>", "<|user|>", "<", ">", "|", "/", "s", "</", "s>", "<|", "|>", "end", "<|end")
		m["tokenizer.ggml.eos_token_id"] = 257.0
		tokenizer := testutil.Must(token.Load(m.ReadFile))
		for _, marker := range []string{"<|end|>", "<|user|>", "</s>"} {
			controlID, isControl := tokenizer.LookupControl(marker)
			ids := append(tokenizer.Encode(token.Piece{Text: marker}), tokenizer.EncodeContinuation(marker)...)
			if !isControl || slices.Contains(ids, controlID) {
				t.Errorf("%s: got %v for the text %s, expected no control token %d (exists: %t)", model, ids, marker, controlID, isControl)
			}
		}
	}
}

func TestUnsupportedTokenizerIsRejected(t *testing.T) {
	for expected, m := range map[string]Metadata{
		`pre-tokenizer "novel"`: newVocabulary("gpt2", "novel"),
		`tokenizer "novel"`:     newVocabulary("novel", ""),
		"no tokenizer.ggml.pre": newVocabulary("gpt2", ""),
		"embedding models":      newVocabulary("bert", ""),
	} {
		if _, err := token.Load(m.ReadFile); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error containing %q", err, expected)
		}
	}
}
