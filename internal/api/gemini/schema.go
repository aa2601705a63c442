package gemini

import (
	"cmp"
	"encoding/json/jsontext"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

const maxSchemaDepth = 64

// readSchema returns the JSON Schema from whichever of the API's two schema fields is present.
func readSchema(openAPI, jsonSchema *api.Field) jsontext.Value {
	if !openAPI.IsPresent() {
		return jsonSchema.Raw()
	}
	if jsonSchema.IsPresent() {
		jsonSchema.Fail("cannot be combined with %s", openAPI.Path())
	}
	return jsontext.Value(convertSchema(openAPI, 0))
}

// keywordNames maps the alternative keyword names of the OpenAPI form to their canonical names.
var keywordNames = func() map[string]string {
	names := map[string]string{"defs": "$defs", "ref": "$ref"}
	for _, name := range []string{
		"anyOf", "additionalProperties", "propertyOrdering",
		"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties",
	} {
		names[toSnakeCase(name)] = name
	}
	return names
}()

// convertSchema converts an OpenAPI schema to JSON Schema, preserving the key order.
func convertSchema(schema *api.Field, depth int) string {
	if !schema.IsObject() {
		return cmp.Or(string(schema.Raw()), "true")
	}
	if depth > maxSchemaDepth {
		schema.Fail("is nested past the limit of %d levels", maxSchemaDepth)
	}
	c := converter{depth: depth + 1, propertyRanks: map[string]int{}}
	order := getMember(schema, "propertyOrdering").Texts()
	for i, name := range order {
		c.propertyRanks[name] = i - len(order)
	}
	if kind := schema.Get("type"); kind.IsString() {
		c.isScalar = slices.Contains([]string{"integer", "number", "boolean"}, strings.ToLower(kind.Text()))
	}
	var members []string
	for key, value := range schema.Members() {
		key = cmp.Or(keywordNames[key], key)
		if !value.IsPresent() {
			continue
		}
		if converted := c.convertKeyword(key, value); converted != "" {
			members = append(members, quoteString(key)+":"+converted)
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}

// A converter converts the keywords of one schema.
type converter struct {
	depth         int            // the nesting depth of its subschemas
	propertyRanks map[string]int // negative for the properties in propertyOrdering, so that they sort first
	isScalar      bool           // the type is integer, number or boolean
}

func (c converter) convertKeyword(key string, value *api.Field) string {
	encoded := string(value.Raw())
	switch key {
	case "type":
		return strings.TrimPrefix(strings.ToLower(encoded), `"type_unspecified"`)
	case "propertyOrdering":
		return ""
	case "$ref":
		return strings.Replace(encoded, "#/defs/", "#/$defs/", 1)
	case "items", "additionalProperties":
		return convertSchema(value, c.depth)
	case "anyOf":
		return convertArray(value, func(item *api.Field) string { return convertSchema(item, c.depth) })
	case "properties", "$defs":
		return c.convertSchemaMap(value)
	case "minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties":
		return unquoteValue(value)
	case "enum": // the OpenAPI form encodes every value as a string
		if c.isScalar {
			return convertArray(value, unquoteValue)
		}
	}
	return encoded
}

// convertSchemaMap converts an object of schemas.
func (c converter) convertSchemaMap(schemas *api.Field) string {
	var members [][2]string
	for name, schema := range schemas.Members() {
		members = append(members, [2]string{name, convertSchema(schema, c.depth)})
	}
	slices.SortStableFunc(members, func(a, b [2]string) int { return c.propertyRanks[a[0]] - c.propertyRanks[b[0]] })
	encoded := make([]string, len(members))
	for i, member := range members {
		encoded[i] = quoteString(member[0]) + ":" + member[1]
	}
	return "{" + strings.Join(encoded, ",") + "}"
}

func convertArray(items *api.Field, convertItem func(*api.Field) string) string {
	var encoded []string
	for item := range items.Items() {
		encoded = append(encoded, convertItem(item))
	}
	return "[" + strings.Join(encoded, ",") + "]"
}

// unquoteValue returns the JSON value that is encoded in a string, or else the value itself.
func unquoteValue(value *api.Field) string {
	if value.IsString() && jsontext.Value(value.Text()).IsValid() {
		return value.Text()
	}
	return cmp.Or(string(value.Raw()), "null")
}

func quoteString(text string) string { return string(jsonvalue.Marshal(text)) }
