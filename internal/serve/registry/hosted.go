package registry

import (
	"context"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/client"
	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/engine/remote/replica"
	"github.com/llamada/llamada/internal/pipeline/hosted"
	"github.com/llamada/llamada/internal/serve/gateway"
)

// hostedStallTimeout is long because some hosts send nothing while they generate a whole call.
const hostedStallTimeout = 5 * time.Minute

// A hostedLauncher connects a model to Chat Completions endpoints.
type hostedLauncher struct {
	instance *instance
	key      string
}

func openHosted(_ context.Context, instance *instance) (launcher, error) {
	key, err := instance.modelConfig.ResolveAPIKey(os.Getenv)
	return hostedLauncher{instance, key}, err
}

func (hostedLauncher) weightBytes() int64 { return 0 }

func (h hostedLauncher) start(context.Context, int64) error {
	modelConfig := h.instance.modelConfig
	baseURLs := make([]string, len(modelConfig.URLs))
	for i, address := range modelConfig.URLs {
		baseURLs[i] = normalizeBaseURL(address)
	}
	// The client retries a single host. With several hosts, the pool runs health checks and fails over instead.
	clientTemplate := client.Client{Key: h.key, Model: modelConfig.Source, HTTP: remote.HTTPClient}
	options := replica.Options{URLs: baseURLs, StallTimeout: hostedStallTimeout}
	if len(baseURLs) > 1 {
		clientTemplate.Tries, options.CheckHealth = 1, remote.APIKey(h.key).NewHealthCheck("/models")
	}
	pool := h.instance.newPool(options)
	model := &hosted.Model{Name: modelConfig.Name, NoTools: isFalse(modelConfig.Tools), NoJSON: isFalse(modelConfig.JSON)}
	model.Host = replica.HostedModel{Pool: pool, NewClient: func(baseURL string) llamada.Model {
		hostClient := clientTemplate
		hostClient.BaseURL = baseURL
		return &hostClient
	}}
	h.instance.setModel(&Model{
		Model: gateway.Model{
			Model: model, Ready: pool.IsReady, Context: modelConfig.Context, Tools: !model.NoTools, JSON: !model.NoJSON,
		},
		EngineDescription: "openai at " + strings.Join(baseURLs, ", ") + " (calls are checked, not constrained)",
		loadReporter:      pool,
		invalidCount:      &model.InvalidCount,
	})
	return nil
}

// normalizeBaseURL appends /v1 to a URL that has no path, which is how Ollama and others give theirs.
func normalizeBaseURL(address string) string {
	address = strings.TrimRight(address, "/")
	if parsed, err := url.Parse(address); err == nil && parsed.Path == "" {
		return address + "/v1"
	}
	return address
}
