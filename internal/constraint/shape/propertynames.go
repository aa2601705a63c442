package shape

import (
	"slices"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/schema"
)

// A patternRule is an entry of patternProperties whose pattern has an automaton.
type patternRule struct {
	names  *dfa.DFA
	schema *schema.Node
}

// compilePatternRules compiles patternProperties, and reports whether every entry has an automaton.
func (cp *compiler) compilePatternRules(rules *schema.ObjectRules) (patterns []patternRule, isComplete bool) {
	for _, p := range rules.Patterns {
		if p.Pattern.IsExact && cp.compilePattern(p.Pattern) != nil {
			patterns = append(patterns, patternRule{cp.compilePattern(p.Pattern), p.Schema})
		}
	}
	return patterns, len(patterns) == len(rules.Patterns)
}

// visitPropertySchemas calls visit with each subschema that applies to the property name.
func visitPropertySchemas(name string, declared *schema.Node, patterns []patternRule, additional *schema.Node, visit func(*schema.Node)) {
	if declared != nil {
		visit(declared)
		additional = nil
	}
	for _, p := range patterns {
		if p.names.Matches(name) {
			visit(p.schema)
			additional = nil
		}
	}
	if additional != nil {
		visit(additional)
	}
}

// restrictAdditionalProperties partitions the additional properties of s by each pattern, so that all names in a
// partition have the same subschemas. If that exceeds the limits, it marks patternProperties as unenforced in s.
func (cp *compiler) restrictAdditionalProperties(s *Shape, patterns []patternRule, additional *schema.Node,
	n *schema.Node) (result []AdditionalProperty) {
	k := keyword{n, "patternProperties"}
	for _, e := range s.AdditionalProperties {
		var matched []AdditionalProperty
		unmatched := e.Names
		for _, p := range patterns {
			partitions := make([]AdditionalProperty, 0, len(matched)+1)
			addPartition := func(names *Shape, value *Set) {
				if names != nil && value != emptySet {
					partitions = append(partitions, AdditionalProperty{names, value, true})
				}
			}
			for _, m := range matched {
				if intersection := cp.filterStrings(m.Names, p.names, true, k); intersection == nil {
					addPartition(m.Names, m.Value)
				} else {
					addPartition(intersection, cp.intersectSchema(m.Value, p.schema))
					addPartition(cp.filterStrings(m.Names, p.names, false, k), m.Value)
				}
			}
			addPartition(cp.filterStrings(unmatched, p.names, true, k), cp.intersectSchema(e.Value, p.schema))
			matched, unmatched = partitions, cp.filterStrings(unmatched, p.names, false, k)
			isInexact := func(m AdditionalProperty) bool { return m.Names.unenforced != e.Names.unenforced }
			if len(matched) > maxCases || slices.ContainsFunc(matched, isInexact) ||
				unmatched != nil && isInexact(AdditionalProperty{Names: unmatched}) {
				s.unenforced = &keywordList{k, s.unenforced}
				matched, unmatched = []AdditionalProperty{{e.Names, e.Value, true}}, nil
				break
			}
		}
		result = append(result, matched...)
		if value := cp.intersectSchema(e.Value, additional); unmatched != nil && value != emptySet {
			result = append(result, AdditionalProperty{unmatched, value, e.isExplicit || additional != nil})
		}
	}
	return result
}

func (cp *compiler) restrictPropertyNames(s *Shape, n *schema.Node) {
	restrictNames := func(names *Shape) []*Shape {
		set := Set{terms: []term{{node: n}}}
		cp.evaluate(&set, []*Shape{names})
		return set.Shapes
	}
	for i, name := range s.EnumValues {
		if allowed := restrictNames(anyString.withEnumValues([]string{name})); len(allowed) == 0 {
			s.Properties[i].Value = emptySet
		} else {
			s.inheritUnenforced(allowed[0])
		}
	}
	var additionalProperties []AdditionalProperty
	for _, e := range s.AdditionalProperties {
		for _, names := range restrictNames(e.Names) {
			additionalProperties = append(additionalProperties, AdditionalProperty{names, e.Value, true})
		}
	}
	s.AdditionalProperties = additionalProperties
}
