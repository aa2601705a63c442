package eval

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/llamada/llamada/internal/base/jsonvalue"
)

// The rules here are those of the Berkeley Function Calling Leaderboard.

// findMismatch returns the reason why the object actual does not match accepted, or "" if it matches.
func findMismatch(actual, accepted, schema map[string]any) string {
	properties, _ := schema["properties"].(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(actual)) {
		values, isListed := accepted[name].([]any)
		property, _ := properties[name].(map[string]any)
		value := actual[name]
		switch {
		case !isListed:
			return fmt.Sprintf("%q is not expected", name)
		case !hasType(value, property["type"]):
			return fmt.Sprintf("%q is %s, which is not of type %s", name, formatJSON(value), formatJSON(property["type"]))
		case !slices.ContainsFunc(values, func(expected any) bool { return isEqualValue(value, expected, property) }):
			return fmt.Sprintf("%q is %s, not one of %s", name, formatJSON(value), formatJSON(values))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(accepted)) {
		values, _ := accepted[name].([]any)
		if _, ok := actual[name]; !ok && !slices.Contains(values, any("")) {
			return fmt.Sprintf("%q is missing", name)
		}
	}
	return ""
}

func findMissingRequired(actual, schema map[string]any) string {
	required, _ := schema["required"].([]any)
	for _, name := range required {
		if _, ok := actual[fmt.Sprint(name)]; !ok {
			return fmt.Sprintf("%q is missing", name)
		}
	}
	return ""
}

func isEqualValue(value, expected any, schema map[string]any) bool {
	switch value := value.(type) {
	case string:
		expected, ok := expected.(string)
		return ok && normalizeString(value) == normalizeString(expected)
	case json.Number:
		expected, ok := expected.(json.Number)
		return ok && isSameNumber(value, expected)
	case []any:
		expected, ok := expected.([]any)
		items, _ := schema["items"].(map[string]any)
		return ok && slices.EqualFunc(value, expected, func(item, expected any) bool {
			return hasType(item, items["type"]) && isEqualValue(item, expected, items)
		})
	case map[string]any:
		expected, ok := expected.(map[string]any)
		return ok && findMismatch(value, expected, schema) == ""
	default:
		return value == expected
	}
}

func hasType(value, declared any) bool {
	if union, ok := declared.([]any); ok {
		return slices.ContainsFunc(union, func(memberType any) bool { return hasType(value, memberType) })
	}
	if declared == nil {
		return true
	}
	switch value := value.(type) {
	case string:
		return declared == "string"
	case json.Number:
		return declared == "number" || declared == "integer" && isInteger(value)
	case bool:
		return declared == "boolean"
	case []any:
		return declared == "array"
	case map[string]any:
		return declared == "object"
	default:
		return declared == "null"
	}
}

func isInteger(n json.Number) bool { return !strings.ContainsAny(string(n), ".eE") }

func isSameNumber(a, b json.Number) bool {
	x, errX := a.Float64()
	y, errY := b.Float64()
	if errX != nil || errY != nil || isInteger(a) && isInteger(b) && x != 0 {
		return a == b // large integers can differ in digits that a float64 cannot represent
	}
	return x == y
}

var punctuationNormalizer = strings.NewReplacer(" ", "", ",", "", ".", "", "/", "", "-", "", "_", "", "*", "", "^", "", "'", `"`)

func normalizeString(s string) string {
	return punctuationNormalizer.Replace(strings.ToLower(norm.NFC.String(s)))
}

func formatJSON(value any) string { return string(jsonvalue.Marshal(value)) }
