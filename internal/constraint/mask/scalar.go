package mask

import (
	"slices"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/shape"
)

func (s *jsonState) beginScalar(p phase, cursors []cursor) bool {
	s.phase, s.cursors, s.text, s.count, s.byteCount, s.whitespace = p, cursors, nil, 0, 0, noWhitespace
	return len(cursors) > 0
}

func (s *jsonState) openScalar(a *arena, kind shape.Kind, p phase) bool {
	l := s.level
	cursors := a.cursors.allocate(a, len(l.frames))
	for i := range l.frames {
		f, role := &l.frames[i], roleValue
		if f.shape != nil && f.shape.IsUnique {
			role = roleUniqueName
		}
		for _, candidate := range f.value.Shapes {
			if candidate.Kind == kind {
				cursors = append(cursors, newCursor(candidate, i, role))
			}
		}
	}
	return s.beginScalar(p, cursors)
}

func (s *jsonState) openKey(a *arena) bool {
	l := s.level
	s.text, s.count = nil, 0
	cursors := a.cursors.allocate(a, 2*len(l.frames))
	for i := range l.frames {
		f := &l.frames[i]
		if len(f.shape.EnumValues) > 0 {
			if c := newCursor(f.shape, i, roleDeclaredName); s.seekAvailableValue(&c) {
				cursors = append(cursors, c)
			}
		}
		for j, additional := range f.shape.AdditionalProperties {
			if !l.hasCapacity(f) || !l.allowsDepth(additional.Value.Depth) {
				continue
			}
			c := newCursor(additional.Names, i, roleUniqueName)
			c.additionalIndex = int16(j)
			if c.isEnum() && s.seekAvailableValue(&c) || !c.isEnum() && (!c.canExhaustNames() || s.canCompleteUniquely(c, "", 0)) {
				cursors = append(cursors, c)
			}
		}
	}
	return s.beginScalar(inKey, cursors)
}

// allowsPartialChar reports whether c can read some completion of the partial character.
func (s *jsonState) allowsPartialChar(c *cursor) bool {
	if c.shape.IsFreeString() && !c.canExhaustNames() {
		return int(s.count) < c.shape.Max
	}
	return s.char.hasAllowedCompletion(c.shape.IsFreeString(), func(lo, hi rune) bool {
		if !c.isEnum() {
			return s.canAdvance(*c, string(s.text), int(s.count), lo, hi)
		}
		for i := c.position; i < c.end; i++ {
			r, size := utf8.DecodeRuneInString(c.shape.EnumValues[i][s.byteCount:])
			if size > 0 && lo <= r && r <= hi && s.isAvailable(c, i) {
				return true
			}
		}
		return false
	})
}

func (s *jsonState) stepString(a *arena, b byte) bool {
	if !s.char.isPending() {
		if b == '"' {
			return s.endScalar(a)
		}
		if ' ' <= b && b < utf8.RuneSelf && b != '\\' {
			return s.readChar(a, rune(b), true)
		}
	}
	previous := s.char
	switch r := s.char.readJSON(b); r {
	case malformedChar:
		return false
	case incompleteChar:
		return slices.ContainsFunc(s.cursors, func(c cursor) bool { return s.allowsPartialChar(&c) })
	default:
		isShortest := r < ' ' || r >= 0x7f || previous.stage == afterBackslash && r != '/'
		return s.readChar(a, r, isShortest)
	}
}

// readChar advances the cursors by r. Only an unconstrained string may contain an unnecessary escape:
// otherwise the next byte would never be unique, and no token could be forced.
func (s *jsonState) readChar(a *arena, r rune, isShortest bool) bool {
	var buffer [utf8.UTFMax]byte
	encoded := utf8.AppendRune(buffer[:0], r)
	offset := int(s.byteCount)
	s.count++
	s.byteCount += int32(len(encoded))
	if len(s.cursors) == 1 && s.cursors[0].role == roleValue && s.cursors[0].shape.IsFreeString() {
		return int(s.count) <= s.cursors[0].shape.Max
	}
	a.work += len(s.cursors)
	remaining := a.cursors.allocate(a, len(s.cursors))
	for _, c := range s.cursors {
		if c.role == roleUniqueName && len(s.text) == offset {
			a.work += offset / 64
			s.text = append(append(a.bytes.allocate(a, int(s.byteCount)), s.text...), encoded...)
		}
		var isLive bool
		if c.isEnum() {
			c.filterByBytes(offset, encoded)
			isLive = isShortest && s.seekAvailableValue(&c)
		} else {
			d := c.automaton()
			state := d.Step(dfa.State(c.position), r)
			c.position = int32(state)
			isLive = state != dfa.Dead && int(s.count)+d.Distance(state) <= c.shape.Max && (isShortest || c.shape.Automaton == nil) &&
				(!c.canExhaustNames() || s.canCompleteUniquely(c, string(s.text), int(s.count)))
		}
		if isLive {
			remaining = append(remaining, c)
		}
	}
	s.cursors = remaining
	return len(remaining) > 0
}

// isComplete reports whether c allows the scalar to end here.
func (s *jsonState) isComplete(c cursor) bool {
	if c.isEnum() {
		return len(c.shape.EnumValues[c.position]) == int(s.byteCount) && s.isAvailable(&c, c.position)
	}
	return c.automaton().Accepts(dfa.State(c.position)) && int(s.count) >= c.shape.Min &&
		(c.role != roleUniqueName || !s.isUsedName(&c, string(s.text)))
}

func (s *jsonState) endScalar(a *arena) bool {
	if !slices.ContainsFunc(s.cursors, s.isComplete) {
		return false
	}
	s.endMember(a, s.cursors, s.isComplete)
	return true
}

// endMember ends a key or scalar for the cursors that are complete, of which there must be at least one.
func (s *jsonState) endMember(a *arena, cursors []cursor, isComplete func(cursor) bool) {
	l, isKey := s.level, s.phase == inKey
	s.phase = afterValue
	if isKey {
		s.phase = afterKey
	} else if len(l.frames) == 1 && cursors[0].role == roleValue {
		return
	}
	next := l.cloneEmpty(a, min(len(l.frames), len(cursors)))
	frameIndex := int32(-1)
	for _, c := range cursors {
		if c.frameIndex == frameIndex || !isComplete(c) {
			continue
		}
		frameIndex = c.frameIndex
		f := l.frames[frameIndex]
		if c.role == roleDeclaredName {
			f.addProperty(a, c.position)
		} else if isKey {
			f.value, f.propertyIndex = f.shape.AdditionalProperties[c.additionalIndex].Value, -1
		}
		if c.role == roleUniqueName && next.usedNames == l.usedNames {
			next.usedNames = a.names.allocateCopy(a, usedName{s.text, l.usedNames})
		}
		next.frames = append(next.frames, f)
	}
	if isKey {
		next.memberCount++
	}
	s.level = next
}

var stringPunctuation = newByteSet(`"\`)

func (s *jsonState) computeStringFirstSet() byteSet {
	if s.char.stage == inUTF8 {
		return byteSet{2: allBytes[2]}
	}
	set := stringPunctuation
	for i := range s.cursors {
		c := &s.cursors[i]
		if !c.isEnum() || s.char.isPending() {
			return allBytes
		}
		for _, value := range c.shape.EnumValues[c.position:c.end] {
			if int(s.byteCount) < len(value) {
				set.add(value[s.byteCount])
			}
		}
	}
	return set
}

// allowsSubtree reports whether the scalar can read every token below n, based on the subtree's character set alone.
func (s *jsonState) allowsSubtree(n *node) bool {
	if s.phase < inKey || s.phase == inLiteral || s.char.isPending() || n.charSet > dfa.CharSetUnescaped {
		return false
	}
	for i := range s.cursors {
		if c := &s.cursors[i]; !c.isEnum() && !c.canExhaustNames() &&
			n.isFullyAllowed(&c.automaton().Summaries()[c.position], c.shape.Max-int(s.count)) {
			return true
		}
	}
	return false
}
