package hosted

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/model/family"
	"github.com/llamada/llamada/internal/pipeline/emit"
	"github.com/llamada/llamada/internal/pipeline/toolset"
)

// A turn generates one reply, in up to maxAttempts attempts.
type turn struct {
	modelName string
	request   *llamada.Request
	emitter   *emit.Emitter
	validator toolset.Validator
	host      meteredHost

	isStarted   bool
	hasSentText bool
	isValid     bool // the last attempt passed validation
}

func (t *turn) run(ctx context.Context) (err error) {
	defer func() {
		if t.host.mustCharge || t.emitter.IsBillable(ctx, err) {
			t.host.meter.Add(t.host.computeUsage(t.isValid))
		}
	}()
	request := *t.request
	request.Messages = family.NormalizeHistory(request.Messages)
	if len(t.validator.Set.Callable) == 0 {
		request.Tools, request.Choice = nil, llamada.ToolChoice{} // some hosts ignore tool_choice
	}
	for {
		// Text that an earlier attempt sent introduces the call that failed.
		isCallRequired := t.request.Choice.Mode == llamada.ChoiceRequired || t.hasSentText
		bufferedParts, finish, err := t.sendRequest(ctx, &request)
		for !t.isStarted && applyFallback(&request, err) {
			bufferedParts, finish, err = t.sendRequest(ctx, &request)
		}
		if err != nil {
			return err
		}
		validParts, ending, cause := t.validateParts(bufferedParts, isCallRequired)
		t.isValid = cause == nil
		switch {
		case finish.Ending == llamada.EndLength:
			ending = llamada.EndLength
		case cause != nil:
			// With billing the operator has paid for each attempt, and a caller can make all of them fail.
			ending, err = t.validator.HandleInvalid(cause, t.emitter.HasSentPart() || t.host.meter != nil)
			if err != nil {
				return err
			}
		}
		if ending != "" {
			return t.sendReply(validParts, ending)
		}
		request.Sampling = deriveRetrySampling(request.Sampling)
		t.host.mustCharge = true // a caller can make the retry fail, such as by filling the host's queue
	}
}

// deriveRetrySampling changes the parameters that would reproduce the invalid output, and adds none that the host could reject.
func deriveRetrySampling(sampling llamada.Sampling) llamada.Sampling {
	sampling.Seed = nil
	if sampling.Temperature != nil {
		sampling.Temperature = new(max(*sampling.Temperature, 1))
	}
	return sampling
}

// sendRequest runs one attempt. It forwards reasoning and free text, unless an earlier attempt did, and returns the other parts.
func (t *turn) sendRequest(ctx context.Context, request *llamada.Request) (bufferedParts []llamada.Part, finish llamada.Event, err error) {
	forwardsReasoning, forwardsText := !t.emitter.HasSentPart(), !t.hasSentText
	buffersText := t.validator.Set.Answer != nil || t.request.Choice.Mode == llamada.ChoiceRequired
	finish, err = t.host.readStream(ctx, request, func(event llamada.Event) (isForwarded bool, err error) {
		switch kind := event.Part.Kind; {
		case event.Kind == llamada.EventStart && !t.isStarted:
			t.isStarted = true
			return true, t.emitter.Send(llamada.Event{Kind: llamada.EventStart, Model: t.modelName})
		case kind == llamada.PartCall, kind == llamada.PartText && buffersText:
			if event.Kind == llamada.EventClose {
				bufferedParts = append(bufferedParts, event.Part)
			}
		case kind == llamada.PartReasoning && forwardsReasoning, kind == llamada.PartText && forwardsText:
			t.hasSentText = t.hasSentText || kind == llamada.PartText
			return true, t.emitter.Send(event)
		}
		return false, nil
	})
	return bufferedParts, finish, err
}

// validateParts returns the parts that may be sent, the ending of a reply with those parts, and the first validation error.
func (t *turn) validateParts(parts []llamada.Part, isCallRequired bool) (validParts []llamada.Part, _ llamada.Ending, cause error) {
	message := llamada.Message{Parts: parts}
	if calls := message.Calls(); len(calls) > 0 {
		return t.validateCalls(calls)
	}
	if isCallRequired {
		return nil, llamada.EndTurn, errors.New("the model made no call")
	}
	if t.validator.Set.Answer == nil {
		return nil, llamada.EndTurn, nil
	}
	answer := llamada.Part{Kind: llamada.PartText, Text: message.Text(llamada.PartText)}
	answer.Incomplete = slices.ContainsFunc(parts, func(part llamada.Part) bool { return part.Incomplete })
	if answer.Incomplete {
		return []llamada.Part{answer}, llamada.EndLength, nil
	}
	if err := t.validator.Validate(answer); err != nil {
		return nil, llamada.EndTurn, err
	}
	return []llamada.Part{answer}, llamada.EndTurn, nil
}

func (t *turn) validateCalls(calls []llamada.Part) (validCalls []llamada.Part, _ llamada.Ending, cause error) {
	t.validator.ResetCalls()
	for _, call := range calls {
		if err := t.validator.CheckCallLimit(); errors.Is(err, toolset.ErrCallLimit) {
			return validCalls, llamada.EndLength, cause
		} else if err != nil {
			break
		}
		if err := t.validator.Validate(call); err != nil {
			cause = cmp.Or(cause, err)
		} else {
			validCalls = append(validCalls, call)
		}
	}
	return validCalls, llamada.EndCalls, cause
}

func (t *turn) sendReply(parts []llamada.Part, ending llamada.Ending) error {
	isUsedID := map[string]bool{"": true} // some hosts number each turn's calls from 0
	for _, message := range t.request.Messages {
		for _, call := range message.Calls() {
			isUsedID[call.CallID] = true
		}
	}
	for _, part := range parts {
		if part.Kind == llamada.PartCall && isUsedID[part.CallID] {
			part.CallID = emit.NewCallID()
		}
		isUsedID[part.CallID] = true
		if err := t.emitter.OpenPart(part, part.Text); err != nil {
			return err
		}
		if err := t.emitter.Send(llamada.Event{Kind: llamada.EventClose, Part: part}); err != nil {
			return err
		}
	}
	usage := t.host.computeUsage(t.isValid)
	if t.request.Account == "" && usage.Input > 0 {
		// Callers without an account see cached tokens only in whole messages, or the count would reveal another caller's
		// prompt token by token. Without the host's tokenizer, the only known message boundary is the end of the prompt.
		usage.Input, usage.CachedInput = usage.Input+usage.CachedInput, 0
	}
	return t.emitter.Send(llamada.Event{Kind: llamada.EventFinish, Ending: ending, Usage: usage})
}
