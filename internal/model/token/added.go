package token

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

// An addedToken is an element of "added_tokens" in tokenizer.json.
type addedToken struct {
	ID         ID     `json:"id"`
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	Normalized bool   `json:"normalized"`
	LeftStrip  bool   `json:"lstrip"`
	RightStrip bool   `json:"rstrip"`
	SingleWord bool   `json:"single_word"`
}

var htmlTag = regexp.MustCompile(`^</?(a|b|blockquote|body|br|caption|code|div|em|footer|h[1-6]|head|header|hr|html|` +
	`i|iframe|img|li|ol|p|pre|s|span|strong|sub|sup|table|tbody|td|tfoot|th|thead|tr|u|ul)>$`)

// isControl distinguishes control tokens from added tokens that are plain text. Special is insufficient: it is false for Qwen's
// <tool_call>, which is a control token, and for Gemma's whitespace runs and HTML tags, which are not.
func (a addedToken) isControl() bool {
	if utf8.RuneCountInString(a.Content) < 2 || strings.TrimSpace(decodeMetaspace(a.Content)) == "" {
		return false
	}
	return a.Special || strings.ContainsAny(a.Content, "<>[]|｜") && !htmlTag.MatchString(a.Content)
}

func (l *loader) loadAddedToken(added addedToken) error {
	if added.ID < 0 || added.ID >= maxVocabSize {
		return newIDRangeError(added.ID)
	}
	if added.Content == "" || added.LeftStrip || added.RightStrip && !added.isControl() || added.SingleWord ||
		added.Normalized && (l.usesMetaspace || normalizeNFC(added.Content) != added.Content) {
		return newUnsupportedError("added token", added)
	}
	piece, trie := Piece{Text: added.Content}, &l.addedTokens
	switch {
	case added.isControl():
		piece.IsControl, trie = true, &l.controlTokens
	case added.Normalized:
		trie = &l.addedNormalized
	case l.usesMetaspace:
		piece.Text = decodeMetaspace(added.Content)
	}
	if added.RightStrip {
		l.rightStripIDs[added.ID] = true
	}
	trie.add(added.Content, added.ID)
	l.setPiece(added.ID, piece)
	return nil
}
