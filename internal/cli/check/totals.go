package check

import (
	"errors"
	"fmt"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/pipeline/toolset"
	"github.com/llamada/llamada/internal/tools/search"
)

const maxRecommendedTools = 20 // above this count, models select tools less accurately

// A compileCost is the step count and the memory of a compilation.
type compileCost struct{ work, bytes int }

type schemaSource struct{ schema, lark string }

// totals enforces the limits that apply to all the tools of a request together.
type totals struct {
	visibleCount, deferredCount int
	jsonBudget                  jsonvalue.Budget
	compileCost
	isCounted map[schemaSource]bool // the server compiles equal schemas once
}

func (t *totals) add(tool llamada.Tool, cost compileCost) error {
	if _, err := t.jsonBudget.Parse(tool.Parameters); errors.Is(err, jsonvalue.ErrTooManyValues) ||
		errors.Is(err, jsonvalue.ErrTooComplex) {
		return fmt.Errorf("with those before it, it %w", err)
	}
	if tool.Deferred { // it is compiled only after tool search finds it
		t.deferredCount++
		return nil
	}
	t.visibleCount++
	if key := (schemaSource{string(tool.Parameters), tool.Lark}); !t.isCounted[key] {
		t.isCounted[key], t.work, t.bytes = true, t.work+cost.work, t.bytes+cost.bytes
	}
	return toolset.CheckCost(t.work, t.bytes)
}

// reportCounts adds any finding about the tool count to report, and returns whether the count is within a request's limits.
func (t *totals) reportCounts(report *Report) bool {
	finding := Finding{Level: Error, Rule: "too-many-tools"}
	switch {
	case t.visibleCount > toolset.MaxTools:
		finding.Message = fmt.Sprintf("there are %d tools, and a request may have %d", t.visibleCount, toolset.MaxTools)
	case t.deferredCount > search.MaxDeferred:
		finding.Message = fmt.Sprintf("there are %d deferred tools, and a request may have %d", t.deferredCount, search.MaxDeferred)
	case t.visibleCount > maxRecommendedTools:
		finding.Level, finding.Message = Warning, fmt.Sprintf(
			"there are %d tools; models choose worse among more than %d, so send only those that a step needs",
			t.visibleCount, maxRecommendedTools)
	default:
		return true
	}
	report.addFinding(finding)
	return finding.Level != Error
}
