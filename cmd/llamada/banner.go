package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/base/jsonvalue"
	"github.com/llamada/llamada/internal/serve/registry"
	"github.com/llamada/llamada/internal/serve/server"
)

const exampleRequestFormat = `{"model": %s, "messages": [{"role": "user", "content": "Where is my order A-1042?"}], ` +
	`"tools": [{"type": "function", "function": {"name": "get_order_status", "description": "Look up the status of an order", ` +
	`"parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}}}]}`

// printBanner prints the models, and a curl command that makes a tool call.
func printBanner(cmd *cobra.Command, origin string, models []registry.Model, handler *server.Server) {
	var banner strings.Builder
	for _, model := range models {
		fmt.Fprintf(&banner, "Model    %s\n", model.Name)
		if model.FamilyDescription != "" {
			fmt.Fprintf(&banner, "Family   %s\nContext  %d tokens\n", model.FamilyDescription, model.Context)
		}
		if handler.Billing != nil {
			price, _ := handler.Billing.Prices.GetPrice(model.Name)
			fmt.Fprintf(&banner, "Price    %s input, %s cached, %s output, in USD for 1M tokens\n",
				price.Input.FormatShort(), price.CachedInput.FormatShort(), price.Output.FormatShort())
		}
		fmt.Fprintf(&banner, "Engine   %s\n\n", model.EngineDescription)
	}
	headers := "-H 'Content-Type: application/json'"
	if handler.Billing != nil || handler.Key != "" {
		headers += ` -H "Authorization: Bearer $LLAMADA_API_KEY"`
	}
	if handler.Billing != nil {
		databaseFlags := "--config " + quoteForShell(cmd.Flag("config").Value.String())
		if cmd.Flags().Changed("data") {
			databaseFlags += " --data " + quoteForShell(cmd.Flag("data").Value.String())
		}
		fmt.Fprintf(&banner, "Database %s\nGet a key with: llamada account create %s --credit 5\n\n",
			handler.Billing.Ledger.DB.Name, databaseFlags)
	}
	body := quoteForShell(fmt.Sprintf(exampleRequestFormat, jsonvalue.Marshal(models[0].Name)))
	fmt.Fprintf(&banner, "Serving on %[1]s/v1, with a console at %[1]s. Try a tool call:\n\n", origin)
	fmt.Fprintf(&banner, "curl %s/v1/chat/completions %s -d %s\n\n", origin, headers, body)
	_, _ = fmt.Fprint(cmd.OutOrStdout(), banner.String()) // serving does not depend on the output
}

// quoteForShell quotes text as one word for a POSIX shell.
func quoteForShell(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
