package check_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/cli/check"
)

// repeatIndexed joins n copies of template with commas, each with its index in place of placeholder.
func repeatIndexed(n int, placeholder, template string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(template, placeholder, fmt.Sprint(i))
	}
	return strings.Join(items, ",")
}

func TestRequestWideLimits(t *testing.T) {
	costlyFields := `"parameters": {"properties": {` + repeatIndexed(12, "#", `"p#": {"pattern": "a[ab]{30}#$"}`) + `}, "title": "@"}`
	for _, test := range []struct {
		tools            int
		fields, expected string
	}{
		{2049, `"description": "x"`, ": there are 2049 tools"},
		{10_000, `"defer_loading": true`, ""},
		{10_001, `"defer_loading": true`, ": there are 10001 deferred tools"},
		{2048, costlyFields, "t16: with those before it, it takes more than 20000000 steps"},
		{18, strings.Replace(costlyFields, "@", "the same", 1), ""},
		{4, `"defer_loading": true, "parameters": {"examples": [` + repeatIndexed(300_000, "#", "0") + `]}`,
			"t3: with those before it, it holds more than the limit of 1000000"},
	} {
		report, accepted := check.Lint(t.Context(), readDefinitions(t,
			"["+repeatIndexed(test.tools, "@", `{"name": "t@", `+test.fields+`}`)+"]"))
		last := report.Findings[len(report.Findings)-1]
		if test.expected == "" && report.Errors > 0 ||
			test.expected != "" && (report.Errors != 1 || accepted != nil ||
				!strings.HasPrefix(last.Tool+": "+last.Message, test.expected)) {
			t.Errorf("%d tools: got %d errors and last %+v, expected %q", test.tools, report.Errors, last, test.expected)
		}
	}
}

func TestLintStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if report, accepted := check.Lint(ctx, readDefinitions(t, formatTool("{}"))); report.Errors != 1 || accepted != nil {
		t.Errorf("got %+v, expected one error and no accepted tool", report)
	}
}
