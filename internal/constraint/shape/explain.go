package shape

import (
	"fmt"
	"slices"

	"github.com/llamada/llamada/internal/constraint/schema"
)

// explainUnsatisfiable descends through the required members of set to the keyword that makes it empty.
func explainUnsatisfiable(set *Set, isArguments bool) error {
	newError := func(k keyword, reason string) error {
		if k.node.Source != nil && k.node.Source.Kind == schema.Bool {
			return &schema.Error{Path: k.node.Path(), Reason: reason}
		}
		return &schema.Error{Path: k.node.Path() + "/" + k.name, Reason: reason}
	}
	const unsatisfiable = "no value can satisfy this together with the rest of the schema"
	if isArguments && len(set.Shapes) == 0 && set.unsatisfiableKeyword.name == "type" {
		return newError(set.unsatisfiableKeyword, "a tool's arguments must be an object")
	}
	for level := 0; len(set.Shapes) > 0; level++ {
		s, node := set.Shapes[0], set.terms[0].node
		k, inner := keyword{node, "minProperties"}, emptySet
		switch i := slices.IndexFunc(s.Properties, func(p Property) bool { return p.IsRequired && p.Value.Depth == unsatisfiableDepth }); {
		case s.Kind == Object && i < 0 && s.requiresMaxDepthMember():
			k.name = "required"
		case s.Kind == Number && s.numbers.origin.node != nil:
			k = s.numbers.origin
		case s.Min > s.Max:
			k = s.uniqueKeyword
		case s.Kind == Array:
			k.name = "minItems"
			for i := 0; i < min(s.Min, len(s.Prefix)+1) && inner == emptySet; i++ {
				if s.Item(i).Depth == unsatisfiableDepth {
					inner = s.Item(i)
				}
			}
		case i >= 0:
			k.name, inner = "required", s.Properties[i].Value
		}
		if level == MaxDepth || inner == emptySet && s.requiresMaxDepthMember() {
			return newError(k, fmt.Sprintf("every value would be infinitely recursive, or nested more than %d levels deep", MaxDepth))
		}
		if inner == emptySet {
			return newError(k, unsatisfiable)
		}
		set = inner
	}
	return newError(set.unsatisfiableKeyword, unsatisfiable)
}

// requiresMaxDepthMember reports whether s requires a member of depth MaxDepth, so that s itself exceeds the limit.
func (s *Shape) requiresMaxDepthMember() bool {
	return s.Kind == Array && s.Min > 0 && s.Item(0).Depth == MaxDepth ||
		slices.ContainsFunc(s.Properties, func(p Property) bool { return p.IsRequired && p.Value.Depth == MaxDepth })
}
