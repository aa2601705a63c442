package token

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// nfcRepertoire holds the characters that the tokenizers library normalizes. It uses the Unicode 9 tables, and does not change
// later characters.
var nfcRepertoire = rangetable.Assigned("9.0.0")

// normalizeNFC matches the NFC normalizer of the tokenizers library. norm.NFC.String would also change characters outside
// nfcRepertoire, and would insert U+034F into long runs of combining marks.
func normalizeNFC(text string) string {
	normalizedLength := norm.NFC.QuickSpanString(text)
	if normalizedLength == len(text) {
		return text
	}
	var out strings.Builder
	out.WriteString(text[:normalizedLength])
	for _, c := range composeCharacters(decomposeText(text[normalizedLength:])) {
		out.WriteRune(c.rune)
	}
	return out.String()
}

// A character has a canonical combining class, which is 0 for a starter.
type character struct {
	rune    rune
	class   uint8
	isInert bool // it never combines with the character before it
}

// decomposeText returns the canonical decomposition, with marks in canonical order.
func decomposeText(text string) []character {
	chars := make([]character, 0, len(text))
	for _, r := range text {
		if r < utf8.RuneSelf || !unicode.Is(nfcRepertoire, r) {
			chars = append(chars, character{rune: r, isInert: true})
			continue
		}
		parts := norm.NFD.String(string(r))
		for i, part := range parts {
			p := norm.NFC.PropertiesString(parts[i:])
			chars = append(chars, character{rune: part, class: p.CCC(), isInert: p.BoundaryBefore()})
		}
	}
	for start := 0; start < len(chars); start++ {
		end := start
		for end < len(chars) && chars[end].class != 0 {
			end++
		}
		slices.SortStableFunc(chars[start:end], func(a, b character) int { return cmp.Compare(a.class, b.class) })
		start = end
	}
	return chars
}

// composeCharacters combines each character with the last starter, unless a mark of an equal or higher combining class blocks it.
func composeCharacters(chars []character) []character {
	out, starter := chars[:0], -1
	for _, c := range chars {
		last := len(out) - 1
		if starter >= 0 && !c.isInert && (last == starter || out[last].class < c.class) {
			if composed, ok := composePair(out[starter].rune, c.rune); ok {
				out[starter].rune = composed
				continue
			}
		}
		if c.class == 0 {
			starter = len(out)
		}
		out = append(out, c)
	}
	return out
}

func composePair(starter, mark rune) (rune, bool) {
	text := norm.NFC.String(string([]rune{starter, mark}))
	composed, size := utf8.DecodeRuneInString(text)
	return composed, size == len(text) && unicode.Is(nfcRepertoire, composed)
}
