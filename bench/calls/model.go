package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/llamada/llamada/internal/model/hub"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/registry"
)

// A model holds the weights of each side.
type model struct {
	source      string   // the directory or GGUF file that we serve
	weightPaths []string // the checkpoint's safetensors files
	ggufPrefix  string   // of the paths of the checkpoint's GGUF conversions

	pipeline *pipeline.Pipeline // has no engine, and only renders prompts
}

func (m *model) getGGUFPath(quantization string) string {
	return m.ggufPrefix + "-" + quantization + ".gguf"
}

func getCachePath(name string) string {
	return filepath.Join(*rootDirectory, ".cache/bench-calls", name)
}

// getQuantization returns the GGUF type that -bits selects.
func getQuantization() string { return map[int]string{8: "Q8_0", 4: "Q4_K_M"}[*bitCount] }

// prepareModel downloads the checkpoint, and quantizes it for each side.
func prepareModel(ctx context.Context) (*model, error) {
	m, err := downloadModel(ctx)
	if err != nil {
		return nil, err
	}
	quantizations := []string{getQuantization()}
	if *shouldMeasureQ4 {
		quantizations = append(quantizations, "Q4_0")
	}
	if err := m.convertToGGUF(ctx, quantizations); err != nil {
		return nil, err
	}
	if *engineName == config.Libllama {
		m.source = m.getGGUFPath(getQuantization())
	} else if _, err := runCommand(ctx, nil, getCachePath("llamada"), "pull", m.source, "--data", getCachePath("data")); err != nil {
		return nil, err
	}
	return m, m.loadPipeline(ctx)
}

func downloadModel(ctx context.Context) (*model, error) {
	client := hub.FromEnv(os.Getenv)
	client.Progress = os.Stderr
	files, err := client.Open(ctx, *modelSource)
	if err != nil {
		return nil, err
	}
	names := []string{"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}
	for _, name := range names {
		// The converter reports a missing file that it requires.
		if _, err := files.ReadFile(ctx, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	weightPaths, err := files.FetchWeights(ctx)
	if err != nil {
		return nil, err
	}
	version, err := files.Version()
	if err != nil {
		return nil, err
	}
	return &model{source: filepath.Dir(weightPaths[0]), weightPaths: weightPaths, ggufPrefix: getCachePath(version)}, nil
}

func (m *model) loadPipeline(ctx context.Context) error {
	definition, err := registry.Loader{Progress: os.Stderr}.ReadDefinition(ctx, config.NewModelFromSource(m.source))
	if err != nil {
		return err
	}
	m.pipeline = definition.NewPipeline()
	if m.pipeline.Family.Format != callFormat {
		return fmt.Errorf("the model's family is %s, and the peer is set up only for %s; choose another with -model",
			m.pipeline.Family.Name, callFormat.Name)
	}
	return nil
}

// convertToGGUF writes the quantizations that are not cached.
func (m *model) convertToGGUF(ctx context.Context, quantizations []string) error {
	quantizations = slices.DeleteFunc(quantizations, func(quantization string) bool {
		_, err := os.Stat(m.getGGUFPath(quantization))
		return err == nil
	})
	if len(quantizations) == 0 {
		return nil
	}
	log.Print("Converting the checkpoint to GGUF, once")
	unquantizedPath, partialPath := m.getGGUFPath("BF16"), m.getGGUFPath("partial")
	defer os.Remove(unquantizedPath)
	_, err := runCommand(ctx, nil, getCachePath("venv/bin/python"), getCachePath("llama.cpp/convert_hf_to_gguf.py"), m.source,
		"--outtype", "bf16", "--outfile", unquantizedPath)
	if err != nil {
		return err
	}
	for _, quantization := range quantizations {
		_, err := runCommand(ctx, nil, filepath.Join(*llamaCppDirectory, "llama-quantize"), unquantizedPath, partialPath, quantization)
		if err != nil {
			return err
		}
		if err := os.Rename(partialPath, m.getGGUFPath(quantization)); err != nil {
			return err
		}
	}
	return nil
}

// runCommand returns the program's standard output.
func runCommand(ctx context.Context, stdin []byte, program string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", filepath.Base(program), err, getOutputTail(stderr.Bytes()))
	}
	return stdout, nil
}

func getOutputTail(text []byte) []byte { return bytes.TrimSpace(text[max(0, len(text)-2000):]) }
