// Package bnf exports a grammar tree for other engines: as GBNF for llama.cpp,
// and as a structural tag for xgrammar.
//
// Both are context-free grammars, in which large counts and subsets take many rules. An export
// omits a keyword that would make it too large, and [Target.UnenforcedKeywords] reports that keyword.
package bnf

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
)

// A Target is the grammar format of an engine.
type Target struct {
	tokenFormat string // the fmt format of a token ID

	// xgrammar precomputes a mask for each rule. That is slow for a rule that accepts
	// natural-language text, unless the rule is its TagDispatch macro.
	precomputesMasks bool
	maxTextRules     int // the limit on such rules per string
}

// The supported export formats.
var (
	GBNF          = Target{tokenFormat: "<[%d]>", maxTextRules: maxStates}
	StructuralTag = Target{tokenFormat: "Token(%d)", maxTextRules: 17, precomputesMasks: true}
)

// maxBytes limits the size of an export, which can be hundreds of times that of its schemas.
const maxBytes = 32 << 20

var errTooLarge = fmt.Errorf("the exported grammar is past the limit of %d MiB; send fewer or simpler tools", maxBytes>>20)

// Export returns a tree as GBNF, or as the JSON of a structural tag.
func (t Target) Export(tree *grammar.Tree) (string, error) {
	if t.precomputesMasks {
		return t.exportStructuralTag(tree)
	}
	tree, err := removeLeftRecursion(tree)
	if err != nil {
		return "", err
	}
	return t.newWriter().writeGrammar(tree)
}

// exportStructuralTag embeds a grammar instead of a JSON Schema, since xgrammar's schema
// compiler either fixes the order of an object's keys or stops requiring them.
func (t Target) exportStructuralTag(tree *grammar.Tree) (string, error) {
	text, err := t.newWriter().writeGrammar(tree)
	if err != nil {
		return "", err
	}
	format := map[string]string{"type": "grammar", "grammar": text}
	tag, err := json.Marshal(map[string]any{"type": "structural_tag", "format": format}, json.Deterministic(true))
	return string(tag), err
}

// UnenforcedKeywords returns the keywords that the mask of tree enforces and its export does not, including [schema.UniqueKeys].
func (t Target) UnenforcedKeywords(tree *grammar.Tree) []string {
	w := t.newWriter()
	w.encodeTree(tree)
	return slices.Sorted(maps.Keys(w.unenforced))
}

// A writer accumulates rules. Its methods return expressions, which can be concatenated
// without parentheses.
type writer struct {
	Target

	out        strings.Builder
	ruleCount  int
	ruleNames  map[any]string // keyed by a rule's body, or by the value that the rule was built from
	unenforced map[string]bool
}

const (
	emptyString   = `""`
	emptyLanguage = "" // the empty language
)

// maxRepeatCount is the largest repetition bound that is exported. Engines unroll
// a repetition into one rule per step.
const maxRepeatCount = 256

func (t Target) newWriter() *writer {
	return &writer{Target: t, ruleNames: map[any]string{}, unenforced: map[string]bool{}}
}

func (w *writer) writeGrammar(tree *grammar.Tree) (string, error) {
	root := w.encodeTree(tree)
	if w.isOverLimit() {
		return "", errTooLarge
	}
	return "root ::= " + root + "\n" + w.out.String(), nil
}

// isOverLimit reports whether the output exceeds maxBytes, after which the export fails and further work is skipped.
func (w *writer) isOverLimit() bool { return w.out.Len() > maxBytes }

// defineRule returns the name of the rule for key, and defines the rule on first use.
// buildBody may refer to the same key recursively.
func (w *writer) defineRule(key any, buildBody func() string) string {
	if name, ok := w.ruleNames[key]; ok || w.isOverLimit() {
		return name
	}
	w.ruleCount++
	name := "r" + strconv.Itoa(w.ruleCount)
	w.ruleNames[key] = name
	text := buildBody()
	w.out.WriteString(name + " ::= " + text + "\n")
	return name
}

// nameExpression returns a single symbol for body, defining a rule if needed.
func (w *writer) nameExpression(body string) string {
	if !strings.ContainsAny(body, " {*") {
		return body
	}
	return w.defineRule(body, func() string { return body })
}

func (w *writer) encodeChoice(options ...string) string {
	return w.nameExpression(joinAlternatives(options...))
}

// joinAlternatives returns a rule body, which cannot be used as an expression.
func joinAlternatives(options ...string) string {
	return strings.Join(slices.DeleteFunc(options, func(option string) bool { return option == emptyLanguage }), " | ")
}

func joinSequence(parts ...string) string {
	if slices.Contains(parts, emptyLanguage) {
		return emptyLanguage
	}
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == emptyString })
	if len(parts) == 0 {
		return emptyString
	}
	return strings.Join(parts, " ")
}

// encodeRepeat treats a negative maxCount as unbounded.
func (w *writer) encodeRepeat(item string, minCount, maxCount int) string {
	switch {
	case item == emptyLanguage && minCount > 0:
		return emptyLanguage
	case item == emptyLanguage, item == emptyString, maxCount == 0:
		return emptyString
	case maxCount < 0:
		return w.nameExpression(fmt.Sprintf("%s{%d,}", w.nameExpression(item), minCount))
	default:
		return w.nameExpression(fmt.Sprintf("%s{%d,%d}", w.nameExpression(item), minCount, maxCount))
	}
}

// encodeText defines one free-text rule per set of markers.
func (w *writer) encodeText(t *grammar.Tree) string {
	return w.defineRule(fmt.Sprintf("text %q %t", t.Markers, t.EndsWithMarker), func() string {
		if !w.precomputesMasks || t.EndsWithMarker || len(t.Markers) == 0 {
			return w.encodeAutomaton(t.Automaton, encodingText)
		}
		var excludes string
		for _, marker := range t.Markers {
			excludes += encodeLiteral(marker) + ","
		}
		return "TagDispatch(excludes=(" + excludes + "), loop_after_dispatch=false)"
	})
}

func (w *writer) encodeTree(t *grammar.Tree) string {
	if w.isOverLimit() {
		return emptyLanguage
	}
	switch t.Op {
	case grammar.OpLiteral:
		return encodeLiteral(t.Text)
	case grammar.OpToken:
		return fmt.Sprintf(w.tokenFormat, t.Token)
	case grammar.OpText:
		return w.encodeText(t)
	case grammar.OpRegex:
		if t.Markers != nil && !w.isWithinLimits(countedState{t.Automaton, t.Automaton.Start, -1}) {
			w.unenforced["pattern"] = true
			return w.encodeText(grammar.Text(t.Markers...))
		}
		return w.encodeAutomaton(t.Automaton, encodingText)
	case grammar.OpJSON:
		return w.encodeValue(t.Value)
	case grammar.OpRepeat:
		count := schema.Count{Min: t.Min, Max: t.Max}
		if t.Max < 0 {
			count.Max = schema.Unbounded
		}
		minCount, maxCount := w.clampBounds(count, maxRepeatCount, "Items")
		return w.encodeRepeat(w.encodeTree(t.Parts[0]), minCount, maxCount)
	case grammar.OpLabel:
		return w.encodeTree(t.Parts[0])
	case grammar.OpRule:
		return w.defineRule(t, func() string { return w.encodeTree(t.Parts[0]) })
	}
	if _, ok := w.ruleNames[t]; !ok {
		parts := make([]string, len(t.Parts))
		for i, part := range t.Parts {
			parts[i] = w.encodeTree(part)
		}
		if t.Op == grammar.OpSeq {
			w.ruleNames[t] = w.nameExpression(joinSequence(parts...))
		} else {
			w.ruleNames[t] = w.encodeChoice(parts...)
		}
	}
	return w.ruleNames[t]
}
