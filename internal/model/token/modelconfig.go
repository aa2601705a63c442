package token

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxVocabSize exceeds every real vocabulary. It bounds the memory that one corrupt token ID can allocate.
const maxVocabSize = 1 << 22

// A modelConfig is the "model" member of tokenizer.json.
type modelConfig struct {
	Type                    string       `json:"type"`
	Vocab                   vocabEntries `json:"vocab"`
	Merges                  mergeRules   `json:"merges"`
	UnknownToken            string       `json:"unk_token"`
	Dropout                 float64      `json:"dropout"`
	ContinuingSubwordPrefix string       `json:"continuing_subword_prefix"`
	EndOfWordSuffix         string       `json:"end_of_word_suffix"`
	ByteFallback            bool         `json:"byte_fallback"`
	IgnoreMerges            bool         `json:"ignore_merges"`

	// Scores extends the format for GGUF vocabularies, and is indexed by ID. With BPE, consecutive merges whose results have equal
	// scores have one rank, so that the leftmost applies first, as in SentencePiece.
	Scores []float64 `json:"scores"`
}

func (m *modelConfig) isTrieModel() bool {
	return m.Type == modelTypeLongestMatch || m.Type == modelTypeViterbi
}

// validateModel returns an error if model uses a feature that the encoder does not implement.
func (l *loader) validateModel(model *modelConfig) error {
	switch {
	case model.Type != "" && model.Type != "BPE" && !model.isTrieModel():
		return newUnsupportedError("model type", model.Type)
	case model.Vocab == nil || model.Merges == nil && !model.isTrieModel():
		return errors.New("the model has no vocab object or no merges array")
	case model.Dropout != 0:
		return newUnsupportedError("dropout", model.Dropout)
	case model.ContinuingSubwordPrefix != "":
		return newUnsupportedError("continuing_subword_prefix", model.ContinuingSubwordPrefix)
	case model.EndOfWordSuffix != "":
		return newUnsupportedError("end_of_word_suffix", model.EndOfWordSuffix)
	case l.isByteLevel == l.usesMetaspace, l.usesMetaspace && (!model.ByteFallback || model.IgnoreMerges):
		return errors.New("only byte-level BPE and SentencePiece-style BPE with byte fallback are supported")
	}
	return nil
}

// vocabEntries holds the members of the "vocab" object in file order.
type vocabEntries []vocabEntry

type vocabEntry struct {
	tokenString string
	id          ID
}

// UnmarshalJSONFrom leaves v nil for a value that is not an object, such as a Unigram vocabulary, which validateModel then rejects.
func (v *vocabEntries) UnmarshalJSONFrom(decoder *jsontext.Decoder) (err error) {
	*v, err = decodeElements(decoder, '{', func() (vocabEntry, error) {
		tokenString, err := decodeString(decoder)
		if err != nil {
			return vocabEntry{}, err
		}
		number, err := decoder.ReadToken()
		if err != nil {
			return vocabEntry{}, err
		}
		if number.Kind() == '0' {
			if id, err := number.Int(); err == nil && id >= 0 && id < maxVocabSize {
				return vocabEntry{tokenString, ID(id)}, nil
			}
		}
		return vocabEntry{}, newIDRangeError(number)
	})
	return err
}

func newIDRangeError(id any) error {
	return fmt.Errorf("the token ID %v is out of range: it must be an integer from 0 to %d", id, maxVocabSize-1)
}

// mergeRules holds the "merges" array in rank order.
type mergeRules []mergeRule

type mergeRule struct{ left, right string }

// UnmarshalJSONFrom accepts both formats of a rule: "a b" and ["a", "b"].
func (m *mergeRules) UnmarshalJSONFrom(decoder *jsontext.Decoder) (err error) {
	*m, err = decodeElements(decoder, '[', func() (rule mergeRule, err error) {
		firstToken, err := decoder.ReadToken()
		if err != nil || firstToken.Kind() != '[' {
			rule.left, rule.right, _ = strings.Cut(firstToken.String(), " ")
			return rule, err
		}
		for err == nil && decoder.PeekKind() != ']' {
			rule.left = rule.right
			rule.right, err = decodeString(decoder)
		}
		if err == nil {
			_, err = decoder.ReadToken()
		}
		return rule, err
	})
	return err
}

// decodeElements collects the results of decodeElement over an object or array that starts with the delimiter opener. It skips any
// other value and returns nil. It avoids reflection, since a vocabulary has up to 500,000 merge rules.
func decodeElements[T any](decoder *jsontext.Decoder, opener jsontext.Kind, decodeElement func() (T, error)) ([]T, error) {
	if decoder.PeekKind() != opener {
		return nil, decoder.SkipValue()
	}
	if _, err := decoder.ReadToken(); err != nil {
		return nil, err
	}
	elements := []T{}
	for kind := decoder.PeekKind(); kind != '}' && kind != ']'; kind = decoder.PeekKind() {
		element, err := decodeElement()
		if err != nil {
			return nil, err
		}
		if len(elements) == cap(elements) {
			elements = slices.Grow(elements, len(elements)) // append grows a large slice by only 25%, and copies it more often
		}
		elements = append(elements, element)
	}
	_, err := decoder.ReadToken()
	return elements, err
}

func decodeString(decoder *jsontext.Decoder) (string, error) {
	next, err := decoder.ReadToken()
	if err != nil {
		return "", err
	}
	if next.Kind() != '"' {
		return "", fmt.Errorf("found %v, expected a token string", next)
	}
	return next.String(), nil
}
