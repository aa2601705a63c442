package bnf

import (
	"errors"
	"slices"

	"github.com/llamada/llamada/internal/constraint/grammar"
)

var errLeftRecursion = errors.New("the grammar has indirect left recursion, or an unbounded repetition of a rule that can be empty")

// removeLeftRecursion rewrites each rule a: a x | y as a: y x*, since llama.cpp does not support
// left recursion. Any other form of it is an error, because some llama.cpp builds would then
// generate without a grammar. Only a client's Lark grammar can be left-recursive.
func removeLeftRecursion(root *grammar.Tree) (*grammar.Tree, error) {
	if !isLeftRecursive(root) {
		return root, nil
	}
	copies := map[*grammar.Tree]*grammar.Tree{}
	var rewrite func(*grammar.Tree) *grammar.Tree
	rewrite = func(t *grammar.Tree) *grammar.Tree {
		if copies[t] == nil {
			clone := *t
			copies[t], clone.Parts = &clone, slices.Clone(t.Parts)
			if t.Op == grammar.OpRule {
				clone.Parts[0] = rewriteDirectRecursion(t)
			}
			for i, part := range clone.Parts {
				clone.Parts[i] = rewrite(part)
			}
		}
		return copies[t]
	}
	root = rewrite(root)
	if isLeftRecursive(root) {
		return nil, errLeftRecursion
	}
	return root, nil
}

func rewriteDirectRecursion(rule *grammar.Tree) *grammar.Tree {
	body := rule.Parts[0]
	if body.Op != grammar.OpAlt {
		return body
	}
	var baseCases, suffixes []*grammar.Tree
	for _, option := range body.Parts {
		if option.Op == grammar.OpSeq && len(option.Parts) > 0 && option.Parts[0] == rule {
			suffixes = append(suffixes, grammar.Seq(option.Parts[1:]...))
		} else {
			baseCases = append(baseCases, option)
		}
	}
	return grammar.Seq(grammar.Alt(baseCases...), grammar.Repeat(grammar.Alt(suffixes...), 0, -1))
}

// isLeftRecursive reports whether some node of root can reach itself without consuming input.
func isLeftRecursive(root *grammar.Tree) bool {
	type nodeState struct{ isVisited, mayBeEmpty bool }
	states, hasCycle := map[*grammar.Tree]nodeState{}, false
	queue := []*grammar.Tree{root} // nodes that are reached after consuming input
	var isNullable func(*grammar.Tree) bool
	isNullable = func(t *grammar.Tree) (nullable bool) {
		if v, seen := states[t]; seen {
			hasCycle = hasCycle || !v.isVisited
			return v.mayBeEmpty
		}
		states[t] = nodeState{}
		switch t.Op {
		case grammar.OpText, grammar.OpRegex:
			nullable = t.Automaton.Accepts(t.Automaton.Start)
		case grammar.OpSeq:
			firstNonNullable := slices.IndexFunc(t.Parts, func(part *grammar.Tree) bool { return !isNullable(part) })
			nullable = firstNonNullable < 0
			if !nullable {
				queue = append(queue, t.Parts[firstNonNullable+1:]...)
			}
		case grammar.OpRepeat:
			nullable = isNullable(t.Parts[0])
			hasCycle, nullable = hasCycle || nullable && t.Max < 0, nullable || t.Min == 0
		default:
			for _, part := range t.Parts {
				nullable = isNullable(part) || nullable
			}
		}
		states[t] = nodeState{true, nullable}
		return nullable
	}
	for i := 0; i < len(queue); i++ {
		isNullable(queue[i])
	}
	return hasCycle
}
