package agent

import (
	"context"
	"encoding/json" // v1, since users' types rely on its tags and defaults
	"fmt"
	"reflect"
	"strings"

	"github.com/llamada/llamada"
)

// Func creates a tool from a function. In is a struct or a map, and defines the schema:
// a field is required unless it is omitempty or omitzero, its jsonschema tag
// describes it, and the tags enum, pattern, format, minimum, maximum, minLength,
// maxLength, minItems and maxItems constrain it.
//
// The model receives a string or a [Result] unchanged, and any other Out as JSON.
// Func panics if In has no schema, as with a channel or a recursive type.
func Func[In, Out any](name, description string, function func(context.Context, In) (Out, error), options ...Option[In]) Tool {
	parameters, err := inferSchema(reflect.TypeFor[In]())
	if err != nil {
		panic(fmt.Sprintf("agent: the arguments of the tool %q: %v", name, err))
	}
	tool := Tool{
		Tool: llamada.Tool{Name: name, Description: description, Parameters: parameters},
		Run: func(ctx context.Context, call Call) (Result, error) {
			in, err := decodeArguments[In](call)
			if err != nil {
				return Result{}, err
			}
			out, err := function(context.WithValue(ctx, callKeyContextKey{}, call.Key), in)
			if err != nil {
				return Result{}, err
			}
			return encodeResult(out)
		},
		Check: func(_ context.Context, call Call) error {
			_, err := decodeArguments[In](call) // a number may satisfy the schema and overflow the Go type
			return err
		},
	}
	for _, option := range options {
		option(&tool)
	}
	return tool
}

// An Option adds a rule to a tool whose arguments are an In.
type Option[In any] func(*Tool)

// Check adds a validation rule for the arguments, which runs before approval is requested.
func Check[In any](rule func(context.Context, In) error) Option[In] {
	return func(tool *Tool) {
		previous := tool.Check
		tool.Check = func(ctx context.Context, call Call) error {
			if err := previous(ctx, call); err != nil {
				return err
			}
			in, _ := decodeArguments[In](call) // Func's own check has verified that it decodes
			return rule(ctx, in)
		}
	}
}

// AskIf makes a call need approval when its arguments meet a condition.
func AskIf[In any](condition func(context.Context, In) bool) Option[In] {
	return func(tool *Tool) {
		previous := tool.NeedsApproval
		tool.NeedsApproval = func(ctx context.Context, call Call) bool {
			in, err := decodeArguments[In](call)
			return err != nil || condition(ctx, in) || previous != nil && previous(ctx, call)
		}
	}
}

type callKeyContextKey struct{}

// Key returns [Call.Key] inside a function that was passed to [Func].
func Key(ctx context.Context) string {
	key, _ := ctx.Value(callKeyContextKey{}).(string)
	return key
}

func decodeArguments[In any](call Call) (in In, err error) {
	if err := json.Unmarshal(call.Arguments, &in); err != nil {
		return in, fmt.Errorf("the arguments are invalid: %w", err)
	}
	return in, nil
}

func encodeResult(out any) (Result, error) {
	switch out := out.(type) {
	case Result:
		return out, nil
	case string:
		return Result{Text: out}, nil
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(out); err != nil {
		return Result{}, fmt.Errorf("the tool ran, but its result cannot be encoded as JSON: %w", err)
	}
	return Result{Text: strings.TrimSuffix(text.String(), "\n")}, nil
}
