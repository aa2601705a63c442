package pipeline

import (
	"errors"
	"strings"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/constraint/schema"
	"github.com/llamada/llamada/internal/pipeline/emit"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

// errGrammarViolated is an engine's failure that was detected too late to resample.
var errGrammarViolated = errors.New("the engine's output violates the grammar")

// A validationError reports a part that failed validation before any of it was sent, so that it can be resampled.
type validationError struct{ cause error }

func (e *validationError) Error() string { return e.cause.Error() }

// An outputValidator forwards the parser's events to the consumer. A sent event cannot be retracted, so it buffers
// a part that constrained decoding does not guarantee to be valid.
type outputValidator struct {
	emitter   *emit.Emitter
	validator toolset.Validator

	buffersAllCalls bool // the parser may read a call that the grammar of calls did not constrain
	hasAnswer       bool // complete text was sent, which is valid JSON if the request asks for that

	// The state of the open part.
	callID      string
	isBuffering bool
	buffer      strings.Builder
}

// handleEvent processes the parser's next event.
func (o *outputValidator) handleEvent(event llamada.Event) error {
	if event.Kind == llamada.EventOpen {
		if err := o.openPart(event.Part); err != nil {
			return err
		}
	}
	event.Part.CallID = o.callID
	if event.Kind == llamada.EventClose {
		return o.closePart(event)
	}
	if !o.isBuffering {
		return o.emitter.Send(event)
	}
	o.buffer.WriteString(event.Part.Text)
	if event.Part.Kind == llamada.PartCall && o.buffersAllCalls || !o.validator.Set.IsEnforced(event.Part) {
		return nil
	}
	return o.flushBuffer(event.Part)
}

func (o *outputValidator) openPart(part llamada.Part) error {
	o.callID, o.isBuffering = "", true
	o.buffer.Reset()
	if part.Kind != llamada.PartCall {
		return nil
	}
	o.callID = emit.NewCallID()
	if err := o.validator.CheckCallLimit(); err != nil {
		return err
	}
	if err := o.validator.CheckTool(part.Tool); err != nil {
		return &validationError{err}
	}
	return nil
}

func (o *outputValidator) closePart(event llamada.Event) error {
	part := event.Part
	if part.Incomplete && part.Kind == llamada.PartCall && o.isBuffering {
		return nil
	}
	if !part.Incomplete {
		if err := o.validator.Validate(part); err != nil {
			return o.classifyError(err)
		}
		o.hasAnswer = o.hasAnswer || part.Kind == llamada.PartText
	}
	if o.isBuffering {
		if err := o.flushBuffer(part); err != nil {
			return err
		}
	}
	return o.emitter.Send(event)
}

// classifyError returns the error for an open part that failed validation with err.
func (o *outputValidator) classifyError(err error) error {
	if o.isBuffering {
		return &validationError{err}
	}
	if _, isMismatch := errors.AsType[*schema.Mismatch](err); isMismatch {
		return errGrammarViolated
	}
	// The engine followed the grammar, so a caller can provoke this.
	return llamada.Invalid("tools", "the output exceeds the limits of schema validation")
}

func (o *outputValidator) flushBuffer(part llamada.Part) error {
	o.isBuffering = false
	return o.emitter.OpenPart(part, o.buffer.String())
}
