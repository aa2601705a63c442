package registry

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/serve/config"
)

// UpstreamKeyVariable names the environment variable that holds the API key for [DiscoverModels].
const UpstreamKeyVariable = "LLAMADA_UPSTREAM_KEY"

// DiscoverModels returns [[model]] tables for the engine whose replicas run at urls.
// A nonempty source gives the model's files or, at a Chat Completions endpoint, selects a model by name.
func DiscoverModels(ctx context.Context, urls []string, source string) ([]config.Model, error) {
	urls = slices.Clone(urls)
	for i, address := range urls {
		if !strings.Contains(address, "://") {
			urls[i] = "http://" + address
		}
		if err := config.ValidateURL(urls[i]); err != nil {
			return nil, fmt.Errorf("--upstream %w", err)
		}
	}
	key := strings.TrimSpace(os.Getenv(UpstreamKeyVariable))
	var infos []remote.Info
	var err error
	for _, address := range urls { // a replica may be down
		infos, err = remote.APIKey(key).DetectModels(ctx, normalizeBaseURL(address))
		if err == nil {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("no engine was recognized at %s: %w\nCheck that it has started; if it requires a key, set %s",
			strings.Join(urls, ", "), err, UpstreamKeyVariable)
	}
	if info := infos[0]; info.Kind != nil {
		modelConfig := config.Model{Name: info.Name, Engine: info.Kind.Name, URLs: urls, APIKey: key}
		if source != "" {
			modelConfig.Source = config.NewModelFromSource(source).Source
		}
		// An engine that was started with a path uses that path as the model's name.
		if path.IsAbs(info.Name) || strings.HasSuffix(info.Name, ".gguf") {
			modelConfig.Name, modelConfig.Aliases = strings.TrimSuffix(path.Base(info.Name), ".gguf"), []string{info.Name}
		}
		return []config.Model{modelConfig}, nil
	}
	var modelConfigs []config.Model
	for _, info := range infos {
		if info.Name == cmp.Or(source, info.Name) {
			modelConfigs = append(modelConfigs, config.Model{
				Name: info.Name, Source: info.Name, Engine: config.OpenAI, URLs: urls, APIKey: key, Context: info.ContextLength,
			})
		}
	}
	if len(modelConfigs) == 0 {
		return nil, fmt.Errorf("%s has no model named %q; omit --model to serve all of its models", urls[0], source)
	}
	return modelConfigs, nil
}
