package shape

import (
	"slices"

	"github.com/llamada/llamada/internal/constraint/dfa"
)

// maxPatterns bounds the automata that one string is matched against in parallel. Each can cost a vocabulary scan per mask.
const maxPatterns = 16

func hasAutomaton(s *Shape) bool { return s.Kind == String && s.Automaton != nil }

// mergePatterns unites the automata of a union with more than maxPatterns. If the result is inexact, it marks k as unenforced.
func (cp *compiler) mergePatterns(shapes []*Shape, k keyword) []*Shape {
	var automatonShapes []*Shape
	for _, s := range shapes {
		if hasAutomaton(s) {
			automatonShapes = append(automatonShapes, s)
		}
	}
	if len(automatonShapes) <= maxPatterns {
		return shapes
	}
	merged := &Shape{Kind: String}
	merged.Automaton = cp.getAutomaton(merged, func(b *dfa.Budget) *dfa.DFA { return uniteAutomata(b, automatonShapes) })
	for _, s := range automatonShapes {
		merged.Max = max(merged.Max, s.Max)
		merged.inheritUnenforced(s)
	}
	if merged.Automaton == nil || slices.ContainsFunc(automatonShapes, func(s *Shape) bool { return s.Max < merged.Max }) {
		merged = merged.markUnenforced(k)
	}
	return append(slices.DeleteFunc(slices.Clone(shapes), hasAutomaton), merged)
}

// uniteAutomata unites automata by divide and conquer, which keeps the intermediate results small.
func uniteAutomata(b *dfa.Budget, shapes []*Shape) *dfa.DFA {
	if len(shapes) == 1 {
		return shapes[0].Automaton
	}
	left, right := uniteAutomata(b, shapes[:len(shapes)/2]), uniteAutomata(b, shapes[len(shapes)/2:])
	if left == nil || right == nil {
		return nil
	}
	return left.Union(b, right)
}
