// Refund is a support agent with two tools, a step limit and a log. A refund
// needs an order that is the customer's own, and a person's approval.
//
//	go run ./examples/refund "Please refund my order A-1042."
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/client"
)

func main() {
	url := flag.String("url", "http://127.0.0.1:8080/v1", "a Chat Completions endpoint")
	model := flag.String("model", "", "the model's name, unless llamada serves only one")
	customer := flag.String("customer", "c1", "the ID of the authenticated customer")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("give one request, in quotes")
	}

	a := &agent.Agent{
		Model:    &client.Client{BaseURL: *url, Model: *model, Key: os.Getenv("LLAMADA_API_KEY")},
		Tools:    newShop().newTools(),
		MaxSteps: 5,
		Approve:  promptForApproval,
		Log:      agent.JSONLog(os.Stderr),
	}
	outcome, err := a.Run(withCustomer(context.Background(), *customer), agent.User(flag.Arg(0)))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(outcome.Text)
}

var stdinScanner = bufio.NewScanner(os.Stdin)

func promptForApproval(_ context.Context, call agent.Call) (agent.Decision, error) {
	fmt.Fprintf(os.Stderr, "Allow %s %#q? Type y or n.\n", call.Tool, call.Arguments)
	if stdinScanner.Scan() && strings.TrimSpace(stdinScanner.Text()) == "y" {
		return agent.Allow(), nil
	}
	return agent.Refuse("a member of staff said no"), stdinScanner.Err()
}
