package agent

import (
	"cmp"
	"encoding"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/llamada/llamada/internal/constraint/schema"
)

// inferSchema returns the JSON Schema of the argument type t, with the properties in field order.
func inferSchema(t reflect.Type) (json.RawMessage, error) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	s, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[json.RawMessage](): {},
		reflect.TypeFor[json.Number]():     {Type: "number"},
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[time.Time]():       {Type: "string", Format: "date-time"},
	}})
	if err == nil {
		err = refineSchema(s, t)
	}
	if err != nil {
		return nil, err
	}
	if s.Type != "object" {
		return nil, fmt.Errorf("the type %s must be a struct or a map", t)
	}
	if s.Properties == nil { // some hosts require the properties keyword
		s.Properties = map[string]*jsonschema.Schema{}
	}
	raw, err := jsonv2.Marshal(s)
	if err == nil {
		_, err = schema.Parse(raw)
	}
	return raw, err
}

// refineSchema adds to s the constraints of t that the jsonschema package does not infer.
func refineSchema(s *jsonschema.Schema, t reflect.Type) error {
	switch {
	case s == nil:
	case t.Kind() == reflect.Pointer:
		return refineSchema(s, t.Elem())
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		*s = jsonschema.Schema{Type: "string", Description: s.Description, Format: s.Format}
	case t.Kind() == reflect.Map:
		return refineSchema(s.AdditionalProperties, t.Elem())
	case s.Items != nil:
		s.Type, s.Types = "array", nil // excludes null, which small models would choose
		return refineSchema(s.Items, t.Elem())
	case t.Kind() == reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if property := s.Properties[cmp.Or(name, field.Name)]; property != nil && field.IsExported() && !field.Anonymous {
				if err := cmp.Or(refineSchema(property, field.Type), applyTags(property, field.Tag)); err != nil {
					return fmt.Errorf("the field %s: %w", field.Name, err)
				}
			}
		}
	}
	return nil
}

// applyTags applies a field's tags to s. For an array, all tags but minItems and maxItems apply to its items.
func applyTags(s *jsonschema.Schema, tag reflect.StructTag) error {
	item := cmp.Or(s.Items, s)
	item.Pattern, item.Format = tag.Get("pattern"), cmp.Or(tag.Get("format"), item.Format)
	for keyword, bound := range map[string]any{
		"minimum": &item.Minimum, "maximum": &item.Maximum, "minLength": &item.MinLength, "maxLength": &item.MaxLength,
		"minItems": &s.MinItems, "maxItems": &s.MaxItems,
	} {
		if text, ok := tag.Lookup(keyword); ok && jsonv2.Unmarshal([]byte(text), bound) != nil {
			return fmt.Errorf("%s must be a number, not %q", keyword, text)
		}
	}
	choices, ok := tag.Lookup("enum")
	if !ok {
		return nil
	}
	if item.Type != "string" && (len(item.Types) == 0 || item.Types[len(item.Types)-1] != "string") {
		return jsonv2.Unmarshal([]byte("["+choices+"]"), &item.Enum)
	}
	for choice := range strings.SplitSeq(choices, ",") {
		item.Enum = append(item.Enum, strings.TrimSpace(choice))
	}
	return nil
}
