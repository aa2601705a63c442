package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/pipeline"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/registry"
)

const defaultSource = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

// modelFlags holds --config and --model, which select a command's models.
type modelFlags struct{ configPath, source string }

func addModelFlags(cmd *cobra.Command) *modelFlags {
	var flags modelFlags
	cmd.Flags().StringVar(&flags.configPath, "config", "", "read models and settings from this TOML `file`")
	cmd.Flags().StringVar(&flags.source, "model", "",
		"the model's `source`: a Hugging Face repository, a directory, a GGUF file or owner/name:QUANT; or its name in the config")
	return &flags
}

// loadConfig returns the config, with at least one model. --model replaces the file's models.
func (f *modelFlags) loadConfig() (*config.Config, error) {
	settings := &config.Config{}
	if f.configPath != "" {
		var err error
		settings, err = config.Load(f.configPath)
		if err != nil {
			return nil, err
		}
	}
	index := slices.IndexFunc(settings.Models, func(model config.Model) bool {
		return hasName(model, f.source) || model.Source == f.source
	})
	switch {
	case index >= 0 && f.source != "":
		settings.Models = settings.Models[index : index+1]
	case f.source != "":
		settings.Models = []config.Model{config.NewModelFromSource(f.source)}
	case len(settings.Models) == 0:
		settings.Models = []config.Model{config.NewModelFromSource(defaultSource)}
	}
	return settings, nil
}

func hasName(model config.Model, name string) bool {
	return model.Name == name || slices.Contains(model.Aliases, name)
}

// loadPipeline returns the pipeline, without an engine, of the model with that name or alias.
// If the config has only one model, name is ignored.
func (f *modelFlags) loadPipeline(cmd *cobra.Command, name string) (*pipeline.Pipeline, error) {
	settings, err := f.loadConfig()
	if err != nil {
		return nil, err
	}
	index := 0
	if len(settings.Models) > 1 && name != "" {
		index = slices.IndexFunc(settings.Models, func(model config.Model) bool { return hasName(model, name) })
		if index < 0 {
			return nil, fmt.Errorf("%s has no model named %q; choose one with --model", f.configPath, name)
		}
	}
	model := settings.Models[index]
	if model.Engine == config.OpenAI {
		return nil, fmt.Errorf("the model %s is hosted, and its host renders the prompt", model.Name)
	}
	if model.Source == "" {
		return nil, fmt.Errorf("the model %s has no source in the config to read its template from", model.Name)
	}
	definition, err := registry.Loader{Progress: cmd.ErrOrStderr()}.ReadDefinition(cmd.Context(), model)
	if err != nil {
		return nil, err
	}
	return definition.NewPipeline(), nil
}

// newTokenCounter returns a function that counts the tokens of a request's prompt.
func (f *modelFlags) newTokenCounter(cmd *cobra.Command) (func(*llamada.Request) (int, error), error) {
	modelPipeline, err := f.loadPipeline(cmd, "")
	if err != nil {
		return nil, err
	}
	return func(request *llamada.Request) (int, error) { return modelPipeline.CountTokens(cmd.Context(), request) }, nil
}
