package billing

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/billing/account"
	"github.com/llamada/llamada/internal/billing/ledger"
	"github.com/llamada/llamada/internal/billing/meter"
)

// NewChargedModel wraps model so that caller pays for its requests, at the price of modelName.
// A reply's finish event is yielded only after its charge is durable.
//
// A request that fails is free, within maxFreeTokensPerHour. One whose context is canceled pays for its usage so far,
// unless the cause is a [llamada.Error], which is how the server cancels requests itself.
func (s *Service) NewChargedModel(caller account.Caller, modelName string, model llamada.Model) llamada.Model {
	return chargedModel{s, caller, modelName, model}
}

type chargedModel struct {
	*Service
	caller    account.Caller
	modelName string
	model     llamada.Model
}

func (m chargedModel) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		price, ok := m.Prices.GetPrice(m.modelName)
		if !ok {
			yield(llamada.Event{}, fmt.Errorf("the model %s has no price", m.modelName))
			return
		}
		// Anyone can create an empty account, so its requests are rejected before they are tokenized.
		if minCost := price.ComputeCost(llamada.Usage{CachedInput: 1, Output: 1}); m.caller.Balance < minCost {
			yield(llamada.Event{}, ledger.NewNoFundsError(minCost, m.caller.Balance))
			return
		}
		if err := m.limits.checkDisconnects(m.caller.Account, m.modelName); err != nil {
			yield(llamada.Event{}, err)
			return
		}
		r := &chargedRequest{chargedModel: m, ctx: ctx, ledgerRequest: m.Ledger.NewRequest(m.caller.Key), yield: yield}
		r.meter = &meter.Meter{Price: price, Hold: r.holdFunds}
		r.run(request)
	}
}

// A chargedRequest is the state of one request, from its first hold to its settlement.
type chargedRequest struct {
	chargedModel
	ctx           context.Context // the client's; ledger writes ignore its cancellation
	ledgerRequest ledger.Request
	meter         *meter.Meter
	yield         func(llamada.Event, error) bool

	mayHaveHold atomic.Bool // a write of its hold has succeeded, or has failed with an unknown outcome
	isClosed    bool

	lastEvent llamada.Event // the last that was forwarded
	parts     api.PartTracker
}

var errConsumerStopped = errors.New("the consumer stopped reading the stream")

func (r *chargedRequest) run(request *llamada.Request) {
	defer func() {
		if !r.isClosed { // the model panicked
			r.voidHold()
		}
	}()
	finish, err := r.forwardEvents(request)
	if cause := context.Cause(r.ctx); err != nil && !errors.Is(err, errConsumerStopped) && isClientError(cause) {
		r.fail(cause)
		return
	}
	switch hasUsage := r.meter.Total() != (llamada.Usage{}); {
	case err == nil:
		if !hasUsage { // a model that does not use the meter
			r.meter.Add(finish.Usage)
		}
		r.finish(finish)
	case errors.Is(err, errConsumerStopped) || r.ctx.Err() != nil:
		r.handleDisconnect(hasUsage)
		if !errors.Is(err, errConsumerStopped) {
			r.yield(llamada.Event{}, err)
		}
	case errors.Is(err, errDatabaseUnavailable):
		r.fail(err)
	case hasUsage && (r.isCallerInducible(err) || !r.limits.takeFreeTokens(r.caller.Account, r.meter.Total())):
		r.finish(llamada.Event{Kind: llamada.EventFinish, Ending: llamada.EndLength})
	default:
		r.fail(err)
	}
}

// forwardEvents yields all events except the finish event, which it returns. The model has stopped by the time it returns.
func (r *chargedRequest) forwardEvents(request *llamada.Request) (finish llamada.Event, err error) {
	for event, err := range r.model.Stream(meter.NewContext(r.ctx, r.meter), request) {
		if err != nil || event.Kind == llamada.EventFinish {
			return event, err
		}
		r.lastEvent = event
		r.parts.Observe(event)
		if !r.yield(event, nil) {
			return finish, errConsumerStopped
		}
	}
	return finish, llamada.ErrTruncated
}

// isCallerInducible reports whether a caller could trigger err deliberately, to avoid the charge for the preceding output.
func (r *chargedRequest) isCallerInducible(err error) bool {
	switch getErrorKind(err) {
	case "", llamada.KindInternal:
		return false
	case llamada.KindEngine, llamada.KindGeneration:
		// Within a turn, the engine has failed. After a server tool's result, it has rejected the next turn.
		return r.lastEvent.Kind == llamada.EventClose && r.lastEvent.Part.Kind == llamada.PartResult
	default: // includes KindOverloaded, since a caller can fill the engine's queue before a later step or sample
		return true
	}
}

func (r *chargedRequest) finish(event llamada.Event) {
	if err := r.settle(); err != nil {
		r.yield(llamada.Event{}, err)
		return
	}
	event.Usage = r.meter.Total()
	r.parts.Finish(r.yield, event)
}

func (r *chargedRequest) handleDisconnect(hasUsage bool) {
	if hasUsage {
		_ = r.settle() // the client cannot receive an error
		return
	}
	r.voidHold()
	if r.mayHaveHold.Load() {
		r.limits.countDisconnect(r.caller.Account, r.modelName)
	} else {
		r.CountUnpaid(r.caller)
	}
}

// fail makes the request free and yields err. If the request caused err, that counts toward the account's limit on failures.
func (r *chargedRequest) fail(err error) {
	r.voidHold()
	switch getErrorKind(err) {
	case "", llamada.KindInternal, llamada.KindEngine, llamada.KindOverloaded: // an outage
	case llamada.KindNoFunds, llamada.KindRateLimited: // funds that are spent or held
	default:
		weight := rejectionWeight
		if r.mayHaveHold.Load() {
			weight = engineTimeWeight
		}
		r.limits.countFailure(r.caller.Account, weight)
	}
	r.yield(llamada.Event{}, err)
}
