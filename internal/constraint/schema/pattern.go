package schema

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"sync"

	"github.com/dlclark/regexp2/v2"
)

// A Pattern is an ECMAScript regular expression, approximated by clauses that describe regular languages.
type Pattern struct {
	Source string
	// Every string that the pattern matches satisfies all the clauses. If IsExact is set, no other string does.
	Clauses []Clause
	IsExact bool

	// Work is the cost of parsing the character classes, in steps, which the length of Source does not reflect.
	Work int

	backtracker *regexp2.Regexp // the matcher when IsExact is false
}

// A Clause is satisfied by a string in which Expr finds a match or, if IsNegated is set, finds none.
type Clause struct {
	Expr      *syntax.Regexp
	IsNegated bool

	getRegexp func() *regexp.Regexp
}

const (
	maxPatternLength = 64 << 10
	maxPatternWork   = 4_000_000
	tableWork        = 1000
)

// ParsePattern parses a regular expression.
func ParsePattern(source string) (*Pattern, error) {
	if len(source) > maxPatternLength {
		return nil, fmt.Errorf("the regular expression is longer than %d bytes", maxPatternLength)
	}
	p := &Pattern{Source: source}
	source = normalizePattern(source)
	if len(source) > maxExpandedLength {
		return nil, fmt.Errorf("the regular expression is longer than %d bytes once its Unicode properties are expanded", maxExpandedLength)
	}
	p.Work = estimateParseWork(source)
	if p.Work > maxPatternWork {
		return nil, fmt.Errorf("the regular expression takes more than the limit of %d steps to parse; "+
			"use fewer Unicode properties, or fewer wide ranges that ignore case", maxPatternWork)
	}
	err := p.buildClauses(source, maxRepeat)
	if err != nil {
		// Go also limits the product of nested repetition counts, so retry without counts.
		_ = p.buildClauses(source, 1) // on failure there are no clauses, and only the backtracker matches
	}
	if p.IsExact {
		return p, nil
	}
	backtracker, compileErr := newBacktracker(source)
	if compileErr != nil {
		var cause *syntax.Error
		if errors.As(err, &cause) {
			return nil, fmt.Errorf("invalid regular expression: %s", cause.Code)
		}
		return nil, errors.New("invalid regular expression")
	}
	p.backtracker = backtracker
	return p, nil
}

var caseFlag = regexp.MustCompile(`\(\?[a-zA-Z]*i`)

// estimateParseWork counts the Unicode tables that a parser copies, and the characters that it case-folds individually.
func estimateParseWork(source string) int {
	group := tableWork * (strings.Count(source, `\p`) + strings.Count(source, `\P`))
	if !caseFlag.MatchString(source) {
		return group
	}
	t := translator{remaining: source}
	t.translateSequence()
	return group + t.rangeCharCount + tableWork*(strings.Count(source, `\w`)+strings.Count(source, `\W`))
}

func (p *Pattern) buildClauses(source string, repeatLimit int) error {
	t := translator{remaining: source, repeatLimit: repeatLimit}
	p.Clauses, p.IsExact = nil, false
	var clauses []Clause
	for _, clause := range t.translate() {
		expr, err := syntax.Parse(clause.text, syntax.Perl)
		if err != nil {
			return err
		}
		// The capture group disables Go's one-pass matcher, which copies a class for each unrolled repetition.
		compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("(" + clause.text + ")") })
		clauses = append(clauses, Clause{expr, clause.isNegated, compiled})
	}
	p.Clauses, p.IsExact = clauses, !t.isApproximate
	return nil
}

// errMatchTimeout is returned by Match after matchTimeout.
var errMatchTimeout = fmt.Errorf("a pattern took more than %v to match", matchTimeout)

// Match reports whether the pattern matches somewhere in the text.
func (p *Pattern) Match(text string) (bool, error) {
	if !p.IsExact {
		found, err := p.backtracker.MatchString(text)
		if err != nil {
			return false, errMatchTimeout // the library's own error quotes the text
		}
		return found, nil
	}
	for _, c := range p.Clauses {
		if c.getRegexp().MatchString(text) == c.IsNegated {
			return false, nil
		}
	}
	return true, nil
}
