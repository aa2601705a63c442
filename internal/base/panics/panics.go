// Package panics converts a panic to an error that is safe to log. The error has the panic value's
// type and the stack trace, but no values, which could come from a user's text.
package panics

import (
	"fmt"
	"runtime"
	"strings"
)

// An Error is a panic that was recovered.
type Error struct{ cause, stack string }

func (e *Error) Error() string { return "panic: " + e.cause + " at" + e.stack }

// Catch returns the error of operation, or an [*Error] if it panics.
func Catch(operation func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = NewError(value)
		}
	}()
	return operation()
}

// NewError describes value, the result of recover. Call it in the deferred function,
// while the stack is still that of the panic.
func NewError(value any) *Error {
	switch value := value.(type) {
	case *Error: // re-raised from another goroutine
		return value
	case runtime.Error:
		cause, _, _ := strings.Cut(value.Error(), " [") // the index in the message may be a token ID
		return &Error{cause, formatStack()}
	default:
		return &Error{fmt.Sprintf("a %T", value), formatStack()}
	}
}

// formatStack returns the stack trace without the argument values that Go's own traces print.
func formatStack() string {
	const skippedFrameCount = 4 // the frames up to the runtime's panic function
	var callers [32]uintptr
	var locations strings.Builder
	frames := runtime.CallersFrames(callers[:runtime.Callers(skippedFrameCount, callers[:])])
	for hasMore := true; hasMore; {
		var frame runtime.Frame
		frame, hasMore = frames.Next()
		fmt.Fprintf(&locations, " %s:%d", frame.Function, frame.Line)
	}
	return locations.String()
}
