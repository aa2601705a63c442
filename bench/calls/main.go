// Calls measures llamada beside llama-server, over HTTP and on the same weights.
// Start it through bench/calls/run for a real model, or bench/gpu/run for random weights with scripted answers.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/llamada/llamada/internal/cli/eval"
	"github.com/llamada/llamada/internal/serve/config"
)

// Flags that the scripts set.
var (
	rootDirectory     = flag.String("root", ".", "the repository's `directory`")
	llamaCppDirectory = flag.String("llama-cpp", "", "the `directory` of llama-server and libllama")
	shimPath          = flag.String("shim", "", "use random weights, and script their answers with this `library`; bench/gpu/run sets it")
)

var (
	modelSource = flag.String("model", "HuggingFaceTB/SmolLM2-1.7B-Instruct", "a Hugging Face `repository` or a directory")
	engineName  = flag.String("engine", config.Embedded, "our `engine`: embedded or libllama")
	bitCount    = flag.Int("bits", 8, "the `number` of bits for a weight: 8 (Q8_0), or with libllama 4 (Q4_K_M)")
	shapeNames  = flag.String("shapes", "dense,gpt-oss,hybrid",
		"for bench/gpu/run, a `list` of dense, gpt-oss, hybrid, tiny, tiny-gpt-oss and tiny-hybrid")
	threadCount      = flag.Int("threads", runtime.GOMAXPROCS(0), "the `number` of threads for each side")
	maxCaseCount     = flag.Int("cases", 0, "take only this `number` of cases, evenly spaced")
	maxOutputTokens  = flag.Int("max-tokens", 512, "limit each answer to this `number` of tokens")
	isCallRequired   = flag.Bool("required", false, "force a call in each case, for a model that makes none under auto")
	shouldMeasureQ4  = flag.Bool("q4", false, "also measure the peer with Q4_0")
	extraPeerFlags   = flag.String("peer-flags", "", "more `flags` for llama-server, which override the defaults")
	scenarioPattern  = flag.String("scenarios", "", "instead of the cases, run the scenarios whose names match this `regexp`; . is all")
	shouldTestLogits = flag.Bool("logits", false, "instead of the cases, measure each side's divergence from float32 logits")
	chartPath        = flag.String("chart", "", "only draw this SVG `file`, from the saved output of earlier runs, named as arguments")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runBenchmark(ctx)
	if ctx.Err() != nil {
		err = errors.New("interrupted: any results above cover only the completed requests")
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func runBenchmark(ctx context.Context) error {
	if *chartPath != "" {
		return drawChart(*chartPath, flag.Args())
	}
	if err := validateFlags(); err != nil {
		return err
	}
	if *shouldTestLogits {
		return compareLogits(ctx)
	}
	defaultInput := "../shared/bfcl/sample.jsonl"
	if *shimPath != "" {
		defaultInput = "examples/cases.jsonl"
	}
	cases, err := loadCases(cmp.Or(flag.Arg(0), filepath.Join(*rootDirectory, defaultInput)))
	if err != nil {
		return err
	}
	if *shimPath != "" {
		return runScripted(ctx, cases)
	}
	m, err := prepareModel(ctx)
	if err != nil {
		return err
	}
	if *scenarioPattern != "" {
		return runModelScenarios(ctx, m, cases)
	}
	return runCases(ctx, m, eval.SampleEvenly(cases, cmp.Or(*maxCaseCount, len(cases))))
}

func validateFlags() error {
	switch {
	case flag.NArg() > 1:
		return fmt.Errorf("expected one file of cases after the flags, got %d arguments", flag.NArg())
	case *engineName != config.Embedded && *engineName != config.Libllama:
		return fmt.Errorf("-engine is %q, and must be embedded or libllama", *engineName)
	case *bitCount != 8 && *bitCount != 4:
		return fmt.Errorf("-bits is %d, and must be 8 or 4", *bitCount)
	case *bitCount == 4 && *engineName == config.Embedded:
		return errors.New("-bits 4 requires -engine libllama, because the embedded engine has only 8-bit weights")
	case *shouldTestLogits && *engineName == config.Libllama:
		return errors.New("-logits requires -engine embedded, because with libllama both sides use the same kernels")
	case *maxCaseCount < 0 || *maxOutputTokens < 1:
		return fmt.Errorf("-cases is %d and -max-tokens is %d, and both must be positive", *maxCaseCount, *maxOutputTokens)
	}
	return nil
}

func loadCases(path string) ([]eval.Case, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	cases, err := eval.Load(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return cases, nil
}
