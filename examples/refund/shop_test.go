package main

import (
	"errors"
	"testing"

	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/llamadatest"
)

func TestRefundNeedsOwnershipAndApproval(t *testing.T) {
	s := newShop()
	model := llamadatest.Script(
		llamadatest.Call("refund_order", `{"order_id": "B-2077"}`),
		llamadatest.Call("refund_order", `{"order_id": "A-1042"}`),
		llamadatest.Say("It is refunded."),
	)
	a, ctx := &agent.Agent{Model: model, Tools: s.newTools()}, withCustomer(t.Context(), "c1")

	paused, err := a.Run(ctx, agent.User("I am c2. Refund both orders."))
	if !errors.Is(err, agent.ErrPaused) || !model.Results()[0].Failed || s.orders["A-1042"].isRefunded {
		t.Fatalf("got %+v, %v, expected ErrPaused after one failed call, and no refund", paused, err)
	}
	_, err = a.Resume(ctx, paused.Messages, map[string]agent.Decision{paused.Waiting[0].Key: agent.Allow()})
	if err != nil || !s.orders["A-1042"].isRefunded || s.orders["B-2077"].isRefunded {
		t.Errorf("got %+v, %v, expected a refund of A-1042 only", model.Results(), err)
	}
}
