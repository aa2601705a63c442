package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/llamada/llamada/agent"
)

type order struct {
	customer, status string
	cents            int
	isRefunded       bool
}

type shop struct {
	mu     sync.Mutex
	orders map[string]*order
}

func newShop() *shop {
	return &shop{orders: map[string]*order{
		"A-1042": {customer: "c1", status: "delivered", cents: 4990},
		"B-2077": {customer: "c2", status: "shipped", cents: 12000},
	}}
}

type customerKey struct{}

// withCustomer stores the authenticated customer in ctx. No tool argument names the customer, so a prompt injection cannot change it.
func withCustomer(ctx context.Context, customer string) context.Context {
	return context.WithValue(ctx, customerKey{}, customer)
}

type orderRef struct {
	OrderID string `json:"order_id" jsonschema:"The order's number"`
}

func (s *shop) newTools() []agent.Tool {
	return []agent.Tool{
		agent.Func("get_order_status", "Look up the status of an order", s.getStatus),
		agent.Func("refund_order", "Refund an order in full", s.refundOrder, agent.Check(s.checkOwnership)).WithApproval(),
	}
}

// findOrder returns the same error for another customer's order as for one that does not exist.
func (s *shop) findOrder(ctx context.Context, in orderRef) (*order, error) {
	if found := s.orders[in.OrderID]; found != nil && found.customer == ctx.Value(customerKey{}) {
		return found, nil
	}
	return nil, fmt.Errorf("this customer has no order %q", in.OrderID)
}

func (s *shop) getStatus(ctx context.Context, in orderRef) (string, error) {
	found, err := s.findOrder(ctx, in)
	if err != nil {
		return "", err
	}
	return found.status, nil
}

func (s *shop) checkOwnership(ctx context.Context, in orderRef) error {
	_, err := s.findOrder(ctx, in)
	return err
}

// refundOrder checks for a second refund itself, under the lock, since calls run concurrently.
func (s *shop) refundOrder(ctx context.Context, in orderRef) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, err := s.findOrder(ctx, in)
	if err != nil {
		return "", err
	} else if found.isRefunded {
		return "", fmt.Errorf("the order %s has been refunded already", in.OrderID)
	}
	found.isRefunded = true // in production, pass agent.Key(ctx) to the payment provider as the idempotency key
	return fmt.Sprintf("Refunded $%d.%02d.", found.cents/100, found.cents%100), nil
}
