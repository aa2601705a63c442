package registry

import (
	"context"
	"strconv"

	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/engine/remote/llamaserver"
	"github.com/llamada/llamada/internal/serve/config"
)

// startLlamaServer starts a child process as the only replica of a GGUF model.
// It looks for the executable before the slow download, and parses the file before the slow load, to fail early.
func (r *remoteLauncher) startLlamaServer(ctx context.Context) error {
	registry, modelConfig := r.instance.registry, r.instance.modelConfig
	executable, err := llamaserver.FindExecutable()
	if err != nil {
		return err
	}
	r.definition, err = registry.ReadDefinition(ctx, modelConfig)
	if err != nil {
		return err
	}
	command := []string{executable, "--model", r.definition.ggufPath}
	if modelConfig.Context > 0 {
		command = append(command, "--ctx-size", strconv.Itoa(modelConfig.Context))
	}
	if registry.ThreadCount > 0 {
		command = append(command, "--threads", strconv.Itoa(registry.ThreadCount))
	}
	if registry.Server.Billing != nil {
		command = append(command, "--cache-ram", "0") // that cache has no scopes, so no billed request may reuse its prompts
	}
	registry.reportProgress("Starting %s", executable)
	process, err := llamaserver.Start(ctx, append(command, modelConfig.Args...), r.instance.log)
	if err != nil {
		return err
	}
	r.instance.addCleanup(process.Close)
	r.key, r.rootURLs = process.APIKey, []string{process.URL}
	return nil
}

// fetchLlamaServerDefinition reads the vocabulary and the chat template over HTTP, because the GGUF file may be on another machine.
func (r *remoteLauncher) fetchLlamaServerDefinition(
	ctx context.Context, modelConfig config.Model, rootURL string, info remote.Info,
) (*Definition, error) {
	metadata, err := r.key.FetchMetadata(ctx, rootURL, info)
	if err != nil {
		return nil, err
	}
	return parseDefinition(modelConfig, metadata.ReadFile)
}
