package grammar

import "github.com/llamada/llamada/internal/constraint/shape"

// A Label describes what part of a tool call a subtree matches, in any notation. It does not affect the language of the tree.
// Labels nest, and an OpJSON leaf needs none inside it, since its shapes describe it.
type Label struct {
	Kind  LabelKind
	Tool  *Tool
	Tools []*Tool
	Field Field
	Text  string
}

// A LabelKind is the role of a labeled subtree.
type LabelKind uint8

// The kinds of label, with the fields that each uses.
const (
	LabelCall        LabelKind = iota + 1 // Tool: its name and its arguments
	LabelName                             // Tools: the name of one of them
	LabelMember                           // Field: its key and its value
	LabelValue                            // a value, with its delimiters. Text and regex leaves in it are raw text
	LabelRawText                          // the content of a string, unescaped
	LabelEscapedText                      // the content of a string, with JSON escapes
	LabelScalar                           // a boolean or null in a syntax other than JSON
	LabelTypical                          // the alternative that models usually write. For a regex, Text is its usual match
)

// A Tool is the declaration of a callable tool.
type Tool struct {
	Name, Description string
	Arguments         *shape.Set
}

// A Field is a member of an object. Key is empty for an undeclared key that is not known yet.
type Field struct {
	Key string
	shape.Property
}

// WithLabel returns a tree that matches the same sequences as t, and has label.
func (t *Tree) WithLabel(label Label) *Tree {
	if t.isEmptyLanguage() || t.Op == OpSeq && len(t.Parts) == 0 {
		return t
	}
	return &Tree{Op: OpLabel, Parts: []*Tree{t}, Label: &label, unenforced: t.unenforced}
}
