package fairqueue

import (
	"slices"
	"testing"
)

func TestNoAccountExhaustsTheQueue(t *testing.T) {
	q := &Queue{Capacity: 64}
	var tickets []*Ticket
	var actual []int
	for _, account := range []string{"a", "b", "c", "d"} {
		before := q.Len()
		for ticket, err := q.Enqueue(account); err == nil; ticket, err = q.Enqueue(account) {
			tickets = append(tickets, ticket)
		}
		actual = append(actual, q.Len()-before)
	}
	if expected := []int{64, 32, 16, 8}; !slices.Equal(actual, expected) {
		t.Errorf("the accounts got %v tickets, expected %v", actual, expected)
	}
	for _, ticket := range slices.Repeat(tickets, 2) {
		ticket.Release()
	}
	if q.Len() != 0 || len(q.accounts) != 0 {
		t.Errorf("%d requests and %d accounts remain, expected none", q.Len(), len(q.accounts))
	}
}
