package check

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/schema"
)

// The limits of OpenAI's strict mode, for one schema.
const (
	maxStrictProperties = 5000
	maxStrictDepth      = 10
	maxStrictCharacters = 120_000 // in the names of properties and definitions, and in enum and const values
	maxStrictEnumValues = 1000

	largeEnumValueCount    = 250 // values
	maxLargeEnumCharacters = 15_000
)

var nonStrictKeywords = []string{"allOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"}

// A strictViolation is a strict-mode violation at a path in a schema.
type strictViolation struct{ path, message string }

// findStrictViolations returns the reasons for which OpenAI would reject a schema in
// strict mode.
func findStrictViolations(s *schema.Schema) []strictViolation {
	var violations []strictViolation
	addViolation := func(path, format string, args ...any) {
		violations = append(violations, strictViolation{path, fmt.Sprintf(format, args...)})
	}
	if root := s.Root(); root.Source.Get("anyOf") != nil || root.Ref == nil && root.Types != schema.TypesOf(schema.Object) {
		addViolation("", `the root must have "type": "object" and no anyOf`)
	}
	var propertyCount, enumValueCount, characterCount int
	for n := range s.Nodes() {
		for _, keyword := range nonStrictKeywords {
			if n.Source.Get(keyword) != nil {
				addViolation(n.Path()+"/"+keyword, "%s is not allowed", keyword)
			}
		}
		if isObject(n) && (n.Object == nil || n.Object.Additional == nil || n.Object.Additional.Types != 0) {
			addViolation(n.Path(), `an object needs "additionalProperties": false`)
		}
		if optional := listOptionalProperties(n); len(optional) > 0 {
			addViolation(n.Path(), "required must also list %s (to keep a property optional, allow null)", formatNames(optional))
		}
		values, length := getMembers(n.Enum), 0
		for _, value := range values {
			length += utf8.RuneCountInString(value.Text)
		}
		if len(values) > largeEnumValueCount && length > maxLargeEnumCharacters {
			addViolation(n.Path()+"/enum", "an enum of over %d values may have %d characters, not %d",
				largeEnumValueCount, maxLargeEnumCharacters, length)
		}
		propertyCount += len(getMembers(n.Source.Get("properties")))
		enumValueCount += len(values)
		characterCount += length + countNameCharacters(n)
	}
	for _, limit := range []struct {
		description     string
		actual, maximum int
	}{
		{"properties", propertyCount, maxStrictProperties},
		{"levels of nested objects", computeObjectDepth(s.Root(), map[*schema.Node]int{}), maxStrictDepth},
		{"enum values", enumValueCount, maxStrictEnumValues},
		{"characters in names and values", characterCount, maxStrictCharacters},
	} {
		if limit.actual > limit.maximum {
			addViolation("", "a schema may have %d %s, not %d", limit.maximum, limit.description, limit.actual)
		}
	}
	return violations
}

func getMembers(v *schema.Value) []schema.Value {
	if v == nil {
		return nil
	}
	return v.Items
}

func isObject(n *schema.Node) bool {
	return n.Types != schema.AnyType && n.Types.Has(schema.Object) || n.Source.Get("properties") != nil
}

func listOptionalProperties(n *schema.Node) []string {
	if n.Object == nil {
		return nil
	}
	required := slices.Sorted(slices.Values(n.Object.Required))
	var optional []string
	for _, property := range getMembers(n.Source.Get("properties")) {
		if _, found := slices.BinarySearch(required, property.Key); !found {
			optional = append(optional, property.Key)
		}
	}
	return optional
}

// countNameCharacters counts the characters in a node's const, and in the names of its
// properties and definitions.
func countNameCharacters(n *schema.Node) (length int) {
	for _, keyword := range []string{"properties", "$defs", "definitions"} {
		for _, member := range getMembers(n.Source.Get(keyword)) {
			length += utf8.RuneCountInString(member.Key)
		}
	}
	if n.Const != nil {
		length += utf8.RuneCountInString(n.Const.Text)
	}
	return length
}

// computeObjectDepth returns the nesting depth of objects in n. A recursive reference, which is allowed, adds no depth.
func computeObjectDepth(n *schema.Node, depthCache map[*schema.Node]int) int {
	if depth, ok := depthCache[n]; ok || n == nil {
		return depth
	}
	depthCache[n] = 0
	depth := 0
	if isObject(n) {
		depth = 1
	}
	for _, subschema := range n.InPlaceSubschemas() {
		depth = max(depth, computeObjectDepth(subschema, depthCache))
	}
	if n.Array != nil {
		depth = max(depth, computeObjectDepth(n.Array.Items, depthCache))
	}
	if n.Object != nil {
		for _, property := range n.Object.Properties {
			depth = max(depth, 1+computeObjectDepth(property.Schema, depthCache))
		}
	}
	depthCache[n] = depth
	return depth
}

// formatNames formats the first six names, quoted, and the count of the others.
func formatNames(names []string) string {
	const maxListedNames = 6
	quoted := make([]string, min(len(names), maxListedNames))
	for i := range quoted {
		quoted[i] = fmt.Sprintf("%q", names[i])
	}
	if len(names) > maxListedNames {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(names)-maxListedNames)
	}
	return strings.Join(quoted, ", ")
}
