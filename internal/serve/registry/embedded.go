package registry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/llamada/llamada/internal/base/ttlcache"
	"github.com/llamada/llamada/internal/constraint/mask"
	"github.com/llamada/llamada/internal/engine/backend"
	"github.com/llamada/llamada/internal/engine/backend/cpu"
	"github.com/llamada/llamada/internal/engine/backend/cpu/transformer"
	"github.com/llamada/llamada/internal/engine/local"
	"github.com/llamada/llamada/internal/model/hub"
	"github.com/llamada/llamada/internal/serve/config"
)

// An embeddedModel is a model that the CPU backend can run.
type embeddedModel struct {
	definition   *Definition
	source       *hub.Source
	architecture *transformer.Config
	weightsPath  string // of the quantized weights, which may not exist yet
}

// An embeddedLauncher runs a model in this process, on the CPU backend.
type embeddedLauncher struct {
	instance *instance
	*embeddedModel
}

func openEmbedded(ctx context.Context, instance *instance) (launcher, error) {
	model, err := instance.registry.readEmbeddedModel(ctx, instance.modelConfig)
	return embeddedLauncher{instance, model}, err
}

// readEmbeddedModel reads a model's definition and checks that the CPU backend supports it. It reads no weights.
func (l Loader) readEmbeddedModel(ctx context.Context, modelConfig config.Model) (*embeddedModel, error) {
	source, err := l.newHubClient().Open(ctx, modelConfig.Source)
	if err != nil {
		return nil, err
	}
	configJSON, err := source.ReadFile(ctx, "config.json")
	if err != nil {
		return nil, err
	}
	architecture, err := transformer.ParseConfig(configJSON)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", modelConfig.Source, err)
	}
	definition, err := parseDefinition(modelConfig, newSourceReader(ctx, source))
	if err != nil {
		return nil, err
	}
	if len(definition.endTokens) == 0 {
		return nil, fmt.Errorf("%s: the model has no end-of-turn token; set eos_token in tokenizer_config.json", modelConfig.Source)
	}
	version, err := source.Version()
	if err != nil {
		return nil, err
	}
	dataDirectory, err := config.ResolveDataDirectory(l.DataDirectory)
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(append(configJSON, version...))
	fileName := fmt.Sprintf("%s-%x.v%d.q8", filepath.Base(modelConfig.Source), digest[:8], transformer.PackedVersion)
	return &embeddedModel{definition, source, architecture, filepath.Join(dataDirectory, "models", fileName)}, nil
}

// openWeights maps the quantized weights into memory. If their file is missing or corrupt, it writes the file first.
func (l Loader) openWeights(ctx context.Context, model *embeddedModel, options transformer.Options) (*transformer.Model, error) {
	weights, err := transformer.Open(model.architecture, model.weightsPath, options)
	if errors.Is(err, transformer.ErrCorrupt) {
		l.reportProgress("%v", err)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return weights, err
	}
	if err := os.MkdirAll(filepath.Dir(model.weightsPath), 0o700); err != nil {
		return nil, fmt.Errorf("%w; set another directory with --data", err)
	}
	sourcePaths, err := model.source.FetchWeights(ctx)
	if err != nil {
		return nil, err
	}
	l.reportProgress("Quantizing to 8 bits, once: %s", model.weightsPath)
	if err := transformer.Pack(ctx, model.architecture, sourcePaths, model.weightsPath); err != nil {
		return nil, fmt.Errorf("%s: %w", model.definition.modelConfig.Source, err)
	}
	return transformer.Open(model.architecture, model.weightsPath, options)
}

func (e embeddedLauncher) weightBytes() int64 { return e.architecture.PackedBytes() }

func (e embeddedLauncher) start(ctx context.Context, maxCacheBytes int64) error {
	modelConfig, pageBytes := e.instance.modelConfig, int64(e.architecture.PageBytes())
	contextTokens, err := chooseContextSize(modelConfig.Context, e.architecture.MaxPositions, int(maxCacheBytes/pageBytes))
	if err != nil {
		return fmt.Errorf("%s: %w", modelConfig.Source, err)
	}
	// Pages beyond one context serve concurrent requests. An eighth of the weights' size adds little to the memory in use.
	pageCount := cpu.CountPages(contextTokens) + int(e.weightBytes()/8/pageBytes)
	if modelConfig.Cache > 0 {
		pageCount = cpu.CountPages(max(modelConfig.Cache, contextTokens))
	}
	threadCount := cmp.Or(e.instance.registry.ThreadCount, runtime.GOMAXPROCS(0))
	weights, err := e.instance.registry.openWeights(ctx, e.embeddedModel,
		transformer.Options{ThreadCount: threadCount, PageCount: pageCount})
	if err != nil {
		return err
	}
	description := fmt.Sprintf("embedded, %s, %d threads", weights.Kernel(), threadCount)
	e.instance.startLocalEngine(e.definition, cpu.New(weights, pageCount, ttlcache.DefaultTTL), contextTokens, description)
	return nil
}

// startLocalEngine serves the model with our decode loop on b.
func (i *instance) startLocalEngine(definition *Definition, b backend.Backend, contextTokens int, description string) {
	localEngine := local.New(b, mask.NewVocab(definition.tokenizer, definition.endTokens), local.Options{})
	i.addCleanup(localEngine.Close)
	model := definition.newModel(localEngine, localEngine, contextTokens)
	model.EngineDescription = description
	i.setModel(model)
}

// chooseContextSize returns the context size in tokens. A nonzero requestedTokens is returned or rejected.
// Otherwise the result is maxModelTokens, reduced to what fits in maxPageCount pages.
func chooseContextSize(requestedTokens, maxModelTokens, maxPageCount int) (int, error) {
	// The smallest useful context. It is granted even without free memory, because the system can page the weights out.
	const minContextTokens = 2048
	if requestedTokens > maxModelTokens {
		return 0, fmt.Errorf("a context of %d tokens exceeds the model's maximum of %d", requestedTokens, maxModelTokens)
	}
	maxCacheTokens := max(minContextTokens, maxPageCount*transformer.PageTokens)
	// maxPageCount is half of the memory that the weights leave free, and an explicit request may use all of it.
	if requestedTokens > minContextTokens && cpu.CountPages(requestedTokens) > 2*maxPageCount {
		return 0, fmt.Errorf("a context of %d tokens does not fit in this machine's memory; try --context %d",
			requestedTokens, maxCacheTokens)
	}
	return cmp.Or(requestedTokens, min(maxModelTokens, maxCacheTokens)), nil
}
