// Mcp is an agent that reads files through an MCP server, and gives a typed answer.
// The server needs Node.js.
//
//	go run ./examples/mcp "Read the file note.txt. What is the door code?"
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/agent/mcptool"
	"github.com/llamada/llamada/client"
)

var (
	url   = flag.String("url", "http://127.0.0.1:8080/v1", "a Chat Completions endpoint")
	model = flag.String("model", "", "the model's name, unless llamada serves only one")
	file  = flag.String("mcp", "examples/mcp/mcp.json", "the MCP configuration file")
)

type finding struct {
	Answer string `json:"answer" jsonschema:"The answer, in one sentence" maxLength:"300"`
	Found  bool   `json:"found" jsonschema:"Whether the files held the answer"`
}

func main() {
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("give one question, in quotes")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt) // so that the servers are closed
	defer stop()
	result, err := answerQuestion(ctx, flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", result)
}

func answerQuestion(ctx context.Context, question string) (finding, error) {
	servers, err := mcptool.ReadFile(*file)
	if err != nil {
		return finding{}, err
	}
	set, err := mcptool.Connect(ctx, mcptool.Options{Allow: []string{"files__read_*"}}, servers...)
	if err != nil {
		return finding{}, err
	}
	defer set.Close()

	a := &agent.Agent{
		Model:        &client.Client{BaseURL: *url, Model: *model, Key: os.Getenv("LLAMADA_API_KEY")},
		Instructions: "A file's path is its name alone, with no folder.",
		Toolsets:     []agent.Toolset{set},
		MaxSteps:     8,
	}
	result, _, err := agent.Answer[finding](ctx, a, []llamada.Message{agent.User(question)})
	return result, err
}
