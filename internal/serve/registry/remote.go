package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/llamada/llamada/internal/base/retry"
	"github.com/llamada/llamada/internal/engine/remote"
	"github.com/llamada/llamada/internal/engine/remote/replica"
	"github.com/llamada/llamada/internal/serve/config"
)

const (
	defaultStallTimeout = time.Minute

	// defaultContextTokens applies when neither the engine nor the config gives a context size.
	defaultContextTokens = 32768

	// defaultLlamaServerBacklog is low because llama-server has few slots.
	defaultLlamaServerBacklog = 4
)

// A remoteLauncher connects a model to replicas of llama-server, vLLM or SGLang.
type remoteLauncher struct {
	instance   *instance
	kind       *remote.Kind
	key        remote.APIKey
	rootURLs   []string
	definition *Definition

	mu              sync.Mutex
	engine          *remote.Engine
	replicaContexts map[string]int  // the context size that each replica last reported, by URL; 0 if it reported none
	isVerified      map[string]bool // by URL; false until the replica is inspected, and again after a failed health check
}

func openRemote(_ context.Context, instance *instance) (launcher, error) {
	modelConfig := instance.modelConfig
	key, err := modelConfig.ResolveAPIKey(os.Getenv)
	if err != nil {
		return nil, err
	}
	r := &remoteLauncher{instance: instance, key: remote.APIKey(key), replicaContexts: map[string]int{}, isVerified: map[string]bool{}}
	r.kind = remote.Kinds[slices.IndexFunc(remote.Kinds, func(kind *remote.Kind) bool { return kind.Name == instance.engineName })]
	for _, url := range modelConfig.URLs {
		r.rootURLs = append(r.rootURLs, remote.TrimVersionSuffix(url))
	}
	return r, nil
}

func (*remoteLauncher) weightBytes() int64 { return 0 }

func (r *remoteLauncher) start(ctx context.Context, _ int64) (err error) {
	modelConfig := r.instance.modelConfig
	if len(r.rootURLs) == 0 {
		err = r.startLlamaServer(ctx)
	} else if modelConfig.Source != "" {
		r.definition, err = r.instance.registry.ReadDefinition(ctx, modelConfig)
	}
	if err != nil {
		return err
	}
	// If the config gives both the source and the context, the other models need not wait for this engine.
	infos, err := r.describeReplicas(ctx, r.definition == nil || modelConfig.Context == 0)
	if err != nil {
		return err
	}
	for _, rootURL := range r.rootURLs {
		info, isUp := infos[rootURL]
		if !isUp {
			continue
		}
		if r.definition == nil {
			r.definition, err = r.fetchDefinition(ctx, rootURL, info)
			if err != nil {
				return err
			}
		}
		if err := r.checkVocabulary(ctx, rootURL); err != nil {
			return err
		}
		r.replicaContexts[rootURL], r.isVerified[rootURL] = info.ContextLength, true
	}

	r.mu.Lock() // the pool calls probeReplica at once
	defer r.mu.Unlock()
	pool := r.instance.newPool(replica.Options{
		URLs: r.rootURLs, CheckHealth: r.probeReplica, HealthCheckTimeout: r.kind.HealthCheckTimeout, StallTimeout: defaultStallTimeout,
	})
	r.engine = &remote.Engine{Kind: r.kind, Replicas: pool, APIKey: r.key, Tokenizer: r.definition.tokenizer,
		EndTokens: r.definition.endTokens}
	r.updateModel()
	return nil
}

// describeReplicas returns what each reachable replica reports about its model, by URL.
// With mustWait, it retries until at least one is reachable.
func (r *remoteLauncher) describeReplicas(ctx context.Context, mustWait bool) (map[string]remote.Info, error) {
	backoff := retry.Backoff{Initial: 100 * time.Millisecond, Max: time.Second}
	infos := map[string]remote.Info{}
	for attempt := 0; ; attempt++ {
		var lastError error
		for _, rootURL := range r.rootURLs {
			switch info, err := r.key.FetchInfo(ctx, r.kind, rootURL); {
			case errors.Is(err, remote.ErrUnauthorized):
				return nil, fmt.Errorf("%s: %w", rootURL, err)
			case err != nil:
				lastError = err
			default:
				infos[rootURL] = info
			}
		}
		if len(infos) > 0 || !mustWait {
			return infos, nil
		}
		if attempt == 0 {
			r.instance.registry.reportProgress("Waiting for %s: %v", r.describeEngine(), lastError)
		}
		if err := backoff.Wait(ctx, 0); err != nil {
			return nil, err
		}
	}
}

func (r *remoteLauncher) describeEngine() string {
	return r.kind.Name + " at " + strings.Join(r.rootURLs, ", ")
}

// fetchDefinition reads the definition of the model that the replica at rootURL runs.
func (r *remoteLauncher) fetchDefinition(ctx context.Context, rootURL string, info remote.Info) (definition *Definition, err error) {
	modelConfig := r.instance.modelConfig
	modelConfig.Source = info.Source
	if r.kind == remote.LlamaServer {
		definition, err = r.fetchLlamaServerDefinition(ctx, modelConfig, rootURL, info)
	} else {
		definition, err = r.instance.registry.ReadDefinition(ctx, modelConfig)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the tokenizer and chat template of the model at %s: %w\n"+
			"Give its repository, directory or GGUF file with --model, or as source in the config", rootURL, err)
	}
	return definition, nil
}

func (r *remoteLauncher) checkVocabulary(ctx context.Context, rootURL string) error {
	if r.key.HasVocabularyMismatch(ctx, rootURL, r.definition.tokenizer) {
		return fmt.Errorf("the engine at %s has another vocabulary than %s: every replica must run that model",
			rootURL, r.definition.modelConfig.Source)
	}
	return nil
}

// probeReplica is the pool's health check. A replica that starts after the gateway, or restarts,
// counts as up only after its vocabulary is checked and its context size is applied.
func (r *remoteLauncher) probeReplica(ctx context.Context, rootURL string) error {
	err := r.key.NewHealthCheck("/health")(ctx, rootURL)
	r.mu.Lock()
	isVerified := r.isVerified[rootURL] && err == nil
	r.isVerified[rootURL] = isVerified
	r.mu.Unlock()
	if isVerified || err != nil {
		return err
	}
	info, err := r.key.FetchInfo(ctx, r.kind, rootURL)
	if err == nil {
		err = r.checkVocabulary(ctx, rootURL)
	}
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	previousTokens := r.computeContextSize()
	r.replicaContexts[rootURL], r.isVerified[rootURL] = info.ContextLength, true
	if contextTokens := r.computeContextSize(); contextTokens != previousTokens {
		r.instance.log.Info("a replica changed the context size", "url", rootURL, "tokens", contextTokens)
		r.updateModel()
	}
	return nil
}

// computeContextSize returns the smallest of the configured context size and those of the replicas. The caller holds r.mu.
func (r *remoteLauncher) computeContextSize() int {
	minTokens := r.instance.modelConfig.Context
	for _, tokenCount := range r.replicaContexts {
		if tokenCount > 0 && (minTokens == 0 || tokenCount < minTokens) {
			minTokens = tokenCount
		}
	}
	return cmp.Or(minTokens, defaultContextTokens)
}

// updateModel gives the instance a model with the current context size. The caller holds r.mu.
func (r *remoteLauncher) updateModel() {
	model := r.definition.newModel(r.engine, r.engine.Replicas, r.computeContextSize())
	model.EngineDescription, model.Ready = r.describeEngine(), r.engine.Replicas.IsReady
	r.instance.setModel(model)
}

// newPool returns a pool that runs until the instance is closed. The config's backlog and stall_seconds override options.
func (i *instance) newPool(options replica.Options) *replica.Pool {
	if i.engineName == config.LlamaServer {
		options.Backlog = defaultLlamaServerBacklog
	}
	options.Backlog = cmp.Or(i.modelConfig.Backlog, options.Backlog)
	options.StallTimeout = cmp.Or(time.Duration(i.modelConfig.StallSeconds)*time.Second, options.StallTimeout)
	options.Log = i.log
	return replica.New(i.lifetime, options)
}
