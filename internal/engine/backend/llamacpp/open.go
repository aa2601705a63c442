package llamacpp

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/llamada/llamada/internal/model/token"
)

// Options configures [Open].
type Options struct {
	LibraryPath string
	ModelPath   string

	// Model metadata, for deciding what to offload before it is loaded.
	Architecture string
	WeightBytes  int64
	LayerCount   int
	HasExperts   bool

	ThreadCount       int   // 0 selects one for each physical core
	ContextTokens     int   // 0 selects the model's maximum, limited by the available memory
	CacheTokens       int   // 0 selects a default
	MaxHostCacheBytes int64 // for the part of the KV cache that is not on a GPU
	CacheTTL          time.Duration

	// HasFallback makes Open fail with [ErrIncompatible] where llama-server would offer a much longer context.
	HasFallback bool
}

// With a unified KV cache, libllama computes these architectures inexactly, or allocates the cache once for each sequence ID.
var nonUnifiedArchitectures = []string{"minimax-m3", "deepseek4", "deepseek41"}

// Info describes a loaded model.
type Info struct {
	Description   string // the library's version and the devices
	ContextTokens int
	VocabSize     int
}

// Open loads a model into this process, and fills in the sizes that options leaves 0.
// The caller should stay on one OS thread, to which OpenMP binds its thread pool.
func Open(options *Options) (*Backend, Info, error) {
	if slices.Contains(nonUnifiedArchitectures, options.Architecture) {
		return nil, Info{}, fmt.Errorf("%w: the architecture %s cannot share its KV cache among sequences", ErrIncompatible,
			options.Architecture)
	}
	lib, err := openLibrary(options.LibraryPath)
	if err != nil {
		return nil, Info{}, err
	}
	options.ThreadCount = cmp.Or(options.ThreadCount, min(countPhysicalCores(), runtime.GOMAXPROCS(0)))
	lib.loadDevices(options.LibraryPath)
	gpuNames, freeBytes := lib.findGPUs()
	offload := planOffload(*options, freeBytes)
	model := lib.loadModel(*options, offload)
	if model == 0 {
		return nil, Info{}, fmt.Errorf("libllama %s cannot load %s", lib.version, options.ModelPath)
	}
	context, plan, err := lib.createContext(model, *options, offload)
	if err != nil {
		lib.FreeModel(model)
		return nil, Info{}, err
	}
	options.ContextTokens, options.CacheTokens = plan.contextTokens, plan.CacheTokens
	info := Info{ContextTokens: plan.contextTokens, VocabSize: context.vocabSize}
	info.Description = fmt.Sprintf("libllama %s, %s", lib.version, offload.describe(*options, gpuNames))
	return newBackend(context, plan.Limits, plan.idCount, options.CacheTTL), info, nil
}

func (p offloadPlan) describe(options Options, gpuNames []string) string {
	if p.gpuLayerCount == 0 {
		return fmt.Sprintf("CPU, %d threads", options.ThreadCount)
	}
	text := fmt.Sprintf("%d of %d layers on %s", p.gpuLayerCount, options.LayerCount+1, strings.Join(gpuNames, " and "))
	if p.cpuExpertLayerCount > 0 {
		text += fmt.Sprintf(", the experts of %d layers on the CPU", p.cpuExpertLayerCount)
	}
	return text
}

func (lib *library) loadModel(options Options, offload offloadPlan) uintptr {
	params := lib.NewModelParams()
	params.GPULayerCount = int32(offload.gpuLayerCount)
	if offload.gpuLayerCount == 0 && options.MaxHostCacheBytes > options.WeightBytes/2 {
		params.LoadMode = loadModeNone // libllama repacks weights for the CPU, and a mapped file would stay resident beside the copy
	}
	if offload.cpuExpertLayerCount > 0 {
		layers := make([]string, offload.cpuExpertLayerCount)
		for i := range layers {
			layers[i] = strconv.Itoa(i)
		}
		pattern := []byte(`blk\.(` + strings.Join(layers, "|") + `)\.ffn_\w+exps` + "\x00")
		overrides := &[2]tensorOverride{{&pattern[0], lib.GetCPUBufferType()}} // ends with a null entry
		var pinner runtime.Pinner
		defer pinner.Unpin()
		pinner.Pin(&pattern[0])
		pinner.Pin(overrides)
		params.TensorBuftOverrides = uintptr(unsafe.Pointer(overrides))
	}
	return lib.LoadModel(options.ModelPath, params)
}

// createContext sizes a context from the free memory. If that estimate was too high, it tries smaller ones.
func (lib *library) createContext(model uintptr, options Options, offload offloadPlan) (*libraryContext, cachePlan, error) {
	params := lib.NewContextParams()
	params.ThreadCount, params.BatchThreadCount = int32(options.ThreadCount), int32(options.ThreadCount)
	profile, err := lib.measureMemory(model, params)
	if err != nil {
		return nil, cachePlan{}, err
	}
	// The cache is divided between the GPU and the host as the layers are.
	_, freeBytes := lib.findGPUs()
	gpuFraction := min(1, float64(offload.gpuLayerCount)/float64(max(1, options.LayerCount)))
	gpuBudget, hostBudget := 0.9*float64(max(1, freeBytes-gpuHeadroomBytes)), float64(max(1, options.MaxHostCacheBytes))
	if runtime.GOOS == "darwin" { // the GPU uses the host's memory
		gpuBudget = min(gpuBudget, hostBudget)
	}
	budgetBytes := int64(min(gpuBudget/gpuFraction, hostBudget/(1-gpuFraction)))

	var plan cachePlan
	trainedTokens := int(lib.GetTrainedContext(model))
	for range 4 {
		plan, err = planCache(options, profile, trainedTokens, budgetBytes, offload.gpuLayerCount > 0)
		if err != nil {
			return nil, plan, err
		}
		params.CacheTokens, params.MaxOutputs = uint32(plan.CacheTokens), uint32(plan.MaxLogitRows)
		params.BatchTokens, params.MicrobatchTokens = uint32(plan.MaxBatchTokens), uint32(plan.microbatchTokens)
		shadowIDOffset := 0
		if plan.NeedsCheckpoints {
			params.RollbackTokens = uint32(plan.MaxRollbackTokens)
		} else if lib.GetSlidingWindow(model) > 0 {
			shadowIDOffset = plan.idCount
		}
		isContextShort := options.ContextTokens == 0 && plan.contextTokens < min(trainedTokens, agentContextTokens)
		if shadowIDOffset > 0 && isContextShort && options.HasFallback {
			return nil, plan, fmt.Errorf("%w: this sliding-window model would get only %d tokens of context; set --context to accept that",
				ErrIncompatible, plan.contextTokens)
		}
		params.SequenceIDCount = uint32(plan.idCount + shadowIDOffset)
		if context := lib.newContext(model, params); context != nil {
			context.shadowIDOffset = shadowIDOffset
			if plan.NeedsCheckpoints {
				plan.MaxRollbackTokens = int(lib.GetRollbackTokens(context.context)) // 0 for most architectures
			}
			return context, plan, nil
		}
		budgetBytes /= 2
	}
	return nil, plan, fmt.Errorf("a KV cache of %d tokens does not fit in memory; set a smaller --context", plan.CacheTokens)
}

// measureMemory runs a few tokens in a small context and reads the size of their state, which works for any architecture.
func (lib *library) measureMemory(model uintptr, params contextParams) (profile memoryProfile, err error) {
	const tokenCount = 8
	context := lib.newContext(model, params)
	if context == nil {
		return profile, errors.New("libllama cannot create a context for the model")
	}
	defer context.freeContext()
	if context.memory == 0 {
		return profile, errors.New("the model has no KV cache, so it is not a text generation model")
	}
	var stateSizes [2]int64
	for i := range stateSizes {
		if _, err := context.decode([]batchEntry{{position: i * tokenCount, tokens: make([]token.ID, tokenCount)}}); err != nil {
			return profile, fmt.Errorf("libllama cannot run the model: %w", err)
		}
		stateSizes[i] = int64(lib.GetStateSize(context.context, 0, 0))
	}
	profile.tokenBytes = (stateSizes[1] - stateSizes[0]) / tokenCount
	profile.sequenceBytes = stateSizes[0] - tokenCount*profile.tokenBytes
	profile.needsCheckpoints = lib.IsRecurrent(model) || lib.IsHybrid(model) || !context.truncateSequence(0, 1)
	return profile, nil
}
