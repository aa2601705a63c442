package shape

import (
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/schema"
)

func classifyValue(v *schema.Value) Kind {
	if v.Kind == schema.Bool && !v.IsTrue() {
		return False
	}
	return Kind(slices.Index(valueKinds[:], v.Kind))
}

// intersectEnum returns the intersection of shapes with values.
func (cp *compiler) intersectEnum(shapes []*Shape, values []schema.Value) (result []*Shape) {
	for _, s := range shapes {
		cp.work += len(values)
		var enumValues []string
		for i := range values {
			switch v := &values[i]; {
			case classifyValue(v) != s.Kind:
			case s.Kind == String:
				if s.containsString(v.Text) {
					enumValues = append(enumValues, v.Text)
				}
			case s.Kind == Number:
				enumValues = append(enumValues, s.listLiterals(v)...)
			case s.Kind == Array || s.Kind == Object:
				result = append(result, cp.restrict([]*Shape{s}, cp.getConstSchema(v))...)
			default:
				result = append(result, s)
			}
		}
		result = append(result, s.withEnumValues(enumValues))
	}
	return normalizeUnion(result)
}

// excludeEnum returns s without values.
func (cp *compiler) excludeEnum(s *Shape, values []schema.Value) []*Shape {
	cp.negationWork += len(values) / 16
	rest := []*Shape{s}
	var enumValues []string
	for i := range values {
		switch v := &values[i]; {
		case classifyValue(v) != s.Kind:
		case s.Kind == String:
			if s.containsString(v.Text) {
				enumValues = append(enumValues, v.Text)
			}
		case len(rest) > maxCases:
			return []*Shape{s.markUnenforced(cp.negatedBy)}
		case s.Kind == Number:
			rest = excludeNumber(rest, v.Rat())
		case s.Kind == Array || s.Kind == Object:
			rest = cp.exclude(rest, cp.getConstSchema(v), cp.negatedBy)
		default:
			return nil
		}
	}
	if enumValues == nil {
		return rest
	}
	slices.Sort(enumValues)
	if s.EnumValues != nil {
		excluded := Shape{EnumValues: enumValues}
		return normalizeUnion([]*Shape{s.filterEnum(func(value string) bool { return !excluded.containsString(value) })})
	}
	excluded := cp.getAutomaton(&enumValues[0], func(b *dfa.Budget) *dfa.DFA { return dfa.NewStringSet(b, enumValues) })
	return normalizeUnion([]*Shape{cp.filterStrings(s, excluded, false, cp.negatedBy)})
}

// getConstSchema returns a schema that only v, an array or an object, satisfies. It expands one level of v.
func (cp *compiler) getConstSchema(v *schema.Value) *schema.Node {
	key := v
	if len(v.Items) > 0 {
		key = &v.Items[0] // v may be a copy, so the address of its first item is the cache key
	}
	if n := cp.constSchemas[key]; n != nil {
		return n
	}
	newNode := func(n schema.Node) *schema.Node {
		cp.lastIndex++
		n.Index = cp.lastIndex
		return &n
	}
	n := newNode(schema.Node{Types: schema.TypesOf(v.Kind)})
	if v.Kind == schema.Array {
		n.Array = &schema.ArrayRules{Length: schema.Count{Min: len(v.Items), Max: len(v.Items)}}
	} else {
		n.Object = &schema.ObjectRules{Size: schema.AnyCount, Additional: newNode(schema.Node{})}
	}
	for i := range v.Items {
		item := newNode(schema.Node{Types: schema.AnyType, Const: &v.Items[i]})
		if name := v.Items[i].Key; v.Kind == schema.Array {
			n.Array.Prefix = append(n.Array.Prefix, item)
		} else if v.Get(name) == &v.Items[i] {
			n.Object.Properties = append(n.Object.Properties, schema.Property{Name: name, Order: i, Schema: item})
			n.Object.Required = append(n.Object.Required, name)
		}
	}
	if n.Object != nil {
		slices.SortFunc(n.Object.Properties, func(a, b schema.Property) int { return strings.Compare(a.Name, b.Name) })
	}
	cp.constSchemas[key] = n
	return n
}
