// Status is an agent with one tool, which looks up orders.
//
//	go run ./examples/status "Where is my order A-1042?"
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/client"
)

type orderQuery struct {
	OrderID string `json:"order_id" jsonschema:"The order's number"`
}

func getOrderStatus(_ context.Context, in orderQuery) (string, error) {
	if in.OrderID != "A-1042" {
		return "", fmt.Errorf("there is no order %s", in.OrderID)
	}
	return "Shipped. It arrives on Friday.", nil
}

func main() {
	url := flag.String("url", "http://127.0.0.1:8080/v1", "a Chat Completions endpoint")
	model := flag.String("model", "", "the model's name, unless llamada serves only one")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("give one question, in quotes")
	}

	a := &agent.Agent{
		Model: &client.Client{BaseURL: *url, Model: *model, Key: os.Getenv("LLAMADA_API_KEY")},
		Tools: []agent.Tool{agent.Func("get_order_status", "Look up the status of an order", getOrderStatus)},
	}
	outcome, err := a.Run(context.Background(), agent.User(flag.Arg(0)))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(outcome.Text)
}
