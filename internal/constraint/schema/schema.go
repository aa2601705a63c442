// Package schema parses JSON Schemas and validates values against them.
//
// Every draft, including common nonstandard forms, is parsed into one graph of nodes.
// Token masks and the validator are both built from that graph, so they interpret
// a schema identically.
package schema

import (
	"iter"
	"math"
	"math/big"
	"slices"
	"strings"
	"sync"
)

// A Schema is a parsed JSON Schema. It is safe for concurrent use.
type Schema struct {
	nodes        []*Node // the root first
	textSize     int
	patternsSize int
	getValidator func() (*validator, error)
}

// An Error describes an invalid or unsatisfiable schema.
// It quotes the schema, so it may be returned to the client but must not be logged.
type Error struct {
	Path   string // a JSON pointer that ends in the keyword
	Reason string
}

func (e *Error) Error() string {
	if e.Path == "" {
		return e.Reason
	}
	return e.Path + ": " + e.Reason
}

// Parse parses a schema. Its error is an *Error.
func Parse(raw []byte) (*Schema, error) {
	document, err := ParseValue(raw)
	if err != nil {
		return nil, &Error{Reason: err.Error()}
	}
	ps := newParser(document)
	if err := ps.parseAll(); err != nil {
		return nil, err
	}
	s := &Schema{nodes: ps.nodes, textSize: 3 * len(raw), patternsSize: ps.patternsSize}
	s.getValidator = sync.OnceValues(s.newValidator)
	return s, nil
}

// Root returns the outermost schema.
func (s *Schema) Root() *Node { return s.nodes[0] }

// Len returns the number of nodes.
func (s *Schema) Len() int { return len(s.nodes) }

// Nodes yields the root and every reachable subschema once, parents first.
func (s *Schema) Nodes() iter.Seq[*Node] { return slices.Values(s.nodes) }

// A Node is a schema or subschema, in the terms of draft 2020-12. A nil *Node is an absent keyword.
type Node struct {
	Index  int    // the index in Schema.Nodes
	Source *Value // the source JSON, including annotations

	Types                Types // empty for the schema false
	Nullable             bool  // null is valid regardless of the other keywords
	Enum                 *Value
	Const                *Value
	Ref                  *Node
	UnresolvedRefKeyword string // a reference keyword that only the validator can resolve

	// Each of these is nil when none of its keywords is present.
	Logic  *LogicRules
	Number *NumberRules
	String *StringRules
	Array  *ArrayRules
	Object *ObjectRules

	parent          *Node
	keyword, name   string // the JSON pointer steps from parent to this node
	scope           *scope
	isReferenced    bool
	appliesToMember bool // the parent applies this node to items or properties
}

// Types is a set of the names that the type keyword takes.
type Types uint8

// Integer and AnyType are the type sets that have no Kind.
const (
	Integer Types = 1 << (Object + 1)
	AnyType Types = Integer<<1 - 1
)

// TypesOf returns the type of the values of a kind. Numbers include the integers.
func TypesOf(k Kind) Types {
	if k == Number {
		return 1<<k | Integer
	}
	return 1 << k
}

// Has reports whether every value of the kind has one of the types.
func (t Types) Has(k Kind) bool { return t&(1<<k) != 0 }

// Unbounded represents an absent upper bound.
const Unbounded = math.MaxInt32

// A Count bounds a number of characters, items or properties.
type Count struct{ Min, Max int }

// AnyCount has no lower or upper bound.
var AnyCount = Count{Max: Unbounded}

// LogicRules apply other schemas to the same value.
type LogicRules struct {
	AllOf, AnyOf, OneOf []*Node
	Not, If, Then, Else *Node
}

// NumberRules are the keywords for numbers.
type NumberRules struct {
	Minimum, ExclusiveMinimum, Maximum, ExclusiveMaximum, MultipleOf *big.Rat
}

// StringRules are the keywords for strings.
type StringRules struct {
	Length  Count
	Pattern *Pattern
	Format  string // one of the standard formats, or empty
}

// ArrayRules are the keywords for arrays.
type ArrayRules struct {
	Length, ContainsCount        Count // ContainsCount bounds the items that satisfy Contains
	Prefix                       []*Node
	Items, Contains, Unevaluated *Node
	IsUnique                     bool
}

// ObjectRules are the keywords for objects.
type ObjectRules struct {
	Size                                   Count
	Properties                             []Property // sorted by name
	Patterns                               []PatternProperty
	Required                               []string
	Dependencies                           []Dependency
	Additional, PropertyNames, Unevaluated *Node
}

// A Property is an entry of the properties keyword.
type Property struct {
	Name   string
	Order  int // the index in the source document
	Schema *Node
}

// A PatternProperty is an entry of patternProperties.
type PatternProperty struct {
	Pattern *Pattern
	Schema  *Node
}

// A Dependency holds the additional constraints on an object that has the property Name.
type Dependency struct {
	Keyword, Name string
	Required      []string
	Schema        *Node
}

// Property returns the subschema of name in the properties keyword, or nil.
func (o *ObjectRules) Property(name string) *Node {
	i, found := slices.BinarySearchFunc(o.Properties, name, func(p Property, name string) int {
		return strings.Compare(p.Name, name)
	})
	if !found {
		return nil
	}
	return o.Properties[i].Schema
}

// Path returns the node's JSON pointer, which is empty for the root.
func (n *Node) Path() string {
	switch {
	case n.parent == nil:
		return n.keyword // for the target of a reference, keyword holds the full pointer
	case subschemaLayouts[n.keyword] == layoutByName || n.name != "":
		return n.parent.Path() + "/" + n.keyword + "/" + escapePointer.Replace(n.name)
	default:
		return n.parent.Path() + "/" + n.keyword
	}
}

var (
	escapePointer   = strings.NewReplacer("~", "~0", "/", "~1")
	unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")
)
