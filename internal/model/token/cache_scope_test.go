package token

import (
	"strings"
	"testing"
)

func TestSegmentCacheIsIsolatedByScope(t *testing.T) {
	tokenizer, encodedBytes := NewByteTokenizer(), 0
	tokenizer.controlTokens.add("<s>", 0)
	tokenizer.normalizers = append(tokenizer.normalizers, func(text string) string { encodedBytes += len(text); return text })
	firstSegment := tokenizer.Split(strings.Repeat("a", 1000) + "<s>")
	next := append(firstSegment, Piece{Text: "more"})
	tokenizer.EncodeCached("one", firstSegment)
	for scope, expected := range map[string]int{"one": 4, "other": 1004} {
		encodedBytes = 0
		tokenizer.EncodeCached(scope, next)
		if encodedBytes != expected {
			t.Errorf("%s: %d bytes were encoded, expected %d", scope, encodedBytes, expected)
		}
	}
}
