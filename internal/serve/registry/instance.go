package registry

import (
	"context"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/llamada/llamada/internal/serve/config"
)

// A launcher starts one kind of engine for one instance.
type launcher interface {
	// weightBytes returns the size of the weights in this process or its worker, or 0 if another program holds them.
	weightBytes() int64

	// start starts the engine and passes its model to [instance.setModel].
	// A local engine sizes its KV cache by maxCacheBytes.
	start(ctx context.Context, maxCacheBytes int64) error
}

// engineOpeners has a function for each value of a model's engine key. It reads no weights.
var engineOpeners = map[string]func(context.Context, *instance) (launcher, error){
	config.Embedded:    openEmbedded,
	config.Libllama:    openLibllama,
	config.LlamaServer: openRemote,
	config.VLLM:        openRemote,
	config.SGLang:      openRemote,
	config.OpenAI:      openHosted,
}

// An instance is the engine of one [[model]] table, with the resources that it holds.
type instance struct {
	registry    *Registry
	modelConfig config.Model
	log         *slog.Logger
	lifetime    context.Context // canceled by close and not by a signal, so that requests can drain

	engineName string // differs from modelConfig.Engine after a fallback
	launcher   launcher
	model      atomic.Pointer[Model] // nil until the engine has started

	mu       sync.Mutex
	cleanups []func()
}

func newInstance(ctx context.Context, registry *Registry, modelConfig config.Model) *instance {
	lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
	return &instance{
		registry: registry, modelConfig: modelConfig, log: registry.Log.With("model", modelConfig.Name),
		engineName: modelConfig.Engine, lifetime: lifetime, cleanups: []func(){cancel},
	}
}

// canRun reports whether modelConfig differs from the instance's only in keys that need no restart of the engine.
func (i *instance) canRun(modelConfig config.Model) bool {
	modelConfig.Aliases, modelConfig.Price = i.modelConfig.Aliases, i.modelConfig.Price
	return reflect.DeepEqual(modelConfig, i.modelConfig)
}

// setModel sets or replaces the model that new requests use.
func (i *instance) setModel(model *Model) {
	i.model.Store(model)
	i.registry.republishModels(i)
}

// addCleanup registers a function for close to call.
func (i *instance) addCleanup(cleanup func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.cleanups = append(i.cleanups, cleanup)
}

// close is idempotent. It drops the references to the tokenizer and the engine, because the registry keeps closed instances.
func (i *instance) close() {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, cleanup := range i.cleanups {
		cleanup()
	}
	i.cleanups, i.launcher = nil, nil
	i.model.Store(nil)
}
