//go:build e2e

// Conformance is the client that the MCP conformance suite runs. It simulates the model and the user, and uses mcptool for the
// protocol.
package main

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"log"
	"net/http"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/agent/mcptool"
)

func main() {
	suiteContext := gjson.Parse(os.Getenv("MCP_CONFORMANCE_CONTEXT"))
	server := mcptool.Server{Name: "suite", URL: os.Args[len(os.Args)-1], OAuth: mcptool.OAuth{
		ClientID: suiteContext.Get("client_id").Str, ClientSecret: suiteContext.Get("client_secret").Str,
		MetadataURL: "https://conformance-test.local/client-metadata.json", // the suite only compares this URL
	}}
	ctx := context.Background()
	options := mcptool.Options{SignIn: followSignInRedirects, Elicit: acceptElicitation, Warn: func(err error) { log.Print(err) }}
	set, err := mcptool.Connect(ctx, options, server)
	if err != nil {
		log.Fatal(err)
	}
	defer set.Close()

	tools := set.List(ctx)
	for _, tool := range tools {
		for _, arguments := range getCallArguments(tool, tools, suiteContext) {
			result, err := tool.Run(ctx, agent.Call{Arguments: jsontext.Value(arguments)})
			log.Print(tool.Name, result, err)
		}
	}
}

func getCallArguments(tool mcptool.Tool, tools []mcptool.Tool, suiteContext gjson.Result) (calls []string) {
	for _, call := range suiteContext.Get("toolCalls").Array() {
		if call.Get("name").Str == tool.Listed.Name {
			calls = append(calls, call.Get("arguments").Raw)
		}
	}
	switch {
	case suiteContext.Get("toolCalls").Exists():
		return calls
	case tool.Listed.Name == "add_numbers":
		return []string{`{"a": 2, "b": 40}`}
	case tool.Listed.Name == "json_schema_echo":
		for _, other := range tools {
			if other.Name != tool.Name {
				return []string{`{"schema": ` + string(other.Parameters) + "}"}
			}
		}
	}
	return []string{"{}"}
}

// followSignInRedirects requests address, which the suite redirects to the OAuth callback without user interaction.
func followSignInRedirects(_ context.Context, _, address string) error {
	response, err := http.Get(address)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func acceptElicitation(_ context.Context, request *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
	answer := &mcp.ElicitResult{Action: "accept", Content: map[string]any{}}
	if schema, _ := json.Marshal(request.Params.RequestedSchema); gjson.GetBytes(schema, "properties.confirmed").Exists() {
		answer.Content["confirmed"] = true
	}
	return answer, nil
}
