package mask

import (
	"slices"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// A jsonState is a parse state in a JSON value.
//
// All candidate shapes agree on the positions of brackets and quotes. So there is one stack,
// each level of which holds the candidate shapes of one container, and the cost of nested
// unions is their sum instead of their product.
type jsonState struct {
	level      *nestingLevel
	cursors    []cursor // in a string or number: its candidate shapes
	text       []byte   // in a string that must be unique: its content
	char       partialChar
	count      int32 // characters of a scalar, bytes of indentation, or an offset in literals
	byteCount  int32 // bytes of a scalar's content
	phase      phase
	whitespace whitespaceState
	style      formatStyle
}

type phase uint8

const (
	atStart phase = iota
	afterOpen
	afterComma
	afterKey
	afterColon
	afterValue
	inKey
	inString
	inNumber
	inLiteral
)

// A whitespaceState is the whitespace read since the last punctuation: none, a space, or a line break and indentation.
// Allowing only these forms stops a model that repeats whitespace without end.
type whitespaceState uint8

const (
	noWhitespace whitespaceState = iota
	oneSpace
	afterCarriageReturn
	inIndent
)

// A formatStyle is the whitespace style of the value so far. Only paths depend on it.
type formatStyle struct {
	isCompact   bool
	indentWidth uint8 // spaces per level, or zero for single-line JSON
}

func newJSONState(value *shape.Set) *jsonState {
	return &jsonState{level: &nestingLevel{frames: []frame{{value: value}}}}
}

func (s *jsonState) isFinished() bool { return s.level.depth == 0 && s.phase == afterValue }

func (s *jsonState) canEnd() bool {
	return s.level.depth == 0 && (s.phase == afterValue || s.phase == inNumber && slices.ContainsFunc(s.cursors, s.isComplete))
}

const literals = "true\x00false\x00null\x00"

var (
	valueFirstSet       = newByteSet("\"-0123456789[{ftn")
	numberBytes         = newByteSet("0123456789+-.eE")
	whitespaceFirstSets = [...]byteSet{noWhitespace: newByteSet(" \r\n"), afterCarriageReturn: newByteSet("\n"),
		inIndent: newByteSet(" \t")}
)

// computeFirstSet returns a superset of the bytes that can be read next.
func (s *jsonState) computeFirstSet() (set byteSet) {
	switch s.phase {
	case atStart:
		return valueFirstSet
	case afterColon:
		set = valueFirstSet
		set.add(' ')
	case afterKey:
		set.add(':')
	case afterOpen, afterComma:
		set = whitespaceFirstSets[s.whitespace]
		set.add('"')
		set.add(s.level.closingBracket())
		if s.level.kind == shape.Array {
			set.merge(valueFirstSet)
		}
	case afterValue, inNumber:
		set = whitespaceFirstSets[s.whitespace]
		set.add(',')
		set.add(s.level.closingBracket())
		if s.phase == inNumber {
			set.merge(numberBytes)
		}
	case inKey, inString:
		return s.computeStringFirstSet()
	case inLiteral:
		set.add(literals[s.count])
	}
	return set
}

// step reads the byte b, or returns false and leaves the state invalid. Every state that it reaches can be completed.
func (s *jsonState) step(a *arena, b byte) bool {
	switch s.phase {
	case inKey, inString:
		return s.stepString(a, b)
	case inNumber:
		if numberBytes.has(b) {
			return s.readChar(a, rune(b), true)
		}
		return s.endScalar(a) && s.stepAfterValue(a, b)
	case inLiteral:
		s.count++
		if literals[s.count] == 0 {
			s.phase = afterValue
		}
		return b == literals[s.count-1]
	case afterKey:
		s.phase, s.whitespace = afterColon, noWhitespace
		return b == ':'
	case afterColon:
		if b == ' ' {
			return s.stepWhitespace(b)
		}
		s.style.isCompact = s.whitespace == noWhitespace
		return s.openValue(a, b)
	case afterOpen, afterComma:
		return s.stepBeforeMember(a, b)
	case afterValue:
		return s.stepAfterValue(a, b)
	default:
		return s.openValue(a, b)
	}
}

func (s *jsonState) stepWhitespace(b byte) bool {
	switch {
	case s.whitespace == noWhitespace && b == ' ':
		s.whitespace = oneSpace
	case s.whitespace == noWhitespace && b == '\r':
		s.whitespace = afterCarriageReturn
	case (s.whitespace == noWhitespace || s.whitespace == afterCarriageReturn) && b == '\n':
		s.whitespace, s.count = inIndent, 0
	case s.whitespace == inIndent && (b == ' ' || b == '\t'):
		s.count++
		return int(s.count) <= grammar.MaxIndentBytes(int(s.level.depth))
	default:
		return false
	}
	return true
}

func (s *jsonState) stepBeforeMember(a *arena, b byte) bool {
	l := s.level
	switch {
	case b <= ' ':
		return s.stepWhitespace(b)
	case s.whitespace == afterCarriageReturn:
		return false
	case b == l.closingBracket():
		return s.phase == afterOpen && s.closeContainer(a)
	case s.whitespace == inIndent:
		s.style.indentWidth = uint8(s.count / int32(l.depth))
	}
	if l.kind == shape.Object {
		return b == '"' && s.openKey(a)
	}
	if !valueFirstSet.has(b) {
		return false
	}
	next := l.cloneEmpty(a, len(l.frames))
	for _, f := range l.frames {
		if l.hasCapacity(&f) {
			f.value = f.shape.Item(int(l.memberCount))
			next.frames = append(next.frames, f)
		}
	}
	next.memberCount++
	s.level = next
	return s.openValue(a, b)
}

func (s *jsonState) stepAfterValue(a *arena, b byte) bool {
	switch l := s.level; {
	case l.depth == 0:
		return false
	case b == ',':
		s.phase = afterComma
		return s.whitespace == noWhitespace && l.allowsAnotherMember(a)
	case b == l.closingBracket():
		return s.whitespace != afterCarriageReturn && s.closeContainer(a)
	default:
		return b <= ' ' && slices.ContainsFunc(l.frames, l.canClose) && s.stepWhitespace(b)
	}
}

// openValue reads the first byte of a value.
func (s *jsonState) openValue(a *arena, b byte) bool {
	s.whitespace = noWhitespace
	switch b {
	case '{':
		return s.openContainer(a, shape.Object)
	case '[':
		return s.openContainer(a, shape.Array)
	case '"':
		return s.openScalar(a, shape.String, inString)
	case 't':
		return s.openLiteral(a, shape.True, 1)
	case 'f':
		return s.openLiteral(a, shape.False, len("true.f"))
	case 'n':
		return s.openLiteral(a, shape.Null, len("true.false.n"))
	default:
		return valueFirstSet.has(b) && s.openScalar(a, shape.Number, inNumber) && s.readChar(a, rune(b), true)
	}
}

func (s *jsonState) openLiteral(a *arena, kind shape.Kind, offset int) bool {
	s.phase, s.count = inLiteral, int32(offset)
	return s.filterFrames(a, func(frameIndex int) bool {
		return slices.ContainsFunc(s.level.frames[frameIndex].value.Shapes, func(candidate *shape.Shape) bool {
			return candidate.Kind == kind
		})
	})
}

// filterFrames keeps the frames of the current level for which isAllowed returns true, and reports whether any remain.
func (s *jsonState) filterFrames(a *arena, isAllowed func(frameIndex int) bool) bool {
	l := s.level
	if len(l.frames) == 1 {
		return isAllowed(0)
	}
	next := l.cloneEmpty(a, len(l.frames))
	for i := range l.frames {
		if isAllowed(i) {
			next.frames = append(next.frames, l.frames[i])
		}
	}
	s.level = next
	return len(next.frames) > 0
}

func (s *jsonState) openContainer(a *arena, kind shape.Kind) bool {
	l := s.level
	frames := a.frames.allocate(a, len(l.frames))
	var seenShapes shapeSet
	for i := range l.frames {
		if i > 0 && l.frames[i].value == l.frames[i-1].value {
			continue
		}
		for _, candidate := range l.frames[i].value.Shapes {
			if candidate.Kind == kind && l.allowsDepth(candidate.Depth) && !seenShapes.has(candidate) {
				seenShapes.add(candidate)
				frames = append(frames, frame{shape: candidate, missingCount: int32(candidate.RequiredCount)})
			}
		}
	}
	a.work += len(frames)
	if len(frames) == 0 {
		return false
	}
	s.level, s.phase = a.levels.allocateCopy(a, nestingLevel{parent: l, frames: frames, depth: l.depth + 1, kind: kind}), afterOpen
	return true
}

func (s *jsonState) closeContainer(a *arena) bool {
	inner := s.level
	s.level, s.phase, s.whitespace = inner.parent, afterValue, noWhitespace
	var completeShapes shapeSet
	for _, f := range inner.frames {
		if inner.canClose(f) {
			completeShapes.add(f.shape)
		}
	}
	return completeShapes.size > 0 && s.filterFrames(a, func(frameIndex int) bool {
		return slices.ContainsFunc(inner.parent.frames[frameIndex].value.Shapes, completeShapes.has)
	})
}
