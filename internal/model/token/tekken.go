package token

import (
	"errors"
	"fmt"
)

// A tekkenFile holds the members of Mistral's tekken.json that affect encoding.
type tekkenFile struct {
	Config struct {
		Pattern      string `json:"pattern"`
		VocabSize    int    `json:"default_vocab_size"`
		SpecialCount int    `json:"default_num_special_tokens"`
	} `json:"config"`
	SpecialTokens []struct {
		Rank int    `json:"rank"`
		Text string `json:"token_str"`
	} `json:"special_tokens"`
	Vocab []struct {
		Rank  int    `json:"rank"`
		Bytes []byte `json:"token_bytes"`
	} `json:"vocab"`
}

// parseTekken parses a tekken.json, which lists tokens by rank and has no merge rules. Any two tokens whose concatenation is a
// token merge, with that token's rank as priority.
func parseTekken(data []byte) (*Tokenizer, error) {
	var file tekkenFile
	if err := unmarshalFile(data, &file); err != nil {
		return nil, err
	}
	vocabSize, specialCount := file.Config.VocabSize, file.Config.SpecialCount
	if specialCount < 0 || vocabSize < 256 || vocabSize > maxVocabSize || specialCount > vocabSize-256 {
		return nil, fmt.Errorf("default_vocab_size is %d, and must be from default_num_special_tokens (%d) plus 256 to %d",
			vocabSize, specialCount, maxVocabSize)
	}
	l := loader{Tokenizer: &Tokenizer{prefix: prefixNever, pieces: make([]Piece, vocabSize)}}
	if err := l.addPattern(file.Config.Pattern); err != nil {
		return nil, err
	}
	if file.SpecialTokens == nil {
		return nil, errors.New("special_tokens is missing, as in all versions before v11; use the model's tokenizer.json")
	}
	for _, special := range file.SpecialTokens {
		if special.Rank < 0 || special.Rank >= specialCount || special.Text == "" {
			return nil, newUnsupportedError("special token", special)
		}
		l.pieces[special.Rank] = Piece{Text: special.Text, IsControl: true}
		l.controlTokens.add(special.Text, ID(special.Rank))
	}

	regularCount := vocabSize - specialCount
	ids := make(map[string]ID, regularCount)
	for _, entry := range file.Vocab {
		if entry.Rank < 0 {
			return nil, newUnsupportedError("token", entry)
		}
		if entry.Rank < regularCount { // the file lists more tokens than the model uses
			id := ID(specialCount + entry.Rank)
			l.pieces[id].Text = string(entry.Bytes)
			ids[l.pieces[id].Text] = id
		}
	}
	if len(ids) != regularCount {
		return nil, fmt.Errorf("vocab has %d distinct tokens, expected %d", len(ids), regularCount)
	}
	l.buildLookupTables(ids, true)
	l.bpe.merges = deriveMerges(ids)
	return l.Tokenizer, nil
}

func deriveMerges(ids map[string]ID) map[tokenPair]merge {
	merges := make(map[tokenPair]merge, 2*len(ids))
	for text, id := range ids {
		for splitOffset := 1; splitOffset < len(text); splitOffset++ {
			left, hasLeft := ids[text[:splitOffset]]
			if right, hasRight := ids[text[splitOffset:]]; hasLeft && hasRight {
				merges[tokenPair{left, right}] = merge{rank: int32(id), result: id}
			}
		}
	}
	return merges
}
