package grammar

import (
	"errors"
	"fmt"
	"strings"

	"github.com/llamada/llamada/internal/constraint/dfa"
)

var jsonEscapes = func() map[rune]string {
	escapes := map[rune]string{'"': `\"`, '\\': `\\`, '\n': `\n`, '\r': `\r`, '\t': `\t`, '\b': `\b`, '\f': `\f`}
	for r := range rune(' ') {
		if escapes[r] == "" {
			escapes[r] = fmt.Sprintf(`\u%04x`, r)
		}
	}
	return escapes
}()

// EscapeForJSON returns a tree for the JSON string contents that decode to a match of text, a tree from [Lark].
func EscapeForJSON(text *Tree) (*Tree, error) {
	budget := dfa.Budget(4 * maxTransitions)
	return mapLeaves(text, func(leaf *Tree) (*Tree, error) {
		if leaf.Op != OpLiteral {
			return newAutomatonLeaf(leaf.Automaton.Escape(&budget, jsonEscapes))
		}
		var quoted strings.Builder
		for _, r := range leaf.Text {
			if escape, ok := jsonEscapes[r]; ok {
				quoted.WriteString(escape)
			} else {
				quoted.WriteRune(r)
			}
		}
		return Literal(quoted.String()), nil
	})
}

// ExcludeMarker restricts text, a tree from [Lark], so that no terminal contains marker.
func ExcludeMarker(text *Tree, marker string) (*Tree, error) {
	budget, withoutMarker := dfa.Budget(4*maxTransitions), dfa.NewWithoutMarkers(marker)
	return mapLeaves(text, func(leaf *Tree) (*Tree, error) {
		if leaf.Op != OpLiteral {
			return newAutomatonLeaf(leaf.Automaton.Intersect(&budget, withoutMarker))
		}
		if strings.Contains(leaf.Text, marker) {
			return nil, errMarkerInTerminal
		}
		return leaf, nil
	})
}

var errMarkerInTerminal = errors.New("a terminal contains the marker that ends this model's arguments")

func newAutomatonLeaf(chars *dfa.DFA) (*Tree, error) {
	switch {
	case chars == nil:
		return nil, errors.New("the grammar is too complex: the automaton of a terminal is past the size limit")
	case chars.Start == dfa.Dead:
		return nil, errMarkerInTerminal
	default:
		return &Tree{Op: OpRegex, Automaton: chars}, nil
	}
}

// mapLeaves copies a tree, which may be recursive, with each literal and regular expression replaced.
func mapLeaves(root *Tree, replace func(*Tree) (*Tree, error)) (*Tree, error) {
	copies := map[*Tree]*Tree{}
	var err error
	var copyNode func(*Tree) *Tree
	copyNode = func(t *Tree) *Tree {
		switch {
		case copies[t] != nil || err != nil:
		case t.Op == OpLiteral || t.Op == OpRegex:
			copies[t], err = replace(t)
		default:
			clone := &Tree{Op: t.Op, Min: t.Min, Max: t.Max, Text: t.Text}
			copies[t] = clone
			for _, part := range t.Parts {
				clone.Parts = append(clone.Parts, copyNode(part))
			}
		}
		return copies[t]
	}
	mapped := copyNode(root)
	return mapped, err
}
