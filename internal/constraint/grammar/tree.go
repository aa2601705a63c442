// Package grammar represents the allowed output of a model as a tree, independently of how it is enforced.
package grammar

import (
	"errors"
	"fmt"
	"slices"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/constraint/shape"
	"github.com/llamada/llamada/internal/model/token"
)

// An Op is the operator of a tree node.
type Op uint8

// The operators, with the fields that each uses.
const (
	OpSeq     Op = iota // Parts, in order
	OpAlt               // one of the Parts
	OpRepeat            // Parts[0], from Min to Max times
	OpRule              // Parts[0], which may refer to this node recursively
	OpLiteral           // Text
	OpToken             // Token
	OpText              // Automaton: text without the Markers or, with EndsWithMarker, through the end of the one marker
	OpRegex             // Automaton: the matches of Text. With Markers, an export may allow any text without them
	OpJSON              // Value
	OpLabel             // Parts[0], which Label describes
)

// A Tree is a set of token sequences. It is immutable, and may be shared by many requests and parents.
// Every prefix that it allows can be completed.
type Tree struct {
	Op             Op
	Parts          []*Tree
	Min, Max       int // Max is negative when there is no bound
	Text           string
	Token          token.ID
	Markers        []string
	EndsWithMarker bool
	Automaton      *dfa.DFA
	Value          *shape.Set
	Label          *Label

	// Work is the number of steps spent compiling a schema or a Lark grammar to this tree.
	Work int

	unenforced []UnenforcedKeyword
}

// An UnenforcedKeyword is a schema keyword that the mask does not fully enforce.
type UnenforcedKeyword = shape.UnenforcedKeyword

// UnenforcedKeywords lists the keywords that only the validator enforces. If it is empty, every complete value is valid.
func (t *Tree) UnenforcedKeywords() []UnenforcedKeyword { return t.unenforced }

// isEmptyLanguage reports whether the tree matches no sequence. The constructors reduce every such tree to Alt().
func (t *Tree) isEmptyLanguage() bool { return t.Op == OpAlt && len(t.Parts) == 0 }

func newParentNode(op Op, parts []*Tree) *Tree {
	t := &Tree{Op: op, Parts: parts}
	for i, part := range parts {
		if len(part.unenforced) > 0 && !slices.Contains(parts[:i], part) {
			t.unenforced = append(t.unenforced, part.unenforced...)
		}
	}
	return t
}

// Literal matches these bytes, in ordinary tokens.
func Literal(bytes string) *Tree {
	if bytes == "" {
		return Seq()
	}
	return &Tree{Op: OpLiteral, Text: bytes}
}

// Token matches one token, which is usually a control token.
func Token(id token.ID) *Tree { return &Tree{Op: OpToken, Token: id} }

// Seq matches its parts in order. Seq() matches the empty string.
func Seq(parts ...*Tree) *Tree {
	if slices.ContainsFunc(parts, (*Tree).isEmptyLanguage) {
		return Alt()
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return newParentNode(OpSeq, slices.Clone(parts))
}

// Alt matches any one of its parts. Alt() matches nothing.
func Alt(parts ...*Tree) *Tree {
	parts = slices.DeleteFunc(slices.Clone(parts), (*Tree).isEmptyLanguage)
	if len(parts) == 1 {
		return parts[0]
	}
	return newParentNode(OpAlt, parts)
}

// Repeat matches t from minCount to maxCount times. A negative maxCount means unbounded.
func Repeat(t *Tree, minCount, maxCount int) *Tree {
	switch {
	case maxCount >= 0 && maxCount < minCount, t.isEmptyLanguage() && minCount > 0:
		return Alt()
	case maxCount == 0, t.isEmptyLanguage():
		return Seq()
	}
	r := newParentNode(OpRepeat, []*Tree{t})
	r.Min, r.Max = minCount, maxCount
	return r
}

// Text matches any valid UTF-8, including the empty string, that contains none of the markers. An empty marker is ignored.
func Text(markers ...string) *Tree {
	t := &Tree{Op: OpText, Automaton: dfa.AnyString}
	t.Markers = slices.DeleteFunc(slices.Clone(markers), func(marker string) bool { return marker == "" })
	if len(t.Markers) > 0 {
		t.Automaton = dfa.NewWithoutMarkers(t.Markers...)
	}
	return t
}

// TextUntil matches text up to and including the first occurrence of the marker.
func TextUntil(marker string) *Tree {
	return &Tree{Op: OpText, Markers: []string{marker}, EndsWithMarker: true, Automaton: dfa.NewUntilMarker(marker)}
}

// maxTransitions bounds the work of building the automata of one regular expression or Lark grammar.
const maxTransitions = 2_000_000

// stepsPerTransition converts Pattern.Work to transitions of about the same cost.
const stepsPerTransition = 4

// Regex matches the text that a regular expression matches from start to end.
func Regex(pattern string) (*Tree, error) {
	return compileRegex(new(dfa.Budget(maxTransitions)), pattern)
}

func compileRegex(budget *dfa.Budget, pattern string) (*Tree, error) {
	p, err := schema.ParsePattern(pattern)
	if err != nil {
		return nil, err
	}
	if !p.IsExact {
		return nil, errors.New("a regular expression in a grammar cannot have lookarounds, backreferences or counts above 1000")
	}
	*budget -= dfa.Budget(p.Work / stepsPerTransition)
	switch chars := shape.CompileClauses(budget, p, dfa.CompileAnchored); {
	case chars == nil:
		return nil, fmt.Errorf("the regular expression is too complex: its automaton is past the size limit (%d transitions)",
			maxTransitions)
	case chars.Start == dfa.Dead:
		return nil, errors.New("the regular expression matches nothing")
	default:
		return &Tree{Op: OpRegex, Text: pattern, Automaton: chars}, nil
	}
}

// MaxIndentBytes returns the longest indentation inside depth nested JSON containers.
// The limit stops a model that repeats whitespace without end.
func MaxIndentBytes(depth int) int { return 8 + 4*depth }

// JSON matches one value that the schema allows, with no space before or after it. Its error is a *schema.Error.
func JSON(s *schema.Schema) (*Tree, error) { return lowerSchema(s, shape.ModeExact) }

// JSONAnswer is like JSON, but an object that declares properties allows others only if the schema does so explicitly.
func JSONAnswer(s *schema.Schema) (*Tree, error) { return lowerSchema(s, shape.ModeAnswer) }

// JSONObject is JSONAnswer for a call's arguments, which are an object.
func JSONObject(s *schema.Schema) (*Tree, error) { return lowerSchema(s, shape.ModeArguments) }

func lowerSchema(s *schema.Schema, mode shape.Mode) (*Tree, error) {
	lowered, err := shape.Lower(s, mode)
	if err != nil {
		return nil, err
	}
	return &Tree{Op: OpJSON, Value: lowered.Values, Work: lowered.Work, unenforced: lowered.UnenforcedKeywords}, nil
}
