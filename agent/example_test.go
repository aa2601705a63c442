package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/llamadatest"
)

type Refund struct {
	Cents int `json:"cents"`
}

func issueRefund(_ context.Context, r Refund) (string, error) {
	fmt.Println("Refunded", r.Cents)
	return "Done.", nil
}

func ExampleAskIf() {
	isLarge := func(_ context.Context, r Refund) bool { return r.Cents > 5000 }
	alwaysAsks := agent.Func("refund", "Refund an order", issueRefund).WithApproval()
	asksIfLarge := agent.Func("refund", "Refund an order", issueRefund, agent.AskIf(isLarge))

	for _, tool := range []agent.Tool{alwaysAsks, asksIfLarge} {
		model := llamadatest.Script(llamadatest.Call("refund", `{"cents": 300}`), llamadatest.Say("It is refunded."))
		_, err := (&agent.Agent{Model: model, Tools: []agent.Tool{tool}}).Run(context.Background(), agent.User("Refund it."))
		fmt.Println("Paused:", errors.Is(err, agent.ErrPaused))
	}
	// Output:
	// Paused: true
	// Refunded 300
	// Paused: false
}

func ExampleAgent_Resume() {
	claimDirectory, err := os.MkdirTemp("", "claims")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(claimDirectory)
	ctx, a := context.Background(), &agent.Agent{
		Model: llamadatest.Script(llamadatest.Call("refund", `{"cents": 9900}`), llamadatest.Say("It is refunded.")),
		Tools: []agent.Tool{agent.Func("refund", "Refund an order", issueRefund).WithApproval()},
	}
	var saved []byte
	var key string

	outcome, err := a.Run(ctx, agent.User("Refund it."))
	if errors.Is(err, agent.ErrPaused) {
		saved, _ = json.Marshal(outcome.Messages) // the messages are the run's complete state
		key = outcome.Waiting[0].Key              // show that call to the approver
	}

	// Later, in any process:
	var messages []llamada.Message
	if err := json.Unmarshal(saved, &messages); err != nil {
		log.Fatal(err)
	}
	a.Claim = agent.ClaimIn(claimDirectory)
	outcome, err = a.Resume(ctx, messages, map[string]agent.Decision{key: agent.Allow()})
	fmt.Println(outcome.Text, err)
	// Output:
	// Refunded 9900
	// It is refunded. <nil>
}

func Example_scripted() {
	ctx, tools := context.Background(), []agent.Tool{agent.Func("refund", "Refund an order", issueRefund)}

	model := llamadatest.Script(llamadatest.Call("refund", `{"cents": "all"}`), llamadatest.Say("Sorry."))
	outcome, err := (&agent.Agent{Model: model, Tools: tools}).Run(ctx, agent.User("Refund it."))
	result := model.Results()[0]
	fmt.Println(result.Failed, outcome.Text, err)
	// Output: true Sorry. <nil>
}
