package mask

import (
	"sort"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// A cursor matches a key, string or number against one candidate shape.
type cursor struct {
	shape           *shape.Shape
	position, end   int32 // the range of EnumValues that start with the text so far; without those, position is the automaton's state
	frameIndex      int32 // the frame that the shape belongs to
	additionalIndex int16 // for a key, the index in the frame's AdditionalProperties
	role            cursorRole
}

type cursorRole uint8

const (
	roleValue        cursorRole = iota
	roleDeclaredName            // a declared property name that is not yet written
	roleUniqueName              // a string that is neither used nor a declared property name
)

func newCursor(s *shape.Shape, frameIndex int, r cursorRole) cursor {
	c := cursor{shape: s, end: int32(len(s.EnumValues)), frameIndex: int32(frameIndex), role: r}
	if !c.isEnum() {
		c.position = int32(c.automaton().Start)
	}
	return c
}

func (c *cursor) isEnum() bool { return c.end > 0 }

func (c *cursor) automaton() *dfa.DFA {
	if c.shape.Automaton == nil {
		return dfa.AnyString
	}
	return c.shape.Automaton
}

// canExhaustNames reports whether every completion of a prefix might already be used.
func (c *cursor) canExhaustNames() bool {
	return c.role == roleUniqueName && !c.shape.IsAlwaysExtensible
}

// filterByBytes keeps the enum values that have bytes at offset.
func (c *cursor) filterByBytes(offset int, bytes []byte) {
	for _, b := range bytes {
		values := c.shape.EnumValues[c.position:c.end]
		byteAt := func(i int) int {
			if offset < len(values[i]) {
				return int(values[i][offset])
			}
			return -1
		}
		c.end = c.position + int32(sort.Search(len(values), func(i int) bool { return byteAt(i) > int(b) }))
		c.position += int32(sort.Search(int(c.end-c.position), func(i int) bool { return byteAt(i) >= int(b) }))
		offset++
	}
}
