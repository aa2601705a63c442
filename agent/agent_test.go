package agent_test

import (
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/api/apitest"
)

// A scriptedModel is a model that returns its turns in order, and then repeats the last.
type scriptedModel struct {
	turns    []llamada.Stream
	requests []llamada.Request
}

func (s *scriptedModel) Stream(_ context.Context, request *llamada.Request) llamada.Stream {
	s.requests = append(s.requests, *request)
	return s.turns[min(len(s.requests), len(s.turns))-1]
}

func newCallPart(tool, arguments string) llamada.Part {
	return llamada.Part{Kind: llamada.PartCall, CallID: "c", Tool: tool, Text: arguments}
}

func newCallTurn(calls ...llamada.Part) llamada.Stream {
	return apitest.NewTurn(llamada.EndCalls, calls...)
}

var tools = []agent.Tool{
	{
		Tool: llamada.Tool{Name: "echo", Parameters: []byte(`{"required": ["x"]}`)},
		Run: func(_ context.Context, call agent.Call) (agent.Result, error) {
			return agent.Result{Text: string(call.Arguments)}, nil
		},
	},
	{Tool: llamada.Tool{Name: "fail"}, Run: func(context.Context, agent.Call) (agent.Result, error) {
		return agent.Result{}, errors.New("no")
	}},
	{Tool: llamada.Tool{Name: "crash"}, Run: func(context.Context, agent.Call) (agent.Result, error) { panic("secret") }},
}

var echoCall = newCallPart("echo", `{"x": 1}`)

func collectReply(t *testing.T, a *agent.Agent, request *llamada.Request, ending llamada.Ending) *llamada.Reply {
	t.Helper()
	reply, err := llamada.Collect(a.Stream(t.Context(), request))
	if err != nil || reply.Ending != ending {
		t.Fatalf("got %+v, %v; expected the ending %s", reply, err, ending)
	}
	return reply
}

func TestToolFailuresAreReturnedToTheModel(t *testing.T) {
	model := &scriptedModel{turns: []llamada.Stream{
		newCallTurn(echoCall),
		newCallTurn(newCallPart("echo", "{}"), newCallPart("fail", "{}"), newCallPart("crash", "{}"), newCallPart("absent", "{}")),
		apitest.NewTurn(llamada.EndTurn, apitest.TextPart),
	}}
	request := &llamada.Request{Choice: llamada.ToolChoice{Mode: llamada.ChoiceRequired}, MaxTokens: 100}
	reply := collectReply(t, &agent.Agent{Model: model, Tools: tools}, request, llamada.EndTurn)

	last := model.requests[2]
	apitest.AssertHistory(t, &last, `assistant: (echo c: {"x": 1})`, `tool: (echo c: {"x": 1})`,
		`assistant: (echo c: {})(fail c: {})(crash c: {})(absent c: {})`,
		`tool: (echo c: the arguments are invalid: at '': missing property 'x'<failed>)(fail c: no<failed>)`+
			`(crash c: the tool "crash" crashed<failed>)(absent c: there is no tool named "absent" that may be called now<failed>)`)
	if actual := agent.Messages(reply.Message); len(actual) != 5 || !reflect.DeepEqual(actual[:4], last.Messages) {
		t.Errorf("the reply's messages are %+v, expected %+v and the answer", actual, last.Messages)
	}
	if expected := (llamada.Usage{Input: 30, CachedInput: 600, Reasoning: 9, Output: 120}); reply.Usage != expected {
		t.Errorf("the usage is %+v, expected %+v", reply.Usage, expected)
	}
	if last.Choice.Mode != llamada.ChoiceAuto || last.MaxTokens != 14 || len(request.Messages)+len(request.Tools) > 0 {
		t.Errorf("the last request is %+v, expected choice auto and MaxTokens 14; the caller's is %+v, expected it unchanged",
			last, request)
	}
}

func TestEndings(t *testing.T) {
	overflow := llamada.Fail(&llamada.Error{Kind: llamada.KindOverflow})
	for name, test := range map[string]struct {
		turns                []llamada.Stream
		request              llamada.Request
		ending               llamada.Ending
		stepCount, partCount int
	}{
		"step limit": {[]llamada.Stream{newCallTurn(echoCall)}, llamada.Request{}, llamada.EndSteps,
			agent.DefaultMaxSteps, 2 * agent.DefaultMaxSteps},
		"token limit": {[]llamada.Stream{newCallTurn(echoCall)}, llamada.Request{MaxTokens: 86}, llamada.EndLength, 2, 4},
		"overflow":    {[]llamada.Stream{newCallTurn(echoCall), overflow}, llamada.Request{}, llamada.EndLength, 2, 2},
		"truncated": {[]llamada.Stream{apitest.NewTurn(llamada.EndLength, echoCall, apitest.TruncatedCall)},
			llamada.Request{}, llamada.EndLength, 1, 3},
		"caller's tool": {
			[]llamada.Stream{newCallTurn(apitest.FirstCall, echoCall)},
			llamada.Request{Tools: []llamada.Tool{{Name: "tide"}}}, llamada.EndCalls, 1, 3,
		},
	} {
		t.Run(name, func(t *testing.T) {
			model := &scriptedModel{turns: test.turns}
			reply := collectReply(t, &agent.Agent{Model: model, Tools: tools}, &test.request, test.ending)
			if len(model.requests) != test.stepCount || len(reply.Message.Parts) != test.partCount {
				t.Errorf("%d steps gave %+v, expected %d steps and %d parts",
					len(model.requests), reply.Message, test.stepCount, test.partCount)
			}
		})
	}
}

func TestBeforeStep(t *testing.T) {
	errStop := errors.New("enough")
	model := &scriptedModel{turns: []llamada.Stream{newCallTurn(echoCall)}}
	a := &agent.Agent{Model: model, Tools: tools, BeforeStep: func(_ context.Context, step int, request *llamada.Request) error {
		if step == 0 {
			request.Tools = nil
		}
		return map[int]error{3: errStop}[step]
	}}
	if _, err := llamada.Collect(a.Stream(t.Context(), &llamada.Request{})); !errors.Is(err, errStop) {
		t.Fatal(err)
	}
	if history := model.requests[2].Messages; !history[1].Parts[0].Failed || history[3].Parts[0].Failed {
		t.Errorf("the history is %+v, expected a failed result only in the step without tools", history)
	}
}

func TestConsumerBreakStopsTheRun(t *testing.T) {
	for eventLimit := range 12 {
		model, eventCount := &scriptedModel{turns: []llamada.Stream{newCallTurn(echoCall)}}, 0
		for _, err := range (&agent.Agent{Model: model, Tools: tools}).Stream(t.Context(), &llamada.Request{}) {
			eventCount++
			if eventCount > eventLimit || err != nil {
				break
			}
		}
		if len(model.requests) > 1+eventLimit/8 {
			t.Errorf("stopping after %d events took %d steps, expected at most %d", eventLimit, len(model.requests), 1+eventLimit/8)
		}
	}
}
