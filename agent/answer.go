package agent

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/llamada/llamada"
)

const (
	answerToolName = "final_answer"
	answerPrompt   = "Now call " + answerToolName + " with the answer."
)

// Answer is Run with a structured output of type T, which is a struct or a map. After
// the model's final turn, the model is forced to call a tool whose arguments have
// that type. The options apply to that tool.
func Answer[T any](ctx context.Context, a *Agent, messages []llamada.Message,
	options ...Option[T]) (answer T, outcome *Outcome, err error) {
	returnArguments := func(_ context.Context, in T) (T, error) { return in, nil }
	answerTool := Func(answerToolName, "Give the answer to the user's request", returnArguments, options...)
	answerTool.Final = true
	answeringAgent := *a
	answeringAgent.answerTool = &answerTool
	outcome, isFinal, err := answeringAgent.collectOutcome(ctx, messages)
	if err != nil {
		return answer, outcome, err
	} else if !isFinal {
		return answer, outcome, errors.New("agent: the model did not call the required tool " + answerToolName)
	}
	return answer, outcome, json.Unmarshal([]byte(outcome.Text), &answer) // v1, as in [Func]
}

// requireAnswerCall adds the answer tool to request, and forces a call to it. It applies only after the final
// turn, since small models would call that tool before any other.
func (r *run) requireAnswerCall(request *llamada.Request) {
	r.tools[answerToolName] = *r.answerTool
	request.Tools, request.Choice = append(slices.Clip(request.Tools), r.answerTool.Tool), llamada.OneCall(answerToolName)
	if messageCount := len(request.Messages); messageCount > 0 && request.Messages[messageCount-1].Role == llamada.RoleAssistant {
		request.Messages = append(slices.Clip(request.Messages), User(answerPrompt))
	}
}
