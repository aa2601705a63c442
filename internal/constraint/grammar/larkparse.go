package grammar

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Limits on a Lark grammar.
const (
	maxLarkSize        = 256 << 10
	maxLarkDefinitions = 2000
	maxLarkNesting     = 100
	maxLarkCount       = 1000
)

// A larkSource is a parsed Lark grammar.
type larkSource struct {
	definitions map[string]*expression
	ignored     []*expression
}

type expression struct {
	kind               expressionKind
	text               string
	parts              []*expression
	minCount, maxCount int
}

type expressionKind uint8

const (
	exprSequence expressionKind = iota
	exprChoice
	exprRepetition
	exprLiteral
	exprPattern
	exprReference
)

const larkName = `[A-Za-z_]\w*`

var (
	larkWhitespace     = regexp.MustCompile(`^(?:[ \t\r]|\\\r?\n|(?://|#)[^\n]*)*`)
	larkLineBreaks     = regexp.MustCompile(`^(?:\s|(?://|#)[^\n]*)*`)
	larkDefinitionHead = regexp.MustCompile(`^[?!]{0,2}(` + larkName + `)(?:\.-?\d+)?[ \t]*:`)
	larkImport         = regexp.MustCompile(`^%import[ \t]+common(?:\.(\w+)(?:[ \t]*->[ \t]*(\w+))?|[ \t]*\(([\w\s,]*)\))`)
	larkReference      = regexp.MustCompile(`^` + larkName)
	larkAlias          = regexp.MustCompile(`^->[ \t]*` + larkName)
	larkString         = regexp.MustCompile(`^"((?:[^"\\\n]|\\.)*)"(?:(i)\b|[ \t]*\.\.[ \t]*"((?:[^"\\\n]|\\.)*)")?`)
	larkPattern        = regexp.MustCompile(`^/((?:[^/\\\n]|\\.)+)/([ims]*)u?`)
	larkRepetition     = regexp.MustCompile(`^(?:([?*+])|~[ \t]*(\d+)(?:[ \t]*\.\.[ \t]*(\d+))?|\{(\d+)(,[ \t]*(\d*))?\})`)
)

type larkParser struct {
	larkSource
	source, remaining string
	depth             int
	err               error
}

func parseLark(source string) (*larkSource, error) {
	if len(source) > maxLarkSize || !utf8.ValidString(source) {
		return nil, fmt.Errorf("a grammar must be UTF-8 text of at most %d bytes", maxLarkSize)
	}
	p := &larkParser{larkSource: larkSource{definitions: map[string]*expression{}}, source: source, remaining: source}
	for p.consumeMatch(larkLineBreaks); p.remaining != ""; p.consumeMatch(larkLineBreaks) {
		p.parseStatement()
		if p.remaining != "" && p.remaining[0] != '\n' {
			p.recordError("unexpected %.20q", p.remaining)
		}
	}
	return &p.larkSource, p.err
}

// recordError records the first error and stops the parser.
func (p *larkParser) recordError(format string, args ...any) {
	if p.err == nil {
		line := 1 + strings.Count(p.source[:len(p.source)-len(p.remaining)], "\n")
		p.err = fmt.Errorf("line %d: %s", line, fmt.Sprintf(format, args...))
	}
	p.remaining = ""
}

func (p *larkParser) consumeMatch(re *regexp.Regexp) []string {
	m := re.FindStringSubmatch(p.remaining)
	if m != nil {
		p.advance(len(m[0]))
	}
	return m
}

func (p *larkParser) consumePrefix(text string) bool {
	found := strings.HasPrefix(p.remaining, text)
	if found {
		p.advance(len(text))
	}
	return found
}

func (p *larkParser) advance(n int) {
	p.remaining = p.remaining[n+len(larkWhitespace.FindString(p.remaining[n:])):]
}

func (p *larkParser) parseStatement() {
	if head := p.consumeMatch(larkDefinitionHead); head != nil {
		p.addDefinition(head[1], p.parseChoice())
	} else if m := p.consumeMatch(larkImport); m != nil {
		for name := range strings.FieldsSeq(strings.ReplaceAll(m[1]+m[3], ",", " ")) {
			text := commonTerminals[name]
			if text == "" {
				p.recordError("common has no terminal %s", name)
			}
			if m[2] != "" {
				name = m[2]
			}
			p.addDefinition(name, &expression{kind: exprPattern, text: text})
		}
	} else if p.consumePrefix("%ignore") {
		p.ignored = append(p.ignored, p.parseChoice())
	} else {
		p.recordError("expected a rule, a terminal, %%ignore or %%import common; templates and other directives are not supported")
	}
}

func (p *larkParser) addDefinition(name string, e *expression) {
	if p.definitions[name] != nil {
		p.recordError("%s is defined twice", name)
	}
	p.definitions[name] = e
	if len(p.definitions) > maxLarkDefinitions {
		p.recordError("more than %d definitions", maxLarkDefinitions)
	}
}

func (p *larkParser) parseChoice() *expression {
	e := &expression{kind: exprChoice}
	for {
		e.parts = append(e.parts, p.parseSequence())
		p.consumeMatch(larkAlias)
		// A definition continues across a line break inside brackets or before a |.
		if next := p.remaining[len(larkLineBreaks.FindString(p.remaining)):]; p.depth > 0 || strings.HasPrefix(next, "|") {
			p.remaining = next
		}
		if !p.consumePrefix("|") {
			return e
		}
	}
}

func (p *larkParser) parseSequence() *expression {
	e := &expression{kind: exprSequence}
	for {
		if p.depth > 0 {
			p.consumeMatch(larkLineBreaks)
		}
		atom := p.parseAtom()
		if atom == nil {
			return e
		}
		if m := p.consumeMatch(larkRepetition); m != nil {
			atom = p.parseRepetition(atom, m)
		}
		e.parts = append(e.parts, atom)
	}
}

func (p *larkParser) parseRepetition(atom *expression, m []string) *expression {
	e := &expression{kind: exprRepetition, parts: []*expression{atom}, maxCount: -1}
	switch m[1] {
	case "?":
		e.maxCount = 1
	case "+":
		e.minCount = 1
	case "":
		e.minCount, _ = strconv.Atoi(m[2] + m[4])
		if maxCount := m[3] + m[6]; maxCount != "" {
			e.maxCount, _ = strconv.Atoi(maxCount)
		} else if m[5] == "" {
			e.maxCount = e.minCount
		}
	}
	if max(e.minCount, e.maxCount) > maxLarkCount || e.maxCount >= 0 && e.maxCount < e.minCount {
		p.recordError("the repetition bounds %d and %d must be in order and at most %d", e.minCount, e.maxCount, maxLarkCount)
	}
	return e
}

func (p *larkParser) parseAtom() *expression {
	if p.consumePrefix("(") {
		return p.parseGroup(")")
	}
	if p.consumePrefix("[") {
		return &expression{kind: exprRepetition, parts: []*expression{p.parseGroup("]")}, maxCount: 1}
	}
	if m := p.consumeMatch(larkString); m != nil {
		return p.parseString(unescapeLiteral(m[1]), m[2] != "", unescapeLiteral(m[3]))
	}
	if m := p.consumeMatch(larkPattern); m != nil {
		return &expression{kind: exprPattern, text: "(?" + m[2] + ":" + m[1] + ")"}
	}
	if m := p.consumeMatch(larkReference); m != nil {
		return &expression{kind: exprReference, text: m[0]}
	}
	return nil
}

func (p *larkParser) parseGroup(closingBracket string) *expression {
	p.depth++
	if p.depth > maxLarkNesting {
		p.recordError("nested more than %d levels deep", maxLarkNesting)
	}
	e := p.parseChoice()
	p.depth--
	if !p.consumePrefix(closingBracket) {
		p.recordError("expected %s", closingBracket)
	}
	return e
}

func (p *larkParser) parseString(text string, ignoresCase bool, last string) *expression {
	switch lo, hi := []rune(text), []rune(last); {
	case ignoresCase:
		return &expression{kind: exprPattern, text: "(?i:" + regexp.QuoteMeta(text) + ")"}
	case last == "":
		return &expression{kind: exprLiteral, text: text}
	case len(lo) == 1 && len(hi) == 1:
		return &expression{kind: exprPattern, text: fmt.Sprintf(`[\x{%x}-\x{%x}]`, lo[0], hi[0])}
	default:
		p.recordError("each bound of the range %.20q..%.20q must be one character", text, last)
		return nil
	}
}

// unescapeLiteral decodes the contents of a string literal. As in Python, a backslash that starts no escape is literal.
func unescapeLiteral(text string) string {
	var out strings.Builder
	for text != "" {
		r, _, rest, err := strconv.UnquoteChar(text, '"')
		if err != nil {
			r, rest = '\\', text[1:]
		}
		out.WriteRune(r)
		text = rest
	}
	return out.String()
}
