package hosted

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/billing/meter"
)

const (
	// An estimate is accepted if it can be wrong by at most toleratedErrorTokens. For a larger error, the host may generate
	// one more output token for each inputTokensPerOutput, or fewer if output is more expensive than that. So padding
	// the output until the drain ends costs a caller about as much as the estimate could save, and never more.
	toleratedErrorTokens = 1024
	inputTokensPerOutput = 4

	minDrainTimeout      = time.Second
	drainTimeoutPerToken = 20 * time.Millisecond
	maxDrainTimeout      = 5 * time.Minute
)

// A drainer keeps a billed request to a host open after the caller has disconnected or run out of funds. The host reports
// its token counts in the last chunk, and an estimate can differ widely for media, dense or cached text, and hidden reasoning.
// So the rest of the stream is read and discarded, up to a budget that grows with the possible error of the estimate.
type drainer struct {
	hostContext context.Context
	cause       error // why the caller receives no more events; nil until the drain starts

	isEnabled     bool
	startTimer    context.CancelFunc
	close         func()
	timeout       atomic.Int64 // a time.Duration; 0 until the host has started
	budgetTokens  int
	drainedTokens int
}

// newDrainer returns a drainer whose hostContext outlives ctx if isEnabled is set. The caller must call close.
func newDrainer(ctx context.Context, isEnabled bool) *drainer {
	if !isEnabled {
		return &drainer{hostContext: ctx, startTimer: func() {}, close: func() {}}
	}
	hostContext, cancelHost := context.WithCancel(context.WithoutCancel(ctx))
	callerContext, cancelCaller := context.WithCancel(ctx)
	d := &drainer{hostContext: hostContext, isEnabled: true, startTimer: cancelCaller}
	stop := context.AfterFunc(callerContext, func() {
		defer cancelHost()
		if _, isServerAbort := errors.AsType[*llamada.Error](context.Cause(ctx)); isServerAbort {
			return // the request is free, so its counts do not matter
		}
		select {
		case <-time.After(time.Duration(d.timeout.Load())):
		case <-hostContext.Done():
		}
	})
	d.close = func() {
		stop()
		cancelCaller()
		cancelHost()
	}
	return d
}

// setBudget sets the limits of the drain from the current state of attempt. requestMeter is nil without billing.
func (d *drainer) setBudget(attempt *usageEstimator, requestMeter *meter.Meter) {
	if !d.isEnabled {
		return
	}
	promptError, outputError := attempt.computeMaxError()
	if price := requestMeter.Price; price.Output > inputTokensPerOutput*price.Input {
		promptError = int(float64(promptError) * inputTokensPerOutput * float64(price.Input) / float64(price.Output))
	}
	d.budgetTokens = max(0, promptError+outputError-toleratedErrorTokens) / inputTokensPerOutput
	d.timeout.Store(int64(min(minDrainTimeout+time.Duration(d.budgetTokens)*drainTimeoutPerToken, maxDrainTimeout)))
}

// start starts the drain, unless cause is nil or it has started already.
func (d *drainer) start(cause error) {
	if cause != nil && d.cause == nil {
		d.cause = cause
		d.startTimer()
	}
}

// allowTokens reports whether tokenCount more output tokens may be read. During the drain they count toward its budget.
func (d *drainer) allowTokens(tokenCount int) bool {
	if d.cause != nil {
		d.drainedTokens += tokenCount
	}
	return d.drainedTokens <= d.budgetTokens
}
