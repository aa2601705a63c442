package gguf

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// GGUF's token types.
const (
	tokenNormal      = 1
	tokenUnknown     = 2
	tokenControl     = 3
	tokenUserDefined = 4
	tokenUnused      = 5
)

func (m Metadata) tokenTypes() []float64 { return getValue[[]float64](m, "tokenizer.ggml.token_type") }

// scores returns nil unless every token has a score.
func (m Metadata) scores() []float64 {
	if scores := getValue[[]float64](m, "tokenizer.ggml.scores"); len(scores) == len(m.tokens()) {
		return scores
	}
	return nil
}

// hasDistinctScores is false for a file that was converted from a tokenizer.json, whose normal tokens all get one placeholder score.
// Their IDs then give the order of the merges.
func (m Metadata) hasDistinctScores() bool {
	types, distinctScores := m.tokenTypes(), map[float64]bool{}
	for id, score := range m.scores() {
		if types[id] == tokenNormal {
			distinctScores[score] = true
		}
	}
	return len(distinctScores) > 1
}

// buildVocabulary returns the "vocab" and "added_tokens" of a tokenizer.json. convert gives the key in vocab of a token string.
func (m Metadata) buildVocabulary(convertToken func(string) string) (vocab map[string]int, addedTokens []object) {
	tokens, types := m.tokens(), m.correctTokenTypes()
	vocab = make(map[string]int, len(tokens))
	for id, text := range tokens {
		switch kind := types[id]; {
		case text == "" || !utf8.ValidString(text) || kind == tokenUnused:
			continue
		case kind == tokenControl || kind == tokenUnknown || kind == tokenUserDefined:
			hasRightStrip := m.hasRightStrip(text)
			addedTokens = append(addedTokens, object{
				"id": id, "content": text, "special": kind != tokenUserDefined || hasRightStrip, "rstrip": hasRightStrip,
			})
		}
		if key := convertToken(text); !hasToken(vocab, key) {
			vocab[key] = id
		}
	}
	return vocab, addedTokens
}

// markerPattern matches the strings that are control tokens in any vocabulary.
var markerPattern = regexp.MustCompile(`^<([|｜].*\pL.*[|｜]|start_of_turn|end_of_turn)>$`)

// correctTokenTypes returns the token types, with tokenControl for the markers that some converters store as tokenNormal.
// Otherwise client text could encode to such a marker, and the template's marker could be split.
func (m Metadata) correctTokenTypes() []float64 {
	tokens, types := m.tokens(), slices.Clone(m.tokenTypes())
	for id, text := range tokens {
		if types[id] == tokenNormal && strings.HasPrefix(text, "<") && markerPattern.MatchString(text) {
			types[id] = tokenControl
		}
	}
	for _, role := range []string{"bos", "eos", "eot", "eom"} {
		if id, ok := m.getSpecialTokenID(role); ok && controlTokenPattern.MatchString(tokens[id]) {
			types[id] = tokenControl
		}
	}
	return types
}

var phi3NamePattern = regexp.MustCompile(`(?i)phi-?3`)

// hasRightStrip reports whether an added token absorbs the whitespace after it. The format does not store this, so as in
// llama.cpp it follows from the model's name.
func (m Metadata) hasRightStrip(text string) bool {
	return phi3NamePattern.MatchString(getValue[string](m, "general.name")) &&
		controlTokenPattern.MatchString(text) && !slices.Contains([]string{"<unk>", "<s>", "<|endoftext|>"}, text)
}

// filterMerges drops the merges of tokens whose text the converter changed. Those tokens are split off before merging.
func filterMerges(merges []string, vocab map[string]int) []string {
	return slices.DeleteFunc(slices.Clone(merges), func(merge string) bool {
		left, right, _ := strings.Cut(merge, " ")
		return !hasToken(vocab, left) || !hasToken(vocab, right) || !hasToken(vocab, left+right)
	})
}

func hasToken(vocab map[string]int, text string) bool {
	_, ok := vocab[text]
	return ok
}

// deriveMergesFromScores lists the merges of a vocabulary in which any two tokens may merge into a third.
// They are ordered by descending score, then by ascending ID.
func deriveMergesFromScores(tokens []string, types, scores []float64, vocab map[string]int) [][2]string {
	ids := make([]int, len(tokens))
	for id := range ids {
		ids[id] = id
	}
	if scores != nil {
		slices.SortStableFunc(ids, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	}
	merges := [][2]string{}
	for _, id := range ids {
		for offset := range tokens[id] {
			left, right := tokens[id][:offset], tokens[id][offset:]
			if types[id] == tokenNormal && hasToken(vocab, left) && hasToken(vocab, right) {
				merges = append(merges, [2]string{left, right})
			}
		}
	}
	return merges
}
