package token

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

func (l *loader) loadModel(model *modelConfig, addedTokens []addedToken) error {
	if err := l.validateModel(model); err != nil {
		return err
	}
	if l.usesMetaspace {
		l.normalizers = append(l.normalizers, decodeMetaspace)
	}
	l.hasByteTokens = l.usesMetaspace || model.Type == modelTypeViterbi
	ids := make(map[string]ID, len(model.Vocab))
	l.pieces = make([]Piece, 0, len(model.Vocab)+len(addedTokens))
	for _, entry := range model.Vocab {
		ids[entry.tokenString] = entry.id
		l.setPiece(entry.id, Piece{Text: l.decodeTokenString(entry.tokenString)})
	}
	for _, added := range addedTokens {
		if err := l.loadAddedToken(added); err != nil {
			return err
		}
	}
	if scoreCount := len(model.Scores); scoreCount < len(l.pieces) && (scoreCount > 0 || model.Type == modelTypeViterbi) {
		return fmt.Errorf("the model has %d scores for %d tokens", scoreCount, len(l.pieces))
	}
	l.buildLookupTables(ids, model.IgnoreMerges)
	if model.isTrieModel() {
		return l.loadTrieModel(model)
	}
	for b, id := range l.bpe.byteIDs {
		if id == noToken && model.UnknownToken != "" && b != 0xC0 && b != 0xC1 && b < 0xF5 {
			return fmt.Errorf("the byte %#02x has no token, and encoding it as the unknown token is not supported", b)
		}
	}
	if err := l.loadMerges(model.Merges, model.Scores, ids); err != nil {
		return err
	}
	l.bpe.buildFastPaths(l.pieces, len(l.splitters) > 0)
	return nil
}

func (l *loader) setPiece(id ID, piece Piece) {
	for len(l.pieces) <= int(id) {
		l.pieces = append(l.pieces, Piece{})
	}
	l.pieces[id] = piece
}

// decodeTokenString returns the bytes that tokenString represents. It allocates the result, so that a piece does not retain
// the memory of the parsed file.
func (l *loader) decodeTokenString(tokenString string) string {
	if b, ok := parseFallbackByte(tokenString); ok && l.hasByteTokens {
		return string([]byte{b})
	}
	if l.usesMetaspace {
		return strings.Clone(decodeMetaspace(tokenString))
	}
	bytes := make([]byte, 0, 64)
	for _, r := range tokenString {
		if int(r) >= len(byteOfRune) || byteOfRune[r] < 0 {
			return "" // no input encodes to this token
		}
		bytes = append(bytes, byte(byteOfRune[r]))
	}
	return string(bytes)
}

// parseFallbackByte parses a byte-fallback token string such as <0x0A>.
func parseFallbackByte(tokenString string) (byte, bool) {
	if len(tokenString) != 6 || tokenString[:3] != "<0x" || tokenString[5] != '>' {
		return 0, false
	}
	b, err := strconv.ParseUint(tokenString[3:5], 16, 8)
	return byte(b), err == nil
}

// buildLookupTables builds the tables that give a word's initial symbols. ids maps token strings to IDs.
func (l *loader) buildLookupTables(ids map[string]ID, ignoreMerges bool) {
	b := &l.bpe
	for i := range b.byteIDs {
		b.byteIDs[i] = noToken
	}
	if l.usesMetaspace {
		b.runeIDs = map[rune]ID{}
	}
	if ignoreMerges {
		b.wordIDs = make(map[string]ID, len(ids))
	}
	for tokenString, id := range ids {
		piece := l.pieces[id]
		if piece.IsControl || piece.Text == "" {
			continue
		}
		if len(piece.Text) == 1 && (b.byteIDs[piece.Text[0]] == noToken || strings.HasPrefix(tokenString, "<0x")) {
			b.byteIDs[piece.Text[0]] = id
		}
		if l.usesMetaspace && tokenString != " " && utf8.RuneCountInString(tokenString) == 1 {
			r, _ := utf8.DecodeRuneInString(piece.Text)
			b.runeIDs[r] = id
		}
		if ignoreMerges {
			b.wordIDs[piece.Text] = id
		}
	}
}

func (l *loader) loadMerges(rules mergeRules, scores []float64, ids map[string]ID) error {
	l.bpe.merges = make(map[tokenPair]merge, len(rules))
	previous := merge{result: noToken}
	for index, rule := range rules {
		left, hasLeft := ids[rule.left]
		right, hasRight := ids[rule.right]
		merged, hasMerged := ids[rule.left+rule.right]
		switch {
		case !hasLeft || !hasRight || !hasMerged:
			return fmt.Errorf("merge %d (%q, %q) uses a token that is not in the vocabulary", index, rule.left, rule.right)
		case !l.pieces[merged].IsControl:
			current := merge{int32(index), merged}
			if len(scores) > 0 && previous.result != noToken && scores[merged] == scores[previous.result] {
				current.rank = previous.rank
			}
			l.bpe.merges[tokenPair{left, right}], previous = current, current
		}
	}
	return nil
}
