package gguf

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/model/token"
)

// SampleText is a text that distinguishes the supported pre-tokenizers.
const SampleText = "I'M sure they'll pay 1234567 or 89.10, won't they?\n\n  getUserID(\"a_b\")/\n//x\t\t{\"key\": [1, 22]}  \n" +
	"Überraschung für naïve cafés; 東京タワーの高さは333m。 नमस्ते दुनिया, สวัสดีครับ! Привет, мир 🌊" +
	"\nif x:\n        total =  2500kg + 1000000;\r\nO'Mara"

// controlTokenPattern matches added tokens. No common pre-tokenizer keeps a letter and a following bracket in one word.
var controlTokenPattern = regexp.MustCompile(`^[<\[｜].*\pL.*[>\]｜]$`)

// RebuildMetadata reconstructs the metadata of a byte-level vocabulary from what a server
// reports: the bytes of each token, and the tokens of [SampleText].
func RebuildMetadata(pieces []string, sampleTokens []token.ID) (Metadata, error) {
	tokens, types, sampleVocabulary := make([]string, len(pieces)), make([]float64, len(pieces)), make([]string, len(pieces))
	for id, piece := range pieces {
		tokens[id], types[id] = token.EncodeByteLevel(piece), tokenNormal
		if controlTokenPattern.MatchString(piece) {
			tokens[id], types[id] = piece, tokenControl
		} else if strings.Contains(SampleText, piece) {
			sampleVocabulary[id] = tokens[id]
		}
	}
	for _, preTokenizer := range preTokenizers {
		if preTokenizer.usesMetaspace {
			continue
		}
		// Testing a candidate needs only the tokens that occur in SampleText.
		m := Metadata{
			"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": strings.Fields(preTokenizer.names)[0],
			"tokenizer.ggml.tokens": sampleVocabulary, "tokenizer.ggml.token_type": types,
		}
		file, err := m.ReadFile("tokenizer.json")
		if err != nil {
			return nil, err
		}
		if candidate, err := token.Parse(file); err == nil && slices.Equal(candidate.Encode(token.Piece{Text: SampleText}), sampleTokens) {
			m["tokenizer.ggml.tokens"] = tokens
			return m, nil
		}
	}
	return nil, errors.New("the server's tokenizer matches no supported byte-level pre-tokenizer")
}

// SetTemplate adds a chat template, and the BOS and EOS tokens that it uses.
func (m Metadata) SetTemplate(source, bos, eos string) {
	m["tokenizer.chat_template"] = source
	for role, text := range map[string]string{"bos": bos, "eos": eos} {
		if id := slices.Index(m.tokens(), text); id >= 0 && text != "" {
			m["tokenizer.ggml."+role+"_token_id"] = float64(id)
		}
	}
}

// VocabularySize returns the number of tokens.
func (m Metadata) VocabularySize() int { return len(m.tokens()) }
