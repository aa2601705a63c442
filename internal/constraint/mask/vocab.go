package mask

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/model/token"
)

// A Vocab holds the grammar-independent indexes of a vocabulary.
// It is safe for concurrent use.
type Vocab struct {
	tokenizer     *token.Tokenizer
	texts         []string // empty for a token that is not ordinary text
	endTokens     []token.ID
	maxTokenBytes int

	allTokens *trie
	// The same tokens, grouped by the character set of the text after their first byte. Each subtree of these
	// tries is in one character set, so an automaton can usually allow it without traversing it.
	byCharSet    [dfa.CharSetCount]tokenGroup
	stringTokens stringTokens

	walkers sync.Pool
}

type tokenGroup struct {
	*trie
	tokens Bits
}

// NewVocab indexes a vocabulary. endTokens end a turn, and are allowed exactly where
// a tree may end. Other control tokens are allowed only where a tree has an OpToken for them.
func NewVocab(tokenizer *token.Tokenizer, endTokens []token.ID) *Vocab {
	v := &Vocab{tokenizer: tokenizer, texts: make([]string, tokenizer.VocabSize())}
	v.endTokens = slices.DeleteFunc(slices.Clone(endTokens), func(id token.ID) bool { return !v.isValidID(id) })
	entries := make([]trieEntry, 0, len(v.texts))
	for id := range token.ID(len(v.texts)) {
		if piece := tokenizer.Piece(id); !piece.IsControl && piece.Text != "" && !v.IsEnd(id) {
			v.texts[id], v.maxTokenBytes = piece.Text, max(v.maxTokenBytes, len(piece.Text))
			entries = append(entries, trieEntry{piece.Text, id})
		}
	}
	sortEntries(entries)
	var builders sync.WaitGroup
	builders.Go(func() { v.allTokens = newTrie(entries) })
	builders.Go(func() { v.stringTokens = newStringTokens(entries, v) })
	var groups [dfa.CharSetCount][]trieEntry
	for _, e := range entries {
		charSet := classifySuffix(e.text)
		groups[charSet] = append(groups[charSet], e)
	}
	for charSet, group := range groups {
		g := tokenGroup{newTrie(group), v.NewBits()}
		g.tokens.addAll(g.ids)
		v.byCharSet[charSet] = g
	}
	builders.Wait()
	v.walkers.New = func() any { return &walker{Vocab: v, scratch: v.NewBits(), groupScratch: v.NewBits()} }
	return v
}

func sortEntries(entries []trieEntry) {
	slices.SortFunc(entries, func(a, b trieEntry) int { return cmp.Or(strings.Compare(a.text, b.text), int(a.id-b.id)) })
}

func classifySuffix(text string) dfa.CharSet {
	var char partialChar
	readCharSets(&char, text[0], false)
	charSets := uint8(allCharSets)
	for i := 1; i < len(text); i++ {
		charSets &= readCharSets(&char, text[i], i == len(text)-1)
	}
	return min(findSmallestCharSet(charSets), dfa.CharSetAll)
}

// Size returns the number of token ids.
func (v *Vocab) Size() int { return len(v.texts) }

// IsEnd reports whether a token ends the turn.
func (v *Vocab) IsEnd(id token.ID) bool { return slices.Contains(v.endTokens, id) }

// Text returns the bytes of a token, or "" if it is not ordinary text.
func (v *Vocab) Text(id token.ID) string {
	if !v.isValidID(id) {
		return ""
	}
	return v.texts[id]
}

// Tokenizer returns the tokenizer that the vocabulary came from.
func (v *Vocab) Tokenizer() *token.Tokenizer { return v.tokenizer }

// NewBits returns an empty set with capacity for every token.
func (v *Vocab) NewBits() Bits { return make(Bits, (len(v.texts)+63)/64) }

func (v *Vocab) isValidID(id token.ID) bool { return uint(id) < uint(len(v.texts)) }

// stringTokens classifies tokens by their effect when they start between two characters of a JSON string.
// Those that start with the closing quote are only in the trie of all tokens.
type stringTokens struct {
	insideByLength []Bits // insideByLength[n] has the tokens that stay inside the string and add at most n characters
	escapedTokens  *trie  // the tokens that stay inside and contain a backslash

	// These tokens add unescaped text and close the string, and their suffix is too short to depend on that text.
	closingTokens *trie
	suffixes      *trie           // the same tokens by the text after the quote; its IDs are indexes into prefixes
	prefixes      []closingPrefix // the text before the quote

	complexClosingTokens *trie // the other tokens that close the string
}

type closingPrefix struct {
	trieEntry
	charCount int
}

func newStringTokens(entries []trieEntry, v *Vocab) (s stringTokens) {
	byLength := make([][]token.ID, v.maxTokenBytes+1)
	var escapes, closing, suffixes, complexClosing []trieEntry
	for _, e := range entries {
		prefix, charCount, ok := cutStringPrefix(e.text)
		switch hasEscape := strings.Contains(prefix, `\`); {
		case !ok || prefix == "":
		case prefix == e.text:
			byLength[charCount] = append(byLength[charCount], e.id)
			if hasEscape {
				escapes = append(escapes, e)
			}
		case hasEscape || reachesNextName(e.text[len(prefix)+1:]):
			complexClosing = append(complexClosing, e)
		default:
			closing = append(closing, e)
			suffixes = append(suffixes, trieEntry{e.text[len(prefix)+1:], token.ID(len(s.prefixes))})
			s.prefixes = append(s.prefixes, closingPrefix{trieEntry{prefix, e.id}, charCount})
		}
	}
	insideTokens := v.NewBits()
	for _, ids := range byLength {
		if len(ids) > 0 {
			insideTokens = slices.Clone(insideTokens)
			insideTokens.addAll(ids)
		}
		s.insideByLength = append(s.insideByLength, insideTokens)
	}
	sortEntries(suffixes)
	s.escapedTokens, s.closingTokens, s.suffixes, s.complexClosingTokens = newTrie(escapes), newTrie(closing), newTrie(suffixes), newTrie(
		complexClosing)
	return s
}

// cutStringPrefix returns the prefix of a token that lies inside a JSON string, and its length in characters.
func cutStringPrefix(text string) (prefix string, charCount int, ok bool) {
	var char partialChar
	for i := range len(text) {
		if !char.isPending() {
			if text[i] == '"' {
				return text[:i], charCount, true
			}
			charCount++
		}
		if char.readJSON(text[i]) == malformedChar {
			return "", 0, false
		}
	}
	return text, charCount, true
}

// reachesNextName reports whether suffix, the text after a string, is long enough to depend on the used keys or items.
func reachesNextName(suffix string) bool {
	_, afterColon, _ := strings.Cut(suffix, ":")
	return strings.Contains(afterColon, ",") || strings.Count(suffix, `"`) > 1 && !strings.HasPrefix(suffix, ":")
}

// selectByMaxLength returns the tokens that stay inside a string and add at most charCount characters.
func (s *stringTokens) selectByMaxLength(charCount int) Bits {
	return s.insideByLength[min(charCount, len(s.insideByLength)-1)]
}
