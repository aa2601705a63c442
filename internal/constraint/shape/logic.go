package shape

import (
	"slices"

	"github.com/llamada/llamada/internal/constraint/schema"
)

var valueKinds = [...]schema.Kind{
	Null: schema.Null, True: schema.Bool, False: schema.Bool, Number: schema.Number,
	String: schema.String, Array: schema.Array, Object: schema.Object,
}

// restrict returns the subsets of shapes that satisfy n.
func (cp *compiler) restrict(shapes []*Shape, n *schema.Node) []*Shape {
	if n == nil || len(shapes) == 0 {
		return shapes
	}
	if slices.Contains(cp.chain, n) {
		cp.unsatisfiableKeyword = keyword{cp.chain[len(cp.chain)-1], "$ref"}
		return nil // a reference cycle that consumes no input, which the validator also rejects
	}
	cp.work += len(shapes)
	if cp.work > maxWork || len(cp.chain) == maxChainLength {
		return markAllUnenforced(shapes, keyword{n, getFirstKeyword(n)})
	}
	cp.chain = append(cp.chain, n)
	result := cp.restrictLogic(cp.restrict(cp.restrictAssertions(shapes, n), n.Ref), n)
	cp.chain = cp.chain[:len(cp.chain)-1]
	if i := slices.IndexFunc(shapes, func(s *Shape) bool { return s.Kind == Null }); n.Nullable && i >= 0 {
		return normalizeUnion(append(slices.Clip(result), shapes[i]))
	}
	return result
}

func getFirstKeyword(n *schema.Node) string {
	if n.Source == nil || len(n.Source.Items) == 0 {
		return "const"
	}
	return n.Source.Items[0].Key
}

func markAllUnenforced(shapes []*Shape, k keyword) []*Shape {
	return mapShapes(shapes, func(s *Shape) *Shape { return s.markUnenforced(k) })
}

// recordIfEmptied records the keyword name of n as unsatisfiable if it reduced before to an empty after.
func (cp *compiler) recordIfEmptied(before, after []*Shape, n *schema.Node, name string) []*Shape {
	if len(before) > 0 && len(after) == 0 {
		cp.unsatisfiableKeyword = keyword{n, name}
	}
	return after
}

// recordIfRemoved is recordIfEmptied for one shape.
func (cp *compiler) recordIfRemoved(before, after *Shape, n *schema.Node, name string) *Shape {
	if before != nil && after == nil {
		cp.unsatisfiableKeyword = keyword{n, name}
	}
	return after
}

// restrictAssertions applies the keywords of n other than $ref and the logical operators.
func (cp *compiler) restrictAssertions(shapes []*Shape, n *schema.Node) []*Shape {
	shapes = cp.recordIfEmptied(shapes, mapShapes(shapes, func(s *Shape) *Shape { return restrictTypes(s, n.Types) }), n, "type")
	if n.Enum != nil {
		shapes = cp.recordIfEmptied(shapes, cp.intersectEnum(shapes, n.Enum.Items), n, "enum")
	}
	if n.Const != nil {
		shapes = cp.recordIfEmptied(shapes, cp.intersectEnum(shapes, []schema.Value{*n.Const}), n, "const")
	}
	if n.UnresolvedRefKeyword != "" {
		shapes = markAllUnenforced(shapes, keyword{n, n.UnresolvedRefKeyword})
	}
	return mapShapes(shapes, func(s *Shape) *Shape {
		switch {
		case s.Kind == Number && n.Number != nil:
			return cp.restrictNumber(s, n)
		case s.Kind == String && n.String != nil:
			return cp.restrictString(s, n)
		case s.Kind == Array && n.Array != nil:
			return cp.restrictArray(s, n)
		case s.Kind == Object && n.Object != nil:
			return cp.restrictObject(s, n)
		default:
			return s
		}
	})
}

func restrictTypes(s *Shape, types schema.Types) *Shape {
	switch {
	case types.Has(valueKinds[s.Kind]):
		return s
	case s.Kind != Number || types&schema.Integer == 0:
		return nil
	case s == anyNumber:
		return anyInteger
	default:
		return s.intersectRange(numberRange{isInteger: true})
	}
}

func (cp *compiler) restrictLogic(shapes []*Shape, n *schema.Node) []*Shape {
	if logic := n.Logic; logic != nil {
		for _, part := range logic.AllOf {
			shapes = cp.restrict(shapes, part)
		}
		if logic.AnyOf != nil {
			shapes = cp.limitUnion(shapes, cp.restrictAnyOf(shapes, logic.AnyOf), maxUnionSize, keyword{n, "anyOf"})
		}
		if logic.OneOf != nil {
			shapes = cp.limitUnion(shapes, cp.restrictOneOf(shapes, n), maxUnionSize, keyword{n, "oneOf"})
		}
		if logic.Not != nil {
			shapes = cp.excludeWithLimit(shapes, logic.Not, keyword{n, "not"})
		}
		if logic.If != nil && (logic.Then != nil || logic.Else != nil) {
			shapes = cp.restrictConditional(shapes, n)
		}
	}
	if n.Object != nil {
		for _, d := range n.Object.Dependencies {
			shapes = cp.restrictDependency(shapes, n, d)
		}
	}
	return shapes
}

// limitUnion returns after, the result of applying k to before. Past limit shapes, it returns before with k unenforced.
func (cp *compiler) limitUnion(before, after []*Shape, limit int, k keyword) []*Shape {
	after = normalizeUnion(after)
	if len(after) > max(limit, len(before)) {
		return markAllUnenforced(before, k)
	}
	return cp.recordIfEmptied(before, cp.mergePatterns(after, k), k.node, k.name)
}

func (cp *compiler) restrictAnyOf(shapes []*Shape, branches []*schema.Node) (result []*Shape) {
	for _, branch := range branches {
		result = append(result, cp.restrict(shapes, branch)...)
	}
	return result
}

func (cp *compiler) restrictOneOf(shapes []*Shape, n *schema.Node) (result []*Shape) {
	k, branches := keyword{n, "oneOf"}, n.Logic.OneOf
	if areDistinctConstants(branches) {
		return cp.restrictAnyOf(shapes, branches)
	}
	for i, branch := range branches {
		branchShapes := cp.restrict(shapes, branch)
		excludeOtherBranches := func(limit int) ([]*Shape, bool) {
			rest := branchShapes
			for j := 0; j < len(branches) && len(rest) > 0; j++ {
				if j != i {
					rest = cp.exclude(rest, branches[j], k)
				}
				if len(rest) > len(branchShapes)+limit || cp.negationWork > maxNegationWork {
					return nil, false
				}
			}
			return rest, true
		}
		rest, ok := excludeOtherBranches(maxCases / 4)
		if !ok {
			wasAllowed := cp.allowsUnderapproximation
			cp.allowsUnderapproximation = true
			rest, ok = excludeOtherBranches(maxCases)
			cp.allowsUnderapproximation = wasAllowed
		}
		if !ok {
			rest = markAllUnenforced(branchShapes, k)
		}
		result = append(result, rest...)
	}
	return result
}

// areDistinctConstants detects an enum written as const branches, which needs no pairwise comparison.
func areDistinctConstants(branches []*schema.Node) bool {
	seen := map[string]bool{}
	for _, b := range branches {
		if b.Const == nil || b.Const.Kind > schema.String || b.Nullable {
			return false
		}
		text := b.Const.Text
		if b.Const.Kind == schema.Number {
			text = b.Const.Rat().RatString()
		}
		if seen[text] {
			return false
		}
		seen[text] = true
	}
	return true
}

func (cp *compiler) restrictConditional(shapes []*Shape, n *schema.Node) []*Shape {
	k, logic := keyword{n, "if"}, n.Logic
	// Then and else are applied first, so that the condition is evaluated against the properties that they declare.
	thenShapes := cp.restrict(cp.restrict(shapes, logic.Then), logic.If)
	elseShapes := cp.exclude(cp.restrict(shapes, logic.Else), logic.If, k)
	return cp.limitUnion(shapes, slices.Concat(thenShapes, elseShapes), maxCases, k)
}

func (cp *compiler) restrictDependency(shapes []*Shape, n *schema.Node, d schema.Dependency) []*Shape {
	if cp.negationWork > maxNegationWork {
		return markAllUnenforced(shapes, keyword{n, d.Keyword})
	}
	var cases []*Shape
	for _, s := range shapes {
		if s.Kind != Object {
			cases = append(cases, s)
			continue
		}
		withProperty := cp.requireProperty(s, d.Name)
		for _, name := range d.Required {
			withProperty = cp.requireProperty(withProperty, name)
		}
		cases = append(cases, cp.forbidProperty(s, d.Name))
		if withProperty != nil {
			cases = append(cases, cp.restrict([]*Shape{withProperty}, d.Schema)...)
		}
	}
	return cp.limitUnion(shapes, cases, maxCases, keyword{n, d.Keyword})
}
