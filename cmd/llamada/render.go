package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/api/chat"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/serve/gateway"
)

func newRenderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "render < chat-request.json",
		Short: "Show the exact prompt for a request, and its token count",
		Long: "Read a Chat Completions request from standard input and print the prompt that the model\n" +
			"would get. The token count goes to standard error. No weights are downloaded.",
		Example: "  llamada render < examples/order.json",
		Args:    requireArgCount(0),
	}
	models := addModelFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print the prompt, its token count and its token ids as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		plan, err := preparePrompt(cmd, models)
		if err != nil {
			return err
		}
		var prompt strings.Builder
		for _, segment := range plan.Prompt {
			prompt.WriteString(segment.Text)
		}
		if *asJSON {
			return printJSON(cmd, map[string]any{"prompt": prompt.String(), "tokens": len(plan.Tokens), "token_ids": plan.Tokens})
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), prompt.String())
		cmd.PrintErrf("\n%d tokens\n", len(plan.Tokens))
		return err
	}
	return cmd
}

func preparePrompt(cmd *cobra.Command, models *modelFlags) (*pipeline.Plan, error) {
	body, err := io.ReadAll(cmd.InOrStdin())
	if err == nil {
		body, err = api.DecodeBodyText(body)
	}
	if err != nil {
		return nil, err
	}
	request, _, err := chat.Dialect{}.Decode(body)
	if err != nil {
		return nil, err
	}
	request, err = gateway.BuildFirstStepRequest(request)
	if err != nil {
		return nil, err
	}
	modelPipeline, err := models.loadPipeline(cmd, request.Model)
	if err != nil {
		return nil, err
	}
	return modelPipeline.Prepare(request)
}
