package eval

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"

	"github.com/llamada/llamada/internal/constraint/schema"
)

// A Result is an endpoint's answer to a case, and its score.
type Result struct {
	ID       string `json:"id"`
	Category string `json:"category"`
	Answer

	ExpectsCall   bool   `json:"wants_call"`
	Correct       bool   `json:"correct"`          // the calls are the expected ones
	Valid         bool   `json:"valid"`            // there was an answer, and each call in it is valid for its tool's schema
	WrongReason   string `json:"wrong,omitzero"`   // why it is not correct
	InvalidReason string `json:"invalid,omitzero"` // why a call is not valid
	Failed        bool   `json:"failed,omitzero"`  // the endpoint returned an error, which WrongReason quotes
}

// Score compares the answer a with the expected calls of c, and validates its calls.
func Score(c Case, a Answer) Result {
	r := Result{ID: c.ID, Category: c.Category, Answer: a, ExpectsCall: len(c.ExpectedCalls) > 0, WrongReason: c.compareCalls(a.Calls)}
	for _, call := range a.Calls {
		r.InvalidReason = cmp.Or(r.InvalidReason, c.validateCall(call))
	}
	r.Correct, r.Valid = r.WrongReason == "", r.InvalidReason == ""
	return r
}

func (c Case) validateCall(call Call) string {
	parameters, ok := c.parameters[call.Tool]
	if !ok {
		return fmt.Sprintf("there is no tool %q", call.Tool)
	}
	if _, reason := call.parseArguments(); reason != "" {
		return reason
	}
	s, err := schema.Parse(parameters)
	if err == nil {
		err = s.Validate([]byte(call.Arguments))
	}
	if mismatch, ok := errors.AsType[*schema.Mismatch](err); ok {
		return call.Tool + ": " + mismatch.Detail
	} else if err != nil {
		return fmt.Sprintf("%s: %v", call.Tool, err)
	}
	return ""
}

// compareCalls returns the reason why calls have no one-to-one matching with the expected calls, or "" if they have one.
func (c Case) compareCalls(calls []Call) string {
	if len(calls) != len(c.ExpectedCalls) {
		return fmt.Sprintf("expected %s, got %s", formatCallCount(len(c.ExpectedCalls)), formatCallCount(len(calls)))
	}
	reasons := make([][]string, len(calls)) // why call i is not expected call j
	for i, call := range calls {
		for _, expected := range c.ExpectedCalls {
			reasons[i] = append(reasons[i], c.compareCall(call, expected))
		}
	}

	// One call may match two expected calls, so find a maximum bipartite matching with augmenting paths.
	matchedCall := slices.Repeat([]int{-1}, len(calls))
	var augment func(i int, isVisited []bool) bool
	augment = func(i int, isVisited []bool) bool {
		for j, reason := range reasons[i] {
			if reason != "" || isVisited[j] {
				continue
			}
			isVisited[j] = true
			if matchedCall[j] < 0 || augment(matchedCall[j], isVisited) {
				matchedCall[j] = i
				return true
			}
		}
		return false
	}
	unmatchedIndex := -1
	for i := range calls {
		if !augment(i, make([]bool, len(calls))) && unmatchedIndex < 0 {
			unmatchedIndex = i
		}
	}
	if unmatchedIndex < 0 {
		return ""
	}
	// Report the difference from an unmatched expected call, of the same tool if possible.
	nearestIndex := slices.Index(matchedCall, -1)
	for j, expected := range slices.Backward(c.ExpectedCalls) {
		if matchedCall[j] < 0 && expected.Tool == calls[unmatchedIndex].Tool {
			nearestIndex = j
		}
	}
	return reasons[unmatchedIndex][nearestIndex]
}

func (c Case) compareCall(call Call, expected ExpectedCall) string {
	if call.Tool != expected.Tool {
		return fmt.Sprintf("called %q, not %q", call.Tool, expected.Tool)
	}
	actual, reason := call.parseArguments()
	if reason != "" {
		return reason
	}
	var parameters map[string]any
	_ = decodeExact(c.parameters[call.Tool], &parameters, inputOptions) // a schema that is not an object declares no properties
	if reason := cmp.Or(findMissingRequired(actual, parameters), findMismatch(actual, expected.Arguments, parameters)); reason != "" {
		return call.Tool + ": " + reason
	}
	return ""
}

// parseArguments returns the arguments, or the reason why they are not a JSON object with unique keys.
func (c Call) parseArguments() (arguments map[string]any, reason string) {
	err := decodeExact([]byte(c.Arguments), &arguments, jsontext.AllowInvalidUTF8(true))
	switch {
	case errors.Is(err, jsontext.ErrDuplicateName):
		return nil, c.Tool + ": the arguments have a duplicate key"
	case err != nil || arguments == nil:
		return nil, c.Tool + ": the arguments are not a JSON object"
	}
	return arguments, ""
}

func formatCallCount(n int) string {
	switch n {
	case 0:
		return "no call"
	case 1:
		return "1 call"
	}
	return fmt.Sprint(n, " calls")
}
