package schema

import (
	"encoding/json"
	"math/big"
	"slices"
	"strconv"
)

// buildCanonicalDocument encodes the node graph as the $defs of a draft 2020-12 document, for the validator.
func (s *Schema) buildCanonicalDocument() any {
	definitions := map[string]any{}
	for _, n := range s.nodes {
		if n == s.Root() || n.isReferenced || n.isMemoized() {
			definitions[strconv.Itoa(n.Index)] = n.encodeKeywords()
		}
	}
	return map[string]any{"$defs": definitions}
}

func (n *Node) refURI() string { return "#/$defs/" + strconv.Itoa(n.Index) }

// isMemoized reports whether n applies to an item or property and may reach a shared subschema. See [validator].
func (n *Node) isMemoized() bool {
	return n.appliesToMember && (n.isReferenced || len(n.InPlaceSubschemas()) > 0)
}

func (n *Node) encodeSubschema() any {
	switch {
	case n.isMemoized():
		return map[string]any{"format": n.refURI()}
	case n.isReferenced:
		return map[string]any{"$ref": n.refURI()}
	default:
		return n.encodeKeywords()
	}
}

func (n *Node) encodeKeywords() any {
	k := keywordMap{}
	if n.Types != AnyType {
		k.setTypes(n.Types)
	}
	if n.Enum != nil {
		k["enum"] = n.Enum.toAny()
	}
	if n.Const != nil {
		k["const"] = n.Const.toAny()
	}
	if n.Ref != nil {
		k["$ref"] = n.Ref.refURI()
	}
	if n.UnresolvedRefKeyword != "" {
		k[n.UnresolvedRefKeyword] = n.Source.Get(n.UnresolvedRefKeyword).Text
	}
	k.setLogicRules(n.Logic)
	k.setNumberRules(n.Number)
	k.setStringRules(n.String)
	k.setArrayRules(n.Array)
	k.setObjectRules(n.Object)
	var body any = map[string]any(k)
	if n.Types == 0 {
		body = false
	}
	if n.Nullable {
		return map[string]any{"anyOf": []any{map[string]any{"type": "null"}, body}}
	}
	return body
}

type keywordMap map[string]any

func (k keywordMap) setSubschema(keyword string, n *Node) {
	if n != nil {
		k[keyword] = n.encodeSubschema()
	}
}

func (k keywordMap) setSubschemas(keyword string, nodes []*Node) {
	for _, n := range nodes {
		k.appendItem(keyword, n.encodeSubschema())
	}
}

func (k keywordMap) appendItem(keyword string, item any) {
	list, _ := k[keyword].([]any)
	k[keyword] = append(list, item)
}

func (k keywordMap) setEntry(keyword, name string, value any) {
	entries, found := k[keyword].(map[string]any)
	if !found {
		entries = map[string]any{}
		k[keyword] = entries
	}
	entries[name] = value
}

func (k keywordMap) setBounds(keywordSuffix string, c Count) {
	if c.Min > 0 || keywordSuffix == "Contains" {
		k["min"+keywordSuffix] = c.Min
	}
	if c.Max != Unbounded {
		k["max"+keywordSuffix] = c.Max
	}
}

func (k keywordMap) setTypes(types Types) {
	for name, t := range typeNames {
		if t&types == t {
			k.appendItem("type", name)
		}
	}
}

func (k keywordMap) setLogicRules(l *LogicRules) {
	if l == nil {
		return
	}
	k.setSubschemas("allOf", l.AllOf)
	k.setSubschemas("anyOf", l.AnyOf)
	k.setSubschemas("oneOf", l.OneOf)
	k.setSubschema("not", l.Not)
	k.setSubschema("if", l.If)
	k.setSubschema("then", l.Then)
	k.setSubschema("else", l.Else)
}

func (k keywordMap) setNumberRules(r *NumberRules) {
	if r == nil {
		return
	}
	for keyword, x := range map[string]*big.Rat{
		"minimum": r.Minimum, "exclusiveMinimum": r.ExclusiveMinimum,
		"maximum": r.Maximum, "exclusiveMaximum": r.ExclusiveMaximum, "multipleOf": r.MultipleOf,
	} {
		if x != nil {
			decimalPlaces, _ := x.FloatPrec()
			k[keyword] = json.Number(x.FloatString(decimalPlaces))
		}
	}
}

func (k keywordMap) setStringRules(s *StringRules) {
	if s == nil {
		return
	}
	k.setBounds("Length", s.Length)
	if s.Pattern != nil {
		k["pattern"] = s.Pattern.Source
	}
	if s.Format != "" {
		k["format"] = s.Format
	}
}

func (k keywordMap) setArrayRules(a *ArrayRules) {
	if a == nil {
		return
	}
	k.setBounds("Items", a.Length)
	k.setBounds("Contains", a.ContainsCount)
	k.setSubschemas("prefixItems", a.Prefix)
	k.setSubschema("items", a.Items)
	k.setSubschema("contains", a.Contains)
	k.setSubschema("unevaluatedItems", a.Unevaluated)
	k["uniqueItems"] = a.IsUnique
}

func (k keywordMap) setObjectRules(o *ObjectRules) {
	if o == nil {
		return
	}
	k.setBounds("Properties", o.Size)
	k.setSubschema("additionalProperties", o.Additional)
	k.setSubschema("propertyNames", o.PropertyNames)
	k.setSubschema("unevaluatedProperties", o.Unevaluated)
	k["required"] = deduplicateNames(o.Required)
	for _, p := range o.Properties {
		k.setEntry("properties", p.Name, p.Schema.encodeSubschema())
	}
	for _, p := range o.Patterns {
		k.setEntry("patternProperties", p.Pattern.Source, p.Schema.encodeSubschema())
	}
	for _, d := range o.Dependencies {
		dependency := keywordMap{} // two keywords may have an entry for the same property
		if d.Schema != nil {
			dependency.setEntry("dependentSchemas", d.Name, d.Schema.encodeSubschema())
		} else {
			dependency.setEntry("dependentRequired", d.Name, deduplicateNames(d.Required))
		}
		k.appendItem("allOf", map[string]any(dependency))
	}
}

func deduplicateNames(names []string) []any {
	list := []any{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		list = append(list, name)
	}
	return list
}
