package family

import (
	"cmp"
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"github.com/llamada/llamada/internal/constraint/dfa"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/constraint/shape"
)

// A grammarBuilder holds the state that the non-JSON codecs share while they convert one schema's shapes to a grammar.
type grammarBuilder struct {
	*Family
	valueGrammars      map[*shape.Set]*grammar.Tree
	unenforcedKeywords []string // the keywords that only the validator enforces
	usedBudget         dfa.Budget
	elementCount       int // the number of members and enum values built so far
	err                error

	// A codec ends all its strings with the same marker, so all strings share these.
	freeString    *grammar.Tree
	withoutCloser *dfa.DFA
}

const (
	// maxTrackedKeys is the number of keys for which the grammar tracks whether they have been written. Each doubles its size.
	maxTrackedKeys = 5

	// maxEnforcedLength is the largest minLength or maxLength that a DFA enforces.
	maxEnforcedLength = 256

	// Limits on the DFA transitions of one string, and of the whole schema.
	stringBudget, schemaBudget = 50_000, 2_000_000

	// maxElements limits the members and enum values of a grammar, counted separately for each branch of a union. One element
	// costs about as much as elementCost transitions.
	maxElements, elementCost = 100_000, 32
)

func (b *grammarBuilder) computeCost() int { return int(b.usedBudget) + elementCost*b.elementCount }

// reserveElements adds count to elementCount, and reports whether the total is within maxElements.
func (b *grammarBuilder) reserveElements(count int) bool {
	b.elementCount += count
	if b.elementCount > maxElements {
		b.err = fmt.Errorf("it expands to more than %d properties and enum values in the %s family's syntax", maxElements, b.Name)
	}
	return b.err == nil
}

func (b *grammarBuilder) markUnenforced(keyword string) {
	if !slices.Contains(b.unenforcedKeywords, keyword) {
		b.unenforcedKeywords = append(b.unenforcedKeywords, keyword)
	}
}

// buildLiteral matches text. It sets err if text contains closer, which would end it early.
func (b *grammarBuilder) buildLiteral(text, closer string) *grammar.Tree {
	if strings.Contains(text+closer[:len(closer)-1], closer) {
		b.err = fmt.Errorf("the %s family's syntax cannot represent %q", b.Name, text)
	}
	return grammar.Literal(text)
}

// buildRawString matches an unquoted, unescaped string of the shape text, followed by closer.
func (b *grammarBuilder) buildRawString(text *shape.Shape, closer string) *grammar.Tree {
	if !b.reserveElements(len(text.EnumValues)) {
		return grammar.Alt()
	}
	if text.EnumValues != nil {
		enumValues := make([]*grammar.Tree, len(text.EnumValues))
		for i, enumValue := range text.EnumValues {
			enumValues[i] = b.buildLiteral(enumValue, closer)
		}
		return grammar.Seq(grammar.Alt(enumValues...).WithLabel(grammar.Label{Kind: grammar.LabelRawText}), b.buildMarker(closer))
	}
	if !text.IsFreeString() || text.Count != schema.AnyCount {
		if b.withoutCloser == nil {
			b.withoutCloser = dfa.NewWithoutMarkers(strings.TrimRight(closer, whitespace))
		}
		if chars := b.buildStringDFA(text, b.withoutCloser); chars != nil {
			bounded := newRegexNode(chars)
			bounded.Markers = []string{strings.TrimRight(closer, whitespace)}
			return grammar.Seq(bounded, b.buildMarker(closer))
		}
		b.markUnenforced("pattern")
	}
	if b.freeString == nil {
		b.freeString = b.buildTextThenMarker(closer)
	}
	return b.freeString
}

// buildStringDFA returns the intersection of the shape text and allowed, or nil if it is empty or exceeds the budget.
func (b *grammarBuilder) buildStringDFA(text *shape.Shape, allowed *dfa.DFA) *dfa.DFA {
	budget, release := b.reserveBudget()
	defer release()
	if *budget <= 0 && (!text.IsFreeString() || text.Count != schema.AnyCount) {
		return nil
	}
	intersect := func(other *dfa.DFA) {
		if allowed != nil && other != nil {
			allowed = allowed.Intersect(budget, other)
		} else {
			allowed = nil
		}
	}
	if text.EnumValues != nil {
		intersect(dfa.NewStringSet(budget, text.EnumValues))
	}
	if text.Automaton != nil {
		intersect(text.Automaton)
	}
	if minLength, maxLength := text.Min, text.Max; text.Count != schema.AnyCount {
		if minLength > maxEnforcedLength {
			minLength = 0
			b.markUnenforced("minLength")
		}
		if maxLength > maxEnforcedLength {
			maxLength = -1
			if text.Max != schema.Unbounded {
				b.markUnenforced("maxLength")
			}
		}
		anyChar := []*syntax.Regexp{{Op: syntax.OpCharClass, Rune: []rune{0, unicode.MaxRune}}}
		intersect(dfa.CompileAnchored(budget, &syntax.Regexp{Op: syntax.OpRepeat, Sub: anyChar, Min: minLength, Max: maxLength}))
	}
	if allowed == nil || allowed.Start == dfa.Dead {
		return nil
	}
	return allowed
}

// reserveBudget returns the budget for one DFA, and a function that releases its unused part.
func (b *grammarBuilder) reserveBudget() (*dfa.Budget, func()) {
	budget := min(stringBudget, schemaBudget-b.usedBudget)
	b.usedBudget += budget
	return &budget, func() { b.usedBudget -= budget }
}

// A memberSyntax is a codec's syntax for the members of an object.
type memberSyntax struct {
	buildKey       func(name string) *grammar.Tree
	additionalKeys *dfa.DFA // the keys that it can represent as additional properties
	buildMember    func(key *grammar.Tree, value *shape.Set) *grammar.Tree
	separator      *grammar.Tree
	isSorted       bool // the models were trained on keys in alphabetical order
}

// buildMembers matches the members of object in any order. With more than maxTrackedKeys keys, optional keys are not tracked. With
// more than maxTrackedKeys required keys, those have a fixed order. An untracked key can repeat, which only the validator rejects.
func (b *grammarBuilder) buildMembers(object *shape.Shape, syntax memberSyntax) *grammar.Tree {
	// Tracking needs one rule for each subset of the keys.
	if !b.reserveElements(len(object.Properties) + len(object.AdditionalProperties) + 1<<min(len(object.Properties), maxTrackedKeys)) {
		return grammar.Alt()
	}
	var allowedIndexes []int
	for i, prop := range object.Properties {
		if len(prop.Value.Shapes) > 0 {
			allowedIndexes = append(allowedIndexes, i)
		}
	}
	if !syntax.isSorted {
		slices.SortStableFunc(allowedIndexes,
			func(a, b int) int { return cmp.Compare(object.Properties[a].Order, object.Properties[b].Order) })
	}
	if object.Min > object.RequiredCount {
		b.markUnenforced("minProperties")
	}
	if object.Max < len(allowedIndexes) || object.Max != schema.Unbounded && len(object.AdditionalProperties) > 0 {
		b.markUnenforced("maxProperties")
	}

	buildMember := func(key *grammar.Tree, field grammar.Field) *grammar.Tree {
		return syntax.buildMember(key, field.Value).WithLabel(grammar.Label{Kind: grammar.LabelMember, Field: field})
	}
	var tracked, untrackedMembers []*grammar.Tree
	requiredMask := 0 // one bit for each tracked key
	for order, i := range allowedIndexes {
		prop := object.Properties[i]
		prop.Order = order
		field := grammar.Field{Key: object.EnumValues[i], Property: prop}
		member := newRule("member", buildMember(syntax.buildKey(field.Key), field))
		if !prop.IsRequired && len(allowedIndexes) > maxTrackedKeys {
			untrackedMembers = append(untrackedMembers, member)
			continue
		}
		if prop.IsRequired {
			requiredMask |= 1 << len(tracked)
		}
		tracked = append(tracked, member)
	}
	for _, extra := range object.AdditionalProperties {
		if names := b.buildAdditionalKeys(object, extra.Names, syntax.additionalKeys); names != nil && len(extra.Value.Shapes) > 0 {
			field := grammar.Field{Property: shape.Property{Value: extra.Value, Order: len(allowedIndexes)}}
			untrackedMembers = append(untrackedMembers, buildMember(newRegexNode(names), field))
		}
	}
	if len(untrackedMembers) > 0 {
		b.markUnenforced(schema.UniqueKeys)
	}
	untracked := newRule("other", grammar.Alt(untrackedMembers...))
	if len(tracked) > maxTrackedKeys {
		return buildOrderedMembers(tracked, untracked, syntax.separator)
	}
	return buildUnorderedMembers(tracked, requiredMask, untracked, syntax.separator)
}

// buildAdditionalKeys returns a DFA of the keys in names and representable that object does not declare, or nil.
func (b *grammarBuilder) buildAdditionalKeys(object, names *shape.Shape, representable *dfa.DFA) *dfa.DFA {
	budget, release := b.reserveBudget()
	undeclared := dfa.NewStringSet(budget, object.EnumValues)
	if undeclared != nil {
		undeclared = representable.Subtract(budget, undeclared)
	}
	release()
	if undeclared != nil {
		return b.buildStringDFA(names, undeclared)
	}
	b.markUnenforced("additionalProperties")
	return b.buildStringDFA(names, representable)
}

// buildOrderedMembers matches each of members in order, with any number of untracked members before, between and after them.
func buildOrderedMembers(members []*grammar.Tree, untracked, separator *grammar.Tree) *grammar.Tree {
	untrackedMembers := grammar.Repeat(grammar.Seq(separator, untracked), 0, -1)
	parts := []*grammar.Tree{grammar.Repeat(grammar.Seq(untracked, separator), 0, -1), members[0], untrackedMembers}
	for _, member := range members[1:] {
		parts = append(parts, separator, member, untrackedMembers)
	}
	return grammar.Seq(parts...)
}

// buildUnorderedMembers matches each of members at most once, and any number of untracked members. It has one rule for the
// continuation of each subset of members.
func buildUnorderedMembers(members []*grammar.Tree, requiredMask int, untracked, separator *grammar.Tree) *grammar.Tree {
	continuations := make([]*grammar.Tree, 1<<len(members))
	buildNext := func(writtenMask int, separator *grammar.Tree) *grammar.Tree {
		var choices []*grammar.Tree
		for i, member := range members {
			if extended := writtenMask | 1<<i; extended != writtenMask {
				choices = append(choices, grammar.Seq(member, continuations[extended]))
			}
		}
		extended := grammar.Seq(separator, grammar.Alt(choices...))
		if writtenMask&requiredMask == requiredMask {
			return makeOptional(extended)
		}
		return extended
	}
	untrackedMembers := grammar.Repeat(grammar.Seq(separator, untracked), 0, -1)
	for writtenMask := range slices.Backward(continuations) {
		continuations[writtenMask] = newRule("rest", grammar.Seq(untrackedMembers, buildNext(writtenMask, separator)))
	}
	return grammar.Alt(buildNext(0, grammar.Seq()), grammar.Seq(untracked, continuations[0]))
}

// newRule wraps tree in a named rule, so that many parents can share it.
func newRule(name string, tree *grammar.Tree) *grammar.Tree {
	if len(tree.Parts) == 0 {
		return tree
	}
	return &grammar.Tree{Op: grammar.OpRule, Text: name, Parts: []*grammar.Tree{tree}}
}

func newRegexNode(chars *dfa.DFA) *grammar.Tree {
	return &grammar.Tree{Op: grammar.OpRegex, Automaton: chars}
}

// buildJSONGrammar matches, as JSON, those of values whose kind satisfies isIncluded.
func buildJSONGrammar(values *shape.Set, isIncluded func(shape.Kind) bool) *grammar.Tree {
	included := &shape.Set{Depth: shape.MaxDepth}
	for _, option := range values.Shapes {
		if isIncluded(option.Kind) {
			included.Shapes, included.Depth = append(included.Shapes, option), min(included.Depth, option.Depth)
		}
	}
	if len(included.Shapes) == 0 {
		return grammar.Alt()
	}
	return &grammar.Tree{Op: grammar.OpJSON, Value: included}
}

// mustCompileRegex compiles a constant regular expression, and panics if it is invalid.
func mustCompileRegex(source string) *grammar.Tree {
	tree, err := grammar.Regex(source)
	if err != nil {
		panic(err)
	}
	return tree
}
