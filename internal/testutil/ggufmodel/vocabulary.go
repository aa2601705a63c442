package ggufmodel

import (
	"encoding/json/v2"
	"math/rand/v2"
	"regexp"

	"github.com/llamada/llamada/internal/model/token"
	"github.com/llamada/llamada/internal/testutil/tinymodel"
)

// GGUF's token types.
const (
	tokenNormal      = 1
	tokenControl     = 3
	tokenUserDefined = 4
)

// wordPattern approximates the pre-tokenizer "llama-bpe", which needs no merges for a word that is a token.
var wordPattern = regexp.MustCompile(`[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+`)

// maxWordBytes is the length above which a word of the corpus gets no token, as a rare word has none in a real vocabulary.
const maxWordBytes = 12

type vocabulary struct {
	tokens []string
	types  []int32
	merges []string
	ids    map[string]int
}

// buildVocabulary extends tinymodel's vocabulary with the words of corpus, and then with random words up to minSize tokens.
func buildVocabulary(family, corpus string, minSize int) *vocabulary {
	var file struct {
		Model struct {
			Vocab  map[string]int `json:"vocab"`
			Merges [][2]string    `json:"merges"`
		} `json:"model"`
		AddedTokens []struct {
			Content   string `json:"content"`
			IsSpecial bool   `json:"special"`
		} `json:"added_tokens"`
	}
	if err := json.Unmarshal(tinymodel.TokenizerJSON(tinymodel.Options{Family: family}), &file); err != nil {
		panic(err)
	}
	v := &vocabulary{ids: map[string]int{}}
	baseTokens := make([]string, len(file.Model.Vocab))
	for text, id := range file.Model.Vocab {
		baseTokens[id] = text
	}
	for _, text := range baseTokens {
		v.addToken(text, tokenNormal)
	}
	for _, merge := range file.Model.Merges {
		v.merges = append(v.merges, merge[0]+" "+merge[1])
	}
	for _, added := range file.AddedTokens {
		if added.IsSpecial {
			v.addToken(added.Content, tokenControl)
		} else {
			v.addToken(added.Content, tokenUserDefined)
		}
	}
	for _, word := range wordPattern.FindAllString(corpus, -1) {
		if len(word) <= maxWordBytes {
			v.addToken(token.EncodeByteLevel(word), tokenNormal)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for len(v.tokens) < minSize {
		v.addToken(token.EncodeByteLevel(generateWord(random)), tokenNormal)
	}
	return v
}

// addToken ignores a duplicate.
func (v *vocabulary) addToken(text string, tokenType int32) {
	if _, ok := v.ids[text]; !ok {
		v.ids[text] = len(v.tokens)
		v.tokens, v.types = append(v.tokens, text), append(v.types, tokenType)
	}
}

// generateWord returns 3 to 9 lower-case letters, in half of the cases after a space.
func generateWord(random *rand.Rand) string {
	word := []byte(" ")[:random.IntN(2)]
	for range 3 + random.IntN(7) {
		word = append(word, byte('a'+random.IntN(26)))
	}
	return string(word)
}

func (b *builder) addVocabulary(v *vocabulary, chatTemplate string) {
	b.addKey("tokenizer.chat_template", chatTemplate)
	b.addKey("tokenizer.ggml.model", "gpt2")
	b.addKey("tokenizer.ggml.pre", "llama-bpe")
	b.addKey("tokenizer.ggml.tokens", v.tokens)
	b.addKey("tokenizer.ggml.token_type", v.types)
	b.addKey("tokenizer.ggml.merges", v.merges)
	b.addKey("tokenizer.ggml.add_bos_token", false)
	b.addKey("tokenizer.ggml.bos_token_id", v.ids["<|endoftext|>"])
	b.addKey("tokenizer.ggml.eos_token_id", v.ids["<|im_end|>"])
}
