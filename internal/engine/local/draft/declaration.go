package draft

import (
	"regexp"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// Limits on what is read from the schema of one member.
const (
	maxListedValues     = 256
	maxExamples         = 8
	maxDescriptionBytes = 2048
)

// A declaration holds what a member's schema says about its value, and how it relates to the last turn.
type declaration struct {
	defaultValue *schema.Value // nil unless it is a string or a scalar
	listedValues []listedValue // enum values and examples
	isKeyInTurn  bool

	// The candidate values that have a word of the key beside them, as 5 has in "a height of 5".
	labeledNumbers, labeledStrings candidateSet
}

type listedValue struct {
	text     string
	isInTurn bool
}

var examplePattern = regexp.MustCompile(`\B'([^']{1,40})'\B`)

func (p *prompt) getDeclaration(field grammar.Field) *declaration {
	if cached := p.declarations[field]; cached != nil {
		return cached
	}
	d := &declaration{isKeyInTurn: len(p.listSharedStems(field.Key)) > 0}
	d.labeledNumbers, d.labeledStrings = p.findLabeledCandidates(field.Key)
	if field.Value != nil {
		if value := field.Value.Source.Get("default"); value != nil && value.Kind < schema.Array {
			d.defaultValue = value
		}
		for _, text := range listValues(field.Value) {
			d.listedValues = append(d.listedValues, listedValue{text, p.isInTurn(text)})
		}
	}
	p.declarations[field] = d
	return d
}

// listValues returns the enum strings of values and of their items, their examples, and the quotations in their description.
func listValues(values *shape.Set) (texts []string) {
	shapes := slices.Clip(values.Shapes)
	for _, array := range values.Shapes {
		if array.Kind == shape.Array && array.Items != nil && len(shapes) < maxListedValues {
			shapes = append(shapes, array.Items.Shapes...)
		}
	}
	for _, s := range shapes {
		if s.Kind == shape.String {
			texts = append(texts, s.EnumValues[:min(len(s.EnumValues), maxListedValues-len(texts))]...)
		}
	}
	if examples := values.Source.Get("examples"); examples != nil {
		for _, example := range examples.Items[:min(len(examples.Items), maxExamples)] {
			if example.Kind == schema.String {
				texts = append(texts, example.Text)
			}
		}
	}
	if description := getDescription(values); strings.Contains(description, "'") {
		for _, groups := range examplePattern.FindAllStringSubmatch(description, maxExamples) {
			texts = append(texts, groups[1])
		}
	}
	return texts
}

func getDescription(values *shape.Set) string {
	description := values.Source.Get("description")
	if description == nil {
		return ""
	}
	return description.Text[:min(len(description.Text), maxDescriptionBytes)]
}

// isInTurn reports whether the last turn contains text, ignoring case and reading underscores as spaces.
func (p *prompt) isInTurn(text string) bool {
	return len(text) > 2 && strings.Contains(p.lowerTurn, strings.ReplaceAll(toLowerASCII(text), "_", " "))
}

// isRequested reports whether value is in the last turn, and not yet in the output.
func (s *State) isRequested(value listedValue) bool {
	return value.isInTurn && !slices.ContainsFunc(s.recentValues(), func(written writtenValue) bool { return written.text == value.text })
}

func (s *State) hasRequestedValue(field grammar.Field) bool {
	return slices.ContainsFunc(s.getDeclaration(field).listedValues, s.isRequested)
}
