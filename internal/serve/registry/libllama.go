package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/llamada/llamada/internal/base/ttlcache"
	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/engine/backend/llamacpp"
	"github.com/llamada/llamada/internal/engine/backend/worker"
	"github.com/llamada/llamada/internal/engine/remote/llamaserver"
	"github.com/llamada/llamada/internal/serve/config"
)

// A libllamaLauncher runs a GGUF model with our decode loop, on libllama in a worker process.
type libllamaLauncher struct {
	instance    *instance
	definition  *Definition
	libraryPath string
}

func openLibllama(ctx context.Context, instance *instance) (launcher, error) {
	libraryPath, err := llamacpp.FindLibrary()
	if err != nil {
		return fallBackToLlamaServer(ctx, instance, err)
	}
	definition, err := instance.registry.ReadDefinition(ctx, instance.modelConfig)
	return &libllamaLauncher{instance, definition, libraryPath}, err
}

// fallBackToLlamaServer returns the launcher of a child llama-server, or cause if the config asks for libllama.
func fallBackToLlamaServer(ctx context.Context, instance *instance, cause error) (launcher, error) {
	if !instance.modelConfig.IsEngineDefault {
		return nil, cause
	}
	if _, err := llamaserver.FindExecutable(); err != nil {
		return nil, errors.Join(cause, err)
	}
	instance.registry.reportProgress("Using llama-server, which makes tool calls more slowly: %v", cause)
	instance.engineName = config.LlamaServer
	return openRemote(ctx, instance)
}

func (l *libllamaLauncher) weightBytes() int64 { return l.definition.ggufWeights.Bytes }

func (l *libllamaLauncher) start(ctx context.Context, maxCacheBytes int64) error {
	err := l.startWorker(ctx, maxCacheBytes)
	if err == nil || ctx.Err() != nil {
		return err
	}
	fallback, err := fallBackToLlamaServer(ctx, l.instance, err)
	if err != nil {
		return err
	}
	return fallback.start(ctx, maxCacheBytes)
}

func (l *libllamaLauncher) startWorker(ctx context.Context, maxCacheBytes int64) error {
	registry, modelConfig, weights := l.instance.registry, l.instance.modelConfig, l.definition.ggufWeights
	registry.reportProgress("Loading the model with %s", l.libraryPath)
	workerCtx, cancel := context.WithCancel(l.instance.lifetime)
	l.instance.addCleanup(cancel)
	defer context.AfterFunc(ctx, cancel)() // a signal interrupts the load, but later lets the requests drain

	b, info, err := worker.Start[llamacpp.Info](workerCtx, registry.WorkerCommand, llamacpp.Options{
		LibraryPath: l.libraryPath, ModelPath: l.definition.ggufPath,
		Architecture: weights.Architecture, WeightBytes: weights.Bytes, LayerCount: weights.LayerCount, HasExperts: weights.HasExperts,
		ThreadCount: registry.ThreadCount, ContextTokens: modelConfig.Context, CacheTokens: modelConfig.Cache,
		MaxHostCacheBytes: maxCacheBytes, CacheTTL: ttlcache.DefaultTTL, HasFallback: modelConfig.IsEngineDefault,
	}, l.instance.log)
	startErr, ok := errors.AsType[*worker.StartError](err)
	if ok && !strings.Contains(err.Error(), llamacpp.ErrIncompatible.Error()) {
		return fmt.Errorf("%w. The end of its log:\n%s", err, cmp.Or(startErr.Output, "(empty)"))
	}
	if err != nil {
		return err
	}
	l.instance.startLocalEngine(l.definition, b, info.ContextTokens, info.Description)
	return nil
}

// ServeLibllamaWorker is the main function of the process that [Registry.WorkerCommand] starts.
func ServeLibllamaWorker() error {
	return worker.Serve(func(options *llamacpp.Options) (backend.Backend, llamacpp.Info, int, error) {
		b, info, err := llamacpp.Open(options)
		return b, info, info.VocabSize, err
	})
}
