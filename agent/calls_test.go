package agent_test

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/llamadatest"
)

func newTextTool(name string, computeText func(context.Context) string) agent.Tool {
	return agent.Func(name, "", func(ctx context.Context, _ struct{}) (string, error) { return computeText(ctx), nil })
}

func TestBudgets(t *testing.T) {
	price := agent.Price{Input: 1e6, CachedInput: 1e5, Output: 2e6}
	for name, test := range map[string]struct {
		budget                   agent.Budget
		stepCount, lastMaxTokens int
		err                      error
	}{
		"none":   {agent.Budget{}, agent.DefaultMaxSteps, 0, agent.ErrSteps},
		"ample":  {agent.Budget{Tokens: 1e6}, agent.DefaultMaxSteps, 0, agent.ErrSteps},
		"tokens": {agent.Budget{Tokens: 335}, 3, 5, agent.ErrCutShort},
		"cost":   {agent.Budget{Cost: 260, Price: price}, 3, 4, agent.ErrCutShort},
		"billed": {agent.Budget{Cost: 0.005}, 3, 0, agent.ErrCutShort},
	} {
		turn := llamadatest.Call("echo", `{"x": 1}`)
		turn.Usage = llamada.Usage{Input: 100, Output: 10, Cost: 2e6}
		model := llamadatest.Reply(func(*llamada.Request) llamadatest.Turn { return turn })
		_, err := (&agent.Agent{Model: model, Tools: tools, Budget: test.budget}).Run(t.Context(), agent.User("Go."))
		if requests := model.Requests(); !errors.Is(err, test.err) || len(requests) != test.stepCount ||
			requests[test.stepCount-1].MaxTokens != test.lastMaxTokens {
			t.Errorf("%s: %v after %d steps, the last with MaxTokens %d; expected %+v",
				name, err, len(requests), requests[len(requests)-1].MaxTokens, test)
		}
	}
	unpricedAgent := &agent.Agent{Model: &scriptedModel{turns: []llamada.Stream{newCallTurn(echoCall)}},
		Tools: tools, Budget: agent.Budget{Cost: 1}}
	if _, err := unpricedAgent.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "Price") {
		t.Errorf("a cost budget without a price gave %v, expected an error that names Price", err)
	}
}

func TestBudgetAppliesWithoutReportedUsage(t *testing.T) {
	model := llamadatest.Reply(func(*llamada.Request) llamadatest.Turn { return llamadatest.Call("echo", `{"x": 1}`) })
	a := &agent.Agent{Model: model, Tools: tools, Budget: agent.Budget{Tokens: 3500}}
	outcome, err := a.Run(t.Context(), agent.User(strings.Repeat("Go.", 1000)))
	if !errors.Is(err, agent.ErrCutShort) || len(model.Requests()) != 3 || outcome.Usage != (llamada.Usage{}) {
		t.Errorf("%v after %d steps with the usage %+v, expected ErrCutShort after 3 with none", err, len(model.Requests()), outcome.Usage)
	}
}

func TestToolTimeoutsAndPanicsBecomeResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		blockingTool := newTextTool("block", func(context.Context) string { time.Sleep(time.Hour); return "late" })
		blockingTool.Timeout = time.Second
		panickingTool := newTextTool("rule", func(context.Context) string { return "ran" })
		panickingTool.NeedsApproval = func(context.Context, agent.Call) bool { panic("secret") }
		model := llamadatest.Script(llamadatest.Call("block", "{}").And(llamadatest.Call("exit", "{}")).And(llamadatest.Call("rule", "{}")),
			finalTurn)
		var reasons string
		a := &agent.Agent{
			Model: model, Tools: []agent.Tool{blockingTool, panickingTool,
				newTextTool("exit", func(context.Context) string { runtime.Goexit(); return "" })},
			Log: func(_ context.Context, record agent.Record) error { reasons += record.Reason; return nil },
		}
		if _, err := a.Run(t.Context(), agent.User("Go.")); err != nil || !strings.Contains(reasons, "panic: secret") {
			t.Fatal(err, reasons)
		}
		for i, expected := range []string{
			"the call took longer than 1s, and may still have had its effect", `the tool "exit" crashed`, `the tool "rule" crashed`,
		} {
			if actual := model.Results()[i]; actual.Text != expected || !actual.Failed {
				t.Errorf("got %+v, expected %s", actual, expected)
			}
		}
		time.Sleep(time.Hour)
	})
}

func TestCallsRunConcurrently(t *testing.T) {
	for maxParallel, expected := range map[int]time.Duration{0: time.Second, 2: 2 * time.Second, 1: 3 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			call, start := llamadatest.Call("wait", "{}"), time.Now()
			a := &agent.Agent{Model: llamadatest.Script(call.And(call).And(call), finalTurn), MaxParallel: maxParallel}
			a.Tools = append(a.Tools, newTextTool("wait", func(context.Context) string { time.Sleep(time.Second); return "" }))
			if _, err := a.Run(t.Context(), agent.User("Go.")); err != nil || time.Since(start) != expected {
				t.Errorf("MaxParallel %d: got %v after %s, expected no error after %s", maxParallel, err, time.Since(start), expected)
			}
		})
	}
}

func TestCancellationPropagatesToTheTool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		call := llamadatest.Call("wait", "{}")
		wait := agent.Func("wait", "", func(ctx context.Context, _ struct{}) (string, error) { <-ctx.Done(); return "", ctx.Err() })
		a := &agent.Agent{Model: llamadatest.Script(call.And(call)), Tools: []agent.Tool{wait}, MaxParallel: 1}
		outcome, err := a.Run(ctx, agent.User("Go."))
		if !errors.Is(err, context.Canceled) || len(outcome.Waiting) != 1 ||
			!strings.Contains(outcome.Messages[2].Parts[0].Text, "cancelled") {
			t.Errorf("got %+v, %v, expected one cancelled and one pending call", outcome, err)
		}
	})
}

func TestLongResultIsTruncatedInTheMiddle(t *testing.T) {
	model := llamadatest.Script(llamadatest.Call("dump", "{}"), finalTurn)
	dump := newTextTool("dump", func(context.Context) string { return "first" + strings.Repeat("é", 1<<20) + "last!" })
	if _, err := (&agent.Agent{Model: model, Tools: []agent.Tool{dump}}).Run(t.Context(), agent.User("Go.")); err != nil {
		t.Fatal(err)
	}
	text := model.Results()[0].Text
	if len(text) > agent.DefaultMaxResultBytes+60 || !utf8.ValidString(text) ||
		!strings.HasPrefix(text, "first") || !strings.HasSuffix(text, "last!") || !strings.Contains(text, "left out") {
		t.Errorf("the result has %d bytes: %.50q; expected about %d, with both ends", len(text), text, agent.DefaultMaxResultBytes)
	}
}

func TestCallWithDuplicateKeyNeverRuns(t *testing.T) {
	for _, arguments := range []string{
		`{"a": 1, "a": 1}`, `{"a": 1, "\u0061": 2}`, `{"a": [{"b": {"c": 1, "d": 2, "c": 3}}]}`, `{"\ud800": 1, "\ud801": 2}`,
	} {
		var log bytes.Buffer
		tool := agent.Tool{Tool: llamada.Tool{Name: "f"}} // no schema
		tool.Run = func(context.Context, agent.Call) (agent.Result, error) { return agent.Result{}, nil }
		model := llamadatest.Script(llamadatest.Call("f", arguments), finalTurn)
		testutil.Must((&agent.Agent{Model: model, Tools: []agent.Tool{tool}, Log: agent.JSONLog(&log)}).Run(t.Context(), agent.User("Go.")))
		if expected := `"decision":"invalid","outcome":"not run"`; !model.Results()[0].Failed ||
			!bytes.Contains(log.Bytes(), []byte(expected)) {
			t.Errorf("%s: got %+v and the log %s, expected a failed result and %s", arguments, model.Results(), &log, expected)
		}
	}
}

func TestResultValueIsKeptWithAnError(t *testing.T) {
	tool := agent.Tool{Tool: llamada.Tool{Name: "f"}}
	tool.Run = func(context.Context, agent.Call) (agent.Result, error) {
		return agent.Result{Value: 7}, errors.New("failure")
	}
	model := llamadatest.Script(llamadatest.Call("f", "{}"), finalTurn)
	testutil.Must((&agent.Agent{Model: model, Tools: []agent.Tool{tool}}).Run(t.Context(), agent.User("Go.")))
	if actual := model.Results()[0]; actual.Value != 7 || !actual.Failed {
		t.Errorf("got %+v, expected a failed result with the value 7", actual)
	}
}
