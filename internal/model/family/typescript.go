package family

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// formatTypeScriptTools declares tools in the TypeScript-like syntax that gpt-oss was trained on. The syntax omits bounds, and has
// "any" for anyOf and $ref. The grammar still enforces them.
func formatTypeScriptTools(tools []llamada.Tool) (string, error) {
	var text strings.Builder
	text.WriteString("namespace functions {\n\n")
	for _, tool := range tools {
		for line := range strings.Lines(tool.Description) {
			text.WriteString("// " + strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r") + "\n")
		}
		var parameter string
		if len(tool.Parameters) > 0 {
			root, err := jsonvalue.Parse(tool.Parameters)
			if err != nil {
				return "", fmt.Errorf("the schema of the tool %q %w", tool.Name, err)
			}
			parameter = "_: " + newTypeSchema(root).formatType("")
		}
		text.WriteString("type " + tool.Name + " = (" + parameter + ") => any;\n\n")
	}
	return text.String() + "} // namespace functions", nil
}

// A typeSchema maps the keywords of one schema to their values.
type typeSchema map[string]jsonvalue.Value

func newTypeSchema(node jsonvalue.Value) typeSchema { return maps.Collect(node.All()) }

func (s typeSchema) formatType(indent string) string {
	switch typeName, _ := asString(s["type"]); {
	case isArray(s["oneOf"]):
		var text strings.Builder
		for _, node := range s["oneOf"].All() {
			variant := newTypeSchema(node)
			text.WriteString("\n" + variant.formatVariant(indent, variant["description"], variant.formatDefault(`"`)))
		}
		return text.String()
	case hasItems(s["type"]):
		return strings.ReplaceAll(strings.Join(collectStrings(s["type"], ""), " | "), "integer", "number")
	case typeName == "object":
		return s.formatObject(indent)
	case typeName == "string":
		return cmp.Or(strings.Join(collectStrings(s["enum"], `"`), " | "), "string")
	case typeName == "number", typeName == "integer":
		return "number"
	case typeName == "boolean":
		return "boolean"
	case typeName == "array" && s["items"] != nil:
		return newTypeSchema(s["items"]).formatType(indent) + "[]"
	case typeName == "array":
		return "Array<any>"
	default:
		return "any"
	}
}

func (s typeSchema) formatNullable(indent string) string {
	text := s.formatType(indent)
	if s["nullable"].Raw() == "true" && !strings.Contains(text, "null") {
		text += " | null"
	}
	return text
}

func (s typeSchema) formatVariant(indent string, description jsonvalue.Value, comment string) string {
	if text, ok := asString(description); ok {
		comment = " " + text + comment
	}
	return indent + " | " + s.formatNullable(indent+"   ") + selectString(comment == "", "", " //"+comment)
}

func (s typeSchema) formatObject(indent string) string {
	var text strings.Builder
	text.WriteString(formatComment(indent, s["description"]) + "{\n")
	required := collectStrings(s["required"], "")
	slices.Sort(required)
	for key, node := range s["properties"].All() {
		_, isRequired := slices.BinarySearch(required, key)
		text.WriteString(newTypeSchema(node).formatProperty(indent, key+selectString(isRequired, "", "?")))
	}
	return text.String() + indent + "}"
}

func (s typeSchema) formatProperty(indent, label string) string {
	var title, examples strings.Builder
	if comment := formatComment(indent, s["title"]); comment != "" {
		title.WriteString(comment + indent + "//\n")
	}
	if hasItems(s["examples"]) {
		examples.WriteString(indent + "// Examples:\n")
		for _, example := range collectStrings(s["examples"], `"`) {
			examples.WriteString(indent + "// - " + example + "\n")
		}
	}
	if isArray(s["oneOf"]) {
		return title.String() + examples.String() + s.formatUnion(indent, label)
	}
	comment := s.formatDefault("")
	return title.String() + formatComment(indent, s["description"]) + examples.String() +
		indent + label + ": " + s.formatNullable(indent+"    ") + "," + selectString(comment == "", "", " //"+comment) + "\n"
}

// formatUnion formats a property that has a oneOf.
func (s typeSchema) formatUnion(indent, label string) string {
	var variants []typeSchema
	for _, node := range s["oneOf"].All() {
		variants = append(variants, newTypeSchema(node))
	}
	_, hasDescription := asString(s["description"])
	repeatsDescription := func(variant typeSchema) bool {
		return hasDescription && variant["description"].Raw() == s["description"].Raw()
	}

	var text strings.Builder
	if len(variants) == 0 || !repeatsDescription(variants[0]) {
		text.WriteString(formatComment(indent, s["description"]))
	}
	if comment := s.formatDefault(""); comment != "" {
		text.WriteString(indent + "//" + comment + "\n")
	}
	text.WriteString(indent + label + ":\n")
	for i, variant := range variants {
		description := variant["description"]
		if i == 0 && hasDescription || repeatsDescription(variant) {
			description = nil
		}
		text.WriteString(variant.formatVariant(indent, description, variant.formatDefault("")) + "\n")
	}
	return text.String() + indent + ",\n"
}

// formatDefault returns the default value as a comment suffix. enumQuote encloses a string default of an enum.
func (s typeSchema) formatDefault(enumQuote string) string {
	switch text, isString := asString(s["default"]); {
	case s["default"] == nil:
		return ""
	case !isString:
		compact := jsontext.Value(s["default"].Raw())
		_ = compact.Compact() // jsonvalue.Parse has validated it
		return " default: " + string(compact)
	case hasItems(s["enum"]):
		return " default: " + enumQuote + text + enumQuote
	default:
		return ` default: "` + text + `"`
	}
}

// formatComment returns value as a line comment, or "" if value is not a string.
func formatComment(indent string, value jsonvalue.Value) string {
	text, isString := asString(value)
	return selectString(isString, indent+"// "+text+"\n", "")
}

// collectStrings returns the string items of array, each enclosed in quote.
func collectStrings(array jsonvalue.Value, quote string) (texts []string) {
	for _, item := range array.All() {
		if text, ok := asString(item); ok {
			texts = append(texts, quote+text+quote)
		}
	}
	return texts
}

func isArray(value jsonvalue.Value) bool { return strings.HasPrefix(value.Raw(), "[") }

// hasItems reports whether value is a non-empty array.
func hasItems(value jsonvalue.Value) bool { return isArray(value) && len(value) > 1 }
