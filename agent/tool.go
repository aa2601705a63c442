package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/schema"
)

// A Tool is a tool declaration with its implementation. [Func] creates
// one from a typed function.
//
// Its functions receive only arguments that are valid for Parameters, and the context of the
// run. Take the user's identity from that context, never from the arguments.
type Tool struct {
	llamada.Tool

	// Run executes a call. Its error, panic or timeout is returned to the model as a
	// failed result.
	Run func(context.Context, Call) (Result, error)

	// Check is the tool's own validation of a call. It runs before
	// approval, and its error is returned to the model.
	Check func(context.Context, Call) error

	// NeedsApproval reports whether a call has to be approved before it runs.
	NeedsApproval func(context.Context, Call) bool

	// These override the agent's limits.
	Timeout        time.Duration
	MaxResultBytes int

	// Final ends the run once a call has succeeded, with its result as the answer.
	Final bool
}

// WithApproval returns a copy of the tool whose calls all need approval.
func (t Tool) WithApproval() Tool {
	t.NeedsApproval = func(context.Context, Call) bool { return true }
	return t
}

// A Call is a tool call that the model generated.
type Call struct {
	ID        string // assigned by the model, and not always unique
	Tool      string
	Arguments json.RawMessage

	// Key is the same in every process that resumes this call, and differs for any
	// other call, including an edited copy of this one. Use it as an idempotency key.
	Key string
}

func newCall(part llamada.Part) Call {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q%q", part.Nonce, part.CallID, part.Tool, part.Text))
	return Call{ID: part.CallID, Tool: part.Tool, Arguments: json.RawMessage(part.Text), Key: fmt.Sprintf("%x", sum[:16])}
}

// A Result is the output of a tool call.
type Result struct {
	Text   string
	Media  []llamada.Media
	Failed bool     // the tool ran, and reports an error
	Found  []string // the deferred tools that the model is shown in later steps
	Value  any      // the typed form of the result, for [llamada.Part.Value]; never shown to the model or saved
}

func newResultPart(call llamada.Part, result Result) llamada.Part {
	return llamada.Part{
		Kind: llamada.PartResult, CallID: call.CallID, Tool: call.Tool,
		Text: result.Text, Media: result.Media, Found: result.Found, Failed: result.Failed, Value: result.Value,
	}
}

// truncateMiddle removes the middle of a text longer than maxBytes. It keeps the end, which often has a summary or an error.
func truncateMiddle(text string, maxBytes int) string {
	if len(text) > maxBytes {
		head, tail := text[:maxBytes-maxBytes/4], text[len(text)-maxBytes/4:]
		text = fmt.Sprintf("%s\n[%d bytes were left out here]\n%s", head, len(text)-maxBytes, tail)
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

func (t Tool) validateArguments(arguments []byte) error {
	parameters, err := schema.Parse([]byte(cmp.Or(string(t.Parameters), `{"type": "object"}`)))
	if err != nil {
		return fmt.Errorf("the schema of the tool %q cannot be used: %w", t.Name, err)
	}
	err = parameters.Validate(arguments)
	if mismatch, ok := errors.AsType[*schema.Mismatch](err); ok {
		err = errors.New(mismatch.Detail)
	}
	if err != nil {
		return fmt.Errorf("the arguments are invalid: %w", err)
	}
	return nil
}
