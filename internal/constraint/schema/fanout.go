package schema

import (
	"fmt"
	"slices"
)

// maxFanOut bounds the number of subschemas that apply to one value. Each level of
// references can double that number, and the validator would visit them all.
const maxFanOut = 100_000

func (s *Schema) checkFanOut() error {
	visitCount := 0
	isOnStack := make([]bool, len(s.nodes))
	sizes := make([]int, len(s.nodes)) // set only for nodes that reach no cycle
	var visit func(*Node) (isAcyclic bool)
	visit = func(n *Node) bool {
		initialCount := visitCount
		visitCount += max(1, sizes[n.Index])
		if sizes[n.Index] > 0 || isOnStack[n.Index] || visitCount > maxFanOut {
			return sizes[n.Index] > 0
		}
		isOnStack[n.Index] = true
		isAcyclic := true
		for _, child := range n.InPlaceSubschemas() {
			isAcyclic = visit(child) && isAcyclic
		}
		isOnStack[n.Index] = false
		if isAcyclic {
			sizes[n.Index] = visitCount - initialCount
		}
		return isAcyclic
	}
	cyclicVisitCount := 0
	for _, n := range s.nodes {
		if n.isLeaf() {
			continue
		}
		visitCount = cyclicVisitCount
		if !visit(n) {
			cyclicVisitCount = visitCount // cyclic nodes are not cached, so they share one limit
		}
		if visitCount > maxFanOut {
			return &Error{Path: n.Path(), Reason: fmt.Sprintf("more than %d subschemas apply to one value", maxFanOut)}
		}
	}
	return nil
}

// InPlaceSubschemas returns the subschemas that apply to the same instance as n.
func (n *Node) InPlaceSubschemas() []*Node {
	if n.isLeaf() {
		return nil
	}
	nodes := []*Node{n.Ref}
	if l := n.Logic; l != nil {
		nodes = slices.Concat(nodes, l.AllOf, l.AnyOf, l.OneOf, []*Node{l.Not, l.If, l.Then, l.Else})
	}
	if n.Object != nil {
		for _, d := range n.Object.Dependencies {
			nodes = append(nodes, d.Schema)
		}
	}
	return slices.DeleteFunc(nodes, func(n *Node) bool { return n == nil })
}

func (n *Node) isLeaf() bool {
	return n.Ref == nil && n.Logic == nil && (n.Object == nil || n.Object.Dependencies == nil)
}
