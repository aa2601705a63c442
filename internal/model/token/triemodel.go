package token

import (
	"fmt"
	"math"
	"unicode/utf8"
)

// The model types that extend tokenizer.json, for GGUF vocabularies that have no merges.
const (
	modelTypeLongestMatch = "LongestMatch" // RWKV
	modelTypeViterbi      = "Viterbi"      // PLaMo
)

// Scores are rounded to integers in units of 1/scoreScale, as in PLaMo's tokenizer, so that equal sums compare equal.
const (
	scoreScale        = 10_000
	byteFallbackScore = -1000 * scoreScale // of one character
)

// A trieModel encodes a word by looking up its substrings. No entry is a control token.
type trieModel struct {
	tokens  tokenTrie
	byteIDs *[256]ID
	scores  []int64 // indexed by ID; nil for modelTypeLongestMatch
}

func (l *loader) loadTrieModel(model *modelConfig) error {
	m := &trieModel{byteIDs: &l.bpe.byteIDs}
	for b, id := range m.byteIDs {
		if id == noToken {
			return fmt.Errorf("the byte %#02x has no token", b)
		}
	}
	for _, entry := range model.Vocab {
		_, isByteToken := parseFallbackByte(entry.tokenString)
		if piece := l.pieces[entry.id]; !piece.IsControl && piece.Text != "" && (!isByteToken || !l.hasByteTokens) {
			m.tokens.add(piece.Text, entry.id)
		}
	}
	if model.Type == modelTypeViterbi {
		for _, score := range model.Scores {
			m.scores = append(m.scores, int64(math.Round(score*scoreScale)))
		}
	}
	l.trieModel = m
	return nil
}

func (m *trieModel) appendWord(ids []ID, word string) []ID {
	if m.scores != nil {
		return m.appendBestPath(ids, word)
	}
	for word != "" {
		id, length := m.tokens.matchLongest(word) // every byte has a token
		ids, word = append(ids, id), word[length:]
	}
	return ids
}

// appendBestPath appends the tokens with the highest sum of scores. On a tie it prefers the longer first token.
func (m *trieModel) appendBestPath(ids []ID, word string) []ID {
	type path struct {
		score       int64
		firstID     ID // noToken for a character that is encoded as its bytes
		firstLength int32
	}
	paths := make([]path, len(word)+1) // the best path from each offset to the end
	for offset := len(word) - 1; offset >= 0; offset-- {
		_, size := utf8.DecodeRuneInString(word[offset:])
		bestPath := path{paths[offset+size].score + byteFallbackScore, noToken, int32(size)}
		for id, length := range m.tokens.matchPrefixes(word[offset:]) {
			if score := paths[offset+length].score + m.scores[id]; score >= bestPath.score {
				bestPath = path{score, id, int32(length)}
			}
		}
		paths[offset] = bestPath
	}
	for offset := 0; offset < len(word); offset += int(paths[offset].firstLength) {
		if id := paths[offset].firstID; id != noToken {
			ids = append(ids, id)
			continue
		}
		for i := range int(paths[offset].firstLength) {
			ids = append(ids, m.byteIDs[word[offset+i]])
		}
	}
	return ids
}
