package mask

import (
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/dfa"
)

// isAvailable reports whether the enum value of c at valueIndex may be written here.
func (s *jsonState) isAvailable(c *cursor, valueIndex int32) bool {
	switch c.role {
	case roleDeclaredName:
		f, p := &s.level.frames[c.frameIndex], &c.shape.Properties[valueIndex]
		return (f.writtenProperties == nil || f.writtenProperties[valueIndex>>6]>>(valueIndex&63)&1 == 0) &&
			(p.IsRequired || s.level.allowsDepth(p.Value.Depth) && s.level.hasCapacity(f))
	case roleUniqueName:
		return !s.isUsedName(c, c.shape.EnumValues[valueIndex])
	default:
		return true
	}
}

// seekAvailableValue advances c to its first available enum value, and reports whether there is one.
func (s *jsonState) seekAvailableValue(c *cursor) bool {
	for c.position < c.end && !s.isAvailable(c, c.position) {
		c.position++
	}
	return c.position < c.end
}

func (s *jsonState) isUsedName(c *cursor, text string) bool {
	for n := s.level.usedNames; n != nil; n = n.next {
		if string(n.text) == text {
			return true
		}
	}
	_, isDeclared := slices.BinarySearch(s.level.frames[c.frameIndex].shape.EnumValues, text)
	return isDeclared
}

// listUsedSuffixes yields the suffix after prefix of each used or declared name that starts with prefix.
func (s *jsonState) listUsedSuffixes(c *cursor, prefix string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for n := s.level.usedNames; n != nil; n = n.next {
			if len(n.text) >= len(prefix) && string(n.text[:len(prefix)]) == prefix && !yield(string(n.text[len(prefix):])) {
				return
			}
		}
		values := s.level.frames[c.frameIndex].shape.EnumValues
		i, _ := slices.BinarySearch(values, prefix)
		for i < len(values) && strings.HasPrefix(values[i], prefix) && yield(values[i][len(prefix):]) {
			i++
		}
	}
}

// canCompleteUniquely reports whether text, which has brought c to a live state, can be completed to an unused name.
func (s *jsonState) canCompleteUniquely(c cursor, text string, charCount int) bool {
	hasConflict := false
	for range s.listUsedSuffixes(&c, text) {
		hasConflict = true
		break
	}
	return !hasConflict || c.automaton().Accepts(dfa.State(c.position)) && charCount >= c.shape.Min && !s.isUsedName(&c, text) ||
		s.canAdvance(c, text, charCount, 0, utf8.MaxRune)
}

// canAdvance reports whether c, which has no enum values, can read some character from lo to hi.
func (s *jsonState) canAdvance(c cursor, text string, charCount int, lo, hi rune) bool {
	d := c.automaton()
	for e := range d.Edges(dfa.State(c.position), lo, hi) {
		next := c
		next.position = int32(e.To)
		// Each character that fails here occurs in a used name, so the loop is short.
		for r := e.Lo; r <= e.Hi && charCount+1+d.Distance(e.To) <= c.shape.Max; r++ {
			if !c.canExhaustNames() || s.canCompleteUniquely(next, text+string(r), charCount+1) {
				return true
			}
		}
	}
	return false
}
