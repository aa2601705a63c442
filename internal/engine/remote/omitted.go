package remote

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/model/token"
)

// recoverOmittedTokens returns the tokens of a llama-server event. Its ids omit the tokens that end inside a
// UTF-8 character, and its text omits some control tokens. It aligns the two from the end, and tokenizes the
// text that no ID covers. If they cannot be aligned, it returns ids.
func recoverOmittedTokens(tokenizer *token.Tokenizer, ids []token.ID, text string) []token.ID {
	if len(ids) == 1 && tokenizer.Piece(ids[0]).Text == text {
		return ids
	}
	if id, ok := tokenizer.LookupControl(text); ok && len(ids) == 0 {
		return []token.ID{id}
	}
	var reversed []token.ID
	prependText := func(omittedText string) {
		for _, id := range slices.Backward(tokenizer.EncodeContinuation(omittedText)) {
			reversed = append(reversed, id)
		}
	}
	for _, id := range slices.Backward(ids) {
		// Omitted tokens follow this one if, and only if, the text ends inside a character.
		completeText := trimIncompleteCharacter(text)
		piece := tokenizer.Piece(id)
		before, omittedText, isFound := strings.CutLast(text, piece.Text)
		switch {
		case isFound && (omittedText == "" || completeText != text && !piece.IsControl):
		case piece.IsControl:
			before, omittedText = strings.TrimSuffix(completeText, piece.Text), text[len(completeText):]
		default:
			return ids
		}
		prependText(omittedText)
		reversed, text = append(reversed, id), before
	}
	prependText(text)
	slices.Reverse(reversed)
	return reversed
}

// trimIncompleteCharacter removes the trailing bytes of text that are only a prefix of a UTF-8 character.
func trimIncompleteCharacter(text string) string {
	for {
		if character, size := utf8.DecodeLastRuneInString(text); character != utf8.RuneError || size != 1 {
			return text
		}
		text = text[:len(text)-1]
	}
}
