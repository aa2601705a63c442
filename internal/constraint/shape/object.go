package shape

import (
	"math"
	"slices"

	"github.com/llamada/llamada/internal/constraint/schema"
)

// undeclaredOrder is the Order of a property that is in no properties keyword.
const undeclaredOrder = math.MaxInt32

// lookupProperty returns the constraints on the property name, and whether it is one of s.Properties.
func (s *Shape) lookupProperty(name string) (Property, bool) {
	if i, found := slices.BinarySearch(s.EnumValues, name); found {
		return s.Properties[i], true
	}
	for _, e := range s.AdditionalProperties {
		if e.Names.containsString(name) {
			return Property{Value: e.Value, Order: undeclaredOrder}, false
		}
	}
	return Property{Value: emptySet, Order: undeclaredOrder}, false
}

// withProperty returns the objects of original whose property name satisfies p.
func (cp *compiler) withProperty(original *Shape, name string, p Property) *Shape {
	previous, _ := original.lookupProperty(name)
	p.IsRequired = p.IsRequired || previous.IsRequired
	if p.IsRequired && p.Value == emptySet {
		return nil
	}
	p.Order = previous.Order
	if p == previous {
		return original
	}
	cp.negationWork += 1 + len(original.Properties)/8
	s := original.clone()
	i, found := slices.BinarySearch(s.EnumValues, name)
	if found {
		s.Properties = slices.Clone(s.Properties)
		s.Properties[i] = p
	} else {
		s.EnumValues, s.Properties = slices.Insert(slices.Clip(s.EnumValues), i, name), slices.Insert(slices.Clip(s.Properties), i, p)
		// The name is no longer an additional property, but their unenforced keywords still apply to it.
		for _, e := range s.AdditionalProperties {
			s.inheritUnenforced(e.Names)
		}
	}
	if p.IsRequired && !previous.IsRequired {
		s.RequiredCount++
	}
	if s.RequiredCount > s.Max {
		return nil
	}
	return s
}

// inheritUnenforced adds the unenforced keywords of other to s.
func (s *Shape) inheritUnenforced(other *Shape) {
	for n := other.unenforced; n != nil; n = n.next {
		s.unenforced = &keywordList{n.keyword, s.unenforced}
	}
}

func (cp *compiler) requireProperty(s *Shape, name string) *Shape {
	if s == nil {
		return nil
	}
	p, _ := s.lookupProperty(name)
	return cp.withProperty(s, name, Property{Value: p.Value, IsRequired: true})
}

func (cp *compiler) forbidProperty(s *Shape, name string) *Shape {
	if s == nil {
		return nil
	}
	return cp.withProperty(s, name, Property{Value: emptySet})
}

func (cp *compiler) restrictObject(s *Shape, n *schema.Node) *Shape {
	s = cp.restrictProperties(cp.restrictCount(s, n.Object.Size, n, "Properties"), n.Object, n)
	if rest := n.Object.Unevaluated; s != nil && rest != nil && !isTrivial(rest) && n.Object.Additional == nil {
		if rules, found := convertUnevaluatedProperties(n); found {
			return cp.restrictProperties(s, rules, n)
		}
		return s.markUnenforced(keyword{n, "unevaluatedProperties"})
	}
	return s
}

// convertUnevaluatedProperties rewrites unevaluatedProperties as additionalProperties,
// which is possible if the same subschemas apply to every value.
func convertUnevaluatedProperties(n *schema.Node) (*schema.ObjectRules, bool) {
	rules := &schema.ObjectRules{Additional: n.Object.Unevaluated}
	var names []string
	for queue := []*schema.Node{n}; len(queue) > 0; queue = queue[1:] {
		m := queue[0]
		subschemas := m.InPlaceSubschemas()
		unconditionalCount := 0
		if m.Logic != nil {
			unconditionalCount = len(m.Logic.AllOf)
		}
		if m.Ref != nil {
			unconditionalCount++
		}
		if len(subschemas) > unconditionalCount || m.UnresolvedRefKeyword != "" || cap(queue) > maxUnionSize ||
			len(names) > maxNegationWork {
			return nil, false
		}
		queue = append(queue, subschemas...)
		if slices.Contains(subschemas, n) || m.Ref == m {
			return nil, false
		}
		if o := m.Object; o != nil {
			if m != n && (o.Additional != nil || o.Unevaluated != nil) {
				rules.Additional = nil
			}
			for _, p := range o.Properties {
				names = append(names, p.Name)
			}
			rules.Patterns = append(rules.Patterns, o.Patterns...)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		rules.Properties = append(rules.Properties,
			schema.Property{Name: name, Order: undeclaredOrder, Schema: &schema.Node{Types: schema.AnyType}})
	}
	return rules, true
}

func (cp *compiler) restrictProperties(original *Shape, rules *schema.ObjectRules, n *schema.Node) *Shape {
	if original == nil {
		return nil
	}
	s := original.clone()
	s.hasDeclaredProperties = s.hasDeclaredProperties || len(rules.Properties) > 0
	patterns, isComplete := cp.compilePatternRules(rules)
	additional := rules.Additional
	if !isComplete {
		s, additional = s.markUnenforced(keyword{n, "patternProperties"}), nil
	}
	s.AdditionalProperties = cp.restrictAdditionalProperties(s, patterns, additional, n)
	if !isComplete {
		for i := range s.AdditionalProperties {
			s.AdditionalProperties[i].isExplicit = true
		}
	}
	s.EnumValues = mergeNames(original.EnumValues, rules)
	s.Properties, s.RequiredCount = make([]Property, len(s.EnumValues)), 0
	cp.work += len(s.EnumValues) * (1 + len(patterns))
	declared := rules.Properties
	for i, name := range s.EnumValues {
		p, _ := original.lookupProperty(name)
		var declaredSchema *schema.Node
		if len(declared) > 0 && declared[0].Name == name {
			declaredSchema = declared[0].Schema
			if p.Order == undeclaredOrder {
				p.Order = min(len(original.Properties)+declared[0].Order, undeclaredOrder)
			}
			declared = declared[1:]
		}
		visitPropertySchemas(name, declaredSchema, patterns, additional, func(n *schema.Node) { p.Value = cp.intersectSchema(p.Value, n) })
		s.Properties[i] = p
	}
	for _, e := range original.AdditionalProperties {
		s.inheritUnenforced(e.Names)
	}
	if rules.PropertyNames != nil {
		cp.restrictPropertyNames(s, rules.PropertyNames)
	}
	for _, name := range rules.Required {
		i, _ := slices.BinarySearch(s.EnumValues, name)
		s.Properties[i].IsRequired = true
	}
	for _, p := range s.Properties {
		if p.IsRequired {
			s.RequiredCount++
			if p.Value == emptySet || s.RequiredCount > s.Max {
				return cp.recordIfRemoved(s, nil, n, "required")
			}
		}
	}
	return s
}

func mergeNames(existingNames []string, rules *schema.ObjectRules) []string {
	names := make([]string, 0, len(existingNames)+len(rules.Properties))
	for _, p := range rules.Properties {
		names = append(names, p.Name)
	}
	names = append(names, existingNames...)
	for _, name := range rules.Required {
		if rules.Property(name) == nil {
			names = append(names, name)
		}
	}
	if len(names) == len(rules.Properties) {
		return names
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// IsExplicit reports whether a keyword allows these properties, as opposed to JSON Schema's default.
func (e AdditionalProperty) IsExplicit() bool { return e.isExplicit }
