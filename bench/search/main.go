// Command search measures tool search: its recall, the tokens that it saves, and
// a model's call accuracy with and without it.
package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"

	"github.com/llamada/llamada/internal/cli/eval"
)

var (
	rootDirectory = flag.String("root", ".", "the repository's `directory`")
	modelSource   = flag.String("model", "HuggingFaceTB/SmolLM2-1.7B-Instruct", "the model's `source`")
	maxCases      = flag.Int("limit", 24, "send the model this `number` of cases, sampled at even intervals")
	searchMode    = flag.String("side", "", "measure only `with` search, or only without")
	toolChoice    = flag.String("tool-choice", "auto", "the tool_choice `mode` of the requests")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := runBenchmark(ctx); err != nil {
		log.Fatal(err)
	}
}

func runBenchmark(ctx context.Context) error {
	file, err := os.Open(cmp.Or(flag.Arg(0), filepath.Join(*rootDirectory, "../shared/bfcl/sample.jsonl")))
	if err != nil {
		return err
	}
	defer file.Close()
	cases, err := eval.Load(file)
	if err != nil {
		return err
	}
	allTools := collectTools(cases)
	cases = slices.DeleteFunc(cases, func(c eval.Case) bool { return len(c.ExpectedCalls) == 0 })
	if len(cases) == 0 {
		return fmt.Errorf("%s has no case that expects a call", file.Name())
	}
	url, stop, err := startServer(ctx)
	if err != nil {
		return err
	}
	defer stop()

	withSearch, withoutSearch := map[string]float64{"recall_at_5": computeRecall(allTools, cases)}, map[string]float64{"recall_at_5": 1}
	fmt.Printf("%d tools, %d cases that expect a call\n", len(allTools), len(cases))
	withSearch["prompt_tokens"], withoutSearch["prompt_tokens"], err = measurePromptTokens(url, allTools, cases)
	if err != nil {
		return err
	}
	sampledCases := eval.SampleEvenly(cases, *maxCases)
	// The catalogue exceeds a small model's context, so without search the model gets only these cases' tools.
	sampledTools := collectTools(sampledCases)
	fmt.Printf("The model is asked %d cases, which have %d tools\n", len(sampledCases), len(sampledTools))
	if *searchMode != "without" {
		err = evaluateCases(ctx, url, sampledCases, allTools.toChatTools(true), withSearch)
	}
	if *searchMode != "with" && err == nil {
		err = evaluateCases(ctx, url, sampledCases, sampledTools.toChatTools(false), withoutSearch)
	}
	if err != nil {
		return err
	}
	fmt.Printf("\n%-14s %12s %12s\n", "", "with search", "without")
	for _, key := range []string{"recall_at_5", "prompt_tokens", "cases", "right_tool", "correct"} {
		fmt.Printf("%-14s %12.5g %12.5g\n", key, withSearch[key], withoutSearch[key])
	}
	summary, err := json.Marshal(map[string]any{"ours": withSearch, "peer": withoutSearch}, json.Deterministic(true))
	fmt.Printf("%s\n", summary)
	return err
}

func startServer(ctx context.Context) (url string, stop func(), err error) {
	cmd := exec.CommandContext(ctx, filepath.Join(*rootDirectory, ".cache/bench-search/llamada"),
		"serve", "--listen", "127.0.0.1:0", "--model", *modelSource, "--data", filepath.Join(*rootDirectory, ".cache/e2e/data"))
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", nil, err
	}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if url := regexp.MustCompile(`http://\S+/v1`).FindString(lines.Text()); url != "" {
			return url, func() { _ = cmd.Process.Kill() }, nil // fails only if it has ended
		}
	}
	return "", nil, errors.Join(errors.New("llamada serve ended before it was ready"), cmd.Wait())
}

func evaluateCases(ctx context.Context, url string, cases []eval.Case, tools jsontext.Value, metrics map[string]float64) error {
	endpoint := eval.Endpoint{URL: url, Fields: map[string]any{"tool_choice": *toolChoice, "max_tokens": 256}}
	for _, c := range cases {
		c.Tools = tools
		result, err := endpoint.Run(ctx, c)
		if err != nil {
			return err
		}
		log.Printf("%s: %s %.200v", c.ID, cmp.Or(result.WrongReason, "correct"), result.Calls)
		metrics["cases"]++
		if result.Correct {
			metrics["correct"]++
		}
		if len(result.Calls) > 0 && result.Calls[0].Tool == c.ExpectedCalls[0].Tool {
			metrics["right_tool"]++
		}
	}
	return nil
}
