package shape

import (
	"slices"

	"github.com/llamada/llamada/internal/constraint/schema"
)

// excludeWithLimit is exclude, but leaves k unenforced if the result has more than maxCases shapes.
func (cp *compiler) excludeWithLimit(shapes []*Shape, n *schema.Node, k keyword) []*Shape {
	return cp.limitUnion(shapes, cp.exclude(shapes, n, k), maxCases, k)
}

// exclude returns the subsets of shapes that violate n. If a subset is not representable, it keeps the shape and marks k as unenforced.
func (cp *compiler) exclude(shapes []*Shape, n *schema.Node, k keyword) (result []*Shape) {
	if n == nil {
		return nil
	}
	outer := cp.negatedBy
	cp.negatedBy = k
	for _, s := range shapes {
		result = append(result, cp.excludeFromShape(s, n)...)
	}
	cp.negatedBy = outer
	return result
}

// A violations value collects the subsets of one shape that violate a schema.
type violations struct {
	shape             *Shape
	subsets           []*Shape
	isTotal           bool // every value of the shape violates the schema
	isUnrepresentable bool // some violation is not representable as a shape
}

func (v *violations) add(parts ...*Shape) {
	v.isTotal = v.isTotal || slices.Contains(parts, v.shape)
	v.subsets = append(v.subsets, parts...)
}

func (cp *compiler) excludeFromShape(s *Shape, n *schema.Node) []*Shape {
	result := violations{shape: s}
	cp.negationWork++
	switch {
	case n.Nullable && s.Kind == Null:
		return nil
	case restrictTypes(s, n.Types) == nil, slices.Contains(cp.chain, n):
		result.isTotal = true
	case cp.negationWork > maxNegationWork || len(cp.chain) == maxChainLength:
		result.isUnrepresentable = true
	default:
		cp.chain = append(cp.chain, n)
		cp.negateAssertions(&result, n)
		cp.negateLogic(&result, n)
		cp.chain = cp.chain[:len(cp.chain)-1]
	}
	switch {
	case result.isTotal:
		return []*Shape{s}
	case result.isUnrepresentable || len(result.subsets) > maxUnionSize:
		return []*Shape{s.markUnenforced(cp.negatedBy)}
	default:
		return normalizeUnion(result.subsets)
	}
}

func (cp *compiler) negateAssertions(result *violations, n *schema.Node) {
	s := result.shape
	result.isUnrepresentable = n.UnresolvedRefKeyword != ""
	if s.Kind == Number && !n.Types.Has(schema.Number) {
		result.add(s.intersectRange(numberRange{isFractional: true}))
	}
	if n.Enum != nil {
		result.add(cp.excludeEnum(s, n.Enum.Items)...)
	}
	if n.Const != nil {
		result.add(cp.excludeEnum(s, []schema.Value{*n.Const})...)
	}
	switch {
	case s.Kind == Number && n.Number != nil:
		negateNumber(result, n.Number)
	case s.Kind == String && n.String != nil:
		cp.negateString(result, n.String)
	case s.Kind == Array && n.Array != nil:
		cp.negateArray(result, n.Array)
	case s.Kind == Object && n.Object != nil:
		cp.negateObject(result, n.Object)
	}
}

func (cp *compiler) negateLogic(result *violations, n *schema.Node) {
	original := []*Shape{result.shape}
	negate := func(shapes []*Shape, n *schema.Node) []*Shape {
		if result.isTotal {
			return nil
		}
		return cp.exclude(shapes, n, cp.negatedBy)
	}
	negateAll := func(branches []*schema.Node) []*Shape {
		rest := original
		for _, branch := range branches {
			rest = negate(rest, branch)
			if len(rest) > maxCases {
				result.isUnrepresentable = true
				return nil
			}
		}
		return rest
	}
	result.add(negate(original, n.Ref)...)
	logic := n.Logic
	if logic == nil || result.isTotal {
		return
	}
	for _, part := range logic.AllOf {
		result.add(negate(original, part)...)
	}
	if logic.AnyOf != nil {
		result.add(negateAll(logic.AnyOf)...)
	}
	if logic.OneOf != nil {
		result.add(negateAll(logic.OneOf)...)
		for i := 0; i < len(logic.OneOf) && !result.isTotal && !result.isUnrepresentable; i++ {
			cp.negationWork += len(logic.OneOf)
			result.add(cp.restrictAnyOf(cp.restrict(original, logic.OneOf[i]), logic.OneOf[:i])...)
			result.isUnrepresentable = cp.negationWork > maxNegationWork
		}
	}
	if logic.Not != nil {
		result.add(cp.restrict(original, logic.Not)...)
	}
	if logic.If != nil {
		result.add(negate(cp.restrict(original, logic.If), logic.Then)...)
		result.add(negate(negate(original, logic.Else), logic.If)...)
	}
}

func (cp *compiler) negateObject(result *violations, rules *schema.ObjectRules) {
	s := result.shape
	result.isTotal = result.isTotal || cp.alwaysViolates(s, rules)
	if result.isTotal {
		return
	}
	if cp.allowsUnderapproximation && s.hasDeclaredProperties {
		// If a required key is undeclared in s, omitting it is the only violation that a model is likely to generate.
		for _, name := range rules.Required {
			if p, _ := s.lookupProperty(name); p.Order == undeclaredOrder && !p.IsRequired {
				cp.isUnderapproximated = true
				result.add(cp.forbidProperty(s, name))
				return
			}
		}
	}
	result.add(s.excludeCount(rules.Size)...)
	for _, name := range rules.Required {
		result.add(cp.forbidProperty(s, name))
	}
	for _, d := range rules.Dependencies {
		if withProperty := cp.requireProperty(s, d.Name); withProperty != nil {
			for _, name := range d.Required {
				result.add(cp.forbidProperty(withProperty, name))
			}
			result.add(cp.exclude([]*Shape{withProperty}, d.Schema, cp.negatedBy)...)
		}
	}
	patterns, isComplete := cp.compilePatternRules(rules)
	result.isUnrepresentable = result.isUnrepresentable || !isComplete || rules.PropertyNames != nil || rules.Unevaluated != nil ||
		cp.additionalPropertiesCanViolate(s, rules)
	for _, name := range mergeNames(s.EnumValues, rules) {
		p, _ := s.lookupProperty(name)
		visitPropertySchemas(name, rules.Property(name), patterns, rules.Additional, func(n *schema.Node) {
			result.isUnrepresentable = result.isUnrepresentable || cp.negationWork > maxNegationWork
			if result.isUnrepresentable {
				return
			}
			if violating := cp.subtractSchema(p.Value, n); !cp.isEmpty(violating) {
				result.add(cp.withProperty(s, name, Property{Value: violating, IsRequired: true}))
			}
		})
	}
}

// alwaysViolates looks for a discriminator: a key that one of s and rules requires and the other forbids,
// or a required key whose value sets are disjoint.
func (cp *compiler) alwaysViolates(s *Shape, rules *schema.ObjectRules) bool {
	cp.negationWork += (len(s.Properties) + len(rules.Required)) / 8
	for _, name := range rules.Required {
		if p, _ := s.lookupProperty(name); p.Value == emptySet {
			return true
		}
	}
	for i, p := range s.Properties {
		if !p.IsRequired {
			continue
		}
		n := rules.Property(s.EnumValues[i])
		if n == nil && rules.Patterns == nil {
			n = rules.Additional
		}
		if n != nil && cp.isEmpty(cp.intersectSchema(p.Value, n)) {
			return true
		}
	}
	return false
}

// additionalPropertiesCanViolate reports whether a property that neither s nor rules declares can violate rules.
func (cp *compiler) additionalPropertiesCanViolate(s *Shape, rules *schema.ObjectRules) bool {
	return s.RequiredCount < s.Max && slices.ContainsFunc(s.AdditionalProperties, func(e AdditionalProperty) bool {
		return !cp.isEmpty(cp.subtractSchema(e.Value, rules.Additional)) ||
			slices.ContainsFunc(rules.Patterns, func(p schema.PatternProperty) bool {
				return !cp.isEmpty(cp.subtractSchema(e.Value, p.Schema))
			})
	})
}
