package registry

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/llamada/llamada/internal/engine/backend/cpu/transformer"
	"github.com/llamada/llamada/internal/model/gguf"
	"github.com/llamada/llamada/internal/model/hub"
	"github.com/llamada/llamada/internal/serve/config"
)

// A Loader downloads and reads model files.
type Loader struct {
	DataDirectory string    // holds the quantized weights; empty selects the default
	Progress      io.Writer // receives a line for each slow step
}

func (l Loader) newHubClient() *hub.Client {
	client := hub.FromEnv(os.Getenv)
	client.Progress = l.Progress
	return client
}

func (l Loader) reportProgress(format string, args ...any) {
	_, _ = fmt.Fprintf(l.Progress, format+"\n", args...) // loading does not depend on the output
}

// ReadDefinition reads a model's tokenizer, chat template and sampling defaults.
// It downloads weights only for a GGUF source, which holds all of these in one file.
func (l Loader) ReadDefinition(ctx context.Context, modelConfig config.Model) (*Definition, error) {
	if !modelConfig.IsGGUF() {
		source, err := l.newHubClient().Open(ctx, modelConfig.Source)
		if err != nil {
			return nil, err
		}
		return parseDefinition(modelConfig, newSourceReader(ctx, source))
	}
	path, err := l.newHubClient().FetchGGUF(ctx, modelConfig.Source)
	if err != nil {
		return nil, err
	}
	metadata, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	definition, err := parseDefinition(modelConfig, metadata.ReadFile)
	if err != nil {
		return nil, err
	}
	definition.ggufPath = path
	definition.ggufWeights, err = metadata.DescribeWeights(path)
	return definition, err
}

func newSourceReader(ctx context.Context, source *hub.Source) fileReader {
	return func(name string) ([]byte, error) { return source.ReadFile(ctx, name) }
}

// Pull downloads the latest revision of a model and quantizes it.
// It returns the path of the quantized weights, or of the GGUF file.
func (l Loader) Pull(ctx context.Context, modelConfig config.Model) (path string, err error) {
	if err := l.newHubClient().Update(ctx, modelConfig.Source); err != nil {
		return "", err
	}
	if modelConfig.IsGGUF() {
		return l.newHubClient().FetchGGUF(ctx, modelConfig.Source)
	}
	model, err := l.readEmbeddedModel(ctx, modelConfig)
	if err != nil {
		return "", err
	}
	weights, err := l.openWeights(ctx, model, transformer.Options{ThreadCount: 1, PageCount: 1})
	if err != nil {
		return "", err
	}
	return model.weightsPath, weights.Close()
}
