package mask

import (
	"slices"

	"github.com/llamada/llamada/internal/constraint/shape"
)

// A nestingLevel is an open array or object or, at depth zero, the position of the root value.
type nestingLevel struct {
	parent      *nestingLevel
	frames      []frame
	usedNames   *usedName // the keys other than declared properties, or the items of an array with uniqueItems
	memberCount int32     // the members started so far
	depth       int16
	kind        shape.Kind
}

// A frame is a candidate shape of a container.
type frame struct {
	shape             *shape.Shape
	value             *shape.Set // the allowed values of the current member
	writtenProperties []uint64   // a bitmask of the Properties written; nil before the first
	missingCount      int32      // the required Properties not yet written
	propertyIndex     int32      // of the current member in Properties, or -1 if it is undeclared
}

// A shapeSet is a set that allocates nothing while it is small, and uses a map once it is large.
type shapeSet struct {
	inline   [8]*shape.Shape
	overflow map[*shape.Shape]bool
	size     int
}

func (s *shapeSet) has(member *shape.Shape) bool {
	return slices.Contains(s.inline[:min(s.size, len(s.inline))], member) || s.overflow != nil && s.overflow[member]
}

func (s *shapeSet) add(member *shape.Shape) {
	s.size++
	switch {
	case s.size <= len(s.inline):
		s.inline[s.size-1] = member
	case s.overflow == nil:
		s.overflow = map[*shape.Shape]bool{member: true}
	default:
		s.overflow[member] = true
	}
}

type usedName struct {
	text []byte
	next *usedName
}

func (l *nestingLevel) closingBracket() byte {
	if l.kind == shape.Object {
		return '}'
	}
	return ']'
}

// cloneEmpty returns a copy of the level with no frames, and capacity for frameCount.
func (l *nestingLevel) cloneEmpty(a *arena, frameCount int) *nestingLevel {
	a.work += frameCount
	next := a.levels.allocateCopy(a, *l)
	next.frames = a.frames.allocate(a, frameCount)
	return next
}

// allowsDepth reports whether a member of this depth stays within shape.MaxDepth.
func (l *nestingLevel) allowsDepth(depth int) bool { return int(l.depth)+depth <= shape.MaxDepth }

// hasCapacity reports whether f allows a member in addition to those that it requires.
func (l *nestingLevel) hasCapacity(f *frame) bool {
	return int(l.memberCount+f.missingCount) < f.shape.Max &&
		(l.kind == shape.Object || l.allowsDepth(f.shape.Item(int(l.memberCount)).Depth))
}

func (l *nestingLevel) canClose(f frame) bool {
	return f.missingCount == 0 && int(l.memberCount) >= f.shape.Min
}

func (l *nestingLevel) allowsAnotherMember(a *arena) bool {
	if l.kind == shape.Object {
		return slices.ContainsFunc(l.frames, func(f frame) bool { return f.missingCount > 0 }) || (&jsonState{level: l}).openKey(a)
	}
	return slices.ContainsFunc(l.frames, func(f frame) bool { return l.hasCapacity(&f) })
}

func (f *frame) addProperty(a *arena, i int32) {
	n := (len(f.shape.Properties) + 63) / 64
	seen := a.bitmaps.allocate(a, n)[:n]
	copy(seen, f.writtenProperties)
	seen[i>>6] |= 1 << (i & 63)
	f.writtenProperties, f.value, f.propertyIndex = seen, f.shape.Properties[i].Value, i
	if f.shape.Properties[i].IsRequired {
		f.missingCount--
	}
}
