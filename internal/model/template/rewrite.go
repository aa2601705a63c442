package template

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// rewriteSource rewrites the Jinja operations that minijinja implements differently from Python to calls of helper functions:
//
//	text.split(x)     _method(text, "split", x)
//	key in object     key in _iterable(object)
//	a ~ b             a|string ~ _string(b)
//	{key: x}          _dict(key, x)
//	dict(d, key=x)    _dict(none, d, "key", x)
//	set a = a + b     set a = _concatenate("a", a, b)
//	{% generation %}  {% if true %}
//
// It preserves line numbers, and leaves syntax errors for minijinja to report.
func rewriteSource(source string) string {
	s := scanner{remaining: strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)}
	var out strings.Builder
	for {
		match := tagStart.FindStringIndex(s.remaining)
		if match == nil {
			return out.String() + s.remaining
		}
		opening := s.remaining[match[0]:match[1]]
		out.WriteString(s.remaining[:match[1]])
		s.remaining = s.remaining[match[1]:]
		if len(opening) <= len("{%-") {
			out.WriteString(joinTerms(wrapOperands(rewriteConcatenation(s.scanTerms(opening[1] == '%')))))
		}
	}
}

var (
	// tagStart matches a whole comment or raw block, or the opening of a tag.
	tagStart = regexp.MustCompile(`(?s)\{#.*?#\}|\{%[-+]?\s*raw\s*[-+]?%\}.*?\{%[-+]?\s*endraw\s*[-+]?%\}|\{[{%][-+]?`)

	// listEnd matches the end of a tag or of a bracket.
	listEnd = regexp.MustCompile(`^\s*([-+]?%\}|-\}\}|[)\]}]|$)`)

	lexeme = regexp.MustCompile(`(?s)^\s*('(\\.|[^'\\])*'|"(\\.|[^"\\])*"|\.?\w+|[=!<>]=|\*\*|.)`)
)

// A term is an operator, a keyword, or an operand with all its attributes,
// subscripts and calls.
type term struct {
	text      string // with the whitespace before it
	isOperand bool
}

func (t term) lexeme() string { return strings.TrimSpace(t.text) }

func joinTerms(terms []term) string {
	var out strings.Builder
	for _, t := range terms {
		out.WriteString(t.text)
	}
	return out.String()
}

type scanner struct{ remaining string }

var (
	keywords          = strings.Fields("and else if in is not or recursive")
	statementReplacer = strings.NewReplacer("endgeneration", "endif", "generation", "if true")
)

// scanTerms scans to the end of the current tag or bracket.
func (s *scanner) scanTerms(isStatement bool) []term {
	var terms []term
	for !listEnd.MatchString(s.remaining) {
		t := term{text: lexeme.FindString(s.remaining)}
		s.remaining = s.remaining[len(t.text):]
		word := t.lexeme()
		t.isOperand = len(word) > 2 || !strings.ContainsAny(word, "+-*/%~|=!<>,:") || word[0] == '\'' || word[0] == '"'
		switch {
		case isStatement && terms == nil:
			t = term{text: statementReplacer.Replace(t.text)}
		case slices.Contains(keywords, word):
			t.isOperand = false
		case word == "dict" && strings.HasPrefix(s.remaining, "("):
			s.remaining = s.remaining[1:]
			t.text = strings.TrimSuffix(t.text, "dict") + "_dict(" + s.scanDictArguments()
		case word == "(" || word == "[":
			t.text += joinTerms(wrapOperands(s.scanTerms(false))) + s.scanCloser()
		case word == "{":
			t.text = strings.TrimSuffix(t.text, "{") + " _dict(" + s.scanDictEntries() + ")"
		}
		last := len(terms) - 1
		switch {
		case last < 0 || !terms[last].isOperand || strings.IndexAny(word, ".([") != 0:
			terms = append(terms, t)
		case word[0] == '.' && isMethod(word[1:]) && strings.HasPrefix(s.remaining, "("):
			s.remaining = s.remaining[1:]
			arguments := joinTerms(wrapOperands(s.scanTerms(false))) + s.scanCloser()
			terms[last].text = " _method(" + terms[last].text + ", " + strconv.Quote(word[1:]) + ", " + arguments
		default:
			terms[last].text += t.text
		}
	}
	return terms
}

// scanCloser consumes a closing bracket.
func (s *scanner) scanCloser() string {
	text := listEnd.FindString(s.remaining)
	s.remaining = s.remaining[len(text):]
	return text
}

// scanDictEntries scans the rest of a dict literal, and returns it as an argument list.
func (s *scanner) scanDictEntries() string {
	terms := s.scanTerms(false)
	for i, t := range terms {
		if t.lexeme() == ":" {
			terms[i].text = strings.Replace(t.text, ":", ",", 1)
		}
	}
	return joinTerms(wrapOperands(terms)) + strings.TrimSuffix(s.scanCloser(), "}")
}

// scanDictArguments scans the rest of a dict() call. minijinja would not preserve the order of its keyword arguments.
func (s *scanner) scanDictArguments() string {
	terms := wrapOperands(s.scanTerms(false))
	originalTerms := slices.Clone(terms)
	for i, t := range originalTerms {
		switch {
		case i > 0 && originalTerms[i-1].lexeme() != ",":
		case i+1 < len(terms) && terms[i+1].lexeme() == "=":
			terms[i].text, terms[i+1].text = strings.Replace(t.text, t.lexeme(), strconv.Quote(t.lexeme()), 1), ", "
		default:
			terms[i].text = "none, " + strings.TrimSuffix(t.text, "**")
		}
	}
	return joinTerms(terms) + s.scanCloser()
}

// The operators that end the right operand of in, and of ~.
var (
	inTerminators    = strings.Fields("and or if else recursive , : == != < <= > >=")
	tildeTerminators = append(strings.Fields("~ + - in not"), inTerminators...)
)

func wrapOperands(terms []term) []term {
	for i, t := range terms {
		switch {
		case t.lexeme() == "in":
			wrapOperand("_iterable", terms[i+1:], inTerminators)
		case t.lexeme() == "~" && i > 0:
			terms[i-1].text += "|string"
			wrapOperand("_string", terms[i+1:], tildeTerminators)
		}
	}
	return terms
}

// wrapOperand wraps the operand at the start of terms in a call of helper.
func wrapOperand(helper string, terms []term, terminators []string) {
	if len(terms) == 0 {
		return
	}
	last := 0
	for last+1 < len(terms) && (!terms[last].isOperand || !slices.Contains(terminators, terms[last+1].lexeme())) {
		last++
	}
	terms[0].text = " " + helper + "(" + terms[0].text
	terms[last].text += ")"
}
