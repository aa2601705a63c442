package toolset

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/mask"
)

// Limits on the calls of one turn. A further call truncates the turn.
const (
	maxCalls          = 128 // the most that OpenAI's SDKs accept in one message
	maxIdenticalCalls = 32  // with the same tool and arguments; a model that reaches it is in a loop
)

// The errors of [Validator.CheckCallLimit].
var (
	ErrCallLimit  = fmt.Errorf("the model continued after %d calls or %d identical calls", maxCalls, maxIdenticalCalls)
	ErrSecondCall = errors.New("the model made a second call, and the tool choice allows one")
)

// A Validator validates the calls and the JSON answer of one turn, and decides whether to retry invalid output.
// It does not rely on the engine, which may have ignored the grammar.
type Validator struct {
	Set          *Set
	MaxAttempts  int
	InvalidCount *atomic.Int64 // incremented for each invalid call or answer

	failedAttemptCount int
	callCount          int
	identicalCounts    map[callKey]int
	isInLoop           bool
}

type callKey struct{ tool, arguments string }

// CallCount returns the number of calls that passed Validate.
func (v *Validator) CallCount() int { return v.callCount }

// ResetCalls forgets the calls that passed Validate, for an attempt that generates the whole turn again.
func (v *Validator) ResetCalls() { v.callCount, v.identicalCounts, v.isInLoop = 0, nil, false }

// MaxGrammarCalls returns the number of further calls that a grammar should allow. That includes one call past the limit,
// without which a truncated turn could not be distinguished from a complete one.
func (v *Validator) MaxGrammarCalls() int {
	if v.Set.isSingleCall {
		return 1 - v.callCount
	}
	return maxCalls + 1 - v.callCount
}

// CheckCallLimit returns ErrSecondCall or ErrCallLimit if the turn may not have another call.
func (v *Validator) CheckCallLimit() error {
	switch {
	case v.Set.isSingleCall && v.callCount > 0:
		return ErrSecondCall
	case v.callCount == maxCalls || v.isInLoop:
		return ErrCallLimit
	default:
		return nil
	}
}

// CheckTool returns an error if the tool is not callable.
func (v *Validator) CheckTool(name string) error {
	if v.Set.toolSchemas[name] != nil {
		return nil
	}
	v.InvalidCount.Add(1)
	return errors.New("the model called a tool that is undeclared or not allowed")
}

// Validate checks a complete part, and counts it if it is a valid call. Reasoning and free text are always valid.
// The error does not quote the output.
func (v *Validator) Validate(part llamada.Part) error {
	isCall := part.Kind == llamada.PartCall
	if isCall {
		if err := v.CheckTool(part.Tool); err != nil {
			return err
		}
	}
	if compiled := v.Set.findSchema(part); compiled != nil {
		if err := compiled.validate([]byte(part.Text), isCall); err != nil {
			v.InvalidCount.Add(1)
			return err
		}
	}
	if isCall {
		v.recordCall(callKey{part.Tool, part.Text})
	}
	return nil
}

func (v *Validator) recordCall(key callKey) {
	if v.identicalCounts == nil {
		v.identicalCounts = map[callKey]int{}
	}
	v.callCount++
	v.identicalCounts[key]++
	v.isInLoop = v.identicalCounts[key] == maxIdenticalCalls
}

// HandleInvalid records an attempt that failed validation with cause. It returns no ending and no error if another attempt may follow.
// After the last attempt it returns an error, or EndLength if mustCharge is set: errors are free, and a caller can provoke this one.
func (v *Validator) HandleInvalid(cause error, mustCharge bool) (llamada.Ending, error) {
	v.failedAttemptCount++
	switch {
	case v.failedAttemptCount < v.MaxAttempts:
		return "", nil
	case mustCharge:
		return llamada.EndLength, nil
	default:
		return "", &llamada.Error{Kind: llamada.KindGeneration, Message: fmt.Sprintf(
			"The model generated no valid output in %d attempts. The last one failed with: %v", v.MaxAttempts, cause)}
	}
}

func (s *Schema) validate(value jsontext.Value, isArguments bool) error {
	if isArguments && value.Kind() != '{' {
		return errors.New("the arguments are not a JSON object")
	}
	if err := s.parsed.Validate(value); err != nil || s.textGrammar == nil {
		return err
	}
	var arguments struct {
		Input string `json:"input"` // llamada.TextArgument
	}
	if json.Unmarshal(value, &arguments) != nil || !mask.Matches(s.textGrammar, arguments.Input) {
		return errors.New("the input does not match the tool's grammar")
	}
	return nil
}
