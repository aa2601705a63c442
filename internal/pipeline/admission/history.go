package admission

import "github.com/llamada/llamada"

// A pendingCall is a call in the history, with the location to store its result in.
type pendingCall struct {
	call         llamada.Part
	messageIndex int
	result       *llamada.Part
}

// pairResults returns the messages with the results of each turn's calls in one message directly after it, in the order
// of the calls and with their tools' names. Templates print no call IDs, so a result that is missing or out of order
// would be attributed to another call.
func pairResults(messages []llamada.Message) ([]llamada.Message, error) {
	if len(messages) == 0 {
		return nil, llamada.Invalid("messages", "at least one message is required")
	}
	paired := make([]llamada.Message, 0, len(messages))
	var allCalls []pendingCall
	pendingByID := map[string][]pendingCall{} // some clients give every call the same ID; those are paired in order
	for i, message := range messages {
		if message.Role == llamada.RoleTool {
			if err := assignResults(pendingByID, message.Parts, i); err != nil {
				return nil, err
			}
			continue
		}
		paired = append(paired, message)
		calls := message.Calls()
		results := make([]llamada.Part, len(calls))
		for j, call := range calls {
			pending := pendingCall{call, i, &results[j]}
			allCalls = append(allCalls, pending)
			pendingByID[call.CallID] = append(pendingByID[call.CallID], pending)
		}
		if len(calls) > 0 {
			paired = append(paired, llamada.Message{Role: llamada.RoleTool, Parts: results})
		}
	}
	for _, pending := range allCalls {
		if pending.result.Kind == "" {
			return nil, llamada.InvalidAt(llamada.MessagePath(pending.messageIndex, "tool_calls"),
				"the call %q has no result: each call must be followed by a result with its id", pending.call.CallID)
		}
	}
	return paired, nil
}

func assignResults(pendingByID map[string][]pendingCall, results []llamada.Part, messageIndex int) error {
	if len(pendingByID) == 0 {
		return llamada.InvalidAt(llamada.MessagePath(messageIndex, ""),
			"a tool's result must follow the assistant message that holds its call")
	}
	for _, result := range results {
		queue := pendingByID[result.CallID]
		if len(queue) == 0 {
			return llamada.InvalidAt(llamada.MessagePath(messageIndex, "tool_call_id"),
				"no unanswered call before it has the id %q", result.CallID)
		}
		result.Tool = queue[0].call.Tool
		*queue[0].result, pendingByID[result.CallID] = result, queue[1:]
	}
	return nil
}
