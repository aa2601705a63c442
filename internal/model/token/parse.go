package token

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// metaspace represents a space in SentencePiece-style vocabularies. The encoder operates on the decoded bytes of tokens, so it
// converts metaspace to a space, where the tokenizers library converts a space to metaspace.
const metaspace = "▁"

// Load reads a model's tokenizer.json, or its tekken.json if tokenizer.json does not exist. readFile must return fs.ErrNotExist
// for a missing file.
func Load(readFile func(name string) ([]byte, error)) (*Tokenizer, error) {
	data, tokenizerErr := readFile("tokenizer.json")
	if tokenizerErr == nil {
		return Parse(data)
	}
	if !errors.Is(tokenizerErr, fs.ErrNotExist) {
		return nil, tokenizerErr
	}
	data, err := readFile("tekken.json")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, tokenizerErr
	} else if err != nil {
		return nil, err
	}
	tokenizer, err := parseTekken(data)
	if err != nil {
		return nil, fmt.Errorf("tekken.json: %w", err)
	}
	return tokenizer, nil
}

// Parse parses a tokenizer.json. It returns an error for an unimplemented feature that would change the token IDs. It ignores the
// post-processor, truncation and padding, which do not apply to chat prompts.
func Parse(tokenizerJSON []byte) (*Tokenizer, error) {
	l := loader{Tokenizer: &Tokenizer{prefix: prefixNever, rightStripIDs: map[ID]bool{}}}
	if err := l.load(tokenizerJSON); err != nil {
		return nil, fmt.Errorf("tokenizer.json: %w", err)
	}
	return l.Tokenizer, nil
}

// A loader builds a Tokenizer.
type loader struct {
	*Tokenizer
	isByteLevel   bool // token strings have one character for each byte
	usesMetaspace bool // token strings are text, with ▁ for a space
	hasByteTokens bool // a token string such as <0x0A> represents one byte
}

// A tokenizerFile holds the members of tokenizer.json that affect encoding.
type tokenizerFile struct {
	Normalizer   *component   `json:"normalizer"`
	PreTokenizer *component   `json:"pre_tokenizer"`
	AddedTokens  []addedToken `json:"added_tokens"`
	Model        modelConfig  `json:"model"`
}

// A component is a normalizer or a pre-tokenizer. Type determines which other fields apply.
type component struct {
	Type             string       `json:"type"`
	Normalizers      []*component `json:"normalizers,omitzero"`
	PreTokenizers    []*component `json:"pretokenizers,omitzero"`
	Prepend          string       `json:"prepend,omitzero"`
	Pattern          patternSpec  `json:"pattern,omitzero"`
	Content          string       `json:"content,omitzero"`
	Behavior         string       `json:"behavior,omitzero"`
	Invert           bool         `json:"invert,omitzero"`
	IndividualDigits bool         `json:"individual_digits,omitzero"`
	Replacement      string       `json:"replacement,omitzero"`
	PrependScheme    prefixScheme `json:"prepend_scheme,omitzero"`
	AddPrefixSpace   *bool        `json:"add_prefix_space,omitzero"`
	UseRegex         *bool        `json:"use_regex,omitzero"`
	Split            *bool        `json:"split,omitzero"`
}

// A patternSpec is a literal string or a regular expression.
type patternSpec struct {
	String string  `json:",omitzero"`
	Regex  *string `json:",omitzero"`
}

func isTrue(option *bool) bool  { return option != nil && *option }
func isFalse(option *bool) bool { return option != nil && !*option }

func (l *loader) load(data []byte) error {
	var file tokenizerFile
	if err := unmarshalFile(data, &file); err != nil {
		return err
	}
	if err := l.addNormalizer(file.Normalizer); err != nil {
		return err
	}
	if err := l.addPreTokenizer(file.PreTokenizer); err != nil {
		return err
	}
	return l.loadModel(&file.Model, file.AddedTokens)
}

// unmarshalFile decodes a vocabulary file. It accepts duplicate names, as the tokenizers library does.
func unmarshalFile(data []byte, file any) error {
	err := json.Unmarshal(data, file, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if _, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("not valid JSON, so the file may be truncated: %w", err)
	}
	return err
}

func newUnsupportedError(feature string, value any) error {
	encoded, _ := json.Marshal(value) // value was decoded from JSON
	return fmt.Errorf("the %s %s is not supported", feature, encoded)
}

func addComponents(components []*component, addComponent func(*component) error) error {
	for _, c := range components {
		if err := addComponent(c); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) addNormalizer(c *component) error {
	switch {
	case c == nil:
	case c.Type == "Sequence":
		return addComponents(c.Normalizers, l.addNormalizer)
	case c.Type == "NFC":
		l.normalizers = append(l.normalizers, normalizeNFC)
	case c.Type == "Prepend" && c.Prepend == metaspace:
		l.normalizers = append(l.normalizers, func(text string) string { return metaspace + text })
	case c.Type == "Replace" && c.Pattern.String == " " && c.Content == metaspace:
		l.usesMetaspace = true
	default:
		return newUnsupportedError("normalizer", c)
	}
	return nil
}

func (l *loader) addPreTokenizer(c *component) error {
	switch {
	case c == nil:
	case c.Type == "Sequence":
		return addComponents(c.PreTokenizers, l.addPreTokenizer)
	case l.isByteLevel:
		return newUnsupportedError("pre-tokenizer after ByteLevel", c)
	case c.Type == "Digits" && c.IndividualDigits:
		l.splitters = append(l.splitters, newBoundarySplitter(isDigitBoundary))
	case c.Type == "Digits":
		l.splitters = append(l.splitters, newBoundarySplitter(isNumberBoundary))
	case c.Type == "Split" && l.usesMetaspace && c.Pattern.String == " " && !c.Invert:
		// The normalizer has replaced every space, so this pattern never matches.
	case c.Type == "Split" && !l.usesMetaspace && c.Pattern.Regex != nil && c.Behavior == "Isolated":
		return l.addPattern(*c.Pattern.Regex)
	case c.Type == "ByteLevel" && !isTrue(c.AddPrefixSpace):
		l.isByteLevel = true
		if !isFalse(c.UseRegex) {
			return l.addPattern(gpt2Pattern)
		}
	case c.Type == "Metaspace" && c.Replacement == metaspace && len(l.splitters) == 0:
		return l.addMetaspace(c)
	default:
		return newUnsupportedError("pre-tokenizer", c)
	}
	return nil
}

func (l *loader) addPattern(pattern string) error {
	split, err := newPatternSplitter(pattern)
	l.splitters = append(l.splitters, split)
	return err
}

func (l *loader) addMetaspace(c *component) error {
	l.usesMetaspace = true
	switch scheme := c.PrependScheme; {
	case isFalse(c.AddPrefixSpace):
	case scheme == "":
		l.prefix = prefixAlways
	case scheme == prefixNever, scheme == prefixFirst, scheme == prefixAlways:
		l.prefix = scheme
	default:
		return newUnsupportedError("pre-tokenizer", c)
	}
	if !isFalse(c.Split) {
		l.splitters = append(l.splitters, newBoundarySplitter(isBeforeSpace))
	}
	return nil
}

func decodeMetaspace(text string) string { return strings.ReplaceAll(text, metaspace, " ") }
