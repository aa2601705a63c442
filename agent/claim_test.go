package agent_test

import (
	"context"
	"encoding/json/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/internal/testutil"
	"github.com/llamada/llamada/llamadatest"
)

func approveAll(context.Context, agent.Call) (agent.Decision, error) { return agent.Allow(), nil }

func copyThroughJSON(messages []llamada.Message) (decoded []llamada.Message) {
	return testutil.Must(decoded, json.Unmarshal(testutil.Must(json.Marshal(messages)), &decoded))
}

func TestResumedCallRunsOnceByDefault(t *testing.T) {
	var fixture refundFixture
	a, _ := fixture.newAgent(newRefundTurn(900).And(newRefundTurn(100)))
	a.MaxParallel = 1 // so that the second call, which needs no approval, is pending too
	saved, pendingCalls := runUntilPaused(t, a)
	model := llamadatest.Reply(func(*llamada.Request) llamadatest.Turn { return finalTurn })
	a.Model = model
	resume := func(a *agent.Agent, messages []llamada.Message) {
		outcome, err := a.Resume(newOwnerContext(t), messages, map[string]agent.Decision{pendingCalls[0].Key: agent.Allow()})
		if err != nil || outcome.Text != "Done." {
			t.Errorf("Resume returned %+v, %v, expected the text Done.", outcome, err)
		}
	}
	var group sync.WaitGroup
	for range 4 {
		other, _ := fixture.newAgent(finalTurn)
		other.Instructions = "Be brief."
		group.Go(func() { resume(a, saved) })
		group.Go(func() { resume(other, copyThroughJSON(saved)) })
	}
	group.Wait()
	resume(a, saved)
	slices.Sort(fixture.refunded)
	fixture.assertState(t, "", 100, 900)
	if actual, expected := model.Results()[0].Text, "was not repeated"; !strings.Contains(actual, expected) {
		t.Errorf("the last result is %q, expected it to contain %q", actual, expected)
	}
}

func TestIdenticalConversationsEachRunTheirCall(t *testing.T) {
	var fixture refundFixture
	for range 2 {
		a, _ := fixture.newAgent(newRefundTurn(900), finalTurn) // the call ID is the same each time
		saved, pendingCalls := runUntilPaused(t, a)
		testutil.Must(a.Resume(newOwnerContext(t), saved, map[string]agent.Decision{pendingCalls[0].Key: agent.Allow()}))
	}
	fixture.assertState(t, "", 900, 900)
}

func TestCallWithoutNonceIsIdentifiedByItsConversation(t *testing.T) {
	var fixture refundFixture
	call := llamada.Part{Kind: llamada.PartCall, CallID: "call_0", Tool: "refund", Text: `{"order": "A", "cents": 900}`}
	uniqueText := t.TempDir() // claims outlive a test that is repeated with -count
	for _, test := range []struct {
		text, cacheScope            string
		callCount, expectedRunCount int
	}{
		{"first", "", 1, 1}, {"first", "", 1, 0}, {"second", "", 1, 1}, {"first", "other", 1, 1}, {"third", "", 2, 2}, {"third", "", 2, 0},
	} {
		fixture.refunded = nil
		a, _ := fixture.newAgent(finalTurn)
		a.Approve = approveAll
		messages := []llamada.Message{
			agent.User(uniqueText + test.text), {Role: llamada.RoleAssistant, Parts: slices.Repeat([]llamada.Part{call}, test.callCount)},
		}
		if test.expectedRunCount == 0 {
			messages, a.Instructions = copyThroughJSON(messages), "Be brief."
		}
		testutil.Must(llamada.Collect(a.Stream(newOwnerContext(t), &llamada.Request{Messages: messages, CacheScope: test.cacheScope})))
		if len(fixture.refunded) != test.expectedRunCount {
			t.Errorf("%+v: the tool ran %d times, expected %d", test, len(fixture.refunded), test.expectedRunCount)
		}
	}
}

func TestClaimHookReplacesTheDefault(t *testing.T) {
	var fixture refundFixture
	a, _ := fixture.newAgent(newRefundTurn(900), finalTurn, finalTurn)
	a.Claim = func(context.Context, string) (bool, error) { return true, nil }
	saved, _ := runUntilPaused(t, a)
	a.Approve = approveAll
	for range 2 {
		testutil.Must(a.Run(newOwnerContext(t), saved...))
	}
	fixture.assertState(t, "", 900, 900)
}
