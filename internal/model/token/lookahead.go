package token

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// lookaheadSplitters implements, in linear time, patterns of real vocabularies that have no dfa.
var lookaheadSplitters = map[string]splitter{
	`\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))`: digitGrouper{isDigit: unicode.IsNumber, isolatesRun: true}.split,
	`\d{1,3}(?=(?:\d{3})*\b)`:              digitGrouper{isDigit: unicode.IsDigit, isolatesRun: true, needsWordBoundary: true}.split,
	`(?=(\d{3})+(?!\d))`:                   digitGrouper{isDigit: unicode.IsDigit}.split,
	`\s+$`:                                 splitTrailingSpace,
}

// splitTrailingSpace splits off the whitespace at the end of each line.
func splitTrailingSpace(text string, emit func(string)) {
	for text != "" {
		start, end := findTrailingSpace(text)
		for _, word := range [2]string{text[:start], text[start:end]} {
			if word != "" {
				emit(word)
			}
		}
		text = text[end:]
	}
}

// findTrailingSpace returns the first run of whitespace that ends before a line feed or at the end of text. It may be empty.
func findTrailingSpace(text string) (start, end int) {
	for i, r := range text {
		switch {
		case r == '\n':
			end = i
		case unicode.IsSpace(r):
		case end > start:
			return start, end
		default:
			_, size := utf8.DecodeRuneInString(text[i:])
			start = i + size
		}
	}
	return start, len(text)
}

// A digitGrouper splits each run of digits into groups of three, counted from its end. It replaces patterns with a lookahead,
// which a backtracking engine matches in time quadratic in the length of the run.
type digitGrouper struct {
	isDigit func(rune) bool

	isolatesRun       bool // the run is also split from the text before and after it
	needsWordBoundary bool // a run that is followed by a word character is not split
}

// split implements splitter.
func (g digitGrouper) split(text string, emit func(string)) {
	wordStart := 0
	splitAt := func(offset int) {
		if offset > wordStart {
			emit(text[wordStart:offset])
			wordStart = offset
		}
	}
	for runEnd := 0; runEnd < len(text); {
		rest := strings.TrimLeftFunc(text[runEnd:], func(r rune) bool { return !g.isDigit(mapToUnicode16(r)) })
		runStart := len(text) - len(rest)
		rest = strings.TrimLeftFunc(rest, func(r rune) bool { return g.isDigit(mapToUnicode16(r)) })
		runEnd = len(text) - len(rest)
		if g.needsWordBoundary && hasWordCharacterPrefix(rest) {
			continue
		}
		remainingCount := utf8.RuneCountInString(text[runStart:runEnd])
		for i := range text[runStart:runEnd] {
			if remainingCount%3 == 0 || i == 0 && g.isolatesRun {
				splitAt(runStart + i)
			}
			remainingCount--
		}
		if g.isolatesRun {
			splitAt(runEnd)
		}
	}
	splitAt(len(text))
}

func hasWordCharacterPrefix(text string) bool {
	r, _ := utf8.DecodeRuneInString(text)
	return unicode.In(mapToUnicode16(r), unicode.L, unicode.M, unicode.Pc)
}
