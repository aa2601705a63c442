package schema

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// indexEqualityKeywords replaces the keywords that compare values, in roots and their subschemas, with hash lookups.
// The library searches enums and unions linearly, and its hash for uniqueItems ignores signs and nesting, so n values
// could take n*n comparisons.
func indexEqualityKeywords(roots []*jsonschema.Schema) {
	schemas := collectSchemas(roots)
	for _, s := range schemas { // before indexEnum removes the enums of the branches
		if union := newUnionIndex(s.AnyOf, false); union != nil {
			s.AnyOf, s.Extensions = nil, append(s.Extensions, union)
		}
		if union := newUnionIndex(s.OneOf, true); union != nil {
			s.OneOf, s.Extensions = nil, append(s.Extensions, union)
		}
	}
	for _, s := range schemas {
		if s.Enum != nil {
			indexEnum(s)
		}
		if s.UniqueItems {
			s.UniqueItems, s.Extensions = false, append(s.Extensions, uniqueItemsKeyword{})
		}
	}
}

// collectSchemas returns roots and every schema that is reachable from them, once each.
func collectSchemas(roots []*jsonschema.Schema) (schemas []*jsonschema.Schema) {
	seen := map[*jsonschema.Schema]bool{nil: true}
	enqueue := func(candidates ...*jsonschema.Schema) {
		for _, s := range candidates {
			if !seen[s] {
				seen[s], schemas = true, append(schemas, s)
			}
		}
	}
	enqueue(roots...)
	for i := 0; i < len(schemas); i++ {
		s := schemas[i]
		enqueue(s.Ref, s.RecursiveRef, s.Not, s.If, s.Then, s.Else, s.PropertyNames, s.UnevaluatedProperties)
		enqueue(s.Contains, s.Items2020, s.UnevaluatedItems)
		enqueue(slices.Concat(s.AllOf, s.AnyOf, s.OneOf, s.PrefixItems)...)
		enqueue(slices.Collect(maps.Values(s.Properties))...)
		enqueue(slices.Collect(maps.Values(s.PatternProperties))...)
		enqueue(slices.Collect(maps.Values(s.DependentSchemas))...)
		if s.DynamicRef != nil {
			enqueue(s.DynamicRef.Ref)
		}
		for _, field := range slices.AppendSeq([]any{s.AdditionalProperties, s.Items, s.AdditionalItems}, maps.Values(s.Dependencies)) {
			switch field := field.(type) {
			case *jsonschema.Schema:
				enqueue(field)
			case []*jsonschema.Schema:
				enqueue(field...)
			}
		}
	}
	return schemas
}

// indexEnum moves the enum of s into its format, which the library checks directly after the enum.
func indexEnum(s *jsonschema.Schema) {
	values, format := s.Enum.Values, s.Format
	keys := make(map[string]struct{}, len(values))
	for _, value := range values {
		keys[string(appendEqualityKey(nil, value))] = struct{}{}
	}
	s.Enum, s.Format = nil, &jsonschema.Format{Name: "enum", Validate: func(value any) error {
		if _, found := keys[string(appendEqualityKey(nil, value))]; !found {
			return &jsonschema.ValidationError{ErrorKind: &kind.Enum{Got: value, Want: values}}
		}
		if format != nil {
			if err := format.Validate(value); err != nil {
				return &jsonschema.ValidationError{ErrorKind: &kind.Format{Got: value, Want: format.Name, Err: err}}
			}
		}
		return nil
	}}
}

// A unionIndex is an anyOf or a oneOf that skips the branches whose const or enum excludes the value.
type unionIndex struct {
	branches     []*jsonschema.Schema
	indexesByKey map[string][]int // the branches that list each value
	otherIndexes []int            // the branches that list no values
	isExclusive  bool             // oneOf
}

// minIndexedValues is the fewest branches, and the fewest listed values, for which a union gets an index.
const minIndexedValues = 8

// newUnionIndex returns nil if the union is below minIndexedValues.
func newUnionIndex(branches []*jsonschema.Schema, isExclusive bool) *unionIndex {
	if len(branches) < minIndexedValues {
		return nil
	}
	u := &unionIndex{branches: branches, indexesByKey: map[string][]int{}, isExclusive: isExclusive}
	for i, branch := range branches {
		values := listAllowedValues(branch)
		if values == nil {
			u.otherIndexes = append(u.otherIndexes, i)
		}
		for _, value := range values {
			key := string(appendEqualityKey(nil, value))
			if indexes := u.indexesByKey[key]; len(indexes) == 0 || indexes[len(indexes)-1] != i {
				u.indexesByKey[key] = append(indexes, i)
			}
		}
	}
	if len(u.indexesByKey) < minIndexedValues {
		return nil
	}
	return u
}

// maxCopiedValues bounds the values that a union's index copies through one $ref. Many branches may refer to one enum.
const maxCopiedValues = 16

// listAllowedValues returns the const or the enum of s or of the schema that it refers to, or nil.
func listAllowedValues(s *jsonschema.Schema) []any {
	for _, candidate := range []*jsonschema.Schema{s, s.Ref} {
		switch {
		case candidate == nil:
		case candidate.Const != nil:
			return []any{*candidate.Const}
		case candidate.Enum != nil && (candidate == s || len(candidate.Enum.Values) <= maxCopiedValues):
			return candidate.Enum.Values
		}
	}
	return nil
}

func (u *unionIndex) Validate(ctx *jsonschema.ValidatorContext, value any) {
	var matchedIndexes []int
	for _, i := range slices.Concat(u.indexesByKey[string(appendEqualityKey(nil, value))], u.otherIndexes) {
		if ctx.Validate(u.branches[i], value, nil) == nil {
			matchedIndexes = append(matchedIndexes, i)
		}
	}
	switch {
	case u.isExclusive && len(matchedIndexes) != 1:
		ctx.AddError(&kind.OneOf{Subschemas: matchedIndexes})
	case len(matchedIndexes) == 0:
		ctx.AddError(&kind.AnyOf{})
	}
}

type uniqueItemsKeyword struct{}

func (uniqueItemsKeyword) Validate(ctx *jsonschema.ValidatorContext, value any) {
	items, _ := value.([]any)
	indexByKey := make(map[string]int, len(items))
	for i, item := range items {
		key := string(appendEqualityKey(nil, item))
		if firstIndex, found := indexByKey[key]; found {
			ctx.AddError(&kind.UniqueItems{Duplicates: [2]int{firstIndex, i}})
			return
		}
		indexByKey[key] = i
	}
}

// appendEqualityKey appends an encoding of value that two values share exactly when JSON Schema defines them as equal.
func appendEqualityKey(key []byte, value any) []byte {
	switch value := value.(type) {
	case bool:
		return strconv.AppendBool(key, value)
	case json.Number:
		return appendNumberKey(key, string(value))
	case string:
		key = strconv.AppendInt(append(key, '"'), int64(len(value)), 10)
		return append(append(key, ':'), value...)
	case []any:
		key = append(key, '[')
		for _, item := range value {
			key = appendEqualityKey(key, item)
		}
		return append(key, ']')
	case map[string]any:
		key = append(key, '{')
		for _, name := range slices.Sorted(maps.Keys(value)) {
			key = appendEqualityKey(appendEqualityKey(key, name), value[name])
		}
		return append(key, '}')
	default:
		return append(key, "null"...)
	}
}

// appendNumberKey appends the sign, the significant digits and the exponent of a JSON number literal.
func appendNumberKey(key []byte, literal string) []byte {
	mantissa, exponentText, _ := strings.Cut(strings.ToLower(literal), "e")
	mantissa, isNegative := strings.CutPrefix(mantissa, "-")
	integer, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(integer+fraction, "0")
	significand := strings.TrimRight(digits, "0")
	if significand == "" {
		return append(key, "0;"...)
	}
	exponent, _ := strconv.Atoi(exponentText) // zero if absent; ParseValue bounds it
	exponent += len(digits) - len(significand) - len(fraction)
	if isNegative {
		key = append(key, '-')
	}
	key = append(append(key, significand...), 'e')
	return append(strconv.AppendInt(key, int64(exponent), 10), ';')
}
