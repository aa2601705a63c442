package mask_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/constraint/grammar"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/internal/testutil/schematest"
)

var update = flag.Bool("update", false, "record improvements in the baseline")

const baselinePath = "testdata/suite-baseline.txt"

// outcomes lists the results of a case, best first. The baseline lists the cases whose result is not "correct".
var outcomes = []string{"correct", "validator", "rejected", "schema-error", "accepted"}

// classifyTests returns the outcome of each test of testCase.
func classifyTests(t *testing.T, testCase schematest.Case) (results []string) {
	t.Helper()
	s, err := schema.Parse(testCase.Schema)
	if err != nil || s.Check() != nil {
		return slices.Repeat([]string{"schema-error"}, len(testCase.Tests))
	}
	tree, compileErr := grammar.JSON(s)
	for i, test := range testCase.Tests {
		text := test.Data.Clone()
		testutil.Must(0, text.Compact())
		isAllowedByMask := compileErr == nil && isAccepted(tree, string(text))
		switch valid := isAllowedByMask && s.Validate(test.Data) == nil; {
		case isAllowedByMask && !valid && len(tree.UnenforcedKeywords()) == 0:
			t.Errorf("%s/%d: the mask accepts an invalid value, expected it to report an unenforced keyword", testCase.Name, i)
			results = append(results, "validator")
		case valid && !test.IsValid:
			results = append(results, "accepted")
		case !valid && test.IsValid:
			results = append(results, "rejected")
		case isAllowedByMask && !valid:
			results = append(results, "validator")
		default:
			results = append(results, "correct")
		}
	}
	return results
}

func TestBuiltinCasesAreClassifiedCorrectly(t *testing.T) {
	for _, c := range schematest.LoadBuiltin() {
		for i, outcome := range classifyTests(t, c) {
			if expected := cmp.Or(c.Tests[i].Outcome, "correct"); outcome != expected {
				t.Errorf("%s/%d: got %q, expected %q", c.Name, i, outcome, expected)
			}
		}
	}
}

func TestJSONSchemaTestSuiteOnlyImproves(t *testing.T) {
	baseline := map[string]int{}
	for line := range strings.Lines(string(testutil.Must(os.ReadFile(baselinePath)))) {
		name, outcome, _ := strings.Cut(strings.TrimSpace(line), " ")
		baseline[name] = slices.Index(outcomes, outcome)
	}
	var current strings.Builder
	counts := map[string]int{}
	for n, group := range schematest.LoadExternal(t, "json-schema-test-suite-2020-12.jsonl.gz") {
		for i, outcome := range classifyTests(t, group) {
			name, rank := fmt.Sprintf("%s/%d", group.Name, i), slices.Index(outcomes, outcome)
			if rank > baseline[name] {
				t.Errorf("%s: got %q, expected %q or better", name, outcome, outcomes[baseline[name]])
			} else if rank < baseline[name] && !*update {
				t.Errorf("%s has improved to %q: run this test with -update", name, outcome)
			}
			counts[outcome]++
			if rank > 0 {
				fmt.Fprintln(&current, name, outcome)
			}
		}
		checkWalks(t, randomWalk{testVocab: boundaryVocab(), random: rand.New(rand.NewPCG(uint64(n), 5))}, group.Schema, grammar.JSON, 3)
	}
	t.Log(counts)
	if *update && !t.Failed() {
		testutil.Must(0, os.WriteFile(baselinePath, []byte(current.String()), 0o600))
	}
}
