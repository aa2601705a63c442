package main

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/llamada/llamada/internal/cli/eval"
)

type evalFlags struct {
	endpoint       eval.Endpoint
	toolChoice     string
	maxTokens      int
	fieldOverrides []string
	maxCaseCount   int
	asJSON         bool
}

func newEvalCommand() *cobra.Command {
	var f evalFlags
	cmd := &cobra.Command{
		Use:   "eval --url BASE --model NAME FILE.jsonl",
		Short: "Score the tool calls of any Chat Completions endpoint",
		Long: "Sends each case in the file to the endpoint, and reports correct calls, valid calls, latency and tokens.\n" +
			"The key comes from LLAMADA_API_KEY.",
		Example: "  llamada eval --url http://127.0.0.1:8080/v1 --model NAME examples/cases.jsonl",
		Args:    requireArgCount(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.endpoint.URL, "url", "", "the endpoint's base URL, which ends in /v1")
	flags.StringVar(&f.endpoint.Model, "model", "", "the model's name at the endpoint")
	flags.StringVar(&f.toolChoice, "tool-choice", "auto", "auto or required")
	flags.IntVar(&f.maxTokens, "max-tokens", 512, "the maximum number of tokens in each reply")
	flags.StringArrayVar(&f.fieldOverrides, "set", nil, "a request field as `NAME=VALUE`; null omits it; may be repeated")
	flags.IntVar(&f.maxCaseCount, "limit", 0, "run only this many cases, spread over the file")
	flags.DurationVar(&f.endpoint.Timeout, "timeout", 10*time.Minute, "the timeout of each request")
	flags.BoolVar(&f.asJSON, "json", false, "print the totals and every result as JSON")
	return cmd
}

func (f *evalFlags) run(cmd *cobra.Command, path string) error {
	if err := f.configureEndpoint(); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	cases, err := eval.Load(file)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if f.maxCaseCount > 0 {
		cases = eval.SampleEvenly(cases, f.maxCaseCount)
	}

	// A run that stops early still reports its partial results.
	results, err := f.runCases(cmd.Context(), cases, cmd.ErrOrStderr())
	if len(results) == 0 {
		return err
	}
	summary := eval.Summarize(results)
	if err == nil && summary.Failed == summary.Cases {
		err = fmt.Errorf("every request failed: %s", results[0].WrongReason)
	}
	if f.asJSON {
		return errors.Join(err, printJSON(cmd, summary))
	}
	return errors.Join(err, summary.Print(cmd.OutOrStdout()))
}

// configureEndpoint validates the flags and copies them to f.endpoint.
func (f *evalFlags) configureEndpoint() error {
	baseURL, err := url.Parse(f.endpoint.URL)
	switch {
	case err != nil || baseURL.Host == "" || !slices.Contains([]string{"http", "https"}, baseURL.Scheme):
		return errors.New("--url must be the endpoint's base URL, such as http://127.0.0.1:8080/v1")
	case f.endpoint.Model == "":
		return errors.New("--model must name one of the models that the endpoint lists at /v1/models")
	case f.toolChoice != "auto" && f.toolChoice != "required":
		return fmt.Errorf("--tool-choice must be auto or required, not %q", f.toolChoice)
	case f.maxTokens < 1:
		return fmt.Errorf("--max-tokens must be at least 1, not %d", f.maxTokens)
	case f.maxCaseCount < 0:
		return fmt.Errorf("--limit must be at least 0, not %d", f.maxCaseCount)
	}
	f.endpoint.Key = os.Getenv("LLAMADA_API_KEY")
	f.endpoint.Fields = map[string]any{"tool_choice": f.toolChoice, "max_tokens": f.maxTokens}
	for _, setting := range f.fieldOverrides {
		name, text, ok := strings.Cut(setting, "=")
		switch {
		case !ok || name == "":
			return fmt.Errorf("--set takes NAME=VALUE, not %q", setting)
		case text == "null":
			f.endpoint.Fields[name] = nil
		case jsontext.Value(text).IsValid():
			f.endpoint.Fields[name] = jsontext.Value(text)
		default:
			f.endpoint.Fields[name] = text
		}
	}
	return nil
}

func (f *evalFlags) runCases(ctx context.Context, cases []eval.Case, stderr io.Writer) ([]eval.Result, error) {
	file, isFile := stderr.(*os.File)
	progress := eval.Progress{Out: stderr, CaseCount: len(cases), IsTerminal: isFile && term.IsTerminal(int(file.Fd()))}
	progress.Draw()
	defer progress.Close()

	var results []eval.Result
	for _, evalCase := range cases {
		result, err := f.endpoint.Run(ctx, evalCase)
		if fieldError, ok := errors.AsType[*eval.UnsupportedFieldError](err); ok {
			return results, fmt.Errorf("%w; to omit that field, add --set %s=null", err, fieldError.Name)
		}
		if ctx.Err() != nil {
			return results, fmt.Errorf("interrupted after %d of %d cases", len(results), len(cases))
		}
		if err != nil {
			return results, fmt.Errorf("%w; check that the server is running, and --url, --model and LLAMADA_API_KEY", err)
		}
		results = append(results, result)
		progress.Add(result)
	}
	return results, nil
}
