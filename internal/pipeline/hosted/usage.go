package hosted

import (
	"cmp"
	"context"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/meter"
	"github.com/llamada/llamada/internal/pipeline/emit"
)

var errOutputTooLong = &llamada.Error{Kind: llamada.KindOverflow, Message: "The output of the model's host far exceeds the token limit."}

// A meteredHost sends the requests of one turn to a host, reserves funds for them, and records their usage.
type meteredHost struct {
	model    llamada.Model
	meter    *meter.Meter // nil without billing
	prefixes *prefixIndex

	attempts   []*usageEstimator // those that the host started; no work is known of any other
	mustCharge bool              // a caller could have provoked an error from now on, so the meter gets the usage despite one
}

// An eventHandler processes a host's event, and reports whether it forwarded the event to the caller.
type eventHandler func(llamada.Event) (isForwarded bool, err error)

// computeUsage returns the usage of all attempts. If the last one is valid, the earlier ones count only with the output that
// the caller received.
func (h *meteredHost) computeUsage(isLastValid bool) (total llamada.Usage) {
	for i, attempt := range h.attempts {
		if isLastValid && i < len(h.attempts)-1 {
			total.Output += attempt.forwardedTokens
		} else {
			total.Add(attempt.usage)
		}
	}
	return total
}

// readStream sends request to the host, passes each event but the last to handleEvent, and returns the EventFinish.
// If the caller disconnects or runs out of funds, it may continue to read; see [drainer].
func (h *meteredHost) readStream(ctx context.Context, request *llamada.Request, handleEvent eventHandler) (llamada.Event, error) {
	attempt := newUsageEstimator(request, time.Now())
	reservation := meter.Reservation{Meter: h.meter, Base: h.computeUsage(false), MaxTokens: attempt.maxTokens}
	reservation.Base.Input += attempt.promptSize.countTokens(reservedRate)
	if err := h.reserveTokens(&reservation, 1); err != nil || ctx.Err() != nil {
		return llamada.Event{}, cmp.Or(err, ctx.Err())
	}
	drain := newDrainer(ctx, h.meter != nil)
	defer drain.close()

	isStarted := false
	for event, err := range h.model.Stream(drain.hostContext, request) {
		drain.start(ctx.Err())
		if err != nil {
			return llamada.Event{}, cmp.Or(drain.cause, err)
		}
		if !isStarted {
			isStarted = true
			h.attempts = append(h.attempts, attempt)
		}
		if event.Kind == llamada.EventFinish {
			if attempt.applyHostCounts(event.Usage, time.Now()) && request.Account != "" {
				attempt.usage = h.prefixes.limitCachedTokens(request, attempt.usage)
			}
			return event, drain.cause
		}
		addedTokens := attempt.observeEvent(event)
		if attempt.isOutputTooLong() {
			h.mustCharge = true
			return llamada.Event{}, cmp.Or(drain.cause, error(errOutputTooLong))
		}
		drain.setBudget(attempt, h.meter)
		if drain.cause == nil {
			drain.start(h.reserveTokens(&reservation, attempt.usage.Output+addedTokens))
		}
		if !drain.allowTokens(addedTokens) {
			break
		}
		attempt.usage.Output += addedTokens
		if drain.cause == nil {
			isForwarded, err := handleEvent(event)
			if isForwarded {
				attempt.forwardedTokens += addedTokens
			}
			drain.start(err)
		}
		if drain.cause != nil && !drain.isEnabled {
			break
		}
	}
	return llamada.Event{}, cmp.Or(drain.cause, error(emit.ErrEngineTruncated))
}

func (h *meteredHost) reserveTokens(reservation *meter.Reservation, tokenCount int) error {
	err := reservation.Reserve(tokenCount)
	h.mustCharge = h.mustCharge || err != nil
	return err
}
