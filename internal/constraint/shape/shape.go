// Package shape lowers a JSON Schema to unions of shapes, which have no logical operators.
//
// The result describes the allowed values independently of their encoding,
// so that any notation for arguments can be built on it.
package shape

import (
	"slices"
	"unicode/utf8"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/schema"
)

// MaxDepth is the maximum nesting depth of arrays and objects.
const MaxDepth = 64

// unsatisfiableDepth is the Depth of a set or shape that has no value.
const unsatisfiableDepth = MaxDepth + 1

// A Set is the union of its shapes. Sets can be recursive.
// After Lower returns, a set is immutable and each of its shapes has at least one value.
type Set struct {
	Shapes []*Shape
	Depth  int // the minimum nesting depth of its values; more than MaxDepth if it has none

	// Source is the JSON of the set's first subschema, which has its annotations. It is nil if no schema restricts the set.
	Source *schema.Value

	terms                []term // the set is the conjunction of these
	status               evaluationStatus
	isUnderapproximated  bool    // Shapes may omit some values that satisfy terms
	unsatisfiableKeyword keyword // the keyword that made the set empty
}

// A Kind is a type of value.
type Kind uint8

// The kinds of shape.
const (
	Null Kind = iota
	True
	False
	Number
	String
	Array
	Object
)

// A Shape is a set of values of one kind.
type Shape struct {
	Kind         Kind
	schema.Count // of characters, items or properties
	Depth        int

	// A string, or the JSON literal of a number, is one of EnumValues if that is not nil.
	// Otherwise it is accepted by Automaton if that is not nil, and then Min is zero.
	EnumValues         []string // sorted; for an object, the names of Properties
	Automaton          *dfa.DFA
	IsAlwaysExtensible bool // every viable string prefix has infinitely many completions

	Prefix   []*Set
	Items    *Set
	IsUnique bool // set only if Items is a single string shape that has EnumValues or IsAlwaysExtensible

	Properties           []Property
	AdditionalProperties []AdditionalProperty // the properties whose names are not in EnumValues
	RequiredCount        int                  // the number of required Properties

	numbers               numberRange
	hasDeclaredProperties bool    // a schema lists the object's properties
	uniqueKeyword         keyword // the uniqueItems keyword that applies, if any
	unenforced            *keywordList
	isFinalized           bool
}

// A Property is a property with a declared name.
type Property struct {
	Value      *Set
	IsRequired bool
	Order      int // the index in the source schema
}

// An AdditionalProperty allows the properties whose names are in the string shape Names.
type AdditionalProperty struct {
	Names      *Shape
	Value      *Set
	isExplicit bool // a keyword allows these properties explicitly
}

// An UnenforcedKeyword is a keyword that the shapes do not fully enforce.
type UnenforcedKeyword struct {
	Path    string // the JSON pointer of the subschema that has the keyword
	Keyword string
}

type keyword struct {
	node *schema.Node
	name string
}

// A keywordList is a linked list of the keywords that a shape does not enforce.
type keywordList struct {
	keyword
	next *keywordList
}

var (
	universalSet = &Set{status: statusDone}
	emptySet     = &Set{status: statusDone, Depth: unsatisfiableDepth}
	anyString    = &Shape{Kind: String, Count: schema.AnyCount, IsAlwaysExtensible: true, isFinalized: true}
)

func init() {
	universalSet.Shapes = []*Shape{
		{Kind: Null, isFinalized: true}, {Kind: True, isFinalized: true}, {Kind: False, isFinalized: true}, anyNumber, anyString,
		{Kind: Array, Count: schema.AnyCount, Depth: 1, Items: universalSet, isFinalized: true},
		{Kind: Object, Count: schema.AnyCount, Depth: 1,
			AdditionalProperties: []AdditionalProperty{{Names: anyString, Value: universalSet}}, isFinalized: true},
	}
}

// Item returns the set of values that an array allows at index i.
func (s *Shape) Item(i int) *Set {
	if i < len(s.Prefix) {
		return s.Prefix[i]
	}
	return s.Items
}

// IsFreeString reports whether s is a string shape that is constrained only in length.
func (s *Shape) IsFreeString() bool {
	return s.Kind == String && s.Automaton == nil && s.EnumValues == nil
}

func (s *Shape) containsString(text string) bool {
	if s.EnumValues != nil {
		_, found := slices.BinarySearch(s.EnumValues, text)
		return found
	}
	length := utf8.RuneCountInString(text)
	return s.Min <= length && length <= s.Max && (s.Automaton == nil || s.Automaton.Matches(text))
}

func (s *Shape) clone() *Shape {
	c := *s
	c.isFinalized = false
	return &c
}

// The methods that narrow a shape take and return nil for the empty shape,
// and return the receiver if no value is removed.

func (s *Shape) markUnenforced(k keyword) *Shape {
	if s == nil {
		return nil
	}
	c := s.clone()
	c.unenforced = &keywordList{k, s.unenforced}
	return c
}

func (s *Shape) filterEnum(shouldKeep func(string) bool) *Shape {
	values := slices.DeleteFunc(slices.Clone(s.EnumValues), func(value string) bool { return !shouldKeep(value) })
	if len(values) == len(s.EnumValues) {
		return s
	}
	return s.withEnumValues(values)
}

func (s *Shape) withEnumValues(values []string) *Shape {
	if len(values) == 0 {
		return nil
	}
	slices.Sort(values)
	return &Shape{Kind: s.Kind, Count: schema.AnyCount, EnumValues: slices.Compact(values), unenforced: s.unenforced}
}

func (s *Shape) intersectCount(c schema.Count) *Shape {
	if s == nil || c.Min <= s.Min && s.Max <= c.Max {
		return s
	}
	if s.Kind == String && s.EnumValues != nil {
		return s.filterEnum((&Shape{Count: c}).containsString)
	}
	s = s.clone()
	s.Min, s.Max = max(s.Min, c.Min), min(s.Max, c.Max)
	if s.Min > s.Max || s.RequiredCount > s.Max || s.Automaton != nil && s.Automaton.Distance(s.Automaton.Start) > s.Max {
		return nil
	}
	return s
}

// excludeCount returns the subsets of s whose size is outside the bounds c.
func (s *Shape) excludeCount(c schema.Count) (parts []*Shape) {
	if c.Min > 0 {
		parts = append(parts, s.intersectCount(schema.Count{Max: c.Min - 1}))
	}
	if c.Max != schema.Unbounded {
		parts = append(parts, s.intersectCount(schema.Count{Min: c.Max + 1, Max: schema.Unbounded}))
	}
	return parts
}

// mapShapes applies transform to each shape and drops nil results. It does not modify shapes.
func mapShapes(shapes []*Shape, transform func(*Shape) *Shape) []*Shape {
	var result []*Shape
	changed := false
	for i, s := range shapes {
		c := transform(s)
		if c != s && !changed {
			result, changed = slices.Clone(shapes[:i]), true
		}
		if changed && c != nil {
			result = append(result, c)
		}
	}
	if changed {
		return result
	}
	return shapes
}

// normalizeUnion removes duplicates and nils, and merges the enum values of each kind into one shape.
func normalizeUnion(shapes []*Shape) []*Shape {
	var result []*Shape
	var values [Object + 1][]*Shape
	for _, s := range shapes {
		switch {
		case s == nil:
		case s.Kind != Object && s.EnumValues != nil && s.unenforced == nil:
			values[s.Kind] = append(values[s.Kind], s)
		case len(result) > maxUnionSize || !slices.Contains(result, s):
			result = append(result, s)
		}
	}
	for _, group := range values {
		group = slices.Compact(group)
		if len(group) == 1 {
			result = append(result, group[0])
		} else if len(group) > 1 {
			var mergedValues []string
			for _, s := range group {
				mergedValues = append(mergedValues, s.EnumValues...)
			}
			result = append(result, group[0].withEnumValues(mergedValues))
		}
	}
	return result
}
