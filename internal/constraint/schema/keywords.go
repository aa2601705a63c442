package schema

import (
	"cmp"
	"slices"
	"strings"
)

func (ps *parser) parseKeyword(n *Node, v *Value) {
	switch v.Key {
	case "type":
		n.Types = ps.parseTypes(n, v)
	case "nullable":
		n.Nullable = v.IsTrue()
	case "const":
		n.Const = v
	case "enum":
		n.Enum = v
		if v.Kind != Array {
			ps.recordError(n, v.Key, "must be a list of values")
		}
	case "$ref":
		ps.parseReference(n, v)
	case "$dynamicRef", "$recursiveRef":
		n.UnresolvedRefKeyword = v.Key
	case "allOf", "anyOf", "oneOf", "not", "if", "then", "else":
		ps.parseLogicKeyword(n, v)
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
		ps.parseNumberKeyword(n, v)
	case "minLength", "maxLength", "pattern", "format":
		ps.parseStringKeyword(n, v)
	case "items", "prefixItems", "additionalItems", "unevaluatedItems", "minItems", "maxItems",
		"uniqueItems", "contains", "minContains", "maxContains":
		ps.parseArrayKeyword(n, v)
	case "properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames",
		"required", "minProperties", "maxProperties", "dependencies", "dependentRequired", "dependentSchemas":
		ps.parseObjectKeyword(n, v)
	}
}

var typeNames = map[string]Types{
	"null": TypesOf(Null), "boolean": TypesOf(Bool), "number": TypesOf(Number), "integer": Integer,
	"string": TypesOf(String), "array": TypesOf(Array), "object": TypesOf(Object), "any": AnyType,
}

func (ps *parser) parseTypes(n *Node, v *Value) Types {
	if v.Kind != Array {
		t, found := typeNames[strings.ToLower(v.Text)] // Gemini writes type names in upper case
		if !found {
			ps.recordError(n, "type", "%q is not a type: use string, number, integer, boolean, array, object or null", v.Text)
		}
		return t
	}
	var types Types
	for i := range v.Items {
		types |= ps.parseTypes(n, &v.Items[i])
	}
	return types
}

func (ps *parser) parseLogicKeyword(n *Node, v *Value) {
	if n.Logic == nil {
		n.Logic = &LogicRules{}
	}
	switch l := n.Logic; v.Key {
	case "allOf":
		l.AllOf = ps.parseSubschemas(n, v)
	case "anyOf":
		l.AnyOf = ps.parseSubschemas(n, v)
	case "oneOf":
		l.OneOf = ps.parseSubschemas(n, v)
	case "not":
		l.Not = ps.parseSubschema(n, v)
	case "if":
		l.If = ps.parseSubschema(n, v)
	case "then":
		l.Then = ps.parseSubschema(n, v)
	case "else":
		l.Else = ps.parseSubschema(n, v)
	}
	if strings.HasSuffix(v.Key, "Of") && isEmptyList(v) && v.Key != "allOf" {
		ps.recordError(n, v.Key, "must list at least one schema")
	}
}

func (ps *parser) parseNumberKeyword(n *Node, v *Value) {
	if v.Kind == Bool && strings.HasPrefix(v.Key, "exclusive") {
		return // draft 4's boolean form, which is parsed with minimum or maximum
	}
	if n.Number == nil {
		n.Number = &NumberRules{}
	}
	switch rules, x := n.Number, ps.parseNumber(n, v); {
	case v.Key == "exclusiveMinimum", v.Key == "minimum" && n.Source.Get("exclusiveMinimum").IsTrue():
		rules.ExclusiveMinimum = x
	case v.Key == "exclusiveMaximum", v.Key == "maximum" && n.Source.Get("exclusiveMaximum").IsTrue():
		rules.ExclusiveMaximum = x
	case v.Key == "minimum":
		rules.Minimum = x
	case v.Key == "maximum":
		rules.Maximum = x
	case x.Sign() > 0:
		rules.MultipleOf = x
	default:
		ps.recordError(n, v.Key, "must be more than zero, not %.40s", v.Text)
	}
}

func (ps *parser) parseStringKeyword(n *Node, v *Value) {
	if v.Key == "format" && !slices.Contains(standardFormats, v.Text) {
		return
	}
	if n.String == nil {
		n.String = &StringRules{Length: AnyCount}
	}
	switch s := n.String; v.Key {
	case "minLength":
		s.Length.Min = ps.parseCount(n, v)
	case "maxLength":
		s.Length.Max = ps.parseCount(n, v)
	case "format":
		s.Format = v.Text
	case "pattern":
		if v.Kind != String {
			ps.recordError(n, v.Key, "must be a string")
		}
		s.Pattern = ps.parsePattern(n, v.Key, v.Text)
	}
}

func (ps *parser) parseArrayKeyword(n *Node, v *Value) {
	if n.Array == nil {
		n.Array = &ArrayRules{Length: AnyCount, ContainsCount: Count{1, Unbounded}}
	}
	switch a := n.Array; v.Key {
	case "items", "prefixItems":
		if v.Kind == Array || v.Key == "prefixItems" {
			a.Prefix = ps.parseSubschemas(n, v)
		} else {
			a.Items = ps.parseSubschema(n, v)
		}
	case "additionalItems":
		if items := n.Source.Get("items"); items != nil && items.Kind == Array {
			a.Items = ps.parseSubschema(n, v)
		}
	case "unevaluatedItems":
		a.Unevaluated = ps.parseSubschema(n, v)
	case "contains":
		a.Contains = ps.parseSubschema(n, v)
	case "minItems":
		a.Length.Min = ps.parseCount(n, v)
	case "maxItems":
		a.Length.Max = ps.parseCount(n, v)
	case "minContains":
		a.ContainsCount.Min = ps.parseCount(n, v)
	case "maxContains":
		a.ContainsCount.Max = ps.parseCount(n, v)
	case "uniqueItems":
		a.IsUnique = v.IsTrue()
	}
}

func (ps *parser) parseObjectKeyword(n *Node, v *Value) {
	if v.Key == "required" && v.Kind == Bool {
		return // draft 3's boolean form, which is parsed with the parent's properties
	}
	if n.Object == nil {
		n.Object = &ObjectRules{Size: AnyCount}
	}
	switch o := n.Object; v.Key {
	case "properties":
		ps.parseProperties(n, v)
	case "patternProperties":
		for i, entry := range ps.parseEntries(n, v) {
			o.Patterns = append(o.Patterns, PatternProperty{ps.parsePattern(n, v.Key, entry.Key),
				ps.getChildNode(n, v.Key, entry.Key, &v.Items[i])})
		}
	case "additionalProperties":
		o.Additional = ps.parseSubschema(n, v)
	case "unevaluatedProperties":
		o.Unevaluated = ps.parseSubschema(n, v)
	case "propertyNames":
		o.PropertyNames = ps.parseSubschema(n, v)
	case "required":
		o.Required = append(o.Required, ps.parseNames(n, v.Key, v)...)
	case "minProperties":
		o.Size.Min = ps.parseCount(n, v)
	case "maxProperties":
		o.Size.Max = ps.parseCount(n, v)
	default:
		for i, entry := range ps.parseEntries(n, v) {
			d := Dependency{Keyword: v.Key, Name: entry.Key}
			if entry.Kind == Array || v.Key == "dependentRequired" {
				d.Required = ps.parseNames(n, v.Key, &entry)
			} else {
				d.Schema = ps.getChildNode(n, v.Key, entry.Key, &v.Items[i])
			}
			o.Dependencies = append(o.Dependencies, d)
		}
	}
}

func (ps *parser) parseProperties(n *Node, v *Value) {
	o := n.Object
	o.Properties = make([]Property, len(ps.parseEntries(n, v)))
	for i := range o.Properties {
		entry := &v.Items[i]
		o.Properties[i] = Property{entry.Key, i, ps.getChildNode(n, v.Key, entry.Key, entry)}
		if entry.Get("required").IsTrue() {
			o.Required = append(o.Required, entry.Key)
		}
	}
	// Of two entries with the same name the last takes precedence, as in other JSON parsers.
	slices.SortFunc(o.Properties, func(a, b Property) int { return cmp.Or(strings.Compare(a.Name, b.Name), b.Order-a.Order) })
	o.Properties = slices.CompactFunc(o.Properties, func(a, b Property) bool { return a.Name == b.Name })
}
