package mask

import (
	"cmp"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// followJSON extends p through the JSON leaf that next continues. It branches after each value, on a comma or a closing bracket.
func (f *pathFinder) followJSON(s jsonState, next *continuation, p partialPath) {
	for f.takeStep() {
		if s.isFinished() {
			f.followThreads(f.getFrontier(next).threads, p)
			return
		}
		depth := next.getScope().depth + int(s.level.depth)
		p.visitDepth(depth)
		var text string
		switch s.phase {
		case inNumber, afterValue:
			if branch, branchPath := s, p; !p.isOpened && branch.step(&f.arena, ',') {
				branchPath.appendByte(',')
				f.followJSON(branch, next, branchPath)
			}
			text = string(cmp.Or(s.predictWhitespace(s.level.depth-1), s.level.closingBracket()))
		case inKey:
			field := f.selectField(&s)
			p.enterField(field, depth)
			if s.count > 0 || field.Key != "" {
				text = field.Key[s.byteCount:] + `"`
			}
		default:
			if b := s.predictByte(&f.arena); b != 0 {
				text = string([]byte{b})
			}
		}
		if text == "" {
			f.addPath(p, TargetItem)
			return
		}
		for i := range len(text) {
			if !s.step(&f.arena, text[i]) {
				return
			}
		}
		p.appendText(text)
	}
}

// selectField returns the preferred member among those whose key starts with the text so far.
func (f *pathFinder) selectField(s *jsonState) grammar.Field {
	c := &s.cursors[0]
	if c.role != roleDeclaredName {
		return grammar.Field{Key: string(s.text)}
	}
	getField := func(i int32) grammar.Field {
		return grammar.Field{Key: c.shape.EnumValues[i], Property: c.shape.Properties[i]}
	}
	bestField := getField(c.position)
	for i := c.position + 1; i < c.end; i++ {
		if s.isAvailable(c, i) && f.isPreferred(getField(i), bestField) {
			bestField = getField(i)
		}
	}
	return bestField
}

// predictByte returns the most likely next byte in a string or before a value, or zero if the model chooses it.
func (s *jsonState) predictByte(a *arena) byte {
	l := s.level
	switch s.phase {
	case inString:
		return s.predictStringByte()
	case inLiteral:
		return literals[s.count]
	case afterKey:
		return ':'
	case afterOpen, afterComma:
		switch {
		case s.phase == afterOpen && !l.allowsAnotherMember(a):
			return l.closingBracket()
		case l.kind == shape.Array:
			return cmp.Or(s.predictWhitespace(l.depth), predictFirstByte(l.frames[0].shape.Item(int(l.memberCount))))
		default:
			return cmp.Or(s.predictWhitespace(l.depth), '"')
		}
	default:
		if s.phase == afterColon && s.whitespace == noWhitespace && !s.style.isCompact {
			return ' '
		}
		return predictFirstByte(l.frames[0].value)
	}
}

// predictWhitespace returns the next byte of the whitespace before a member or a bracket at depth, or zero if it is complete.
func (s *jsonState) predictWhitespace(depth int16) byte {
	switch {
	case s.whitespace == afterCarriageReturn, s.whitespace == noWhitespace && s.style.indentWidth > 0:
		return '\n'
	case s.whitespace == noWhitespace && s.phase == afterComma && !s.style.isCompact,
		s.whitespace == inIndent && s.count < int32(depth)*int32(s.style.indentWidth):
		return ' '
	default:
		return 0
	}
}

// predictFirstByte returns the opener of a string or a container in values, or zero if it has only other kinds.
func predictFirstByte(values *shape.Set) (firstByte byte) {
	for _, candidate := range values.Shapes {
		switch candidate.Kind {
		case shape.String:
			return '"'
		case shape.Array:
			firstByte = '['
		case shape.Object:
			firstByte = '{'
		default:
		}
	}
	return firstByte
}

// predictStringByte closes a string that has begun, after completing it if it is an enum value.
func (s *jsonState) predictStringByte() byte {
	switch c := s.cursors[0]; {
	case s.count == 0 || s.char.isPending():
		return 0
	case s.isComplete(c):
		return '"'
	case c.isEnum():
		return c.shape.EnumValues[c.position][s.byteCount]
	default:
		return 0
	}
}
