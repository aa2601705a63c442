package shape

import (
	"slices"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/schema"
)

// finalize evaluates every set that is reachable from root, and removes the shapes that have no value.
func (cp *compiler) finalize(root *Set) ([]UnenforcedKeyword, error) {
	sets := collectSets(root, func(set *Set) {
		cp.ensureEvaluated(set)
		for _, s := range set.Shapes {
			cp.finalizeShape(s)
		}
	})
	// Depths start at unsatisfiableDepth and only decrease, so a value that must contain itself remains unsatisfiable.
	for changed := true; changed; {
		changed = false
		for _, set := range slices.Backward(sets) {
			for _, s := range set.Shapes {
				if depth := s.computeMinDepth(); depth != s.Depth {
					s.Depth = depth
				}
				if s.Depth < set.Depth {
					set.Depth, changed = s.Depth, true
				}
			}
		}
	}
	if root.Depth == unsatisfiableDepth {
		return nil, explainUnsatisfiable(root, cp.mode == ModeArguments)
	}
	return pruneUnsatisfiable(root), nil
}

// collectSets lists the sets that are reachable from root, parents first. It calls visit on each before reading its shapes.
func collectSets(root *Set, visit func(*Set)) []*Set {
	sets, seen := []*Set{root}, map[*Set]bool{root: true, universalSet: true, emptySet: true, nil: true}
	enqueue := func(set *Set) {
		if !seen[set] {
			seen[set], sets = true, append(sets, set)
		}
	}
	for i := 0; i < len(sets); i++ {
		visit(sets[i])
		for _, s := range sets[i].Shapes {
			enqueue(s.Items)
			for _, item := range s.Prefix {
				enqueue(item)
			}
			for _, p := range s.Properties {
				enqueue(p.Value)
			}
			for _, e := range s.AdditionalProperties {
				enqueue(e.Value)
			}
		}
	}
	return sets
}

// finalizeShape computes the fields of s that are known only after every keyword has been applied.
func (cp *compiler) finalizeShape(s *Shape) {
	if s.isFinalized {
		return
	}
	s.isFinalized = true
	switch {
	case s.Kind == Number && s.EnumValues == nil && s.Automaton == nil:
		cp.compileNumber(s)
	case s.Kind == String:
		s.IsAlwaysExtensible = s.EnumValues == nil && s.Max == schema.Unbounded && (s.Automaton == nil || s.Automaton.IsAlwaysExtensible())
	case s.Kind == Array && s.uniqueKeyword.node != nil && s.Max > 1:
		cp.finalizeUniqueItems(s)
	case s.Kind == Object:
		cp.finalizeObject(s)
	}
}

func (cp *compiler) finalizeUniqueItems(s *Shape) {
	cp.ensureEvaluated(s.Items)
	if items := s.Items.Shapes; len(s.Prefix) == 0 && len(items) == 1 && items[0].Kind == String {
		cp.finalizeShape(items[0])
		if items[0].EnumValues != nil {
			s.Max = min(s.Max, len(items[0].EnumValues))
		}
		s.IsUnique = items[0].IsAlwaysExtensible || items[0].EnumValues != nil
	}
	if !s.IsUnique {
		s.unenforced = &keywordList{s.uniqueKeyword, s.unenforced}
	}
}

func (cp *compiler) finalizeObject(s *Shape) {
	for _, e := range s.AdditionalProperties {
		cp.finalizeShape(e.Names)
	}
	allowedCount := 0
	for _, p := range s.Properties {
		if p.Value != emptySet {
			allowedCount++
		}
	}
	if cp.mode != ModeExact && s.hasDeclaredProperties && s.Min <= allowedCount {
		s.AdditionalProperties = slices.DeleteFunc(slices.Clone(s.AdditionalProperties),
			func(e AdditionalProperty) bool { return !e.isExplicit })
	}
}

func (s *Shape) computeMinDepth() int {
	depth := 0
	switch {
	case s.Min > s.Max, s.Automaton != nil && s.Automaton.Start == dfa.Dead:
		return unsatisfiableDepth
	case s.Kind == Array:
		for i := range min(s.Min, len(s.Prefix)+1) {
			depth = max(depth, s.Item(i).Depth)
		}
	case s.Kind == Object:
		for _, p := range s.Properties {
			if p.IsRequired {
				depth = max(depth, p.Value.Depth)
			}
		}
		for s.Min > s.RequiredCount && depth < unsatisfiableDepth && s.countAvailableProperties(depth) < s.Min {
			depth++
		}
	default:
		return 0
	}
	return min(depth+1, unsatisfiableDepth)
}

// countAvailableProperties counts, up to Min, the properties that s can have with values of at most depth.
func (s *Shape) countAvailableProperties(depth int) int {
	usedNames := map[string]bool{}
	count := 0
	for i, p := range s.Properties {
		usedNames[s.EnumValues[i]] = true
		if p.Value.Depth <= depth {
			count++
		}
	}
	for _, e := range s.AdditionalProperties {
		if e.Value.Depth > depth {
			continue
		}
		if e.Names.IsAlwaysExtensible {
			return s.Min
		}
		e.Names.enumerateStrings("", func(name string) bool {
			if !usedNames[name] {
				usedNames[name] = true
				count++
			}
			return count < min(s.Min, maxEnumeratedNames)
		})
	}
	return count
}

// maxEnumeratedNames bounds the search for enough distinct names to satisfy minProperties.
const maxEnumeratedNames = 10_000

// enumerateStrings yields the strings of s that begin with prefix, until yield returns false.
func (s *Shape) enumerateStrings(prefix string, yield func(string) bool) bool {
	if s.EnumValues != nil {
		return !slices.ContainsFunc(s.EnumValues, func(value string) bool { return !yield(value) })
	}
	text := s.Automaton
	if text == nil {
		text = dfa.AnyString
	}
	// The search is breadth-first, since a depth-first one could follow a cycle without end.
	type searchNode struct {
		text   string
		state  dfa.State
		length int
	}
	for queue := []searchNode{{prefix, text.Start, 0}}; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		if text.Accepts(p.state) && p.length >= s.Min && !yield(p.text) {
			return false
		}
		for e := range text.Edges(p.state, 0, '\U0010ffff') {
			for r := e.Lo; r <= e.Hi && len(queue) <= maxEnumeratedNames && p.length+1+text.Distance(e.To) <= s.Max; r++ {
				queue = append(queue, searchNode{p.text + string(r), e.To, p.length + 1})
			}
		}
	}
	return true
}

// pruneUnsatisfiable removes the shapes that have no value, and returns the unenforced keywords of the others.
func pruneUnsatisfiable(root *Set) (unenforced []UnenforcedKeyword) {
	seen := map[keyword]bool{}
	collectUnenforced := func(s *Shape) {
		for n := s.unenforced; n != nil; n = n.next {
			if !seen[n.keyword] {
				seen[n.keyword] = true
				unenforced = append(unenforced, UnenforcedKeyword{n.node.Path(), n.name})
			}
		}
	}
	collectSets(root, func(set *Set) {
		if len(set.terms) > 0 {
			set.Source = set.terms[0].node.Source
		}
		set.terms = nil
		set.Shapes = mapShapes(set.Shapes, func(s *Shape) *Shape {
			if s.Depth == unsatisfiableDepth {
				return nil
			}
			collectUnenforced(s)
			for _, e := range s.AdditionalProperties {
				collectUnenforced(e.Names)
			}
			return s
		})
	})
	return unenforced
}
