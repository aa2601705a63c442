package shape

import (
	"github.com/llamada/llamada/internal/constraint/schema"
)

// maxNegatedItems is the longest array for which negation makes one case per item index.
const maxNegatedItems = 8

func (cp *compiler) restrictArray(original *Shape, n *schema.Node) *Shape {
	rules := n.Array
	original = cp.restrictCount(original, rules.Length, n, "Items")
	if original == nil {
		return nil
	}
	s := original.clone()
	rest := rules.Items
	if rest == nil && rules.Unevaluated != nil {
		if rules.Contains == nil && len(n.InPlaceSubschemas()) == 0 && n.UnresolvedRefKeyword == "" {
			rest = rules.Unevaluated
		} else if !isTrivial(rules.Unevaluated) {
			s = s.markUnenforced(keyword{n, "unevaluatedItems"})
		}
	}
	s.Prefix = make([]*Set, max(len(original.Prefix), len(rules.Prefix)))
	cp.work += len(s.Prefix)
	for i := range s.Prefix {
		s.Prefix[i] = cp.intersectSchema(original.Item(i), getItemSchema(rules.Prefix, rest, i))
	}
	s.Items = cp.intersectSchema(original.Items, rest)
	if rules.IsUnique {
		s.uniqueKeyword = keyword{n, "uniqueItems"}
	}
	if rules.Contains != nil && rules.ContainsCount != schema.AnyCount {
		withMinItems := s.intersectCount(schema.Count{Min: rules.ContainsCount.Min, Max: schema.Unbounded})
		return cp.recordIfRemoved(s, withMinItems, n, "contains").markUnenforced(keyword{n, "contains"})
	}
	return s
}

func getItemSchema(prefix []*schema.Node, rest *schema.Node, i int) *schema.Node {
	if i < len(prefix) {
		return prefix[i]
	}
	return rest
}

func (cp *compiler) negateArray(result *violations, rules *schema.ArrayRules) {
	s := result.shape
	result.add(s.excludeCount(rules.Length)...)
	result.isUnrepresentable = result.isUnrepresentable || rules.IsUnique && s.Max > 1 || rules.Unevaluated != nil
	if rules.Contains != nil {
		if rules.ContainsCount != (schema.Count{Min: 1, Max: schema.Unbounded}) {
			result.isUnrepresentable = true
		} else {
			withoutMatches := s.clone()
			withoutMatches.Prefix, withoutMatches.Items = make([]*Set, len(s.Prefix)), cp.subtractSchema(s.Items, rules.Contains)
			for i, item := range s.Prefix {
				withoutMatches.Prefix[i] = cp.subtractSchema(item, rules.Contains)
			}
			result.add(withoutMatches)
		}
	}
	indexCount := max(len(s.Prefix), len(rules.Prefix))
	if s.Max > indexCount && !cp.isEmpty(cp.subtractSchema(s.Items, rules.Items)) {
		// An item after the prefix may violate the schema. If every such item does, the first represents them all.
		indexCount++
		if s.Max <= maxNegatedItems {
			indexCount = s.Max
		} else if !cp.isEmpty(cp.intersectSchema(s.Items, rules.Items)) {
			result.isUnrepresentable = true
		}
	}
	for i := range min(indexCount, s.Max) {
		item := getItemSchema(rules.Prefix, rules.Items, i)
		if i < s.Min && item != nil && cp.isEmpty(cp.intersectSchema(s.Item(i), item)) {
			result.isTotal = true
		}
		if violating := cp.subtractSchema(s.Item(i), item); !result.isTotal && cp.negationWork < maxNegationWork && !cp.isEmpty(violating) {
			result.add(cp.withItem(s, i, violating))
		}
	}
	result.isUnrepresentable = result.isUnrepresentable || cp.negationWork >= maxNegationWork
}

// withItem returns the arrays of original whose item at index is in the set item.
func (cp *compiler) withItem(original *Shape, index int, item *Set) *Shape {
	s := original.clone()
	s.Min, s.Prefix = max(s.Min, index+1), make([]*Set, max(len(original.Prefix), index+1))
	cp.negationWork += len(s.Prefix)
	for i := range s.Prefix {
		s.Prefix[i] = original.Item(i)
	}
	s.Prefix[index] = item
	return s
}
