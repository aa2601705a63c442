package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/llamada/llamada"
)

// runCalls returns the results in the order of the calls. A call has no result if it belongs
// to one of the request's own tools, waits for approval, or did not start because of the returned error.
func (r *run) runCalls(ctx context.Context, request *llamada.Request, calls []llamada.Part) ([]llamada.Part, error) {
	executions := make([]callExecution, len(calls))
	semaphore := make(chan struct{}, max(1, cmp.Or(r.MaxParallel, DefaultMaxParallel)))
	dispatchCtx, stopDispatch := context.WithCancelCause(ctx) // prevents new calls from starting, but does not cancel running ones
	defer stopDispatch(nil)
	stopOnError := func(err error) {
		if err != nil {
			stopDispatch(err)
		}
	}
	var group sync.WaitGroup
	isBlocked := map[string]bool{} // by call ID, since calls that share an ID get their results in order
	claimIDs := r.computeClaimIDs(calls)
	for i, part := range calls {
		isOffered := isCallAllowed(request, part.Tool)
		if isBlocked[part.CallID] || isOffered && !r.ownsCall(part) {
			isBlocked[part.CallID] = true
			continue
		}
		semaphore <- struct{}{}
		if dispatchCtx.Err() != nil {
			break
		}
		execution := &executions[i]
		*execution = callExecution{run: r, part: part, call: newCall(part), tool: r.tools[part.Tool], claimID: claimIDs[i]}
		isAuthorized, err := execution.authorize(ctx, isOffered)
		stopOnError(err)
		if isAuthorized {
			group.Go(func() {
				stopOnError(execution.execute(ctx))
				<-semaphore
			})
			continue
		}
		<-semaphore
		isBlocked[part.CallID] = execution.result == nil
		if execution.result == nil && cap(semaphore) == 1 {
			break
		}
	}
	group.Wait()

	var results []llamada.Part
	for _, execution := range executions {
		if execution.result != nil {
			results = append(results, newResultPart(execution.part, *execution.result))
		}
	}
	return results, context.Cause(dispatchCtx)
}

// A callExecution is the validation, approval and execution of one call.
type callExecution struct {
	*run
	part    llamada.Part
	call    Call
	tool    Tool
	claimID claimID
	record  Record
	result  *Result
}

// authorize validates the call, requests approval if needed, and reports whether the call may run. An error ends the run.
func (e *callExecution) authorize(ctx context.Context, isOffered bool) (isAuthorized bool, err error) {
	if !isOffered || e.tool.Run == nil {
		return false, e.reject(ctx, fmt.Errorf("there is no tool named %q that may be called now", e.call.Tool))
	}
	needsApproval, err := runWithTimeout(ctx, e, func(ctx context.Context) (bool, error) {
		err := e.tool.validateArguments(e.call.Arguments)
		if err == nil && e.tool.Check != nil {
			err = e.tool.Check(ctx, e.call)
		}
		return err == nil && e.tool.NeedsApproval != nil && e.tool.NeedsApproval(ctx, e.call), err
	})
	if err != nil {
		return false, e.reject(ctx, err)
	}
	e.record.Decision = "allowed"
	if !needsApproval {
		return true, nil
	}

	var decision Decision
	if e.Approve != nil {
		decision, err = e.Approve(ctx, e.call)
	}
	switch {
	case err != nil || !decision.isDecided:
		e.record.Decision = "waiting"
		return false, errors.Join(err, e.writeLog(ctx, outcomeNotRun))
	case decision.isApproved:
		e.record.Decision = decisionApproved
		return true, nil
	default:
		e.record.Decision, e.record.Reason = "refused", decision.reason
		return false, e.setResult(ctx, outcomeNotRun, Result{Text: decision.formatRefusal(), Failed: true})
	}
}

func (e *callExecution) reject(ctx context.Context, cause error) error {
	e.record.Decision, e.record.Reason = "invalid", formatForLog(cause)
	return e.setResult(ctx, outcomeNotRun, Result{Text: cause.Error(), Failed: true})
}

// execute writes the log before it claims the key: if the log then failed, the
// claim would prevent the call from ever running.
func (e *callExecution) execute(ctx context.Context) error {
	if err := cmp.Or(ctx.Err(), e.writeLog(ctx, "started")); err != nil {
		return err
	}
	if isFirst, err := e.claim(ctx); err != nil {
		e.record.Reason = err.Error()
		return errors.Join(fmt.Errorf("agent: the call to %s could not be claimed: %w", e.call.Tool, err), e.writeLog(ctx, outcomeNotRun))
	} else if !isFirst {
		const text = "This call has been made already, and was not repeated. Its result is not known here."
		return e.setResult(ctx, "duplicate", Result{Text: text})
	}
	start := time.Now()
	result, err := runWithTimeout(ctx, e, func(ctx context.Context) (Result, error) { return e.tool.Run(ctx, e.call) })
	e.record.Seconds = time.Since(start).Seconds()
	if err != nil {
		result, e.record.Reason = Result{Text: err.Error(), Failed: true, Value: result.Value}, formatForLog(err)
	}
	if result.Failed {
		return e.setResult(ctx, "failed", result)
	}
	return e.setResult(ctx, "succeeded", result)
}

func (e *callExecution) setResult(ctx context.Context, outcome string, result Result) error {
	if !e.tool.Final || result.Failed {
		result.Text = truncateMiddle(result.Text, max(1, cmp.Or(e.tool.MaxResultBytes, e.MaxResultBytes, DefaultMaxResultBytes)))
	}
	e.result, e.record.Result = &result, result.Text
	return e.writeLog(ctx, outcome)
}

// runWithTimeout runs a tool's code with a timeout, and recovers a panic. It returns at the timeout even if operation ignores its context.
func runWithTimeout[T any](ctx context.Context, e *callExecution, operation func(context.Context) (T, error)) (zero T, err error) {
	timeout := cmp.Or(e.tool.Timeout, e.Timeout, DefaultTimeout)
	timeoutCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		var result outcome
		defer func() {
			if value := recover(); value != nil {
				result.err = &panicError{e.call.Tool, fmt.Sprintf("panic: %v\n%s", value, debug.Stack())}
			}
			done <- result
		}()
		result.err = &panicError{e.call.Tool, "its goroutine exited"}
		result.value, result.err = operation(timeoutCtx)
	}()
	select {
	case result := <-done:
		if result.err == nil || timeoutCtx.Err() == nil {
			return result.value, result.err
		}
	case <-timeoutCtx.Done():
	}
	if ctx.Err() != nil {
		return zero, errors.New("the run was cancelled during the call, which may still have had its effect")
	}
	return zero, fmt.Errorf("the call took longer than %s, and may still have had its effect", timeout)
}

// A panicError reports a panic in a tool. Its detail may contain a secret, so it goes to the log and not to the model.
type panicError struct{ tool, detail string }

func (e *panicError) Error() string { return fmt.Sprintf("the tool %q crashed", e.tool) }

func formatForLog(err error) string {
	if panicErr, ok := errors.AsType[*panicError](err); ok {
		return panicErr.detail
	}
	return err.Error()
}
