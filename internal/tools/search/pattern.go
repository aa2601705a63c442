package search

import (
	"context"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"time"
)

const matchTimeout = time.Second

// Match returns the names of the tools that match a case-insensitive regular expression. Matches in a name rank first.
func (x *Index) Match(ctx context.Context, pattern string) ([]string, error) {
	pattern = "(?im)" + pattern
	expression, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	tree, _ := syntax.Parse(pattern, syntax.Perl) // cannot fail, since the pattern compiled
	mayMatch := newPrefilter(tree)
	ctx, cancel := context.WithTimeoutCause(ctx, matchTimeout,
		fmt.Errorf("the pattern exceeded the timeout of %s: use a simpler one", matchTimeout))
	defer cancel()

	var byName, byText []int
	for i, entry := range x.entries {
		text := entry.lowerText
		if len(byText) == maxResults {
			text, _, _ = strings.Cut(text, "\n")
		}
		switch {
		case !mayMatch(text):
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case expression.MatchString(entry.name):
			byName = append(byName, i)
			if len(byName) == maxResults {
				return x.getNames(byName), nil
			}
		case len(byText) < maxResults && expression.MatchString(entry.description):
			byText = append(byText, i)
		}
	}
	found := append(byName, byText...)
	return x.getNames(found[:min(len(found), maxResults)]), nil
}

// newPrefilter returns a predicate that reports whether lower-case text contains the literals that any match requires.
// It is many times faster than the regular expression.
func newPrefilter(tree *syntax.Regexp) func(text string) bool {
	filters := make([]func(string) bool, len(tree.Sub))
	for i, sub := range tree.Sub {
		filters[i] = newPrefilter(sub)
	}
	switch tree.Op {
	case syntax.OpLiteral:
		literal := strings.ToLower(string(tree.Rune))
		return func(text string) bool { return strings.Contains(text, literal) }
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		return func(text string) bool {
			return !slices.ContainsFunc(filters, func(filter func(string) bool) bool { return !filter(text) })
		}
	case syntax.OpAlternate:
		return func(text string) bool {
			return slices.ContainsFunc(filters, func(filter func(string) bool) bool { return filter(text) })
		}
	default:
		return func(string) bool { return true }
	}
}
