package token

import (
	"slices"
	"strings"
	"unicode"

	"github.com/llamada/llamada/internal/base/ttlcache"
)

// A Tokenizer returns the same token IDs as Hugging Face's tokenizers library, for byte-level BPE and for SentencePiece-style BPE
// with byte fallback. It also implements the tokenizers of RWKV and PLaMo. It is safe for concurrent use.
//
// No Go library loads all the supported vocabularies: the closest one rejects SmolLM2's and encodes Llama 2's incorrectly. None
// prevents client text from encoding to control tokens.
type Tokenizer struct {
	pieces        []Piece
	controlTokens tokenTrie

	rightStripIDs map[ID]bool // the control tokens that absorb the whitespace after them

	// Added tokens that are plain text are extracted before merging: added before normalization, and addedNormalized after it.
	addedTokens, addedNormalized tokenTrie

	normalizers []func(string) string
	splitters   []splitter
	prefix      prefixScheme
	bpe         bpe
	trieModel   *trieModel // replaces merging, if set

	segmentCache ttlcache.Cache[ttlcache.Key, []ID]
}

// A prefixScheme selects the text runs that get a leading space if they have none.
type prefixScheme string

const (
	prefixNever  prefixScheme = "never"
	prefixFirst  prefixScheme = "first"
	prefixAlways prefixScheme = "always"
)

// VocabSize returns the largest token ID plus one.
func (t *Tokenizer) VocabSize() int { return len(t.pieces) }

// Piece returns the bytes of token id, which may be a partial UTF-8 sequence. Text is empty if id is not in the vocabulary.
func (t *Tokenizer) Piece(id ID) Piece {
	if id < 0 || int(id) >= len(t.pieces) {
		return Piece{}
	}
	return t.pieces[id]
}

// LookupControl returns the ID of the control token whose string is tokenString.
func (t *Tokenizer) LookupControl(tokenString string) (ID, bool) {
	id, length := t.controlTokens.matchLongest(tokenString)
	if length == 0 || length != len(tokenString) {
		return 0, false
	}
	return id, true
}

// ControlTokens returns the strings of all control tokens.
func (t *Tokenizer) ControlTokens() []string { return slices.Clone(t.controlTokens.tokenStrings) }

// Split splits trustedText into control tokens and plain text. trustedText must never contain client input.
func (t *Tokenizer) Split(trustedText string) []Piece {
	pieces := make([]Piece, 0, min(len(trustedText)/8+1, 32))
	for text, id := range t.controlTokens.split(trustedText) {
		pieces = append(pieces, Piece{Text: text, IsControl: id != noToken})
	}
	return pieces
}

// Encode returns the token IDs of pieces, and adds no special tokens. Adjacent text pieces are encoded as one string, and text
// never encodes to a control token. A control piece that is not in the vocabulary is encoded as text.
//
// As in the tokenizers library, a byte that has no token is dropped. SmolLM2 has no token for some ASCII control codes.
func (t *Tokenizer) Encode(pieces ...Piece) []ID {
	e := encoder{Tokenizer: t}
	e.encodePieces(pieces)
	return e.ids
}

// EncodeContinuation returns non-control tokens that decode to exactly text, for use in the middle of a sequence. It applies no
// normalization and no prefix space, and text may hold partial UTF-8 sequences. It stops at the first byte that has no token.
func (t *Tokenizer) EncodeContinuation(text string) []ID {
	e := encoder{Tokenizer: t}
	for _, fragment := range t.splitLossless(text[:t.bpe.measureEncodablePrefix(text)]) {
		if fragment.id != noToken {
			e.ids = append(e.ids, fragment.id)
		} else {
			e.encodeWords(fragment.text, t.splitters)
		}
	}
	return e.ids
}

// A fragment is an added token, or the text between two added tokens, with the ID noToken.
type fragment struct {
	text string
	id   ID
}

// splitLossless splits text at the added tokens that decode to their own string.
func (t *Tokenizer) splitLossless(text string) []fragment {
	var fragments []fragment
	for outer, id := range t.addedTokens.split(text) {
		if t.Piece(id).Text == outer {
			fragments = append(fragments, fragment{outer, id})
			continue
		}
		for inner, id := range t.addedNormalized.split(outer) {
			if t.Piece(id).Text != inner {
				id = noToken
			}
			fragments = append(fragments, fragment{inner, id})
		}
	}
	return fragments
}

// An encoder holds the output and the scratch buffers of one call.
type encoder struct {
	*Tokenizer
	ids    []ID
	merger merger
}

func (e *encoder) encodePieces(pieces []Piece) {
	pendingTexts := make([]string, 0, 4)
	for _, piece := range pieces {
		if piece.IsControl {
			if id, ok := e.LookupControl(piece.Text); ok {
				e.encodeText(strings.Join(pendingTexts, ""))
				e.ids, pendingTexts = append(e.ids, id), pendingTexts[:0]
				continue
			}
		}
		pendingTexts = append(pendingTexts, piece.Text)
	}
	e.encodeText(strings.Join(pendingTexts, ""))
}

// encodeText encodes the text between two control tokens.
func (e *encoder) encodeText(text string) {
	if e.isAfterRightStrip() {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	for text, id := range e.addedTokens.split(text) {
		if id != noToken {
			e.ids = append(e.ids, id)
			continue
		}
		for _, normalize := range e.normalizers {
			text = normalize(text)
		}
		e.encodeNormalized(text)
	}
}

func (e *encoder) isAfterRightStrip() bool {
	return len(e.ids) > 0 && e.rightStripIDs[e.ids[len(e.ids)-1]]
}

func (e *encoder) encodeNormalized(text string) {
	for text, id := range e.addedNormalized.split(text) {
		if id != noToken {
			e.ids = append(e.ids, id)
			continue
		}
		if text[0] != ' ' && (e.prefix == prefixAlways || e.prefix == prefixFirst && len(e.ids) == 0) {
			text = " " + text
		}
		e.encodeWords(text, e.splitters)
	}
}

// encodeWords applies splitters to text in order, and encodes each resulting word.
func (e *encoder) encodeWords(text string, splitters []splitter) {
	switch {
	case len(splitters) > 0:
		splitters[0](text, func(word string) { e.encodeWords(word, splitters[1:]) })
	case e.trieModel != nil:
		e.ids = e.trieModel.appendWord(e.ids, text)
	default:
		e.ids = e.merger.appendWord(e.ids, &e.bpe, text)
	}
}
