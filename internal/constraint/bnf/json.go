package bnf

import (
	"encoding/json/jsontext"
	"fmt"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/constraint/shape"
)

const (
	quote         = `"\""`
	unescapedChar = `[^"\\\u0000-\u001f]`
	hexDigit      = `[0-9a-fA-F]`

	// escapeSuffix allows a surrogate only in a pair, which counts as one character.
	escapeSuffix = `["\\/bfnrt] | "u" [0-9a-cefA-CEF] ` + hexDigit + hexDigit + hexDigit + ` | "u" [dD] [0-7] ` + hexDigit + hexDigit +
		` | "u" [dD] [89abAB] ` + hexDigit + hexDigit + ` "\\u" [dD] [c-fC-F] ` + hexDigit + hexDigit

	// indentDepth is the nesting depth whose indentation limit an export applies at every depth, since its rules do not track depth.
	indentDepth = 6

	anyNumber = `"-"? ("0" | [1-9] [0-9]{0,64}) ("." [0-9]{1,64})?`
)

// whitespace matches the whitespace around the members of a container.
var whitespace = fmt.Sprintf(`"" | " " | "\r"? "\n" [ \t]{0,%d}`, grammar.MaxIndentBytes(indentDepth))

func (w *writer) encodeValue(set *shape.Set) string {
	if len(set.Shapes) == 0 {
		return emptyLanguage
	}
	return w.defineRule(set, func() string {
		options := make([]string, len(set.Shapes))
		for i, s := range set.Shapes {
			options[i] = w.encodeShape(s)
		}
		return joinAlternatives(options...)
	})
}

func (w *writer) encodeShape(s *shape.Shape) string {
	switch s.Kind {
	case shape.Null:
		return `"null"`
	case shape.True:
		return `"true"`
	case shape.False:
		return `"false"`
	case shape.Number:
		return w.encodeNumber(s)
	case shape.String:
		return w.encodeString(s)
	case shape.Array:
		return w.defineRule(s, func() string { return w.encodeArray(s) })
	default:
		return w.defineRule(s, func() string { return w.encodeObject(s) })
	}
}

func (w *writer) encodeEnum(values []string, encode func(string) string) string {
	options := make([]string, len(values))
	for i, value := range values {
		options[i] = encode(value)
	}
	return w.encodeChoice(options...)
}

func (w *writer) encodeNumber(s *shape.Shape) string {
	if s.EnumValues != nil {
		return w.encodeEnum(s.EnumValues, encodeLiteral)
	}
	if !w.isWithinLimits(countedState{s.Automaton, s.Automaton.Start, -1}) {
		w.unenforced["multipleOf"] = true
		return w.nameExpression(anyNumber)
	}
	return w.encodeAutomaton(s.Automaton, encodingNumber)
}

// encodeQuoted matches text as a JSON string.
func encodeQuoted(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // a schema's strings are valid UTF-8
	return encodeLiteral(string(quoted))
}

func (w *writer) encodeString(s *shape.Shape) string {
	if s.EnumValues != nil {
		return w.encodeEnum(s.EnumValues, encodeQuoted)
	}
	if s.Automaton != nil {
		start := countedState{s.Automaton, s.Automaton.Start, -1}
		if counted := (countedState{s.Automaton, s.Automaton.Start, s.Max}); s.Max != schema.Unbounded && w.isWithinLimits(counted) {
			start = counted
		} else if s.Max != schema.Unbounded {
			w.unenforced["maxLength"] = true
		}
		if w.isWithinLimits(start) {
			return joinSequence(quote, w.encodeState(start, encodingString))
		}
		w.unenforced["pattern"] = true
	}
	minLength, maxLength := w.clampBounds(s.Count, min(maxRepeatCount, w.maxTextRules-1), "Length")
	return joinSequence(quote, w.encodeStringTail(minLength, maxLength))
}

// encodeStringTail matches minLength to maxLength characters and the closing quote. It defines one rule
// per count, since xgrammar takes most of a second for each mask inside a repetition.
func (w *writer) encodeStringTail(minLength, maxLength int) string {
	return w.defineRule([2]int{minLength, maxLength}, func() string {
		var options []string
		if minLength == 0 {
			options = append(options, quote)
		}
		if maxLength != 0 {
			rest := w.encodeStringTail(max(0, minLength-1), max(-1, maxLength-1))
			options = append(options, joinSequence(unescapedChar, rest), joinSequence(`"\\"`, w.nameExpression(escapeSuffix), rest))
		}
		return joinAlternatives(options...)
	})
}

// clampBounds limits count to limit for encodeRepeat, and records the min or max keyword that it drops.
func (w *writer) clampBounds(count schema.Count, limit int, keywordSuffix string) (minCount, maxCount int) {
	minCount, maxCount = min(count.Min, limit), count.Max
	if count.Min > limit {
		w.unenforced["min"+keywordSuffix] = true
	}
	if maxCount > limit && maxCount != schema.Unbounded {
		w.unenforced["max"+keywordSuffix] = true
	}
	if maxCount > limit {
		maxCount = -1
	}
	return minCount, maxCount
}

func (w *writer) encodeComma() string {
	return w.nameExpression(joinSequence(`","`, w.nameExpression(whitespace)))
}

// encodeContainer encloses members in brackets. If allowsEmpty is set, members may be absent.
func (w *writer) encodeContainer(openingBracket, members, closingBracket string, allowsEmpty bool) string {
	contents := joinSequence(members, w.nameExpression(whitespace), closingBracket)
	if allowsEmpty {
		contents = w.encodeChoice(contents, closingBracket)
	}
	return joinSequence(openingBracket, w.nameExpression(whitespace), contents)
}

func (w *writer) encodeArray(s *shape.Shape) string {
	if s.IsUnique {
		w.unenforced["uniqueItems"] = true
	}
	minCount, maxCount := w.clampBounds(s.Count, maxRepeatCount, "Items")
	prefixLength := max(1, len(s.Prefix))
	if maxCount >= 0 {
		prefixLength = min(prefixLength, maxCount)
	}
	if prefixLength == 0 {
		return w.encodeContainer(`"["`, emptyLanguage, `"]"`, true)
	}
	rest := w.encodeRepeat(joinSequence(w.encodeComma(), w.encodeValue(s.Items)), max(0, minCount-prefixLength), maxCount-prefixLength)
	for i := prefixLength - 1; i > 0; i-- {
		rest = joinSequence(w.encodeComma(), w.encodeValue(s.Item(i)), rest)
		if i >= minCount {
			rest = w.encodeChoice(rest, emptyString)
		}
	}
	return w.encodeContainer(`"["`, joinSequence(w.encodeValue(s.Item(0)), rest), `"]"`, minCount == 0)
}

func (w *writer) encodeObject(s *shape.Shape) string {
	colon := w.nameExpression(`":" " "?`)
	members := w.listMembers(s, func(names *shape.Shape, value *shape.Set) string {
		return joinSequence(w.encodeString(names), colon, w.encodeValue(value))
	})
	return w.encodeContainer(`"{"`, w.encodeMembers(members, w.encodeComma()), `"}"`, s.RequiredCount == 0 && s.Min == 0)
}
