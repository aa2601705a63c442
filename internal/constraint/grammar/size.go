package grammar

import (
	"unsafe"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// Size estimates the bytes that the tree retains.
func (t *Tree) Size() int {
	s := sizeCounter{seen: map[any]bool{}}
	for enqueueUnvisited(&s, t); len(s.queue) > 0; {
		part := s.queue[0]
		s.queue = s.queue[1:]
		s.visit(part)
	}
	return s.bytes
}

// A sizeCounter visits each object that is reachable from a tree once.
type sizeCounter struct {
	seen  map[any]bool
	queue []any
	bytes int
}

func enqueueUnvisited[T any](s *sizeCounter, parts ...*T) {
	for _, part := range parts {
		s.bytes += int(unsafe.Sizeof(part))
		if part != nil && !s.seen[part] {
			s.seen[part], s.queue = true, append(s.queue, part)
			s.bytes += int(unsafe.Sizeof(*part))
		}
	}
}

func (s *sizeCounter) visit(part any) {
	switch part := part.(type) {
	case *Tree:
		s.bytes += len(part.Text)
		for _, l := range part.unenforced {
			s.bytes += int(unsafe.Sizeof(l)) + len(l.Path)
		}
		enqueueUnvisited(s, part.Parts...)
		enqueueUnvisited(s, part.Automaton)
		enqueueUnvisited(s, part.Value)
		enqueueUnvisited(s, part.Label)
	case *dfa.DFA:
		s.bytes += part.Size()
	case *shape.Set:
		enqueueUnvisited(s, part.Shapes...)
	case *shape.Shape:
		s.bytes += cap(part.EnumValues)*int(unsafe.Sizeof("")) + cap(part.Properties)*int(unsafe.Sizeof(shape.Property{}))
		enqueueUnvisited(s, part.Automaton)
		enqueueUnvisited(s, part.Items)
		enqueueUnvisited(s, part.Prefix...)
		for _, p := range part.Properties {
			enqueueUnvisited(s, p.Value)
		}
		for _, e := range part.AdditionalProperties {
			enqueueUnvisited(s, e.Names)
			enqueueUnvisited(s, e.Value)
		}
	}
}
