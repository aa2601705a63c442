package bnf

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/dfa"
)

// A runeRange is the characters from lo to hi, inclusive.
type runeRange struct{ lo, hi rune }

// escapeRune encodes r in a form that both formats parse identically, in a literal and in a class.
func escapeRune(r rune, reservedChars string) string {
	switch {
	case r > 0xffff:
		return fmt.Sprintf(`\U%08x`, r)
	case r == '\n':
		return `\n`
	case r == '"', r == '\\':
		return `\` + string(r)
	case r < ' ', r > '~', strings.ContainsRune(reservedChars, r):
		return fmt.Sprintf(`\u%04x`, r)
	default:
		return string(r)
	}
}

func encodeLiteral(text string) string {
	var quoted strings.Builder
	for _, r := range text {
		quoted.WriteString(escapeRune(r, ""))
	}
	return `"` + quoted.String() + `"`
}

// encodeClass returns a character class for the sorted ranges.
func encodeClass(ranges []runeRange) string {
	if len(ranges) == 0 {
		return emptyLanguage
	}
	text := "["
	// Both engines are fastest with a negated class, but handle one correctly only if it lists ASCII characters alone.
	if last := ranges[len(ranges)-1]; last.lo <= utf8.RuneSelf && last.hi == unicode.MaxRune && last.lo > 0 {
		text, ranges = "[^", findGaps(ranges)
	}
	for _, s := range ranges {
		text += escapeRune(s.lo, "[]^-")
		if s.hi > s.lo {
			text += "-" + escapeRune(s.hi, "[]^-")
		}
	}
	return text + "]"
}

// findGaps returns the characters before and between ranges.
func findGaps(ranges []runeRange) (gaps []runeRange) {
	next := rune(0)
	for _, s := range ranges {
		if s.lo > next {
			gaps = append(gaps, runeRange{next, s.lo - 1})
		}
		next = s.hi + 1
	}
	return gaps
}

// appendRange appends lo to hi, which follow all of ranges. No text contains a
// surrogate, so ranges are merged across the surrogates.
func appendRange(ranges []runeRange, lo, hi rune) []runeRange {
	if n := len(ranges) - 1; n >= 0 && (ranges[n].hi+1 == lo || utf16.IsSurrogate(ranges[n].hi+1) && utf16.IsSurrogate(lo-1)) {
		ranges[n].hi = hi
		return ranges
	}
	return append(ranges, runeRange{lo, hi})
}

// A transition is the characters that lead from one state to another.
type transition struct {
	to    dfa.State
	chars []runeRange
}

func listTransitions(d *dfa.DFA, from dfa.State) (transitions []transition) {
	indexByState := map[dfa.State]int{}
	for edge := range d.Edges(from, 0, unicode.MaxRune) {
		if _, ok := indexByState[edge.To]; !ok {
			indexByState[edge.To], transitions = len(transitions), append(transitions, transition{to: edge.To})
		}
		f := &transitions[indexByState[edge.To]]
		f.chars = appendRange(f.chars, edge.Lo, edge.Hi)
	}
	return transitions
}

// A charEncoding selects how the characters of an automaton are encoded.
type charEncoding int

const (
	encodingText   charEncoding = iota
	encodingString              // with JSON escapes, followed by the closing quote
	encodingNumber              // like encodingText, with each run of digits bounded by maxDigits
)

// maxDigits is the longest run of digits.
const maxDigits = 64

// A countedState is a state of an automaton with the number of characters that may still follow.
type countedState struct {
	d              *dfa.DFA
	state          dfa.State
	remainingChars int // negative if unbounded
}

func (p countedState) advance(to dfa.State) (next countedState, ok bool) {
	return countedState{p.d, to, max(-1, p.remainingChars-1)}, p.remainingChars < 0 || p.d.Distance(to) < p.remainingChars
}

// maxStates bounds the rules for one automaton of a schema.
const maxStates = 600

// isWithinLimits reports whether the states reachable from p are within maxStates and maxTextRules.
func (w *writer) isWithinLimits(p countedState) bool {
	seen, textRuleCount := map[countedState]bool{p: true}, 0
	for queue := []countedState{p}; len(queue) > 0 && len(seen) <= maxStates; queue = queue[1:] {
		if current := queue[0]; current.remainingChars != 0 && p.d.Step(current.state, 'e') != dfa.Dead &&
			p.d.Step(current.state, ' ') != dfa.Dead {
			textRuleCount++
		}
		for edge := range p.d.Edges(queue[0].state, 0, unicode.MaxRune) {
			if next, ok := queue[0].advance(edge.To); ok && !seen[next] {
				seen[next], queue = true, append(queue, next)
			}
		}
	}
	return len(seen) <= maxStates && textRuleCount <= w.maxTextRules
}

func (w *writer) encodeAutomaton(d *dfa.DFA, encoding charEncoding) string {
	return w.encodeState(countedState{d, d.Start, -1}, encoding)
}

func (w *writer) encodeState(p countedState, encoding charEncoding) string {
	type key struct {
		countedState
		charEncoding
	}
	return w.defineRule(key{p, encoding}, func() string {
		var options []string
		digitRun := emptyString
		for _, f := range listTransitions(p.d, p.state) {
			switch next, ok := p.advance(f.to); {
			case !ok:
			case encoding == encodingNumber && next == p:
				digitRun = w.encodeRepeat(encodeClass(f.chars), 0, maxDigits)
			case encoding == encodingString:
				unescaped, escaped := w.encodeStringChars(f.chars)
				rest := w.encodeState(next, encoding)
				options = append(options, joinSequence(unescaped, rest), joinSequence(escaped, rest))
			default:
				options = append(options, joinSequence(encodeClass(f.chars), w.encodeState(next, encoding)))
			}
		}
		if p.d.Accepts(p.state) && encoding == encodingString {
			options = append(options, quote)
		} else if p.d.Accepts(p.state) {
			options = append(options, emptyString)
		}
		if digitRun != emptyString {
			return joinSequence(digitRun, w.encodeChoice(options...))
		}
		return joinAlternatives(options...)
	})
}

var shortEscapes = map[rune]string{'"': `"`, '\\': `\`, '\b': "b", '\f': "f", '\n': "n", '\r': "r", '\t': "t"}

// encodeStringChars returns expressions that match one of chars inside a JSON string.
// A character that needs an escape has exactly one encoding.
func (w *writer) encodeStringChars(chars []runeRange) (unescaped, escaped string) {
	var unescapedRanges []runeRange
	var escapes []string
	for _, s := range chars {
		r := s.lo
		for ; r <= min(s.hi, '\\'); r++ {
			if shortEscape, ok := shortEscapes[r]; ok {
				escapes = append(escapes, encodeLiteral(shortEscape))
			} else if r < ' ' {
				escapes = append(escapes, encodeLiteral(fmt.Sprintf("u%04x", r)))
			} else {
				unescapedRanges = appendRange(unescapedRanges, r, r)
			}
		}
		if r <= s.hi {
			unescapedRanges = appendRange(unescapedRanges, r, s.hi)
		}
	}
	return encodeClass(unescapedRanges), joinSequence(`"\\"`, w.encodeChoice(escapes...))
}
