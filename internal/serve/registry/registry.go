// Package registry manages the lifecycle of a server's models: it loads them, divides
// the memory among them, replaces them on a reload and stops them.
//
// Each kind of engine has a file that implements [launcher], and an entry in [engineOpeners].
package registry

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/llamada/llamada/internal/base/panics"
	"github.com/llamada/llamada/internal/engine"
	"github.com/llamada/llamada/internal/serve/config"
	"github.com/llamada/llamada/internal/serve/gateway"
	"github.com/llamada/llamada/internal/serve/metrics"
	"github.com/llamada/llamada/internal/serve/server"
	"github.com/llamada/llamada/internal/tools/builtin"
)

// A Registry holds the models of one server, and their engines.
// Apply and Close must not be called concurrently.
type Registry struct {
	Loader

	Server      *server.Server // receives the models; with Billing, also their prices
	Tools       *builtin.Registry
	ThreadCount int // 0 selects the engine's default
	Log         *slog.Logger

	// WorkerCommand starts a process that runs [ServeLibllamaWorker].
	WorkerCommand []string

	instances []*instance // every instance ever created, including closed ones

	mu      sync.Mutex
	active  []assignment
	drained chan struct{} // closed when all requests from before the last publishModels call have ended
}

// An assignment pairs a [[model]] table of the current config with the instance that runs it.
type assignment struct {
	modelConfig config.Model
	instance    *instance
}

// A Model is a loaded model whose engine has started.
type Model struct {
	gateway.Model
	FamilyDescription string // empty for a hosted model
	EngineDescription string

	loadReporter engine.LoadReporter
	invalidCount *atomic.Int64 // of the outputs that failed validation
}

// Apply serves the models of settings at their prices. On an error it changes nothing.
// A model that settings no longer has is stopped after its requests have ended.
func (r *Registry) Apply(ctx context.Context, settings *config.Config) error {
	previousCount := len(r.instances)
	var assignments []assignment
	err := panics.Catch(func() (err error) { // a malformed model file must not crash the running models
		assignments, err = r.startModels(ctx, settings.Models)
		return err
	})
	if err == nil {
		err = r.applyPrices(ctx, settings)
	}
	if err != nil {
		closeInstances(r.instances[previousCount:])
		return err
	}
	unused := slices.DeleteFunc(slices.Clone(r.instances), func(candidate *instance) bool {
		return slices.ContainsFunc(assignments, func(a assignment) bool { return a.instance == candidate })
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.active = assignments
	r.publishModels(unused)
	return nil
}

func (r *Registry) applyPrices(ctx context.Context, settings *config.Config) error {
	if r.Server.Billing == nil {
		return nil
	}
	rules, err := settings.CollectPriceRules()
	if err != nil {
		return err
	}
	return r.Server.Billing.Prices.UpdateRules(ctx, rules)
}

// startModels opens all new models before it starts any, because they share the memory.
func (r *Registry) startModels(ctx context.Context, modelConfigs []config.Model) ([]assignment, error) {
	assignments := make([]assignment, len(modelConfigs))
	var weightSizes []int64
	for i, modelConfig := range modelConfigs {
		instance, err := r.findOrOpenInstance(ctx, modelConfig)
		if err != nil {
			return nil, err
		}
		assignments[i] = assignment{modelConfig, instance}
		if size := instance.launcher.weightBytes(); size > 0 {
			weightSizes = append(weightSizes, size)
		}
	}
	maxCacheBytes, err := computeCacheBudget(weightSizes)
	if err != nil {
		return nil, err
	}
	for _, a := range assignments {
		if a.instance.model.Load() != nil {
			continue
		}
		if err := a.instance.launcher.start(ctx, maxCacheBytes); err != nil {
			return nil, fmt.Errorf("model %s: %w", a.modelConfig.Name, err)
		}
	}
	return assignments, nil
}

func (r *Registry) findOrOpenInstance(ctx context.Context, modelConfig config.Model) (*instance, error) {
	for _, a := range r.active {
		if a.instance.canRun(modelConfig) {
			return a.instance, nil
		}
	}
	created := newInstance(ctx, r, modelConfig)
	r.instances = append(r.instances, created)
	var err error
	created.launcher, err = engineOpeners[modelConfig.Engine](ctx, created)
	return created, err
}

// Models returns the models that are being served, in the order of the config.
func (r *Registry) Models() []Model {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.listModels()
}

func (r *Registry) listModels() []Model {
	models := make([]Model, len(r.active))
	for i, a := range r.active {
		models[i] = *a.instance.model.Load()
		models[i].Name, models[i].Aliases, models[i].Engine = a.modelConfig.Name, a.modelConfig.Aliases, a.instance.engineName
	}
	return models
}

// publishModels passes the active models to the server, and closes unused once all earlier requests have ended.
// The caller holds r.mu.
func (r *Registry) publishModels(unused []*instance) {
	router := &gateway.Gateway{Tools: r.Tools, Log: r.Log}
	var sources []metrics.Model
	for _, model := range r.listModels() {
		router.Models = append(router.Models, model.Model)
		sources = append(sources, metrics.Model{
			Name: model.Name, IsReady: model.Ready, Engine: model.loadReporter, InvalidCount: model.invalidCount,
		})
	}
	r.Server.Metrics.SetModels(sources)
	waitForRequests := r.Server.SetGateway(router)
	previous, drained := r.drained, make(chan struct{})
	r.drained = drained
	go func() {
		waitForRequests()
		if previous != nil {
			<-previous
		}
		closeInstances(unused)
		close(drained)
	}()
}

// republishModels publishes the models again if changed is active. Otherwise the Apply that activates it does so.
func (r *Registry) republishModels(changed *instance) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.active, func(a assignment) bool { return a.instance == changed }) {
		r.publishModels(nil)
	}
}

// Close stops all engines.
func (r *Registry) Close() {
	r.mu.Lock()
	r.active = nil
	r.mu.Unlock()
	closeInstances(r.instances)
}

func closeInstances(instances []*instance) {
	for _, instance := range instances {
		instance.close()
	}
}
