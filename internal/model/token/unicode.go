package token

import (
	"unicode"

	"golang.org/x/text/unicode/rangetable"
)

// patternRepertoire holds the characters that are assigned in the tokenizers library's regex engine. Go's Unicode tables are newer.
var patternRepertoire = rangetable.Assigned("16.0.0")

// mapToUnicode16 returns a character whose category in Go equals the category of r in the tokenizers library.
func mapToUnicode16(r rune) rune {
	switch {
	case r == 'ʕ': // uncased since Unicode 17
		return 'ʒ'
	// No character below U+0800 is new. An unassigned character is unchanged, since a range in the pattern may include it.
	case r > 0x800 && !unicode.Is(patternRepertoire, r) && !unicode.Is(unicode.Cn, r):
		return unicode.MaxRune
	default:
		return r
	}
}
