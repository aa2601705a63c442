// Package check lints tool definitions, and measures their cost in prompt tokens.
package check

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

// Lint checks definitions, and also returns the tools that the server would accept and put in the prompt.
// When ctx ends, it reports an error at the next tool and stops.
func Lint(ctx context.Context, definitions []Definition) (*Report, []llamada.Tool) {
	report := &Report{Tools: len(definitions), Findings: []Finding{}}
	var accepted []llamada.Tool
	linesByName, requestTotals := map[string]int{}, totals{isCounted: map[schemaSource]bool{}}
	for _, d := range definitions {
		previousErrorCount := report.Errors
		l := linter{report, d}
		if ctx.Err() != nil {
			l.addFinding(Error, "limit", "", "the check timed out, and stops here")
			return report, nil
		}
		if d.BuiltIn != "" {
			l.addFinding(Note, "built-in", "", "%q is not checked; whether it is served depends on the API and on the server's config",
				d.BuiltIn)
			continue
		}
		if line, isDuplicate := linesByName[d.Name]; isDuplicate && d.FormatError == "" {
			l.addFinding(Error, "duplicate", "", "the tool at line %d has the same name", line)
		} else {
			linesByName[d.Name] = d.Line
		}
		if err := requestTotals.add(d.Tool, l.lint()); err != nil {
			l.addFinding(Error, "limit", "", "%v. Checking stops here", err)
			return report, nil
		}
		if report.Errors == previousErrorCount && !d.Deferred {
			accepted = append(accepted, d.Tool)
		}
	}
	if !requestTotals.reportCounts(report) {
		return report, nil
	}
	return report, accepted
}

// A linter reports on one definition.
type linter struct {
	report *Report
	Definition
}

func (l linter) addFinding(level Level, rule, path, format string, args ...any) {
	l.report.addFinding(Finding{Level: level, Rule: rule, Line: l.Line, Tool: l.Name, Path: path, Message: fmt.Sprintf(format, args...)})
}

func (l linter) lint() (cost compileCost) {
	if l.FormatError != "" {
		l.addFinding(Error, "form", "", "%s", l.FormatError)
		return cost
	}
	if err := toolset.CheckName(l.Name); err != nil {
		l.addFinding(Error, "name", "", "%v", err)
	}
	if strings.TrimSpace(l.Description) == "" {
		l.addFinding(Warning, "description", "", "the tool has no description; say what it does and when to call it")
	}
	if l.Lark != "" {
		if compiled, err := grammar.Lark(l.Lark); err != nil {
			l.addFinding(Error, "schema", "", "%v", err)
		} else {
			cost = compileCost{compiled.Work, compiled.Size()}
		}
	}
	if l.Parameters == nil {
		return cost
	}
	s, tree, err := compileSchema(l.Parameters)
	if schemaErr, ok := errors.AsType[*schema.Error](err); ok {
		l.addFinding(Error, "schema", schemaErr.Path, "%s", schemaErr.Reason)
		return cost
	} else if err != nil {
		l.addFinding(Error, "schema", "", "%v", err)
		return cost
	}
	cost = compileCost{cost.work + tree.Work, cost.bytes + s.Size() + tree.Size()}
	for _, unenforced := range tree.UnenforcedKeywords() {
		l.addFinding(Warning, "checked-afterwards", unenforced.Path+"/"+unenforced.Keyword,
			"%s is not enforced by constrained decoding; the call is buffered, validated, and sampled again if it fails",
			unenforced.Keyword)
	}
	if l.TakesText {
		return cost // the schema is generated, not the user's
	}
	l.checkStrictMode(s)
	l.checkStructure(s.Root())
	for n := range s.Nodes() {
		l.checkDescriptions(n)
	}
	return cost
}

func compileSchema(parameters []byte) (*schema.Schema, *grammar.Tree, error) {
	s, err := schema.Parse(parameters)
	if err != nil {
		return nil, nil, err
	}
	if err := s.Check(); err != nil {
		return nil, nil, err
	}
	tree, err := grammar.JSONObject(s)
	return s, tree, err
}

func (l linter) checkStrictMode(s *schema.Schema) {
	level := Note
	if l.Strict {
		level = Warning
	}
	for _, violation := range findStrictViolations(s) {
		l.addFinding(level, "openai-strict", violation.path, "for OpenAI's strict mode, %s", violation.message)
	}
}
