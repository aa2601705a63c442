package draft

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Stems are the first maxStemLength letters of the words that have at least minWordLength.
const minWordLength, maxStemLength = 4, 5

// collectStems returns the stems of the words in text, in lower case. It also splits snake_case and camelCase.
func collectStems(text string) map[string]bool {
	stems := map[string]bool{}
	var word []rune
	followsLower := false
	for _, r := range text + " " {
		if !unicode.IsLetter(r) || unicode.IsUpper(r) && followsLower {
			if len(word) >= minWordLength {
				stems[string(word[:min(len(word), maxStemLength)])] = true
			}
			word = word[:0]
		}
		followsLower = unicode.IsLower(r)
		if unicode.IsLetter(r) {
			word = append(word, unicode.ToLower(r))
		}
	}
	return stems
}

// toLowerASCII, unlike strings.ToLower, preserves offsets.
func toLowerASCII(text string) string {
	lower := []byte(text)
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return string(lower)
}

func isWordByte(b byte) bool {
	return b >= utf8.RuneSelf || unicode.IsLetter(rune(b)) || unicode.IsDigit(rune(b))
}

// These convert the common JSON escapes. Unlike a JSON library, they accept fragments that end inside an escape or a character.
var (
	escapeReplacer   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\t", `\t`)
	unescapeReplacer = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n", `\r`, "\r", `\t`, "\t")
)

func escapeText(text string) string { return escapeReplacer.Replace(text) }

func unescapeText(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	return unescapeReplacer.Replace(text)
}

// endsInEscape reports whether escaped ends with a backslash that starts an escape.
func endsInEscape(escaped string) bool {
	return (len(escaped)-len(strings.TrimRight(escaped, `\`)))%2 == 1
}
