package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/cli/check"
)

type checkFlags struct {
	model     *modelFlags
	stepCount int
	asJSON    bool
}

func newCheckCommand() *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Lint tool definitions",
		Long: "Reads tools in OpenAI, Anthropic, Gemini or MCP form, or a whole request; a FILE of - is standard input.\n" +
			"With --model or --config, it also counts the tokens that they cost.\n" +
			"It exits with 1 if the server would reject a tool.",
		Example: "  llamada check tools.json\n  llamada check --model HuggingFaceTB/SmolLM2-1.7B-Instruct tools.json",
		Args:    requireArgCount(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	f.model = addModelFlags(cmd)
	cmd.Flags().IntVar(&f.stepCount, "steps", 10, "the number of steps in the agent loop whose cost is shown")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print the report as JSON")
	return cmd
}

func (f *checkFlags) run(cmd *cobra.Command, path string) error {
	if f.stepCount < 1 || f.stepCount > 1e6 {
		return fmt.Errorf("--steps is %d, and must be from 1 to 1000000", f.stepCount)
	}
	input, name := cmd.InOrStdin(), "stdin"
	if path != "-" {
		file, err := os.Open(filepath.Clean(path))
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		input, name = file, path
	}
	definitions, err := check.Read(input)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	report, validTools := check.Lint(cmd.Context(), definitions)

	// The findings are printed even if the model cannot be loaded.
	if (cmd.Flags().Changed("model") || cmd.Flags().Changed("config")) && len(validTools) > 0 {
		report.Cost, err = f.measureCost(cmd, validTools)
	}
	if report.Errors > 0 {
		err = errors.Join(err, fmt.Errorf("%s has errors, so the server would reject it", name))
	}
	if f.asJSON {
		return errors.Join(err, printJSON(cmd, report))
	}
	return errors.Join(err, report.Print(cmd.OutOrStdout(), name))
}

func (f *checkFlags) measureCost(cmd *cobra.Command, tools []llamada.Tool) (*check.Cost, error) {
	countTokens, err := f.model.newTokenCounter(cmd)
	if err != nil {
		return nil, err
	}
	return check.Measure(tools, f.stepCount, countTokens)
}
