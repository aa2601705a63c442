package token

import (
	"fmt"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A splitter pre-tokenizes text into words. Merges never cross a word boundary. It emits every byte and no empty word.
type splitter func(text string, emit func(word string))

// gpt2Pattern is the built-in pattern of the ByteLevel pre-tokenizer.
const gpt2Pattern = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// newPatternSplitter returns a splitter that emits each match of pattern and each gap between matches.
func newPatternSplitter(pattern string) (splitter, error) {
	if split, ok := lookaheadSplitters[pattern]; ok {
		return split, nil
	}
	if a := compileDFA(pattern); a != nil {
		return a.split, nil
	}
	return newBacktrackingSplitter(pattern)
}

// newBacktrackingSplitter supports any pattern, and is about 30 times slower than a dfa.
func newBacktrackingSplitter(pattern string) (splitter, error) {
	re, err := regexp2.Compile(pattern, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, fmt.Errorf("pre-tokenizer pattern: %w", err)
	}
	return func(text string, emit func(string)) {
		runeIndex := 0
		emitTo := func(end int) {
			size := 0
			for ; runeIndex < end; runeIndex++ {
				_, n := utf8.DecodeRuneInString(text[size:])
				size += n
			}
			if size > 0 {
				emit(text[:size])
				text = text[size:]
			}
		}
		runes := []rune(text)
		for i, r := range runes {
			runes[i] = mapToUnicode16(r)
		}
		// regexp2 returns errors only for a timeout or a stack limit, and neither is set.
		for m, _ := re.FindRunesMatch(runes); m != nil; m, _ = re.FindNextMatch(m) {
			emitTo(m.RuneIndex)
			emitTo(m.RuneIndex + m.RuneLength)
		}
		emitTo(len(runes))
	}, nil
}

// newBoundarySplitter returns a splitter that splits between every two characters for which isBoundary is true.
func newBoundarySplitter(isBoundary func(previousRune, nextRune rune) bool) splitter {
	return func(text string, emit func(string)) {
		start, previousRune := 0, rune(0)
		for i, r := range text {
			if i > 0 && isBoundary(previousRune, r) {
				emit(text[start:i])
				start = i
			}
			previousRune = r
		}
		emit(text[start:])
	}
}

func isDigitBoundary(previousRune, nextRune rune) bool {
	return unicode.IsNumber(previousRune) || unicode.IsNumber(nextRune)
}

func isNumberBoundary(previousRune, nextRune rune) bool {
	return unicode.IsNumber(previousRune) != unicode.IsNumber(nextRune)
}

func isBeforeSpace(_, nextRune rune) bool { return nextRune == ' ' }
