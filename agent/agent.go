// Package agent runs the tool loop: it sends a request to a model, executes the tool calls in the
// reply, and sends the results in the next request. The model only proposes calls, and the
// program's code decides which of them run.
//
// Create tools with [Func], put them in an [Agent], and call [Agent.Run]. An agent
// stores no conversation: the messages of an [Outcome] are enough to continue a run, in
// this process or in another. An agent also implements [llamada.Model].
package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/llamada/llamada"
)

// The default limits of an [Agent].
const (
	DefaultMaxSteps       = 20
	DefaultMaxParallel    = 8
	DefaultMaxResultBytes = 16 << 10
	DefaultTimeout        = 5 * time.Minute
)

// An Agent is a model with tools that it can run. Only Model is required. It is
// safe for concurrent use if its tools and hooks are.
type Agent struct {
	Model llamada.Model

	// Instructions are prepended to the messages of every run, as a system message.
	Instructions string

	// Tools are added to the request's tools, and replace those with the
	// same names. A call to one of the request's own tools ends the run with
	// [llamada.EndCalls], so that the caller can execute it.
	Tools []Tool

	// Toolsets provide more tools, and are queried before each step.
	Toolsets []Toolset

	// MaxSteps limits the model's turns. The run then ends with [llamada.EndSteps].
	MaxSteps int

	// Budget limits a run's tokens and cost. The run then ends with [llamada.EndLength].
	Budget Budget

	// MaxParallel is the maximum number of concurrent calls. With 1 they run in order, and a
	// call that waits for approval blocks the later ones.
	MaxParallel int

	// MaxResultBytes is the size above which the middle of a result is truncated.
	MaxResultBytes int

	// Timeout limits a call to a tool that has no Timeout of its own.
	Timeout time.Duration

	// BeforeStep may modify the request of each step, numbered from 0, by setting
	// its fields. The change applies to that step only, and a call to a tool that it
	// removed is not run. An error ends the run.
	BeforeStep func(ctx context.Context, step int, request *llamada.Request) error

	// Approve is called for each call that needs approval, one at a time, after its
	// arguments are validated. If it is nil, the run pauses. An error ends the run.
	Approve func(context.Context, Call) (Decision, error)

	// Claim is called just before a call runs, and reports whether this is the first
	// claim of its key. If not, the call is not run again. An error ends the run.
	//
	// If Claim is nil, an approved or resumed call runs at most once in this process, across
	// all agents; at least the latest 250,000 such calls are remembered. Set Claim, for
	// example to [ClaimIn], to extend that across processes and restarts.
	Claim func(ctx context.Context, key string) (first bool, err error)

	// Log records every call, before it runs and after it ends. An error ends the
	// run, and the call does not start. Log is called by one goroutine of a run at a time.
	Log func(context.Context, Record) error

	// Redact may modify each record before it is passed to Log.
	Redact func(*Record)

	// Watch is called with each event of a run.
	Watch func(llamada.Event)

	answerTool *Tool // set by [Answer]
}

// A Toolset is a set of tools that may change, such as an MCP server's.
type Toolset interface {
	Tools(context.Context) ([]Tool, error)
}

// Stream runs the loop as one turn. Its parts are those of all steps, with each
// step's results after its calls, and its usage is their sum. The request's
// MaxTokens limits that sum, and a tool choice that forces a call applies to the first
// step only.
//
// If the request's last turn has calls without results, the run executes them first.
func (a *Agent) Stream(ctx context.Context, request *llamada.Request) llamada.Stream {
	return func(yield func(llamada.Event, error) bool) {
		if err := a.newRun(request, yield).runLoop(ctx); err != nil && !errors.Is(err, errConsumerStopped) {
			yield(llamada.Event{}, err)
		}
	}
}

// User returns a message from the user.
func User(text string) llamada.Message { return newTextMessage(llamada.RoleUser, text) }

func newTextMessage(role llamada.Role, text string) llamada.Message {
	return llamada.Message{Role: role, Parts: []llamada.Part{{Kind: llamada.PartText, Text: text}}}
}

// Messages splits the message of a reply to [Agent.Stream] into assistant and tool messages.
func Messages(reply llamada.Message) (messages []llamada.Message) {
	for _, part := range reply.Parts {
		role := llamada.RoleAssistant
		if part.Kind == llamada.PartResult {
			role = llamada.RoleTool
		}
		if len(messages) == 0 || messages[len(messages)-1].Role != role {
			messages = append(messages, llamada.Message{Role: role})
		}
		last := &messages[len(messages)-1]
		last.Parts = append(last.Parts, part)
	}
	return messages
}

// AsTool returns the agent as a tool for another agent. Each call is a separate run,
// with this agent's limits and hooks. That run cannot pause, so set Approve if its tools need approval.
func (a *Agent) AsTool(name, description string) Tool {
	type task struct {
		Task string `json:"task" jsonschema:"What to do, with all that is needed to do it"`
	}
	return Func(name, description, func(ctx context.Context, in task) (string, error) {
		outcome, err := a.Run(ctx, User(in.Task))
		return outcome.Text, err
	})
}

// findPendingCalls returns the calls of the last turn that have no result.
func findPendingCalls(messages []llamada.Message) []llamada.Part {
	resultCounts := map[string]int{} // calls that share an ID are paired with results in order
	for _, message := range slices.Backward(messages) {
		if message.Role != llamada.RoleTool {
			return slices.DeleteFunc(message.Calls(), func(call llamada.Part) bool {
				resultCounts[call.CallID]--
				return resultCounts[call.CallID] >= 0 || message.Role != llamada.RoleAssistant
			})
		}
		for _, result := range message.Parts {
			resultCounts[result.CallID]++
		}
	}
	return nil
}
