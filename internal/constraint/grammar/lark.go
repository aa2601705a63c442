package grammar

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/constraint/dfa"
)

const maxTerminalLength = 64 << 10

// commonTerminals holds the terminals that a Lark grammar can import from the module common.
var commonTerminals = func() map[string]string {
	const (
		decimal = `(?:\d+\.\d*|\.\d+)`
		float   = `(?:\d+[eE][+-]?\d+|` + decimal + `(?:[eE][+-]?\d+)?)`
		number  = `(?:` + float + `|\d+)`
	)
	return map[string]string{
		"DIGIT": `\d`, "HEXDIGIT": `[0-9A-Fa-f]`, "INT": `\d+`, "SIGNED_INT": `[+-]?\d+`, "DECIMAL": decimal,
		"FLOAT": float, "SIGNED_FLOAT": `[+-]?` + float, "NUMBER": number, "SIGNED_NUMBER": `[+-]?` + number,
		"ESCAPED_STRING": `"(?:[^"\\\n]|\\[^\n])*"`, "LCASE_LETTER": `[a-z]`, "UCASE_LETTER": `[A-Z]`,
		"LETTER": `[A-Za-z]`, "WORD": `[A-Za-z]+`, "CNAME": `[A-Za-z_]\w*`, "WS_INLINE": `[ \t]+`,
		"WS": `[ \t\f\r\n]+`, "CR": `\r`, "LF": `\n`, "NEWLINE": `(?:\r?\n)+`, "SH_COMMENT": `#[^\n]*`,
		"CPP_COMMENT": `//[^\n]*`, "SQL_COMMENT": `--[^\n]*`, "C_COMMENT": `/\*(?:[^*]|\*+[^*/])*\*+/`,
	}
}()

// Lark matches a grammar in Lark's notation, from its rule start. Rules may be left-recursive or ambiguous.
// A terminal matches any text that it describes, not only the longest.
func Lark(source string) (*Tree, error) {
	parsed, err := parseLark(source)
	if err != nil {
		return nil, err
	}
	if parsed.definitions["start"] == nil {
		return nil, errors.New("the grammar has no rule named start")
	}
	b := &larkBuilder{larkSource: parsed, trees: map[string]*Tree{}, patterns: map[string]string{}, budget: maxTransitions, ignored: Seq()}
	if len(parsed.ignored) > 0 {
		b.ignored = b.getRegexTree("(?:" + b.expandPattern(&expression{kind: exprChoice, parts: parsed.ignored}) + ")*")
	}
	start := b.getRule("start")
	for i := 0; i < len(b.rules) && b.err == nil; i++ {
		b.trees[b.rules[i]].Parts = []*Tree{b.buildTree(b.definitions[b.rules[i]])}
	}
	if b.err == nil {
		b.checkProductive()
	}
	if b.err != nil {
		return nil, b.err
	}
	root := Seq(b.ignored, start)
	root.Work = int(maxTransitions - b.budget)
	return root, nil
}

type larkBuilder struct {
	*larkSource
	trees    map[string]*Tree  // rules by name, and terminals by "/" + pattern
	patterns map[string]string // by terminal name; empty while the terminal is being expanded
	rules    []string
	ignored  *Tree
	budget   dfa.Budget
	err      error
}

func (b *larkBuilder) recordError(format string, args ...any) {
	if b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
}

func isTerminal(name string) bool { return name == strings.ToUpper(name) }

func (b *larkBuilder) getRule(rule string) *Tree {
	if b.definitions[rule] == nil {
		b.recordError("%s is used and not defined", rule)
	}
	if b.trees[rule] == nil {
		b.trees[rule], b.rules = &Tree{Op: OpRule, Text: rule}, append(b.rules, rule)
	}
	return b.trees[rule]
}

func (b *larkBuilder) buildTree(e *expression) *Tree {
	parts := make([]*Tree, len(e.parts))
	for i, part := range e.parts {
		parts[i] = b.buildTree(part)
	}
	switch {
	case e.kind == exprSequence:
		return Seq(parts...)
	case e.kind == exprChoice:
		return Alt(parts...)
	case e.kind == exprRepetition:
		return Repeat(parts[0], e.minCount, e.maxCount)
	case e.kind == exprLiteral:
		return Seq(Literal(e.text), b.ignored)
	case e.kind == exprReference && !isTerminal(e.text):
		return b.getRule(e.text)
	default:
		return Seq(b.getRegexTree(b.expandPattern(e)), b.ignored)
	}
}

func (b *larkBuilder) getRegexTree(pattern string) *Tree {
	if b.trees["/"+pattern] == nil && b.err == nil {
		t, err := compileRegex(&b.budget, pattern)
		b.trees["/"+pattern] = t
		if err != nil {
			b.recordError("/%.80s/: %w", pattern, err)
		}
	}
	if b.err != nil {
		return Seq()
	}
	return b.trees["/"+pattern]
}

// expandPattern expands a terminal's expression to one regular expression.
func (b *larkBuilder) expandPattern(e *expression) string {
	parts, size := make([]string, len(e.parts)), 0
	for i, part := range e.parts {
		parts[i] = b.expandPattern(part)
		size += len(parts[i])
		if size > maxTerminalLength {
			b.recordError("a terminal is longer than %d bytes once expanded", maxTerminalLength)
			return ""
		}
	}
	switch e.kind {
	case exprSequence:
		return strings.Join(parts, "")
	case exprChoice:
		return "(?:" + strings.Join(parts, "|") + ")"
	case exprRepetition:
		if e.maxCount < 0 {
			return fmt.Sprintf("(?:%s){%d,}", parts[0], e.minCount)
		}
		return fmt.Sprintf("(?:%s){%d,%d}", parts[0], e.minCount, e.maxCount)
	case exprLiteral:
		return regexp.QuoteMeta(e.text)
	case exprReference:
		return b.expandTerminal(e.text)
	default:
		return e.text
	}
}

func (b *larkBuilder) expandTerminal(name string) string {
	text, isVisited := b.patterns[name]
	switch {
	case b.definitions[name] == nil:
		b.recordError("%s is used and not defined", name)
	case !isTerminal(name):
		b.recordError("a terminal cannot use the rule %s", name)
	case isVisited && text == "":
		b.recordError("the terminal %s is recursive", name)
	case !isVisited:
		b.patterns[name] = ""
		text = "(?:" + b.expandPattern(b.definitions[name]) + ")"
		b.patterns[name] = text
	}
	return text
}

// checkProductive rejects a rule that derives no finite string.
func (b *larkBuilder) checkProductive() {
	productiveRules := map[*Tree]bool{}
	var isProductive func(*Tree) bool
	isProductive = func(t *Tree) bool {
		switch t.Op {
		case OpRule:
			return productiveRules[t]
		case OpAlt:
			return slices.ContainsFunc(t.Parts, isProductive)
		default:
			return t.Op == OpRepeat && t.Min == 0 || !slices.ContainsFunc(t.Parts, func(part *Tree) bool { return !isProductive(part) })
		}
	}
	for changed := true; changed; {
		changed = false
		for _, name := range slices.Backward(b.rules) {
			if rule := b.trees[name]; !productiveRules[rule] && isProductive(rule.Parts[0]) {
				productiveRules[rule], changed = true, true
			}
		}
	}
	for _, name := range slices.Backward(b.rules) {
		if !productiveRules[b.trees[name]] {
			b.recordError("the rule %s derives no finite string", name)
		}
	}
}
