package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/llamada/llamada/internal/cli/eval"
	"github.com/llamada/llamada/internal/testutil"
)

func TestScriptedAnswersAreCorrect(t *testing.T) {
	for _, c := range sampleCallCases(testutil.Must(loadCases("../../examples/cases.jsonl")), 100) {
		answer := testutil.Must(formatExpectedCalls(c))
		_, calls := parseCalls(answer)
		if result := eval.Score(c, eval.Answer{Calls: calls}); !result.Correct || !result.Valid {
			t.Errorf("%s: %s is scored %q and %q, expected correct and valid", c.ID, answer, result.WrongReason, result.InvalidReason)
		}
	}
}

func TestDeviationFromScriptIsRejected(t *testing.T) {
	call := eval.Call{Tool: "get_order", Arguments: `{"order_id": "A-1"}`}
	r := &request{scriptedAnswer: formatCalls(call)}
	for arguments, isExpectedValid := range map[string]bool{`{"order_id":"A-1"}`: true, `{"order_id": "A-2"}`: false} {
		err := r.checkScriptedAnswer(eval.Answer{Calls: []eval.Call{{Tool: call.Tool, Arguments: arguments}}})
		if (err == nil) != isExpectedValid {
			t.Errorf("%s gives the error %v, expected acceptance to be %t", arguments, err, isExpectedValid)
		}
	}
}

func TestTruncatedCallIsDropped(t *testing.T) {
	completeCall := eval.Call{Tool: "a", Arguments: `{"x": 1}`}
	content, _, _ := strings.Cut(formatCalls(completeCall, eval.Call{Tool: "b", Arguments: `{"y": "CUT"}`}), "CUT")
	if text, calls := parseCalls("Sure." + content); text != "Sure." || !slices.Equal(calls, []eval.Call{completeCall}) {
		t.Errorf("parsed %q and %v, expected \"Sure.\" and %v", text, calls, completeCall)
	}
}
