package shape

import (
	"regexp/syntax"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/schema"
)

func (cp *compiler) restrictString(s *Shape, n *schema.Node) *Shape {
	rules := n.String
	s = cp.restrictCount(s, rules.Length, n, "Length")
	if p := rules.Pattern; p != nil {
		k := keyword{n, "pattern"}
		text, length, isRepeatedClass := cp.splitRepeatedClass(p)
		if !isRepeatedClass {
			text, length = cp.compilePattern(p), schema.AnyCount
		}
		s = cp.recordIfRemoved(s, cp.filterStrings(s.intersectCount(length), text, true, k), n, k.name)
		if !p.IsExact {
			s = s.markUnenforced(k)
		}
	}
	if rules.Format != "" {
		k := keyword{n, "format"}
		text, length := lookupFormat(rules.Format)
		s = cp.recordIfRemoved(s, cp.filterStrings(s.intersectCount(length), text, true, k), n, k.name)
	}
	return s
}

func (cp *compiler) restrictCount(s *Shape, c schema.Count, n *schema.Node, keywordSuffix string) *Shape {
	bounded := s.intersectCount(c)
	if bounded == nil && s.intersectCount(schema.Count{Max: c.Max}) == nil {
		return cp.recordIfRemoved(s, nil, n, "max"+keywordSuffix)
	} else if bounded == nil {
		return cp.recordIfRemoved(s, nil, n, "min"+keywordSuffix)
	}
	return cp.recordIfRemoved(s, cp.foldMinLength(bounded, keyword{n, "minLength"}), n, "minLength")
}

func (cp *compiler) negateString(result *violations, rules *schema.StringRules) {
	for _, part := range result.shape.excludeCount(rules.Length) {
		result.add(cp.foldMinLength(part, cp.negatedBy))
	}
	if p := rules.Pattern; p != nil && p.IsExact {
		result.add(cp.filterStrings(result.shape, cp.compilePattern(p), false, cp.negatedBy))
	}
	// A format's automaton omits some rare valid strings, so its complement would include valid ones.
	result.isUnrepresentable = result.isUnrepresentable || rules.Format != "" || rules.Pattern != nil && !rules.Pattern.IsExact
}

// compilePattern returns the automaton of the clauses of p, or nil.
func (cp *compiler) compilePattern(p *schema.Pattern) *dfa.DFA {
	return cp.getAutomaton(p, func(b *dfa.Budget) *dfa.DFA { return CompileClauses(b, p, dfa.CompileSearch) })
}

// CompileClauses returns the automaton of the clauses of p, or nil if the budget is exhausted.
// The last clause is the pattern's body, and is compiled with compileBody.
func CompileClauses(b *dfa.Budget, p *schema.Pattern, compileBody func(*dfa.Budget, *syntax.Regexp) *dfa.DFA) *dfa.DFA {
	if len(p.Clauses) == 0 {
		return nil
	}
	last := len(p.Clauses) - 1
	text := compileBody(b, p.Clauses[last].Expr)
	for _, clause := range p.Clauses[:last] {
		switch part := dfa.CompileSearch(b, clause.Expr); {
		case text == nil || part == nil:
			return nil
		case clause.IsNegated:
			text = text.Subtract(b, part)
		default:
			text = text.Intersect(b, part)
		}
	}
	return text
}

// maxUnrolledRepeat is the count above which a repetition uses a length counter instead of states.
const maxUnrolledRepeat = 40

// splitRepeatedClass rewrites a pattern such as ^[a-z]{1,255}$ as ^[a-z]*$ and length bounds.
func (cp *compiler) splitRepeatedClass(p *schema.Pattern) (*dfa.DFA, schema.Count, bool) {
	if len(p.Clauses) != 1 {
		return nil, schema.AnyCount, false
	}
	expr := p.Clauses[0].Expr
	if expr.Op != syntax.OpConcat || len(expr.Sub) != 3 || expr.Sub[0].Op != syntax.OpBeginText || expr.Sub[2].Op != syntax.OpEndText {
		return nil, schema.AnyCount, false
	}
	repeat := expr.Sub[1]
	if repeat.Op != syntax.OpRepeat || repeat.Max <= maxUnrolledRepeat ||
		repeat.Sub[0].Op != syntax.OpCharClass && repeat.Sub[0].Op != syntax.OpAnyChar {
		return nil, schema.AnyCount, false
	}
	text := cp.getAutomaton(repeat, func(b *dfa.Budget) *dfa.DFA {
		return dfa.CompileAnchored(b, &syntax.Regexp{Op: syntax.OpStar, Sub: repeat.Sub})
	})
	return text, schema.Count{Min: repeat.Min, Max: repeat.Max}, true
}

// filterStrings returns the strings of s that set accepts or, if keepsMatches is false, rejects.
// If set is nil or the result is too large, it marks k as unenforced.
func (cp *compiler) filterStrings(s *Shape, set *dfa.DFA, keepsMatches bool, k keyword) *Shape {
	if s == nil || set == nil {
		return s.markUnenforced(k)
	}
	if s.EnumValues != nil {
		return s.filterEnum(func(value string) bool { return set.Matches(value) == keepsMatches })
	}
	type product struct {
		a, b         *dfa.DFA
		keepsMatches bool
	}
	text := dfa.AnyString
	if s.Automaton != nil {
		text = s.Automaton
	}
	return cp.withAutomaton(s, k, cp.getAutomaton(product{text, set, keepsMatches}, func(b *dfa.Budget) *dfa.DFA {
		if keepsMatches {
			return text.Intersect(b, set)
		}
		return text.Subtract(b, set)
	}))
}

func (cp *compiler) withAutomaton(s *Shape, k keyword, text *dfa.DFA) *Shape {
	if text == nil {
		return s.markUnenforced(k)
	}
	if text.Start == dfa.Dead || text.Distance(text.Start) > s.Max {
		return nil
	}
	s = s.clone()
	s.Automaton = text
	return cp.foldMinLength(s, k)
}

// foldMinLength moves the minimum length into the automaton, where it cannot cause a dead end.
// The maximum length remains a counter.
func (cp *compiler) foldMinLength(s *Shape, k keyword) *Shape {
	if s == nil || s.Automaton == nil || s.Min == 0 {
		return s
	}
	type minLengthKey struct {
		automaton *dfa.DFA
		minLength int
	}
	minLength := s.Min
	s = s.clone()
	s.Min = 0
	if minLength <= s.Automaton.Distance(s.Automaton.Start) {
		return s
	}
	return cp.withAutomaton(s, k, cp.getAutomaton(minLengthKey{s.Automaton, minLength},
		func(b *dfa.Budget) *dfa.DFA { return s.Automaton.WithMinLength(b, minLength) }))
}
